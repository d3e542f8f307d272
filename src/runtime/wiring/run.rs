//! Running a reconciler on a wiring.

use std::{
    convert::Infallible,
    fmt::{Debug, Display},
    future::ready,
    hash::Hash,
    sync::Arc,
    time::Duration,
};

use ahash::{AHashMap, RandomState};
use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use kube_core::Resource;
use kube_runtime::{
    Config, applier,
    controller::{self, Action},
};
use parking_lot::Mutex;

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
