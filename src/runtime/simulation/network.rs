//! The simulated network between a controller's replicas and the fake cluster. It injects faults.
//!
//! Hash maps, in kube and elsewhere, send requests in an order that differs from run to run. To
//! make a seed replay exactly, requests that arrive at one instant are sorted before faults are
//! drawn, and only identical ones are served at the same instant.

use std::{collections::BTreeMap, io, mem, panic, sync::Arc, time::Duration};

use bytes::Bytes;
use event_listener::{Event, EventListener};
use futures::{
    StreamExt,
    channel::{mpsc, oneshot},
    stream,
};
use http::{Method, Request, Response};
use kube_client::Client;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    delivery::{Delivery, FaultInjector, Verb},
    losses::loss,
    transcript::Transcript,
};
use crate::runtime::{
    fake::{
        routes::{Reply, answer, client, refused},
        store::Store,
        validation::{UNSUPPORTED, refusal},
    },
    requests::gate::RECONCILE_TERM,
    wiring::run::SimulatedPanic,
};

const TICK: Duration = Duration::from_millis(1);
const LONGEST_LATENCY: Duration = Duration::from_millis(40);

/// A write that changes nothing counts as activity only if it repeats within this time.
const SLOW_PACE: Duration = Duration::from_secs(10);

pub(super) struct Network {
    pub store: Arc<Mutex<Store>>,
    pub state: Mutex<State>,
    /// One event for each replica, notified when that replica is stopped.
    crashed: Vec<Event>,
    pub went_down: Event,
}

pub(super) struct State {
    pub faults: FaultInjector,
    /// Whether the server is stopped.
    pub is_down: bool,
    pub has_faults: bool,
    pub transcript: Transcript,
    replicas: Vec<Replica>,
    arrivals: Vec<(usize, Request<Bytes>, oneshot::Sender<Plan>)>,
    /// When the last request that is planned so far will be served.
    busy_until: Instant,
    /// When the last late write that is planned so far will be stored.
    late_until: Instant,
    /// When a write last changed an object, was refused, or was repeated within `SLOW_PACE`.
    pub last_write: Instant,
    /// When each URL was last written to.
    written: BTreeMap<String, Instant>,
    /// The requests since the controller was last given time to settle, other than for Leases.
    pub requests: usize,
    /// Why the run has failed, if a request has shown that.
    pub failure: Option<String>,
}

struct Replica {
    /// How often the replica has been stopped. A stop drops the requests that are not yet due.
    life: u64,
    leases_hang_until: Instant,
    /// Dropping this sender tells the replica to shut down gracefully.
    running: Option<oneshot::Sender<()>>,
}

/// When and how one request is served.
struct Plan {
    request: Request<Bytes>,
    at: Instant,
    delivery: Delivery,
}

impl Network {
    pub fn new(store: Arc<Mutex<Store>>, faults: FaultInjector, replicas: usize) -> Arc<Self> {
        let state = State {
            faults,
            has_faults: true,
            transcript: Transcript::new(&store.lock()),
            is_down: false,
            replicas: (0..replicas)
                .map(|_| Replica { life: 0, leases_hang_until: Instant::now(), running: None })
                .collect(),
            arrivals: Vec::new(),
            busy_until: Instant::now(),
            late_until: Instant::now(),
            last_write: Instant::now(),
            written: BTreeMap::new(),
            requests: 0,
            failure: None,
        };
        let crashed = (0..replicas).map(|_| Event::new()).collect();
        Arc::new(Self { store, state: Mutex::new(state), crashed, went_down: Event::new() })
    }

    /// Starts a replica. Returns its client, its crash signal and its shutdown signal.
    pub fn connect(
        self: &Arc<Self>,
        replica: usize,
    ) -> (Client, EventListener, oneshot::Receiver<()>) {
        let network = Arc::clone(self);
        let life = self.state.lock().replicas[replica].life;
        let client = client(move |request| Arc::clone(&network).carry(request, replica, life));
        let (running, shutdown) = oneshot::channel();
        self.state.lock().replicas[replica].running = Some(running);
        (client, self.crashed[replica].listen(), shutdown)
    }

    pub fn stop(&self, replica: usize) {
        self.state.lock().replicas[replica].life += 1;
        self.crashed[replica].notify(usize::MAX);
    }

    fn name(&self, replica: usize) -> String {
        if self.crashed.len() == 1 {
            "the controller".to_owned()
        } else {
            format!("replica {replica}")
        }
    }

    fn describe(&self, replica: usize, request: &Request<Bytes>) -> String {
        let line = describe(request);
        if self.crashed.len() == 1 { line } else { format!("replica {replica}: {line}") }
    }

    /// Waits until a stopped replica may restart. A real server gives up on a write sooner than a
    /// pod restarts, so the wait outlasts every late write.
    pub async fn wait_for_restart(&self, replica: usize) {
        let restart = {
            let state = &mut *self.state.lock();
            state.late_until.max(Instant::now()) + TICK + state.faults.up_to(Duration::from_secs(3))
        };
        sleep_until(restart).await;
        self.note(format_args!("{} restarts", self.name(replica)));
    }

    pub fn note(&self, line: impl std::fmt::Display) {
        self.note_changes();
        self.state.lock().transcript.note(line);
    }

    pub fn note_changes(&self) {
        self.state.lock().transcript.note_changes(&self.store.lock());
    }

    async fn carry(
        self: Arc<Self>,
        request: Request<Bytes>,
        replica: usize,
        life: u64,
    ) -> io::Result<Reply> {
        let (sender, plan) = oneshot::channel();
        self.arrive(replica, request, sender);
        let Plan { request, at, delivery } = plan.await.map_err(io::Error::other)?;
        sleep_until(at).await;
        if self.state.lock().replicas[replica].life != life {
            return std::future::pending().await;
        }
        let line = self.describe(replica, &request);
        let serve = |remark: &str| self.serve(&request, &line, remark);
        match delivery {
            _ if self.state.lock().is_down => Err(io::ErrorKind::ConnectionRefused.into()),
            Delivery::Panic if RECONCILE_TERM.try_with(|_| ()).is_ok() => {
                drop(serve(", and the reconcile panics"));
                panic::resume_unwind(Box::new(SimulatedPanic))
            }
            Delivery::Served | Delivery::Panic => serve(""),
            Delivery::Shutdown => {
                self.state.lock().replicas[replica].running = None;
                serve(", and a shutdown begins")
            }
            Delivery::Lost => {
                self.note(format_args!("{line}: lost"));
                Err(io::ErrorKind::ConnectionReset.into())
            }
            Delivery::ReplyLost => {
                drop(serve(", and the reply is lost"));
                Err(io::ErrorKind::ConnectionReset.into())
            }
            Delivery::Late(delay) => {
                self.note(format_args!("{line}: 504, and it is still under way"));
                let mut state = self.state.lock();
                state.late_until = state.late_until.max(Instant::now() + delay);
                let network = Arc::clone(&self);
                tokio::spawn(async move {
                    sleep(delay).await;
                    drop(network.serve(&request, &line, ", late"));
                });
                Ok(refused(&refusal(504, "Timeout", "to answer in time")))
            }
            Delivery::Doubled => {
                drop(serve(", and the client resends it"));
                sleep(LONGEST_LATENCY).await;
                serve("")
            }
            Delivery::Refused(status) => {
                self.note(format_args!("{line}: {} {}", status.code, status.message));
                Ok(refused(&status))
            }
            Delivery::CrashBefore => {
                self.crash(replica, format!(" before {}", describe(&request))).await
            }
            Delivery::CrashAfter => {
                drop(serve(""));
                self.crash(replica, String::new()).await
            }
            Delivery::Unsteady { lag, lifetime } => {
                let reply = serve(&format!(", {lag:.3?} behind for {lifetime:.3?}"))?;
                Ok(unsteady(reply, lag, lifetime))
            }
            Delivery::Expired => {
                self.note(format_args!("{line}: expired"));
                let event =
                    serde_json::json!({"type": "ERROR", "object": refusal(410, "Expired", "it")});
                Ok(Response::new(stream::iter([format!("{event}\n").into()]).boxed()))
            }
            Delivery::Hung(_) => {
                self.note(format_args!("{line}: no answer"));
                sleep(Duration::from_secs(60)).await;
                Err(io::ErrorKind::TimedOut.into())
            }
        }
    }

    fn arrive(
        self: &Arc<Self>,
        replica: usize,
        request: Request<Bytes>,
        plan: oneshot::Sender<Plan>,
    ) {
        let mut state = self.state.lock();
        if state.arrivals.is_empty() {
            let network = Arc::clone(self);
            // A paused clock moves only when no task has anything left to do.
            tokio::spawn(async move {
                sleep(TICK).await;
                network.state.lock().plan_arrivals();
            });
        }
        state.arrivals.push((replica, request, plan));
    }

    fn serve(&self, request: &Request<Bytes>, line: &str, remark: &str) -> io::Result<Reply> {
        if self.state.lock().is_down {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        self.note_changes();
        let version = self.store.lock().version;
        let reply = answer(&self.store, request);
        let is_no_op = reply.status().is_success() && self.store.lock().version == version;
        let mut state = self.state.lock();
        // Routine Lease renewals are left out of the transcript, which they would flood.
        if verb(request) != Verb::Elect || !remark.is_empty() {
            state.transcript.note(format_args!("{line}: {}{remark}", reply.status().as_u16()));
        }
        state.transcript.note_changes(&self.store.lock());
        if verb(request) == Verb::Write {
            let now = Instant::now();
            let earlier = state.written.insert(request.uri().to_string(), now);
            if !is_no_op || earlier.is_some_and(|earlier| now < earlier + SLOW_PACE) {
                state.last_write = now;
            }
        }
        if reply.status() == UNSUPPORTED {
            state.failure =
                Some(format!("the fake cluster does not implement {}", describe(request)));
        }
        for change in self.store.lock().changes_after(version).into_iter().flatten() {
            state.failure = state.failure.take().or_else(|| loss(request, change));
        }
        if verb(request) == Verb::Watch {
            return Ok(reply.map(|events| events.take_until(self.went_down.listen()).boxed()));
        }
        Ok(reply)
    }

    async fn crash(&self, replica: usize, when: String) -> io::Result<Reply> {
        self.note(format_args!("{} crashes{when}", self.name(replica)));
        self.stop(replica);
        std::future::pending().await
    }
}

impl State {
    fn plan_arrivals(&mut self) {
        let mut identical = BTreeMap::<_, Vec<_>>::new();
        for (replica, request, sender) in mem::take(&mut self.arrivals) {
            let key = (
                replica,
                request.uri().to_string(),
                request.method().to_string(),
                request.body().clone(),
            );
            identical.entry(key).or_default().push((request, sender));
        }
        // Equal requests have no order, and so share their delivery.
        for ((replica, ..), arrivals) in identical {
            let verb = verb(&arrivals[0].0);
            if verb != Verb::Elect {
                self.requests += arrivals.len();
            }
            let delivery = self.delivery(replica, verb);
            let due = Instant::now() + self.faults.up_to(LONGEST_LATENCY);
            self.busy_until = due.max(self.busy_until) + TICK;
            for (request, sender) in arrivals {
                // The send fails only if the caller has dropped its request.
                _ = sender.send(Plan { request, at: self.busy_until, delivery: delivery.clone() });
            }
        }
    }

    fn delivery(&mut self, replica: usize, verb: Verb) -> Delivery {
        let hang_until = &mut self.replicas[replica].leases_hang_until;
        if verb == Verb::Elect && Instant::now() < *hang_until {
            return Delivery::Hung(*hang_until - Instant::now());
        }
        let delivery = if self.has_faults { self.faults.delivery(verb) } else { Delivery::Served };
        if let Delivery::Hung(time) = delivery {
            *hang_until = Instant::now() + time;
        }
        delivery
    }
}

/// Delays a watch's events by `lag`, and ends it after `lifetime`. Events still in flight are lost.
fn unsteady(reply: Reply, lag: Duration, lifetime: Duration) -> Reply {
    let (sender, receiver) = mpsc::unbounded();
    let end = Instant::now() + lag + lifetime;
    reply.map(|events| {
        let stamped =
            events.take_until(sleep_until(end)).map(move |event| Ok((Instant::now() + lag, event)));
        tokio::spawn(stamped.forward(sender));
        let delayed = receiver.then(async |(due, event)| {
            sleep_until(due).await;
            event
        });
        delayed.take_until(sleep_until(end)).boxed()
    })
}

pub(super) fn verb(request: &Request<Bytes>) -> Verb {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    match *request.method() {
        Method::GET if is_watch => Verb::Watch,
        _ if request.uri().path().starts_with("/apis/coordination.k8s.io/") => Verb::Elect,
        Method::GET => Verb::Read,
        _ => Verb::Write,
    }
}

pub(super) fn describe(request: &Request<Bytes>) -> String {
    const SHOWN: [&str; 4] = ["watch", "resourceVersion", "fieldSelector", "dryRun"];
    let parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let mut text = format!("{} {}", request.method(), request.uri().path());
    for (name, value) in parameters.filter(|(name, _)| SHOWN.contains(&&**name)) {
        text.push_str(&format!(" {name}={value}"));
    }
    text
}
