//! `Simulation`: its settings, and the course of one seeded run.

use std::{
    collections::BTreeMap, error::Error, fmt, panic::AssertUnwindSafe, sync::Arc, time::Duration,
};

use fastrand::Rng;
use futures::{
    FutureExt,
    future::{Either, LocalBoxFuture, select, select_all, try_join, try_join_all},
};
use k8s_openapi::jiff::Timestamp;
use kube_client::Client;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{delivery::FaultInjector, network::Network, transcript::Counterexample};
use crate::runtime::{
    fake::{FakeCluster, target::Key},
    watch::message_of,
    wiring::run::SIMULATED_STOP,
};

/// Faults go on for this long after the scenario's end.
const AFTERMATH: Duration = Duration::from_secs(20);

/// A replica is killed, as a pod is, if it still runs this long after being told to shut down.
const GRACE_PERIOD: Duration = Duration::from_secs(30);

/// A controller is quiet when it has sent no write for this long.
const QUIET: Duration = Duration::from_secs(120);

/// How long a controller may take to settle once the faults stop.
const SETTLING: Duration = Duration::from_secs(30 * 60);
/// How many requests a controller may take to settle, not counting those for Leases.
const MAX_REQUESTS: usize = 10_000;

/// 2020-01-01, so that the times in objects are the same in each run.
const EPOCH: Timestamp = Timestamp::constant(1_577_836_800, 0);

type Verdict = Result<(), Box<dyn Error + Send + Sync>>;
type Check = Box<dyn Fn(&FakeCluster) -> Verdict>;
type Invariant = Box<dyn FnMut(&FakeCluster) -> Verdict>;
type StandIn = Box<dyn Fn(FakeCluster) -> LocalBoxFuture<'static, Verdict>>;
type Scenario = Box<dyn Fn(FakeCluster, u64) -> LocalBoxFuture<'static, Verdict>>;

/// A controller, what happens around it, and what must hold.
///
/// ```
/// # use std::sync::Arc;
/// # use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// # use kube::runtime::controller::Action;
/// # use podindex::{claim::Rules, runtime::{Children, Error, Watch, Wiring}};
/// use podindex::runtime::simulation::Simulation;
///
/// # async fn reconcile(owner: Arc<ConfigMap>, pods: Arc<Children<ConfigMap, Pod>>) -> Result<Action, Error> {
/// #     if let Some(mine) = pods.sync(&owner).await? && mine.is_empty() {
/// #         mine.create(&Pod::default()).await?;
/// #     }
/// #     Ok(Action::await_change())
/// # }
/// # async fn one_pod_for_each_config_map(client: kube::Client) {
/// #     let mut wiring = Wiring::new("test", Watch::new(client.clone()));
/// #     let pods = wiring.claims(Watch::new(client), |it| Ok(Rules::match_everything(it, &())?));
/// #     wiring.run(reconcile, Arc::new(pods)).await
/// # }
/// Simulation::new(one_pod_for_each_config_map)
///     .scenario(async |cluster, _seed| {
///         let owner = serde_json::json!({"metadata": {"namespace": "shop", "name": "web"}});
///         cluster.add::<ConfigMap>(serde_json::from_value(owner)?)?;
///         Ok(())
///     })
///     .always(|cluster| match cluster.list::<Pod>()?.len() {
///         0 | 1 => Ok(()),
///         pods => Err(format!("there are {pods} pods").into()),
///     })
///     .run(0..20)
///     .unwrap();
/// ```
///
/// For each seed, the controller runs on a new [strict](FakeCluster::strict) cluster while the
/// scenario does. Its watches lag, break and expire. Its writes are lost, unanswered, late, doubled
/// and refused, and it crashes before or after any of them. Under `Wiring::run`, it is also shut
/// down gracefully, and its reconciles panic. Soon after the scenario's end the faults stop. Within
/// half an hour and 10,000 more requests, the controller must then go quiet: send no write
/// for two minutes while all that you ask for [`eventually`](Self::eventually) holds. Then it is
/// restarted, which must change no object, or it had missed something. A run also fails on a panic
/// that was not injected, and on a request that the fake cluster does not implement.
///
/// It also fails if an apply removes another manager's field, if an object that the controller has
/// not applied is pruned or recreated, or if recreating a child deletes a PersistentVolumeClaim.
///
/// A write that is accepted and changes nothing breaks the quiet only if it repeats within ten
/// seconds. Lease requests never break it. Some of them get lost, or hang for up to 40 seconds.
///
/// A seed gives the same run each time, unless your own code decides by the real clock, by random
/// numbers that are not `fastrand`'s, or by the order of a hash map or of an index's results.
#[must_use = "nothing happens until this is run"]
pub struct Simulation {
    controller: Box<dyn Fn(Client) -> LocalBoxFuture<'static, ()>>,
    scenarios: Vec<Scenario>,
    stand_ins: Vec<StandIn>,
    /// Each closure makes a fresh copy of an invariant, so that no state passes from seed to seed.
    invariants: Vec<Box<dyn Fn() -> Invariant>>,
    goals: Vec<Check>,
    replicas: usize,
    is_rewound: bool,
}

impl Simulation {
    /// `controller` makes the wiring and runs the reconciler, as your `main` does with its client.
    /// It is called again after a crash or a shutdown, and must not end otherwise.
    pub fn new<F: Future + 'static>(controller: impl Fn(Client) -> F + 'static) -> Self {
        let controller = Box::new(move |client| controller(client).map(drop).boxed_local());
        Self {
            controller,
            scenarios: Vec::new(),
            stand_ins: Vec::new(),
            invariants: Vec::new(),
            goals: Vec::new(),
            replicas: 1,
            is_rewound: false,
        }
    }

    /// Adds what users and other controllers do, given the cluster and the seed. Their requests
    /// meet no faults, and time passes when they sleep. Several scenarios run side by side.
    pub fn scenario<F>(mut self, scenario: impl Fn(FakeCluster, u64) -> F + 'static) -> Self
    where
        F: Future<Output = Result<(), Box<dyn Error + Send + Sync>>> + 'static,
    {
        self.scenarios.push(Box::new(move |cluster, seed| scenario(cluster, seed).boxed_local()));
        self
    }

    /// Adds another part of the cluster, such as [`run_workloads`](super::run_workloads). It is
    /// like a scenario, but runs for the whole run, and nothing waits for its end.
    pub fn stand_in<F>(mut self, stand_in: impl Fn(FakeCluster) -> F + 'static) -> Self
    where
        F: Future<Output = Result<(), Box<dyn Error + Send + Sync>>> + 'static,
    {
        self.stand_ins.push(Box::new(move |cluster| stand_in(cluster).boxed_local()));
        self
    }

    /// Runs two replicas, which must [hold an election](crate::runtime::Wiring::elect). Crashes and
    /// hung renewals hand the lead over. A late write is then at most four seconds late, which is
    /// within the election's margin.
    pub fn with_two_replicas(self) -> Self {
        Self { replicas: 2, ..self }
    }

    /// Within the first two minutes, stops the server for two more, and restores it from a backup
    /// that is up to a minute old. Versions go back, and what the scenario wrote since then is lost
    /// too.
    pub fn with_rewind(self) -> Self {
        Self { is_rewound: true, ..self }
    }

    /// Adds an invariant, which must hold from the start and after each change to the cluster, a
    /// scenario's included. Each seed gets its own clone, so it can keep state in its captures.
    pub fn always(
        mut self,
        invariant: impl FnMut(&FakeCluster) -> Result<(), Box<dyn Error + Send + Sync>>
        + Clone
        + 'static,
    ) -> Self {
        self.invariants.push(Box::new(move || Box::new(invariant.clone())));
        self
    }

    /// Adds what must hold once the controller has settled.
    pub fn eventually(
        mut self,
        goal: impl Fn(&FakeCluster) -> Result<(), Box<dyn Error + Send + Sync>> + 'static,
    ) -> Self {
        self.goals.push(Box::new(goal));
        self
    }

    /// Runs once for each of `seeds`.
    ///
    /// # Errors
    /// With the first seed that fails.
    ///
    /// # Panics
    /// Inside a Tokio runtime, since it makes its own. Call it from a plain `#[test]`.
    pub fn run(&self, seeds: impl IntoIterator<Item = u64>) -> Result<(), Counterexample> {
        for seed in seeds {
            let mut builder = tokio::runtime::Builder::new_current_thread();
            let runtime = builder.enable_time().start_paused(true).build();
            runtime
                .expect("a runtime without I/O needs nothing of the system")
                .block_on(self.run_once(seed))?;
        }
        Ok(())
    }

    async fn run_once(&self, seed: u64) -> Result<(), Counterexample> {
        let mut random = Rng::with_seed(seed);
        // For the jitter of watches and the names of children.
        fastrand::seed(random.u64(..));
        let cluster = FakeCluster::strict();
        cluster.0.lock().epoch = Some((EPOCH, Instant::now()));
        let faults = FaultInjector::new(random, self.replicas);
        let network = Network::new(Arc::clone(&cluster.0), faults, self.replicas);

        // Scenarios start first, so that they can reset any state that they share with the checks.
        let mut parts = vec![
            self.play(&cluster, &network, seed).boxed_local(),
            self.guard(&cluster, &network).boxed_local(),
        ];
        parts.extend(
            (0..self.replicas).map(|replica| self.keep_running(&network, replica).boxed_local()),
        );
        parts.extend(
            self.stand_ins.iter().map(|stand_in| for_ever(stand_in(cluster.clone())).boxed_local()),
        );
        let reason = match AssertUnwindSafe(select_all(parts)).catch_unwind().await {
            Ok((Ok(()), ..)) => return Ok(()),
            Ok((Err(reason), ..)) => reason,
            Err(panic) => format!("there was a panic: {}", message_of(&*panic)),
        };
        network.note_changes();
        let transcript = std::mem::take(&mut network.state.lock().transcript.lines);
        Err(Counterexample { seed, reason, transcript })
    }

    /// Checks the invariants after each change to the cluster.
    async fn guard(&self, cluster: &FakeCluster, network: &Network) -> Result<(), String> {
        let mut invariants = Vec::from_iter(self.invariants.iter().map(|fresh| fresh()));
        loop {
            let changed = cluster.0.lock().changed.listen();
            network.note_changes();
            invariants
                .iter_mut()
                .try_for_each(|check| check(cluster))
                .map_err(|error| format!("an invariant broke: {error}"))?;
            changed.await;
        }
    }

    /// Runs one replica, and restarts it after each crash or shutdown.
    async fn keep_running(&self, network: &Arc<Network>, replica: usize) -> Result<(), String> {
        loop {
            let (client, crash, shutdown) = network.connect(replica);
            let shutdown = shutdown.shared();
            let killed = select(crash, shutdown.clone().then(|_| sleep(GRACE_PERIOD)).boxed());
            let life = SIMULATED_STOP.scope(shutdown.clone(), (self.controller)(client));
            let has_ended = matches!(select(killed, Box::pin(life)).await, Either::Right(_));
            if has_ended && shutdown.now_or_never().is_none() {
                return Err("the controller ended".to_owned());
            }
            network.stop(replica);
            network.wait_for_restart(replica).await;
        }
    }

    /// Runs the scenarios, stops the faults, and checks for quiet before and after a restart.
    async fn play(
        &self,
        cluster: &FakeCluster,
        network: &Network,
        seed: u64,
    ) -> Result<(), String> {
        let scenarios = self.scenarios.iter().map(|scenario| scenario(cluster.clone(), seed));
        let rewind = async {
            if self.is_rewound {
                back_up_and_restore(network).await;
            }
            Ok(())
        };
        let played = try_join(try_join_all(scenarios), rewind).await;
        played.map_err(|error| format!("the scenario failed: {error}"))?;
        sleep(AFTERMATH).await;
        network.state.lock().has_faults = false;
        network.note("the faults stop");
        self.settle(cluster, network).await?;

        let settled = Contents::of(cluster);
        network.note("all has settled, and the controller is stopped");
        // `keep_running` restarts each replica.
        (0..self.replicas).for_each(|replica| network.stop(replica));
        self.settle(cluster, network)
            .await
            .map_err(|reason| format!("after a restart, {reason}"))?;
        match settled.first_change(&Contents::of(cluster)) {
            Some(change) => Err(format!("a restart {change}")),
            None => Ok(()),
        }
    }

    async fn settle(&self, cluster: &FakeCluster, network: &Network) -> Result<(), String> {
        let calm = Instant::now();
        network.state.lock().requests = 0;
        loop {
            sleep(Duration::from_secs(10)).await;
            let state = network.state.lock();
            if let Some(failure) = &state.failure {
                return Err(failure.clone());
            }
            let is_over = calm.elapsed() > SETTLING || state.requests > MAX_REQUESTS;
            let outcome = if state.last_write.max(calm).elapsed() < QUIET {
                Err("the controller never goes quiet".to_owned())
            } else {
                self.goals
                    .iter()
                    .try_for_each(|check| check(cluster))
                    .map_err(|error| format!("the controller is quiet, but {error}"))
            };
            if outcome.is_ok() || is_over {
                return outcome;
            }
        }
    }
}

async fn for_ever(stand_in: impl Future<Output = Verdict>) -> Result<(), String> {
    stand_in.await.map_err(|error| format!("a stand-in failed: {error}"))?;
    std::future::pending().await
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").finish_non_exhaustive()
    }
}

/// The backup is made within this time of the start, and restored within this time of being made.
const SPAN: Duration = Duration::from_secs(60);

const DOWNTIME: Duration = Duration::from_secs(120);

async fn back_up_and_restore(network: &Network) {
    let pause = || sleep(network.state.lock().faults.up_to(SPAN));
    pause().await;
    let (version, objects) = {
        let store = network.store.lock();
        (store.version, store.objects.clone())
    };
    pause().await;

    network.note(format_args!("the server stops, and is restored to version {version}"));
    network.state.lock().is_down = true;
    network.went_down.notify(usize::MAX);
    network.store.lock().rewind(version, objects);
    network.state.lock().transcript.version = version;
    sleep(DOWNTIME).await;
    network.state.lock().is_down = false;
    network.note("the server is back");
}

/// A snapshot of every object but the Leases, without `resourceVersion` and `managedFields`.
struct Contents(BTreeMap<Key, Value>);

impl Contents {
    pub fn of(cluster: &FakeCluster) -> Self {
        let volatile_fields = json!({"metadata": {"resourceVersion": null, "managedFields": null}});
        let mut contents = BTreeMap::new();
        for (key, object) in &cluster.0.lock().objects {
            if !key.collection.is_leases() {
                let mut object = Value::clone(object);
                json_patch::merge(&mut object, &volatile_fields);
                contents.insert(key.clone(), object);
            }
        }
        Self(contents)
    }

    /// Describes the first difference from `later`, without values, which could be a Secret's.
    pub fn first_change(&self, later: &Self) -> Option<String> {
        self.0.keys().chain(later.0.keys()).find_map(|key| {
            match (self.0.get(key), later.0.get(key)) {
                (None, _) => Some(format!("added {key}")),
                (_, None) => Some(format!("removed {key}")),
                (Some(before), Some(after)) => Some(format!(
                    "changed {} of {key}",
                    json_patch::diff(before, after).first()?.path()
                )),
            }
        })
    }
}
