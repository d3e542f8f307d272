//! Running a reconciler on a wiring, and the queue of owners that are due.

use std::{
    collections::BTreeSet,
    convert::Infallible,
    fmt::{self, Debug, Display},
    future::ready,
    hash::Hash,
    mem, panic,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
    time::Duration,
};

use ahash::{AHashMap, RandomState};
use fastrand::Rng;
use futures::{FutureExt, Stream, StreamExt, future::BoxFuture, task::AtomicWaker};
use kube_core::Resource;
use kube_runtime::{
    Config, applier,
    controller::{self, Action},
    reflector::ObjectRef,
};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::Wiring;
use crate::{object::ObjectName, runtime::protocol::decode::Watchable};

/// kube polls all reconciles whenever one wakes, so many more would slow each down.
pub(super) const CONCURRENCY: u16 = 64;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_mins(5);

impl<O: Watchable<DynamicType: Eq + Hash + Debug + Unpin>> Wiring<O> {
    /// Starts the watches, and calls `reconcile` for each owner that is woken or requeued, up to 64 at once. It
    /// never ends, and is safe to drop at any moment.
    ///
    /// An error is logged, and the owner is tried again after a quarter of a second. That doubles with each
    /// of its failures in a row, up to five minutes, and up to half is taken off at random. A change that
    /// concerns the owner still wakes it at once.
    ///
    /// For triggers, limits or an error policy of your own, use [`start`](Self::start).
    ///
    /// # Panics
    /// Outside a Tokio runtime, and if `reconcile` or another closure of yours does.
    pub async fn run<C, F, E>(self, mut reconcile: impl FnMut(Arc<O>, Arc<C>) -> F, context: Arc<C>)
    where
        F: Future<Output = Result<Action, E>>,
        E: Display,
    {
        let (store, triggers) = self.start();
        let retries = &Retries::new();
        let reconciler = move |owner: Arc<O>, context| {
            let outcome = reconcile(Arc::clone(&owner), context);
            Box::pin(outcome.map(move |outcome| Ok(retries.next_action(&*owner, outcome))))
        };
        let no_errors = |_, error: &Infallible, _| match *error {};
        let config = Config::default().concurrency(CONCURRENCY);
        let results = applier(reconciler, no_errors, context, store, triggers, config);
        let note = |result| {
            match result {
                Ok(_) => {}
                Err(controller::Error::ObjectNotFound(gone)) => {
                    retries.forget(&ObjectName::new(gone.namespace.as_deref(), &gone.name));
                }
                Err(error) => tracing::error!("{error}"),
            }
            ready(())
        };
        results.for_each(note).await;
    }
}

struct Retries {
    /// The UID and the next delay of each owner whose last reconcile failed.
    delays: Mutex<AHashMap<ObjectName, (Option<String>, Duration)>>,
    /// The jitter is a hash, so that a simulation does not depend on the order in which kube polls.
    jitter: RandomState,
}

impl Retries {
    fn new() -> Self {
        let [a, b, c, d] = std::array::from_fn(|_| fastrand::u64(..));
        Self { delays: Mutex::default(), jitter: RandomState::with_seeds(a, b, c, d) }
    }

    fn next_action(&self, owner: &impl Resource, outcome: Result<Action, impl Display>) -> Action {
        let (name, uid) = (ObjectName::of(owner), &owner.meta().uid);
        let earlier = self.delays.lock().remove(&name).filter(|(failed, _)| failed == uid);
        outcome.unwrap_or_else(|error| {
            tracing::warn!(owner = %name, "cannot reconcile: {error:#}");
            let delay = earlier.map_or(FIRST_RETRY, |(_, delay)| delay);
            let share = Rng::with_seed(self.jitter.hash_one((&name, delay))).f64();
            self.delays.lock().insert(name, (uid.clone(), SLOWEST_RETRY.min(2 * delay)));
            Action::requeue(delay.mul_f64(1.0 - share / 2.0))
        })
    }

    fn forget(&self, owner: &ObjectName) {
        self.delays.lock().remove(owner);
    }
}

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
