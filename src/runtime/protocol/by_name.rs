//! Reading one object with the verb and the decoder of a watch.

use std::time::Duration;

use kube_client::Client;
use kube_core::params::ListParams;
use tokio::time::Instant;

use super::{
    Fault, Input, Request,
    connection::Connection,
    decode::{Decoded, Decoder, Watchable},
    field_is,
    messages::Frame,
};
use crate::object::MetaExt;

const TIMEOUT: Duration = Duration::from_secs(10);

/// The object in the collection at `path` that has this name now, if any. It is asked for only once.
pub(crate) async fn read_by_name<K: Watchable>(
    client: Client,
    path: String,
    name: &str,
    decoder: &Decoder<K>,
) -> Result<Option<Decoded<K>>, Fault> {
    let deadline = Instant::now() + TIMEOUT;
    let mut connection = Connection::new(client, path);
    connection.open(
        &Request::List(ListParams::default().fields(&field_is("metadata.name", name))),
        decoder,
    );
    let mut found = None;
    loop {
        match connection.next(decoder, deadline).await {
            Input::Frame(Frame::Item(object)) if object.meta().name() == Some(name) => {
                found = Some(object)
            }
            Input::Accepted | Input::Frame(_) => {}
            Input::Ended => return Ok(found),
            Input::Failed(fault) => return Err(fault),
            Input::Deadline => return Err(Fault::Silent(TIMEOUT)),
        }
    }
}
