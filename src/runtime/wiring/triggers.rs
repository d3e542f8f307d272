//! The work queue of owners to reconcile, and the stream that hands them to kube's `applier`.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    fmt, mem, panic,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures::{Stream, future::BoxFuture, task::AtomicWaker};
use kube_core::{ObjectMeta, Resource};
use kube_runtime::{
    controller::{ReconcileReason, ReconcileRequest},
    reflector::ObjectRef,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::object::ObjectName;

/// The work queue. It holds each owner at most once, so it stays bounded when a controller lags.
#[derive(Default)]
pub(crate) struct Queue {
    /// Each queued owner, with the first reason for which it was woken.
    due: Mutex<BTreeMap<ObjectName, String>>,
    consumer: AtomicWaker,
}

impl Queue {
    pub fn push(&self, owner: ObjectName, reason: impl fmt::Display) {
        self.due.lock().entry(owner).or_insert_with(|| reason.to_string());
        self.consumer.wake();
    }
}

/// Formats the reason for a reconcile that a change to `object` has caused.
pub(super) fn changed(kind: &str, object: &ObjectMeta) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{kind} {} changed", ObjectName::of_metadata(object)))
}

/// The endless stream of owners to reconcile, for kube's `applier`. Merge your own triggers into it
/// with `stream::select`.
///
/// The stream yields no errors, since a watch logs its own and tries again. The watches run on
/// their own tasks until the stream is dropped. If a closure of yours panics on such a task, the
/// next poll of the stream panics too.
#[must_use = "the watches stop when this is dropped"]
pub struct Triggers<O: Resource> {
    queue: Arc<Queue>,
    /// Owners leave the queue in batches, so that sorting by name starves none of them.
    batch: BTreeMap<ObjectName, String>,
    dyntype: O::DynamicType,
    tasks: JoinSet<()>,
}

impl<O: Resource<DynamicType: Clone>> Triggers<O> {
    pub(crate) fn new(
        queue: Arc<Queue>,
        dyntype: O::DynamicType,
        tasks: impl Iterator<Item = BoxFuture<'static, ()>>,
    ) -> Self {
        Self { queue, batch: BTreeMap::new(), dyntype, tasks: tasks.collect() }
    }

    pub(super) fn poll_request(&mut self, context: &mut Context<'_>) -> Poll<ReconcileRequest<O>> {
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
        let Some((owner, reason)) = self.batch.pop_first() else { return Poll::Pending };
        let mut obj_ref = ObjectRef::new_with(owner.name(), self.dyntype.clone());
        obj_ref.namespace = owner.namespace().map(str::to_owned);
        Poll::Ready(ReconcileRequest { obj_ref, reason: ReconcileReason::Custom { reason } })
    }
}

impl<O: Resource> Unpin for Triggers<O> {}

impl<O: Resource<DynamicType: Clone>> Stream for Triggers<O> {
    type Item = Result<ObjectRef<O>, Infallible>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.poll_request(context).map(|request| Some(Ok(request.obj_ref)))
    }
}

impl<O: Resource> fmt::Debug for Triggers<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Triggers").field("tasks", &self.tasks.len()).finish_non_exhaustive()
    }
}
