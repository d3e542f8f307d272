//! From a watcher's events to writes.

use std::{mem, sync::Arc};

use futures::{Stream, StreamExt, stream};
use kube_core::Resource;
use kube_runtime::watcher::{self, Event};

use crate::{
    data::{change::Change, owner::Owner, table::Table},
    sync::{
        graph,
        index::{self, WriteError},
    },
};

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
///
/// Objects are moved, never cloned. A relist yields nothing until it is complete, and then only
/// what differs, including the objects that were deleted or replaced while the watch was down.
///
/// Nothing happens unless the stream is polled. If it ends or is dropped before the first list is
/// complete, [`wait_until_ready`](crate::Index::wait_until_ready) fails.
pub fn feed_index<K: Resource>(
    writer: index::Writer<K>,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Change<K>, FeedError>> {
    feed(writer, events)
}

/// Writes a watcher's events to an owner graph, and yields each owner whose place in it changed,
/// once that is readable. Otherwise like [`feed_index`].
///
/// Watch an `Api<PartialObjectMeta<_>>` for each kind, and merge the streams.
pub fn feed_graph<K: Resource + 'static>(
    writer: graph::Writer<K>,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Owner, FeedError>> {
    feed(writer, events)
}

fn feed<K, W: Sink<K>>(
    writer: W,
    events: impl Stream<Item = watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<W::Change, FeedError>> {
    // `unfold` drops its state when the events end, which is how readiness learns of it.
    let state = (Box::pin(events), writer, W::Staged::default());
    stream::unfold(state, |(mut events, mut writer, mut staged)| async move {
        let (changes, error) = match write(&mut writer, &mut staged, events.next().await?) {
            Ok(changes) => (changes, None),
            Err(error) => (Vec::new(), Some(Err(error))),
        };
        Some((stream::iter(changes.into_iter().map(Ok).chain(error)), (events, writer, staged)))
    })
    .flatten()
}

/// The staged list outlives an error, because some errors resume the same list. It is always ready
/// for use, because streaming lists have been known to start without `Init`.
fn write<K, W: Sink<K>>(
    writer: &mut W,
    staged: &mut W::Staged,
    event: watcher::Result<Event<K>>,
) -> Result<Vec<W::Change>, FeedError> {
    match event? {
        Event::Apply(object) => return Ok(writer.apply(object)?),
        Event::Delete(object) => return Ok(writer.delete(&object)?),
        Event::InitDone => return Ok(writer.commit(mem::take(staged))),
        Event::InitApply(object) => writer.stage(staged, object)?,
        Event::Init => *staged = W::Staged::default(),
    }
    Ok(Vec::new())
}

trait Sink<K> {
    type Change;
    type Staged: Default;

    fn apply(&mut self, object: K) -> Result<Vec<Self::Change>, WriteError>;
    fn delete(&mut self, object: &K) -> Result<Vec<Self::Change>, WriteError>;
    fn stage(&self, staged: &mut Self::Staged, object: K) -> Result<(), WriteError>;
    fn commit(&mut self, staged: Self::Staged) -> Vec<Self::Change>;
}

impl<K: Resource> Sink<K> for index::Writer<K> {
    type Change = Change<K>;
    type Staged = Table<Arc<K>>;

    fn apply(&mut self, object: K) -> Result<Vec<Change<K>>, WriteError> {
        self.apply(object).map(Vec::from_iter)
    }

    fn delete(&mut self, object: &K) -> Result<Vec<Change<K>>, WriteError> {
        self.delete(object).map(Vec::from_iter)
    }

    fn stage(&self, staged: &mut Self::Staged, object: K) -> Result<(), WriteError> {
        self.stage(staged, Arc::new(object))
    }

    fn commit(&mut self, staged: Self::Staged) -> Vec<Change<K>> {
        Vec::from_iter(self.commit(staged))
    }
}

impl<K: Resource + 'static> Sink<K> for graph::Writer<K> {
    type Change = Owner;
    type Staged = graph::Listed;

    fn apply(&mut self, object: K) -> Result<Vec<Owner>, WriteError> {
        self.apply(&object)
    }

    fn delete(&mut self, object: &K) -> Result<Vec<Owner>, WriteError> {
        self.delete(object)
    }

    fn stage(&self, staged: &mut Self::Staged, object: K) -> Result<(), WriteError> {
        self.stage(staged, &object)
    }

    fn commit(&mut self, staged: Self::Staged) -> Vec<Owner> {
        self.commit(staged)
    }
}
