//! The owners that are due for a reconcile.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fmt, mem, panic,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{Stream, future::BoxFuture, task::AtomicWaker};
use kube_core::Resource;
use kube_runtime::reflector::ObjectRef;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::object::ObjectName;

/// Holds each owner at most once, so a controller that falls behind costs no memory for it.
#[derive(Default)]
pub(crate) struct Queue {
    due: Mutex<BTreeSet<ObjectName>>,
    consumer: AtomicWaker,
}

impl Queue {
    pub fn push(&self, owner: ObjectName) {
        self.due.lock().insert(owner);
        self.consumer.wake();
    }
}

/// The endless stream of owners to reconcile, for kube's `applier`. Merge your own triggers into it
/// with `stream::select`.
///
/// It has no errors, since a watch logs its own and tries again. The watches run on tasks of their
/// own until this is dropped. If one panics in a closure of yours, polling this panics too.
#[must_use = "the watches stop when this is dropped"]
pub struct Triggers<O: Resource> {
    queue: Arc<Queue>,
    /// Owners leave the queue in batches, so that their order by name starves none.
    batch: BTreeSet<ObjectName>,
    dyntype: O::DynamicType,
    tasks: JoinSet<()>,
}

impl<O: Resource> Triggers<O> {
    pub(crate) fn new(
        queue: Arc<Queue>,
        dyntype: O::DynamicType,
        tasks: impl Iterator<Item = BoxFuture<'static, ()>>,
    ) -> Self {
        Self { queue, batch: BTreeSet::new(), dyntype, tasks: tasks.collect() }
    }
}

impl<O: Resource> Unpin for Triggers<O> {}

impl<O: Resource<DynamicType: Clone>> Stream for Triggers<O> {
    type Item = Result<ObjectRef<O>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Poll::Ready(Some(ended)) = self.tasks.poll_join_next(context) {
            if let Some(payload) = ended.err().and_then(|error| error.try_into_panic().ok()) {
                panic::resume_unwind(payload);
            }
        }
        self.queue.consumer.register(context.waker());
        if self.batch.is_empty() {
            let due = mem::take(&mut *self.queue.due.lock());
            self.batch = due;
        }
        let Some(owner) = self.batch.pop_first() else { return Poll::Pending };
        let mut reference = ObjectRef::new_with(owner.name(), self.dyntype.clone());
        reference.namespace = owner.namespace().map(str::to_owned);
        Poll::Ready(Some(Ok(reference)))
    }
}

impl<O: Resource> fmt::Debug for Triggers<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Triggers").field("tasks", &self.tasks.len()).finish_non_exhaustive()
    }
}
