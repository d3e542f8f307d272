//! Standing by with warm caches, taking over, and the election that says when.

use std::{
    any::TypeId,
    env, fmt,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube_core::{NamespaceResourceScope, ObjectMeta, params::Patch};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{
    builder::Wiring,
    candidate::Candidate,
    kind::{CatchingUp, OnCaughtUp},
};
use crate::{
    health::{
        feeds::{Feed, Feeds},
        registry::{Contents, FeedKey},
    },
    object::{ObjectName, Scope},
    runtime::{
        protocol::decode::Watchable,
        requests::{
            endpoint::{Endpoint, Part, Run},
            gate::Gate,
            reply::{Refusal, describe, is_refused, is_transient},
        },
    },
};

/// Says whether a [`Wiring`] may write. Clones are cheap.
///
/// [`Wiring::elect`] holds an election for you. To bring your own, get this from
/// [`Wiring::stand_by`], and tell it of each renewal:
///
/// ```
/// # use std::time::Duration;
/// # use podindex::runtime::Leadership;
/// # async fn renew_for_fifteen_seconds() -> bool { true }
/// async fn follow(leadership: Leadership) {
///     loop {
///         let asked = tokio::time::Instant::now();
///         if renew_for_fifteen_seconds().await {
///             leadership.lead_until(asked + Duration::from_secs(10));
///         }
///         tokio::time::sleep(Duration::from_secs(2)).await;
///     }
/// }
/// ```
///
/// While the wiring stands by, its watches run and your reconciler is called, but each `sync` returns
/// `None` and each write through this crate fails. Writes with an `Api` of your own are not stopped.
#[derive(Clone)]
pub struct Leadership {
    pub(super) gate: Arc<Gate>,
    /// Whether the caller has ever ended the lead, which ends our own election too.
    pub(super) has_resigned: Arc<AtomicBool>,
    kinds: Arc<Mutex<Vec<Arc<dyn CatchingUp>>>>,
    wake_owners: OnCaughtUp,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes no write until the result is told to [lead](Leadership::lead_until).
    pub fn stand_by(&mut self) -> Leadership {
        self.gate.close();
        let owner_store = Arc::clone(&self.owner_store);
        let owners = self.index().clone();
        let is_namespaced = TypeId::of::<O::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let wake_owners = move |namespace: Option<&str>| {
            let scope = if is_namespaced { Scope::of(namespace) } else { Scope::All };
            owner_store.take_over(&owners.list(scope));
        };
        Leadership {
            gate: Arc::clone(&self.gate),
            has_resigned: Arc::default(),
            kinds: Arc::clone(&self.kinds),
            wake_owners: Arc::new(wake_owners),
        }
    }
}

impl Leadership {
    /// Allows writes until `deadline`, unless this is called again before then. Count it from before
    /// the request that renewed your lease, and end it well before another replica could take that.
    ///
    /// If the wiring was not leading, every watch lists again, so that it shows all that the last
    /// leader wrote. Each owner is reconciled once the watches that it needs have done so.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn lead_until(&self, deadline: impl Into<Instant>) {
        let Some(term) = self.gate.open_until(deadline.into()) else { return };
        let kinds = self.kinds.lock().clone();
        for kind in kinds {
            kind.start(term, &self.wake_owners);
        }
        // For those whose watch is failing, so that their `sync` says so.
        (self.wake_owners)(None);
    }

    /// Ends the lead at once, as its deadline would. Nothing more is sent, and the writes under way
    /// are dropped with their retries. One that has reached the server may still be stored.
    ///
    /// Under [`Wiring::elect`], this replica then leaves the election for good, as at a shutdown.
    pub fn stand_by(&self) {
        self.has_resigned.store(true, Ordering::SeqCst);
        self.gate.close();
    }

    /// Whether it leads, and each watch has caught up or is failing.
    pub fn is_leading(&self) -> bool {
        let kinds = self.kinds.lock().clone();
        self.gate.open_term().is_some() && !kinds.iter().any(|kind| kind.is_under_way())
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leadership").field("is_leading", &self.is_leading()).finish()
    }
}

/// How long a renewal lets us write. The rest of the Lease's 15 seconds is for writes under way.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);

const RETRY_PERIOD: Duration = Duration::from_secs(2);

/// So that a request that hangs leaves time for another.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(5);

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Writes only while this replica holds the Lease `name`, in the default namespace of the owners'
    /// client. In a pod, that is the pod's own. Needs `get`, `create` and `patch` on `leases`.
    ///
    /// The leader renews it every 2 seconds, and stops writing 10 seconds after its last renewal. Another
    /// replica takes it 15 to 20 seconds after that renewal. One that loses the lead stands by, and may win it
    /// again. The election runs while the wiring does, and shows in its [`Monitor`](super::Monitor).
    ///
    /// Do not delete the Lease: as with client-go, a replica that starts just then leads at once.
    pub fn elect(&mut self, name: &str) -> Leadership {
        let client = self.owners.source.client.clone();
        let lease = ObjectName::new(Some(client.default_namespace()), name);
        let feeds = Arc::<Feeds>::default();
        let feed =
            feeds.open(FeedKey::new(Scope::of(lease.namespace()))).expect("it is the only one");
        self.monitor.add_probe("Lease".to_owned(), move || feeds.health(0, 0));

        let host = env::var("HOSTNAME").unwrap_or_else(|_| self.field_manager.to_string());
        let election = Election {
            candidate: Candidate::new(format!("{host}_{:016x}", fastrand::u64(..))),
            leases: Endpoint::new::<Lease>(client, (), &self.field_manager),
            lease,
            feed,
            leadership: self.stand_by(),
            held: None,
            deadline: None,
        };
        let leadership = election.leadership.clone();
        self.tasks.push(Box::pin(election.run()));
        leadership
    }
}

struct Election {
    candidate: Candidate,
    leases: Endpoint,
    lease: ObjectName,
    feed: Feed,
    leadership: Leadership,
    /// The reply to the last renewal, which saves the next one a read.
    held: Option<Lease>,
    /// By when a claim has to succeed. One that is stored but answered too late keeps others out in vain.
    deadline: Option<Instant>,
}

impl Election {
    async fn run(mut self) {
        let mut random = fastrand::Rng::new();
        while !self.has_resigned() {
            let began = Instant::now();
            if self.deadline.take_if(|deadline| *deadline <= began).is_some() {
                self.candidate.give_up();
            }
            let attempt = timeout(ATTEMPT_TIMEOUT, self.try_to_hold()).await;
            let mut wait = RETRY_PERIOD;
            match attempt.unwrap_or_else(|late| Err(kube_client::Error::Service(late.into()))) {
                Ok(_) if self.has_resigned() => {}
                Ok(true) => {
                    self.deadline = Some(began + RENEW_DEADLINE);
                    self.leadership.lead_until(began + RENEW_DEADLINE);
                    self.note_success();
                }
                Ok(false) => {
                    self.leadership.gate.close();
                    self.note_success();
                    wait += RETRY_PERIOD.mul_f64(random.f64());
                }
                // Someone else was faster, or this is our own earlier write. The next read tells.
                Err(error) if is_refused(&error, &[Refusal::Conflict]) => {}
                Err(error) => self.note_failure(&error),
            }
            // The caller may have resigned during the attempt, whose success has then reopened the gate.
            if !self.has_resigned() {
                sleep(wait).await;
            }
        }
    }

    fn has_resigned(&self) -> bool {
        self.leadership.has_resigned.load(Ordering::SeqCst)
    }

    async fn try_to_hold(&mut self) -> kube_client::Result<bool> {
        let current = match self.held.take() {
            Some(held) => Some(held),
            None => self.leases.get(&self.lease).await?,
        };
        let spec = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let Some(spec) = self.candidate.claim(spec, Instant::now().into_std(), Timestamp::now())
        else {
            return Ok(false);
        };
        self.deadline.get_or_insert(Instant::now() + RENEW_DEADLINE);
        let held: Lease = match current {
            Some(Lease { metadata, .. }) => {
                let patch = json!({"metadata": {"resourceVersion": metadata.resource_version}, "spec": spec});
                self.leases.patch_this(&metadata, Part::Whole, &Patch::Merge(patch)).await?
            }
            None => {
                let metadata = ObjectMeta {
                    name: Some(self.lease.name().to_owned()),
                    ..ObjectMeta::default()
                };
                let lease = json!(Lease { metadata, spec: Some(spec.clone()) });
                self.leases.create(&self.lease, &lease, Run::Real).await?
            }
        };
        self.candidate.note_held(spec, Instant::now().into_std());
        self.held = Some(held);
        Ok(true)
    }

    fn note_success(&self) {
        if self.feed.has_listed() {
            self.feed.mark_working()
        } else {
            self.feed.mark_listed(Contents::Listed, None)
        }
    }

    fn note_failure(&self, error: &kube_client::Error) {
        let reason = describe(error);
        tracing::warn!("cannot hold or read the Lease {}: {reason}", self.lease);
        self.feed.mark_failing(reason, is_transient(error), None);
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.leadership.stand_by();
    }
}
