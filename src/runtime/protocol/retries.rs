use std::convert::Infallible;

use http::{Request, Response};
use kube_client::{Client, Result, client::Body};

/// The same request with a body that can be read only once, which kube's retry layer passes by.
///
/// kube makes such a body only for a reply, so this one comes from a service that echoes it.
pub(crate) async fn without_retries(request: Request<Vec<u8>>) -> Result<Request<Body>> {
    let echo =
        async |request: Request<Body>| Ok::<_, Infallible>(Response::new(request.into_body()));
    let (head, bytes) = request.into_parts();
    let echoed = Client::new(tower::service_fn(echo), "").send(Request::new(bytes.into())).await?;
    Ok(Request::from_parts(head, echoed.into_body()))
}
