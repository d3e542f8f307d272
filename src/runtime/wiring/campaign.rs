//! The leader election task, which acquires, renews and releases the Lease. A `Candidate` decides
//! what to write, and a `Tenure` shares the lead with other wirings of the process.

use std::{env, hash::Hash, pin::pin, sync::Arc, time::Duration};

use futures::future::{BoxFuture, Either, select};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::{
    builder::Wiring,
    candidate::{Acquisition, Candidate},
    election::Election,
    leadership::Leadership,
    tenure::{Member, Tenure},
};
use crate::{
    health::{
        feeds::{Feed, Feeds},
        registry::{FeedKey, ListState},
    },
    object::{
        ObjectName, Scope,
        syntax::{is_dns_label, is_subdomain},
    },
    runtime::{
        protocol::{Refusal, Watchable, describe, is_refused, is_transient},
        requests::{Endpoint, Run, with_timeout},
    },
};

/// With the default shutdown timeout, this fits a pod's 30-second grace period.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(10);

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Leads only while this replica holds a Lease. Give its name, or an [`Election`]. Needs `get`,
    /// `create` and `update` on `leases`. Replicas that use client-go can take part too.
    ///
    /// With the default timings, a standby takes a released Lease within 2 seconds, and a crashed
    /// leader's 15 to 19 seconds after its last renewal. If the Lease is missing or empty, a leader
    /// may still be active, so it waits 10 seconds, or 15 if it last saw a holder. The election
    /// runs while the wiring does, and shows in its [`Monitor`](super::Monitor). With an invalid
    /// name it shows there as aborted, and never leads.
    ///
    /// Wirings of one process that are given the same election lead together. The exception is two
    /// with the same field manager and the same watch of owners: those are replicas.
    pub fn elect(&mut self, election: impl Into<Election>) -> Leadership {
        let Election { name, namespace, identity, timings } = election.into();
        let source = &self.owners.source;
        let namespace = namespace.as_deref().unwrap_or(source.client.default_namespace());
        let feed = Arc::<Feeds>::default().open(FeedKey::new(Scope::Namespace(namespace)));

        let host = env::var("HOSTNAME").unwrap_or_else(|_| self.field_manager.to_string());
        let holder =
            identity.clone().unwrap_or_else(|| format!("{host}_{:016x}", fastrand::u64(..)));
        let owners =
            (&self.owners.api_version, &self.owners.cache.kind, &source.namespaces, &source.config);
        let controller = format!("{} {owners:?}", self.field_manager);
        let leadership = self.leadership.clone();
        self.campaign = Some(Campaign {
            candidate: Candidate::new(holder, timings),
            member: Member { controller, identity, timings, leadership, has_left: false },
            leases: Endpoint::new::<Lease>(source.client.clone(), (), &self.field_manager),
            lease: ObjectName::new(Some(namespace), &name),
            feed: feed.expect("it is the only one"),
            tenure: None,
            renewed: None,
            deadline: None,
            logged: None,
        });
        self.stand_by()
    }

    /// Returns the task that competes for the Lease until `stop`, if there is an election.
    pub(super) fn campaign(
        &mut self,
        stop: BoxFuture<'static, ()>,
    ) -> Option<BoxFuture<'static, ()>> {
        let campaign = self.campaign.take()?;
        let feeds = Arc::clone(&campaign.feed.feeds);
        self.monitor.add_probe("Lease".to_owned(), move || feeds.health(0, 0));
        Some(Box::pin(campaign.run(stop)))
    }
}

/// Sends one wiring's requests to acquire, renew and release the Lease.
pub(super) struct Campaign {
    candidate: Candidate,
    member: Member,
    leases: Endpoint,
    lease: ObjectName,
    feed: Feed,
    tenure: Option<Tenure>,
    /// The reply to the last renewal, which saves the next one a read.
    renewed: Option<Lease>,
    /// When to give up the claim, since renewing a Lease without leading only keeps others out.
    deadline: Option<Instant>,
    /// The holder that was last logged, where `Some(None)` is a Lease without one.
    logged: Option<Option<Acquisition>>,
}

impl Campaign {
    /// Competes for the Lease until `stop`, and then releases it.
    async fn run(mut self, stop: impl Future<Output = ()>) {
        if !is_subdomain(self.lease.name()) || !self.lease.namespace().is_some_and(is_dns_label) {
            tracing::error!("cannot elect a leader: {} is no valid name for a Lease", self.lease);
            return self.feed.abort(format!("{} is no valid name for a Lease", self.lease));
        }
        let (mut stop, mut pause) = (pin!(stop), Duration::ZERO);
        let stood_by = Arc::clone(&self.member.leadership.stood_by);
        loop {
            // Compete until a shutdown, or until the user calls `Leadership::stand_by`.
            let is_stopping = {
                let (stood_by, competing) = (pin!(stood_by.notified()), pin!(self.compete(pause)));
                matches!(select(&mut stop, select(stood_by, competing)).await, Either::Left(_))
            };
            if !is_stopping && let Some(tenure) = &self.tenure {
                tenure.stand_by();
            }
            if let Err(error) = with_timeout(RELEASE_TIMEOUT, self.release()).await {
                tracing::warn!("cannot release the Lease {}: {}", self.lease, describe(&error));
            }
            if is_stopping {
                return;
            }
            self.give_up_claim();
            pause = self.member.timings.lease_duration;
        }
    }

    /// After `pause`, tries to acquire or renew the Lease at least once per retry period, for ever.
    async fn compete(&mut self, pause: Duration) {
        let (mut next, period) = (Instant::now() + pause, self.member.timings.retry_period);
        loop {
            sleep_until(next).await;
            let began = Instant::now();
            let is_overdue = self.deadline.is_some_and(|deadline| deadline <= began);
            if is_overdue && self.member.leadership.gate.deadline().is_none() {
                self.give_up_claim();
            }
            let outcome = self.try_to_hold().await;
            next = match &outcome {
                Ok(false) => began + period.mul_f64(1.0 - fastrand::f64() / 2.0),
                // The conflict is with a faster replica or our own write. Read again soon.
                Err(error) if is_refused(error, &[Refusal::Conflict]) => {
                    Instant::now() + period.mul_f64(fastrand::f64() / 4.0)
                }
                Ok(true) | Err(_) => began + period,
            };
            self.report(outcome);
        }
    }

    /// Acquires or renews the Lease if that is allowed. Returns whether this wiring now leads.
    async fn try_to_hold(&mut self) -> kube_client::Result<bool> {
        if self.is_renewed_by_another() {
            return Ok(true);
        }
        let current = match self.renewed.take() {
            Some(renewed) => Some(renewed),
            None => {
                let read = self.in_time(self.leases.api.get::<Lease>(&self.lease)).await;
                read.inspect_err(|_| self.candidate.note_failed_read())?
            }
        };
        let spec = current.as_ref().map(|lease| lease.spec.clone().unwrap_or_default());
        let held = spec.as_ref().and_then(Acquisition::of);
        // The holder may be another wiring of this process, which this one can join.
        if let Some(held) = held.clone()
            && self.candidate.ours.as_ref() != Some(&held)
        {
            self.give_up_claim();
            self.tenure = Tenure::join(held.clone(), &self.member);
            self.candidate.ours = self.tenure.is_some().then_some(held);
            if self.is_renewed_by_another() {
                self.deadline = Some(Instant::now());
                self.candidate.note_seen(spec.unwrap_or_default(), Instant::now().into_std());
                return Ok(true);
            }
        }
        let sent = Instant::now();
        let Some(spec) = self.candidate.claim(spec, sent.into_std(), Timestamp::now()) else {
            self.log_holder(held);
            self.give_up_claim();
            return Ok(false);
        };
        if self.tenure.as_ref().map(|tenure| &tenure.acquisition) != self.candidate.ours.as_ref() {
            self.tenure =
                self.candidate.ours.clone().map(|ours| Tenure::begin(ours, self.member.clone()));
        }

        let deadline = sent + self.member.timings.renew_deadline;
        self.deadline.get_or_insert(deadline);
        let stored = match current {
            Some(lease) => self.update(Lease { spec: Some(spec), ..lease }).await?,
            None => {
                let mut lease = json!(Lease { spec: Some(spec), ..Lease::default() });
                lease["metadata"]["name"] = json!(self.lease.name());
                self.in_time(self.leases.create(&self.lease, &lease, Run::Real)).await?
            }
        };
        self.candidate
            .note_seen(stored.spec.clone().unwrap_or_default(), Instant::now().into_std());
        (self.renewed, self.deadline) = (Some(stored), Some(deadline));
        self.log_holder(self.candidate.ours.clone());
        if let Some(tenure) = &self.tenure {
            tenure.lead_until(deadline);
        }
        Ok(true)
    }

    /// Whether another wiring of this process renews the Lease for this one.
    fn is_renewed_by_another(&self) -> bool {
        self.tenure.as_ref().is_some_and(Tenure::is_renewed_by_another)
    }

    fn log_holder(&mut self, holder: Option<Acquisition>) {
        if self.logged.replace(holder.clone()).as_ref() == Some(&holder) {
            return;
        }
        let Some(holder) = holder else {
            return tracing::info!(
                "the Lease {} is missing or empty; waiting out any leader",
                self.lease
            );
        };
        tracing::info!("{} holds the Lease {}", holder.0, self.lease);
        if self.candidate.ours.is_none() && Tenure::excludes(&holder, &self.member) {
            tracing::warn!(
                "standing by for another wiring of this process; to lead with it, use the same \
                 `Election` and another field manager"
            );
        }
    }

    /// Gives up the claim. From now on the Lease has to expire first, even if it names us.
    fn give_up_claim(&mut self) {
        self.candidate.ours = None;
        self.tenure = None;
        self.renewed = None;
        self.deadline = None;
    }

    async fn release(&mut self) -> kube_client::Result<()> {
        let Some(members) = self.tenure.take().and_then(|tenure| tenure.leave()) else {
            return Ok(());
        };
        // Wait out writes of unknown outcome, since the next leader's list would miss a late one.
        if let Some(end) = members.iter().filter_map(Member::unsettled_until).max() {
            sleep_until(end).await;
        }
        tracing::info!("releasing the Lease {}", self.lease);
        self.in_time(self.clear_holder()).await
    }

    async fn clear_holder(&self) -> kube_client::Result<()> {
        let mut resends = 0;
        while let Some(lease) = self.leases.api.get::<Lease>(&self.lease).await?
            && let Some(spec) = lease.spec.clone().and_then(|spec| self.candidate.release(spec))
        {
            match self.update(Lease { spec: Some(spec), ..lease }).await {
                // A renewal that was cancelled on its way may have been stored meanwhile.
                Err(error) if is_refused(&error, &[Refusal::Conflict]) && resends < 2 => {
                    resends += 1
                }
                reply => return reply.map(drop),
            }
        }
        Ok(())
    }

    async fn update(&self, lease: Lease) -> kube_client::Result<Lease> {
        self.in_time(self.leases.update(&self.lease, &json!(lease))).await
    }

    /// Limits a request to half the renew deadline, so that one that hangs leaves time to retry.
    async fn in_time<T>(
        &self,
        request: impl Future<Output = kube_client::Result<T>>,
    ) -> kube_client::Result<T> {
        with_timeout(self.member.timings.renew_deadline / 2, request).await
    }

    fn report(&self, outcome: kube_client::Result<bool>) {
        match outcome {
            Ok(_) if self.feed.has_listed() => self.feed.mark_working(),
            Ok(_) => self.feed.mark_listed(ListState::Listed, None),
            Err(error) if is_refused(&error, &[Refusal::Conflict]) => {}
            Err(error) => {
                let reason = describe(&error);
                tracing::warn!("cannot hold or read the Lease {}: {reason}", self.lease);
                self.feed.mark_failing(reason, is_transient(&error), None);
            }
        }
    }
}
