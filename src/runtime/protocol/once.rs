//! One-off reads of an object or a list. They use the `list` verb and the decoder of a watch, so
//! they need no further permission.

use std::time::Duration;

use kube_client::{Client, Result};
use kube_core::params::{ListParams, VersionMatch};
use kube_runtime::watcher;
use tokio::time::Instant;

use super::{
    Command, Fault, Input, Protocol, Request, Update,
    connection::Connection,
    decode::{Decoded, Decoder, Watchable},
    field_is,
    messages::Frame,
};
use crate::object::MetaExt;

const TIMEOUT: Duration = Duration::from_secs(30);

/// Reads the object with this `name` from the collection at `path`.
///
/// The answer is no older than the resource version `at_least`. Without one it is the latest, for
/// which the server waits up to 100 ms until its own cache is up to date.
pub(crate) async fn read_by_name<K: Watchable>(
    client: Client,
    path: String,
    name: &str,
    at_least: Option<&str>,
    decoder: &Decoder<K>,
) -> Result<Option<Decoded<K>>, Fault> {
    let deadline = Instant::now() + TIMEOUT;
    let mut connection = Connection::new(client, path);
    let mut params = ListParams::default().fields(&field_is("metadata.name", name));
    if let Some(version) = at_least {
        params = params.at(version).matching(VersionMatch::NotOlderThan);
    }
    let request = Request::List(params);
    connection.open(&request, decoder);
    let mut found = None;
    loop {
        match connection.next(decoder, deadline).await {
            Input::Frame(Frame::Item(object)) if object.meta().name() == Some(name) => {
                found = Some(object)
            }
            Input::Accepted | Input::Frame(_) => {}
            Input::Ended => return Ok(found),
            Input::Failed(Fault::NeedsJson) => connection.open(&request, decoder),
            Input::Failed(fault) => return Err(fault),
            Input::Deadline => return Err(Fault::Silent(TIMEOUT)),
        }
    }
}

/// Calls `each` with every object of a consistent list. The first fault ends the list.
pub(crate) async fn list<K: Watchable>(
    client: Client,
    path: String,
    config: watcher::Config,
    decoder: &Decoder<K>,
    mut each: impl FnMut(Decoded<K>),
) -> Result<(), Fault> {
    let start = Instant::now();
    let mut connection = Connection::new(client, path);
    let mut protocol = Protocol::new(config, fastrand::Rng::new());
    protocol.step(Input::Deadline, start.elapsed());
    // A page may have to be read again as JSON, so objects are handed over only after a whole page.
    let mut page = Vec::new();
    loop {
        while let Some(command) = protocol.next_command() {
            match command {
                Command::Open(request) => {
                    page.drain(..).for_each(&mut each);
                    connection.open(&request, decoder);
                }
                Command::SendAhead(request) => connection.send_ahead(request, decoder),
                Command::Close => {
                    page.clear();
                    connection.close();
                }
                Command::Update(Update::Stage(object), _) => page.push(object),
                Command::Update(Update::Commit, _) => {
                    page.into_iter().for_each(each);
                    return Ok(());
                }
                Command::Failing(fault) | Command::Interrupted(fault) => return Err(fault),
                Command::Update(..) | Command::Recovered => {}
            }
        }
        let input = connection.next(decoder, start + protocol.deadline()).await;
        protocol.step(input, start.elapsed());
    }
}

/// Whether API discovery lacks the kind at the URL path `collection` in every version of its group.
/// Always `false` for the core group, and if discovery lists no groups at all.
pub(crate) async fn is_removed(client: &Client, collection: &str, kind: &str) -> Result<bool> {
    let ["", "apis", group, .., plural] = collection.split('/').collect::<Vec<_>>()[..] else {
        return Ok(false);
    };
    let groups = client.list_api_groups().await?.groups;
    for version in
        groups.iter().filter(|known| known.name == group).flat_map(|known| &known.versions)
    {
        let served = client.list_api_group_resources(&version.group_version).await?;
        // Match the kind too, or a wrong plural would pass for a kind that is not installed.
        let mut resources = served.resources.iter().filter(|resource| !resource.name.contains('/'));
        if resources.any(|resource| resource.name == plural || resource.kind == kind) {
            return Ok(false);
        }
    }
    Ok(!groups.is_empty())
}
