//! What one replica does about a Lease, with no I/O and no clock.
//!
//! Clocks differ between nodes, so the times in a Lease are never compared with ours. It has expired
//! once we have seen it unchanged for its duration.

use std::time::{Duration, Instant};

use k8s_openapi::{
    api::coordination::v1::LeaseSpec,
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};

const LEASE_SECONDS: i32 = 15;

pub(super) struct Candidate {
    identity: String,
    /// Whether we have written the Lease since we last saw another holder. After etcd is restored,
    /// it can name us while that other one still leads.
    has_claimed: bool,
    /// The Lease as we last saw it, and when we first saw it so.
    seen: Option<(LeaseSpec, Instant)>,
}

impl Candidate {
    pub fn new(identity: String) -> Self {
        Self { identity, has_claimed: false, seen: None }
    }

    /// What to write over `current`, which is `None` if there is no Lease. `None` if it is held.
    pub fn claim(
        &mut self,
        current: Option<LeaseSpec>,
        now: Instant,
        time: Timestamp,
    ) -> Option<LeaseSpec> {
        // Whoever held a Lease that has been deleted or cleared may lead on until their deadline.
        let last_known = || Some(LeaseSpec { renew_time: None, ..self.seen.clone()?.0 });
        let is_held =
            |it: &LeaseSpec| it.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
        let current =
            current.clone().filter(is_held).or_else(last_known).or(current).unwrap_or_default();
        if self.seen.as_ref().is_none_or(|(seen, _)| *seen != current) {
            self.seen = Some((current.clone(), now));
        }

        let holder = current.holder_identity.as_deref().unwrap_or_default();
        let is_ours = holder == self.identity && self.has_claimed;
        self.has_claimed = is_ours || holder.is_empty() || self.has_expired(now);
        if !self.has_claimed {
            return None;
        }

        // It has to differ from the last, or the others would see no renewal.
        let after_last = current
            .renew_time
            .as_ref()
            .and_then(|last| last.0.checked_add(SignedDuration::from_micros(1)).ok());
        let renewed = MicroTime(after_last.filter(|_| is_ours).map_or(time, |it| it.max(time)));
        if is_ours {
            return Some(LeaseSpec {
                renew_time: Some(renewed),
                lease_duration_seconds: Some(LEASE_SECONDS),
                ..current
            });
        }
        Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS),
            acquire_time: Some(renewed.clone()),
            renew_time: Some(renewed),
            lease_transitions: Some(current.lease_transitions.map_or(0, |it| it.saturating_add(1))),
            ..current
        })
    }

    /// Makes it wait for its own Lease to expire, as the others do.
    pub fn give_up(&mut self) {
        self.has_claimed = false;
    }

    /// Call it once the server has stored `claimed`.
    pub fn note_held(&mut self, claimed: LeaseSpec, now: Instant) {
        self.seen = Some((claimed, now));
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.seen.as_ref().is_some_and(|(lease, since)| {
            let seconds =
                lease.lease_duration_seconds.filter(|&it| it > 0).unwrap_or(LEASE_SECONDS);
            now >= *since + Duration::from_secs(seconds.unsigned_abs().into())
        })
    }
}
