//! From a watcher's events to writes.

use std::{
    any::{Any, type_name},
    fmt::Debug,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use kube_core::Resource;
use kube_runtime::watcher::{self, Event};

use super::{ready_timeout::ReadyTimeout, sink::Sink};
use crate::{
    health::{feeds::Feed, status::OutageEnd},
    index::{self, Change, WriteError, table::Table},
    object::MetaExt,
    runtime::protocol::{
        Fault, Update,
        redaction::{redact, redact_status},
    },
};

/// Longer than kube's default backoff and its connect timeout together, so a watch that is still
/// down has failed again by then.
const PRESUMED_END: OutageEnd = OutageEnd::AfterSilence(Duration::from_secs(120));

const EXPIRED: u16 = 410;

/// An error in a feed. The feed goes on, and readers keep what they had.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// The watcher reported this. It tries again when the stream is next polled.
    #[error(transparent)]
    Watch(#[from] watcher::Error),
    /// The watcher delivered an object that the writer refused.
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// Writes a watcher's events to an index, and yields each change once it is readable.
/// [`Watch`](crate::runtime::Watch) has a loop of its own, which is faster, never waits for ever, and
/// survives objects that do not decode.
///
/// Objects are moved, never cloned. A relist yields nothing until it is complete, and then only
/// what differs, including the objects that were deleted or replaced while the watch was down.
///
/// Nothing happens unless the stream is polled. If it ends or is dropped before the first list is
/// complete, [`wait_until_ready`](crate::Index::wait_until_ready) fails. It also fails with any error
/// that comes 30 seconds or more after the first, while there is still no list.
///
/// Errors are logged, and show in [`Index::health`](crate::Index::health). kube's watcher does not
/// say when it has reconnected, so a feed counts as failing until its next event, or until two
/// minutes pass without another error.
pub fn feed_index<K: Resource + Debug>(
    writer: index::Writer<K>,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Change<K>, FeedError>> {
    // `unfold` drops its state when the events end, which is how readiness learns of it.
    let state = (Box::pin(events), writer, Table::default(), ReadyTimeout::default());
    stream::unfold(
        state,
        move |(mut events, mut writer, mut staged, mut ready_timeout)| async move {
            let event = events.next().await?.map_err(redacted::<K>);
            report(writer.feed(), &mut ready_timeout, &event);
            let (changes, error) = match write(&mut writer, &mut staged, event) {
                Ok(changes) => (changes, None),
                Err(error) => {
                    // Without the dynamic type, the Rust type is all that names the kind.
                    let kind = type_name::<K>();
                    tracing::warn!("watching {kind} in {}: {error}", writer.feed().scope());
                    (Vec::new(), Some(Err(error)))
                }
            };
            let items = stream::iter(changes.into_iter().map(Ok).chain(error));
            Some((items, (events, writer, staged, ready_timeout)))
        },
    )
    .flatten()
}

/// A kind that is known only at run time could be `Secret`.
fn redacted<K: Resource>(error: watcher::Error) -> watcher::Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    let dyntype = (&() as &dyn Any).downcast_ref::<K::DynamicType>();
    match error {
        _ if dyntype.is_some_and(|dyntype| K::kind(dyntype) != "Secret") => error,
        InitialListFailed(error) => InitialListFailed(redact(error)),
        WatchStartFailed(error) => WatchStartFailed(redact(error)),
        WatchFailed(error) => WatchFailed(redact(error)),
        WatchError(status) => WatchError(redact_status(*status).boxed()),
        error => error,
    }
}

fn report<K>(feed: &Feed, ready_timeout: &mut ReadyTimeout, event: &watcher::Result<Event<K>>) {
    match event {
        Ok(Event::Apply(_) | Event::Delete(_)) => feed.status().watching(),
        Ok(Event::Init | Event::InitApply(_) | Event::InitDone) => {}
        // The server has forgotten where the watch stood. That is routine, and a list follows.
        Err(watcher::Error::WatchError(status)) if status.code == EXPIRED => {
            feed.status().listing()
        }
        Err(error) => {
            feed.status().failed(error.to_string(), may_pass(error), PRESUMED_END);
            ready_timeout.note_failure();
            if ready_timeout.has_ended() {
                feed.mark_overdue();
            }
        }
    }
}

fn may_pass(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube_client::Error::Api(status))
        | WatchStartFailed(kube_client::Error::Api(status))
        | WatchError(status) => Fault::Refused(status.clone()).is_passing(),
        _ => true,
    }
}

/// The staged list outlives an error, because some errors resume the same list. It is always ready
/// for use, because streaming lists have been known to start without `Init`.
fn write<K: Resource + Debug>(
    writer: &mut index::Writer<K>,
    staged: &mut Table<Arc<K>>,
    event: watcher::Result<Event<K>>,
) -> Result<Vec<Change<K>>, FeedError> {
    let event = event?;
    // kube does not say which version a list has.
    let version = match &event {
        Event::Apply(object) | Event::Delete(object) => object.meta().resource_version(),
        _ => None,
    };
    let version = version.map(str::to_owned);
    let update = match event {
        Event::Init => Update::BeginList,
        Event::InitApply(object) => Update::Stage(object),
        Event::InitDone => Update::Commit,
        Event::Apply(object) => Update::Apply(object),
        Event::Delete(object) => Update::Delete(object),
    };
    Ok(writer.update(staged, update, version)?)
}
