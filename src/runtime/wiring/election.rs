//! Electing one replica with a Lease, timed as client-go does it.

use std::{env, hash::Hash, sync::Arc, time::Duration};

use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube_core::{ObjectMeta, params::Patch};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{builder::Wiring, candidate::Candidate, leadership::Leadership};
use crate::{
    health::{
        feeds::{Feed, Feeds},
        key::FeedKey,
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
    /// replica takes it after 15. One that loses the lead stands by, and may win it again. The
    /// election runs while the wiring does, and shows in its [`Monitor`](super::Monitor).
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
}

impl Election {
    async fn run(mut self) {
        let mut random = fastrand::Rng::new();
        loop {
            let began = Instant::now();
            let attempt = timeout(ATTEMPT_TIMEOUT, self.try_to_hold()).await;
            let mut wait = RETRY_PERIOD;
            match attempt.unwrap_or_else(|late| Err(kube_client::Error::Service(late.into()))) {
                Ok(true) => {
                    self.leadership.lead_until(began + RENEW_DEADLINE);
                    self.note_success();
                }
                Ok(false) => {
                    self.leadership.stand_by();
                    self.note_success();
                    wait += RETRY_PERIOD.mul_f64(random.f64());
                }
                // Someone else was faster, or this is our own earlier write. The next read tells.
                Err(error) if is_refused(&error, &[Refusal::Conflict]) => {}
                Err(error) => self.note_failure(&error),
            }
            sleep(wait).await;
        }
    }

    async fn try_to_hold(&mut self) -> kube_client::Result<bool> {
        let current: Option<Lease> = self.leases.get(&self.lease).await?;
        let spec = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let Some(spec) = self.candidate.claim(spec, Instant::now().into_std(), Timestamp::now())
        else {
            return Ok(false);
        };
        let _: IgnoredAny = match current {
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
