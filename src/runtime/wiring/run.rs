//! `Wiring::run`: reconciles each owner, with backoff, leadership and graceful shutdown.

use std::{
    convert::Infallible,
    fmt::{Debug, Display},
    future::ready,
    hash::Hash,
    mem,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use ahash::{AHashMap, RandomState};
use fastrand::Rng;
use futures::{
    FutureExt, StreamExt,
    channel::oneshot,
    future::{BoxFuture, Shared, select},
    stream::{self, FuturesUnordered},
};
use kube_runtime::{
    Config, applier,
    controller::{self, Action},
};
use parking_lot::Mutex;
use tokio::{signal, sync::RwLock, task::JoinSet, time::timeout};
use tracing::Instrument;

use super::{Wiring, kind::WatchedKind, owner_checks::may_reconcile, owner_store::OwnerStore};
use crate::{
    object::ObjectName,
    runtime::{
        error::Error,
        protocol::Watchable,
        requests::{RECONCILE_TERM, Subject},
        retry::Backoff,
        watch::message_of,
    },
};

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(250), longest: Duration::from_mins(5) };

tokio::task_local! {
    /// Set by a simulation, to decide when `run` shuts down.
    pub(crate) static SIMULATED_STOP: Shared<oneshot::Receiver<()>>;
}

/// The payload of a panic that a simulation injects. Any other panic fails the simulation.
pub(crate) struct SimulatedPanic;

pub(super) struct Settings {
    pub concurrency: u16,
    stops: Vec<BoxFuture<'static, ()>>,
    shutdown_timeout: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        // A pod has 30 seconds to stop by default, of which releasing the Lease may take 10.
        Self { concurrency: 64, stops: Vec::new(), shutdown_timeout: Duration::from_secs(20) }
    }
}

impl<O: Watchable<DynamicType: Eq + Hash + Debug + Unpin>> Wiring<O> {
    /// Sets how many owners are reconciled at once. The default is 64, and 0 means no limit.
    pub fn concurrency(mut self, concurrency: u16) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// Makes [`run`](Self::run) stop when `trigger` completes, or the first of several triggers. It
    /// starts no more reconciles, finishes those under way, releases the Lease and returns.
    pub fn graceful_shutdown_on(
        mut self,
        trigger: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        self.settings.stops.push(trigger.boxed());
        self
    }

    /// Shuts down [gracefully](Self::graceful_shutdown_on) on SIGTERM or Ctrl-C. From the start of
    /// `run`, these signals no longer end the process by themselves.
    pub fn shutdown_on_signal(self) -> Self {
        self.graceful_shutdown_on(async {
            if let Err(error) = wait_for_signal().await {
                tracing::error!("cannot listen for signals: {error}");
                std::future::pending().await
            }
        })
    }

    /// How long a shutdown waits for reconciles before it cancels them: 20 seconds by default.
    /// Releasing the Lease takes up to 10 more.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.settings.shutdown_timeout = timeout;
        self
    }

    /// Starts the watches, and calls `reconcile` for each owner that is woken or requeued, each on
    /// its own task. It returns after a [shutdown](Self::graceful_shutdown_on), and is safe to drop
    /// at any moment.
    ///
    /// It never calls `reconcile` on a standby, nor with an owner older than the last write to it
    /// through this wiring. If that write got no answer, the owner is as new as the server then has
    /// it. A reconcile is cancelled when the lead ends. Its tracing span says what woke it.
    ///
    /// An error or a panic is logged, and the owner is retried after 250 ms. The delay doubles with
    /// each of its failures in a row, up to five minutes, and up to half is taken off at random. A
    /// change that concerns the owner still wakes it at once.
    ///
    /// # Panics
    /// Outside a Tokio runtime, and if a closure of yours panics on a watch's task.
    pub async fn run<C, F, E>(mut self, reconcile: impl FnMut(Arc<O>, Arc<C>) -> F, context: Arc<C>)
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Display,
    {
        let Settings { concurrency, stops, shutdown_timeout } = mem::take(&mut self.settings);
        let (resign, resigned) = oneshot::channel::<()>();
        let election = JoinSet::from_iter(self.campaign(resigned.map(drop).boxed()));
        let runner = &Runner::new(&self);
        let (store, mut triggers) = self.start();

        // Only this task takes the lock. It lets the futures of several owners share the `FnMut`.
        let reconcile = &Mutex::new(reconcile);
        let reconciler = |owner: Arc<O>, context| {
            let given = Arc::clone(&owner);
            Box::pin(runner.reconcile_once(owner, move || reconcile.lock()(given, context)).map(Ok))
        };
        let no_errors = |_, error: &Infallible, _| match *error {};
        let requests = stream::poll_fn(|cx| {
            triggers.poll_request(cx).map(|request| Some(Ok::<_, Infallible>(request)))
        });
        let config = Config::default().concurrency(concurrency);
        let serving =
            applier(reconciler, no_errors, context, store, requests, config).for_each(|result| {
                match result {
                    Ok(_) => {}
                    Err(controller::Error::ObjectNotFound(gone)) => {
                        let name = ObjectName::new(gone.namespace.as_deref(), &gone.name);
                        runner.failures.lock().remove(&name);
                    }
                    Err(error) => tracing::error!("{error}"),
                }
                ready(())
            });
        select(Box::pin(runner.drain(stops, shutdown_timeout)), Box::pin(serving)).await;
        drop(resign);
        election.join_all().await;
    }
}

/// The state that all reconciles of one `run` share.
struct Runner<O: Watchable<DynamicType: Eq + Hash>> {
    owners: Arc<WatchedKind<O>>,
    store: Arc<OwnerStore<O>>,
    /// Each reconcile holds a read lock. A shutdown's write lock waits, and blocks new ones.
    under_way: RwLock<()>,
    /// For each owner whose last reconcile failed: its UID, and the earlier failures in a row.
    failures: Mutex<AHashMap<ObjectName, (Option<String>, u32)>>,
    /// The jitter is a hash, so that a simulation does not depend on the order in which kube polls.
    jitter: RandomState,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Runner<O> {
    fn new(wiring: &Wiring<O>) -> Self {
        let [a, b, c, d] = std::array::from_fn(|_| fastrand::u64(..));
        Self {
            owners: Arc::clone(&wiring.owners),
            store: Arc::clone(&wiring.owner_store),
            under_way: RwLock::default(),
            failures: Mutex::default(),
            jitter: RandomState::with_seeds(a, b, c, d),
        }
    }

    /// Waits for the first of `stops`, and then up to `limit` for the reconciles under way.
    async fn drain(&self, stops: Vec<BoxFuture<'static, ()>>, limit: Duration) {
        let simulated = SIMULATED_STOP.try_with(|stop| stop.clone().map(drop).boxed());
        let stops = FuturesUnordered::from_iter(stops.into_iter().chain(simulated));
        // Without any stop, this waits for ever.
        stops.chain(stream::pending()).next().await;
        tracing::info!("stopping once the reconciles under way have finished");
        if timeout(limit, self.under_way.write()).await.is_err() {
            tracing::warn!("cancelling the reconciles that have not finished within {limit:?}");
        }
    }

    /// Calls `reconcile` unless the owner has to wait, in which case the end of the wait wakes it.
    async fn reconcile_once<F, E>(&self, owner: Arc<O>, reconcile: impl FnOnce() -> F) -> Action
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
        E: Display,
    {
        let gate = &self.owners.readiness.gate;
        let term = gate.term();
        match self.is_current(&owner).await {
            Ok(true) => {}
            Ok(false) => return Action::await_change(),
            Err(error) => return self.next_action(&owner, Err(error.to_string())),
        }
        let Ok(_under_way) = self.under_way.try_read() else { return Action::await_change() };
        let on_own_task = async {
            let work = panic::catch_unwind(AssertUnwindSafe(reconcile))?;
            let work = work.map(|outcome| outcome.map_err(|error| format!("{error:#}")));
            // The task checks the gate too, since after a pause it may run before it is cancelled.
            let task_gate = Arc::clone(gate);
            let work = async move { task_gate.while_open(term, work).await.ok() };
            let work = RECONCILE_TERM.scope((Arc::clone(gate), term), work);
            // Dropping the set cancels the task.
            let mut task = JoinSet::from_iter([work.in_current_span()]);
            let joined = task.join_next().await.expect("it has one task");
            joined.map_err(|error| {
                error.try_into_panic().unwrap_or_else(|error| Box::new(error.to_string()))
            })
        };
        let outcome = match gate.while_open(term, on_own_task).await {
            Ok(Ok(Some(outcome))) => outcome,
            // The term of leadership has ended.
            Ok(Ok(None)) | Err(_) => return Action::await_change(),
            Ok(Err(payload)) => {
                if SIMULATED_STOP.try_with(|_| ()).is_ok() && !payload.is::<SimulatedPanic>() {
                    panic::resume_unwind(payload);
                }
                Err(format!("the reconciler panicked: {}", message_of(&*payload)))
            }
        };
        self.next_action(&owner, outcome)
    }

    /// Whether this replica leads with listed watches, and `given` has all our writes to it.
    async fn is_current(&self, given: &O) -> Result<bool, Error> {
        let owner = self.store.identify(given)?;
        let Some(expectations) = self.store.expectations(owner.uid()) else { return Ok(false) };
        // Writes to children are left to `sync`, which can tell the reconciler if they stall.
        let to_owner = |(kind, _): &Subject| kind.is_reconciled_kind();
        may_reconcile(&*self.owners, &expectations, &owner, given.meta(), &to_owner).await
    }

    /// Returns the reconciler's own action, or after an error a requeue with backoff.
    fn next_action(&self, owner: &O, outcome: Result<Action, String>) -> Action {
        let (name, uid) = (ObjectName::of(owner), &owner.meta().uid);
        let last = self.failures.lock().remove(&name).filter(|(failed, _)| failed == uid);
        outcome.unwrap_or_else(|error| {
            tracing::warn!(owner = %name, "cannot reconcile: {error}");
            let earlier = last.map_or(0, |(_, earlier)| earlier.saturating_add(1));
            let share = Rng::with_seed(self.jitter.hash_one((&name, earlier))).f64();
            self.failures.lock().insert(name, (uid.clone(), earlier));
            Action::requeue(BACKOFF.wait(earlier).mul_f64(1.0 - share / 2.0))
        })
    }
}

async fn wait_for_signal() -> std::io::Result<()> {
    #[cfg(unix)]
    let mut terminate = signal::unix::signal(signal::unix::SignalKind::terminate())?;
    #[cfg(windows)]
    let mut terminate = signal::windows::ctrl_shutdown()?;
    let terminated = terminate.recv().map(|_| Ok(()));
    select(pin!(signal::ctrl_c()), pin!(terminated)).await.factor_first().0
}
