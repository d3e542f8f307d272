//! Electing one replica with a Lease, timed as client-go does it.

use std::{
    env,
    hash::Hash,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube_core::{ObjectMeta, params::Patch};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{builder::Wiring, candidate::Candidate, leadership::Leadership};
use crate::{
    health::{
        feeds::{Feed, Feeds},
        registry::FeedKey,
        status::OutageEnd,
    },
    object::{ObjectName, Scope},
    runtime::{
        protocol::decode::Watchable,
        requests::{
            endpoint::{Endpoint, Part, Run},
            reply::{Refusal, describe, is_refused, is_transient},
        },
    },
};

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
        if self.feed.has_listed() { self.feed.status().watching() } else { self.feed.mark_listed() }
    }

    fn note_failure(&self, error: &kube_client::Error) {
        let reason = describe(error);
        tracing::warn!("cannot hold or read the Lease {}: {reason}", self.lease);
        self.feed.status().failed(reason, is_transient(error), OutageEnd::Reported);
    }
}

impl Drop for Election {
    fn drop(&mut self) {
        self.leadership.stand_by();
    }
}
