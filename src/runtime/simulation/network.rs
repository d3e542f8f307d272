//! Between a controller and the fake cluster.
//!
//! Hash maps, in kube and elsewhere, send requests in an order that differs from run to run. So those
//! of one instant are sorted before anything is decided, and each is served at an instant of its own.

use std::{collections::BTreeMap, io, mem, sync::Arc, time::Duration};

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
    transcript::Transcript,
};
use crate::runtime::fake::{
    routes::{Reply, answer, client, refused},
    status::{UNSUPPORTED, refusal},
    store::Store,
};

const TICK: Duration = Duration::from_millis(1);
const LONGEST_LATENCY: Duration = Duration::from_millis(40);

pub(super) struct Network {
    store: Arc<Mutex<Store>>,
    pub state: Mutex<State>,
    crashed: Event,
}

pub(super) struct State {
    faults: FaultInjector,
    pub has_faults: bool,
    pub transcript: Transcript,
    /// The requests of an earlier life of the controller go nowhere.
    life: u64,
    arrivals: Vec<(Request<Bytes>, oneshot::Sender<Plan>)>,
    /// When the last request so far is served.
    busy_until: Instant,
    /// When the last late write so far is carried out.
    late_until: Instant,
    pub last_write: Instant,
    pub requests: usize,
    pub unsupported: Option<String>,
}

struct Plan {
    request: Request<Bytes>,
    at: Instant,
    delivery: Delivery,
}

impl Network {
    pub fn new(store: Arc<Mutex<Store>>, faults: FaultInjector) -> Arc<Self> {
        let state = State {
            faults,
            has_faults: true,
            transcript: Transcript::new(&store.lock()),
            life: 0,
            arrivals: Vec::new(),
            busy_until: Instant::now(),
            late_until: Instant::now(),
            last_write: Instant::now(),
            requests: 0,
            unsupported: None,
        };
        Arc::new(Self { store, state: Mutex::new(state), crashed: Event::new() })
    }

    /// The client of one life of the controller, and the end of that life.
    pub fn connect(self: &Arc<Self>) -> (Client, EventListener) {
        let network = Arc::clone(self);
        let life = self.state.lock().life;
        (client(move |request| Arc::clone(&network).carry(request, life)), self.crashed.listen())
    }

    /// A server gives up on a write sooner than a pod restarts, so none outlives this wait.
    pub async fn wait_for_restart(&self) {
        let restart = {
            let state = &mut *self.state.lock();
            state.late_until.max(Instant::now()) + TICK + state.faults.up_to(Duration::from_secs(3))
        };
        sleep_until(restart).await;
        self.note("the controller restarts");
    }

    pub fn note(&self, line: impl std::fmt::Display) {
        self.note_changes();
        self.state.lock().transcript.note(line);
    }

    pub fn note_changes(&self) {
        self.state.lock().transcript.note_changes(&self.store.lock());
    }

    async fn carry(self: Arc<Self>, request: Request<Bytes>, life: u64) -> io::Result<Reply> {
        let (sender, plan) = oneshot::channel();
        self.arrive(request, sender);
        let Plan { request, at, delivery } = plan.await.map_err(io::Error::other)?;
        sleep_until(at).await;
        if self.state.lock().life != life {
            return std::future::pending().await;
        }
        match delivery {
            Delivery::Served => Ok(self.serve(&request, "")),
            Delivery::Lost => {
                self.note(format_args!("{}: lost", describe(&request)));
                Err(io::ErrorKind::ConnectionReset.into())
            }
            Delivery::ReplyLost => {
                drop(self.serve(&request, ", and the reply is lost"));
                Err(io::ErrorKind::ConnectionReset.into())
            }
            Delivery::Late(delay) => {
                self.note(format_args!("{}: 504, and it is still under way", describe(&request)));
                let mut state = self.state.lock();
                state.late_until = state.late_until.max(Instant::now() + delay);
                let network = Arc::clone(&self);
                tokio::spawn(async move {
                    sleep(delay).await;
                    drop(network.serve(&request, ", late"));
                });
                Ok(refused(&refusal(504, "Timeout", "to answer in time")))
            }
            Delivery::Doubled => {
                drop(self.serve(&request, ", and the client resends it"));
                sleep(LONGEST_LATENCY).await;
                Ok(self.serve(&request, ""))
            }
            Delivery::Refused(status) => {
                self.note(format_args!(
                    "{}: {} {}",
                    describe(&request),
                    status.code,
                    status.message
                ));
                Ok(refused(&status))
            }
            Delivery::CrashBefore => self.crash(format!(" before {}", describe(&request))).await,
            Delivery::CrashAfter => {
                drop(self.serve(&request, ""));
                self.crash(String::new()).await
            }
            Delivery::Unsteady { lag, lifetime } => {
                let reply = self.serve(&request, &format!(", {lag:.3?} behind for {lifetime:.3?}"));
                Ok(unsteady(reply, lag, lifetime))
            }
            Delivery::Expired => {
                self.note(format_args!("{}: expired", describe(&request)));
                let event =
                    serde_json::json!({"type": "ERROR", "object": refusal(410, "Expired", "it")});
                Ok(Response::new(stream::iter([format!("{event}\n").into()]).boxed()))
            }
        }
    }

    fn arrive(self: &Arc<Self>, request: Request<Bytes>, plan: oneshot::Sender<Plan>) {
        let mut state = self.state.lock();
        if state.arrivals.is_empty() {
            let network = Arc::clone(self);
            // A paused clock moves only when no task has anything left to do.
            tokio::spawn(async move {
                sleep(TICK).await;
                network.state.lock().plan_arrivals();
            });
        }
        state.arrivals.push((request, plan));
    }

    fn serve(&self, request: &Request<Bytes>, remark: &str) -> Reply {
        self.note_changes();
        let reply = answer(&self.store, request);
        let mut state = self.state.lock();
        state.transcript.note(format_args!(
            "{}: {}{remark}",
            describe(request),
            reply.status().as_u16()
        ));
        state.transcript.note_changes(&self.store.lock());
        if verb(request) == Verb::Write {
            state.last_write = Instant::now();
        }
        if reply.status() == UNSUPPORTED {
            state.unsupported = Some(describe(request));
        }
        reply
    }

    async fn crash(&self, when: String) -> io::Result<Reply> {
        self.note(format_args!("the controller crashes{when}"));
        self.state.lock().life += 1;
        self.crashed.notify(usize::MAX);
        std::future::pending().await
    }
}

impl State {
    fn plan_arrivals(&mut self) {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for (request, sender) in mem::take(&mut self.arrivals) {
            let key =
                (request.uri().to_string(), request.method().to_string(), request.body().clone());
            alike.entry(key).or_default().push((request, sender));
        }
        // Equal requests have no order, and so share their delivery.
        for arrivals in alike.into_values() {
            self.requests += arrivals.len();
            let verb = verb(&arrivals[0].0);
            let delivery =
                if self.has_faults { self.faults.delivery(verb) } else { Delivery::Served };
            let due = Instant::now() + self.faults.up_to(LONGEST_LATENCY);
            self.busy_until = due.max(self.busy_until) + TICK;
            for (request, sender) in arrivals {
                // Nobody waits for a request that has been dropped.
                _ = sender.send(Plan { request, at: self.busy_until, delivery: delivery.clone() });
            }
        }
    }
}

/// What is still on its way when the watch ends is lost.
fn unsteady(reply: Reply, lag: Duration, lifetime: Duration) -> Reply {
    let (sender, receiver) = mpsc::unbounded();
    let end = Instant::now() + lag + lifetime;
    reply.map(|events| {
        let stamped =
            events.take_until(sleep_until(end)).map(move |it| Ok((Instant::now() + lag, it)));
        tokio::spawn(stamped.forward(sender));
        let delayed = receiver.then(async |(due, event)| {
            sleep_until(due).await;
            event
        });
        delayed.take_until(sleep_until(end)).boxed()
    })
}

fn verb(request: &Request<Bytes>) -> Verb {
    let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
    match *request.method() {
        Method::GET if is_watch => Verb::Watch,
        Method::GET => Verb::Read,
        _ => Verb::Write,
    }
}

fn describe(request: &Request<Bytes>) -> String {
    const TELLING: [&str; 4] = ["watch", "resourceVersion", "fieldSelector", "dryRun"];
    let parameters = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
    let mut text = format!("{} {}", request.method(), request.uri().path());
    for (name, value) in parameters.filter(|(name, _)| TELLING.contains(&&**name)) {
        text.push_str(&format!(" {name}={value}"));
    }
    text
}
