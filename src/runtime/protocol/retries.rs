use std::convert::Infallible;

use http::{Request, Response};
use kube_client::{Client, Result, client::Body};

/// Gives `request` a body that can be read only once, so that kube's retry layer does not resend
/// it.
///
/// This is a workaround. kube makes such a body only for a reply, so a throwaway client echoes the
/// bytes. It can go once kube lets a request opt out of retries, or can build a streaming `Body`.
pub(crate) async fn without_retries(request: Request<Vec<u8>>) -> Result<Request<Body>> {
    let echo =
        async |request: Request<Body>| Ok::<_, Infallible>(Response::new(request.into_body()));
    let (head, bytes) = request.into_parts();
    let echoed = Client::new(tower::service_fn(echo), "").send(Request::new(bytes.into())).await?;
    Ok(Request::from_parts(head, echoed.into_body()))
}
