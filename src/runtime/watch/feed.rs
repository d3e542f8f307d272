//! [`feed_index`], which writes the events of kube's own `watcher` to an index.

use std::{
    any::{Any, type_name},
    mem,
    sync::Arc,
    time::Duration,
};

use futures::{Stream, StreamExt, stream};
use kube_core::Resource;
use kube_runtime::watcher::{self, Event};

use super::reflector::ReadyTimeout;
use crate::{
    health::registry::ListState,
    index::{self, Change, Changes, WriteError, table::Table},
    object::MetaExt,
    runtime::protocol::{Fault, redact, redact_status},
};

/// A watch counts as recovered after this long without an error. That is longer than kube's default
/// backoff and connect timeout together, so a watch that is still down has failed again by then.
const SILENCE: Duration = Duration::from_secs(120);

const EXPIRED: u16 = 410;

/// An error from [`feed_index`]. The stream goes on, and the index keeps its contents.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FeedError {
    /// The watcher reported an error, and tries again when the stream is next polled.
    #[error(transparent)]
    Watch(#[from] watcher::Error),
    /// The watcher delivered an object that the writer refused.
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// Writes a watcher's events to an index, and yields each change once it is readable.
/// [`Watch`](crate::runtime::Watch) has a loop of its own, which is faster, never waits for ever,
/// and survives objects that do not decode.
///
/// Objects are moved, never cloned. A relist yields nothing until it is complete. It then yields
/// every object, and those that were deleted while the watch was down, because `K` need not be
/// `PartialEq`, and a CRD's new default changes an object without changing its resource version.
///
/// Nothing happens unless the stream is polled. If it ends or is dropped before the first list is
/// complete, [`wait_until_ready`](crate::Index::wait_until_ready) fails. It also fails with any
/// error that comes 30 seconds or more after the first, while there is still no list.
///
/// Errors are logged, and show in [`Index::health`](crate::Index::health). kube's watcher does not
/// say when it has reconnected, so a feed counts as failing until its next event, or, outside a
/// list, until two minutes pass without another error.
pub fn feed_index<K: Resource>(
    writer: index::Writer<K>,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Change<K>, FeedError>> {
    let ready_timeout = ReadyTimeout::default();
    let feeder = Feeder { writer, staged: Table::default(), is_listing: true, ready_timeout };
    // `unfold` drops the writer when the events end, which fails any wait for readiness.
    let batches = stream::unfold((Box::pin(events), feeder), async |(mut events, mut feeder)| {
        let event = events.next().await?.map_err(redacted::<K>);
        let (changes, error) = match feeder.write(event) {
            Ok(changes) => (changes, None),
            Err(error) => {
                // Without the dynamic type, the Rust type is all that names the kind.
                let (kind, scope) = (type_name::<K>(), feeder.writer.feed.scope());
                tracing::warn!("watching {kind} in {scope}: {error}");
                (Changes::default(), Some(Err(error)))
            }
        };
        Some((stream::iter(changes.into_iter().map(Ok).chain(error)), (events, feeder)))
    });
    batches.flatten()
}

/// Applies a watcher's events to an index, and reports the health of the watch.
struct Feeder<K> {
    writer: index::Writer<K>,
    /// The list so far. It survives an error, since the watcher may resume the same list. It is not
    /// an `Option`, since streaming lists have been known to start without `Init`.
    staged: Table<Arc<K>>,
    is_listing: bool,
    ready_timeout: ReadyTimeout,
}

impl<K: Resource> Feeder<K> {
    fn write(&mut self, event: watcher::Result<Event<K>>) -> Result<Changes<K>, FeedError> {
        let version_of = |object: &K| object.meta().resource_version().map(str::to_owned);
        let (version, written) = match event.inspect_err(|error| self.report(error))? {
            Event::Apply(object) => (version_of(&object), self.writer.apply(object)),
            Event::Delete(object) => (version_of(&object), self.writer.delete(&object)),
            Event::Init => {
                (self.staged, self.is_listing) = (Table::default(), true);
                self.writer.feed.mark_listing();
                return Ok(Changes::default());
            }
            Event::InitApply(object) => {
                self.writer.stage(&mut self.staged, Arc::new(object))?;
                return Ok(Changes::default());
            }
            Event::InitDone => {
                let changes = self.writer.commit(mem::take(&mut self.staged));
                self.is_listing = false;
                // kube does not say which version a list has.
                self.writer.feed.mark_listed(ListState::Listed, None);
                return Ok(changes);
            }
        };
        self.writer.feed.mark_working();
        self.writer.feed.set_version(version, 0);
        Ok(written?)
    }

    fn report(&mut self, error: &watcher::Error) {
        let feed = &self.writer.feed;
        // The watch's resource version has expired. That is routine, and a list follows.
        if matches!(error, watcher::Error::WatchError(status) if status.code == EXPIRED) {
            self.is_listing = true;
            return feed.mark_listing();
        }
        feed.mark_failing(
            error.to_string(),
            is_transient(error),
            (!self.is_listing).then_some(SILENCE),
        );
        self.ready_timeout.note_failure();
        if self.ready_timeout.has_ended() {
            feed.mark_overdue();
        }
    }
}

/// Redacts `error` if `K` is Secret, or is a dynamic type and so could be.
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

fn is_transient(error: &watcher::Error) -> bool {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube_client::Error::Api(status))
        | WatchStartFailed(kube_client::Error::Api(status))
        | WatchError(status) => Fault::Refused(status.clone()).is_transient(),
        _ => true,
    }
}
