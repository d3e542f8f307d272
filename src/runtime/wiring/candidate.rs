//! Decides what one replica writes to the Lease of a leader election, with no I/O and no clock.
//!
//! Clocks differ between nodes, so the times in a Lease are never compared with ours. A Lease has
//! expired once we have seen it unchanged for its duration.

use std::{
    mem,
    time::{Duration, Instant},
};

use k8s_openapi::{
    api::coordination::v1::LeaseSpec,
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::{SignedDuration, Timestamp},
};

use super::election::Timings;

/// client-go releases a Lease by leaving it with no holder and this duration.
const RELEASED_SECONDS: Option<i32> = Some(1);

/// A holder, and the microsecond at which it acquired the Lease. The holder alone would not do: two
/// replicas may have been given one identity.
#[derive(Clone, PartialEq)]
pub(super) struct Acquisition(pub String, Option<i64>);

impl Acquisition {
    /// `None` if the Lease has no holder.
    pub fn of(lease: &LeaseSpec) -> Option<Self> {
        let holder = lease.holder_identity.clone().filter(|holder| !holder.is_empty())?;
        Some(Self(holder, lease.acquire_time.as_ref().map(|time| time.0.as_microsecond())))
    }
}

/// One replica's view of the Lease.
pub(super) struct Candidate {
    identity: String,
    timings: Timings,
    /// The acquisition that we may renew. Our identity in the Lease is not enough: after etcd is
    /// restored, it can show an earlier acquisition of ours while another replica still leads.
    pub ours: Option<Acquisition>,
    /// The Lease as we last saw it, and when we first saw it in that state.
    seen: Option<(LeaseSpec, Instant)>,
    has_missed_a_read: bool,
}

impl Candidate {
    pub fn new(identity: String, timings: Timings) -> Self {
        Self { identity, timings, ours: None, seen: None, has_missed_a_read: false }
    }

    /// Returns the spec that acquires or renews the Lease, or `None` if another replica holds it or
    /// may hold it. `current` is `None` if there is no Lease.
    pub fn claim(
        &mut self,
        current: Option<LeaseSpec>,
        now: Instant,
        wall_time: Timestamp,
    ) -> Option<LeaseSpec> {
        let mut lease = self.effective_lease(current);
        let is_stand_in = lease.renew_time.is_none();
        let may_have_changed = mem::take(&mut self.has_missed_a_read) && is_stand_in;
        if may_have_changed || self.seen.as_ref().is_none_or(|(seen, _)| *seen != lease) {
            self.note_seen(lease.clone(), now);
        }
        let acquisition = Acquisition::of(&lease);
        if acquisition.is_none() || acquisition != self.ours {
            self.ours = None;
            if acquisition.is_some() && !self.has_expired(now) {
                return None;
            }
            lease.holder_identity = Some(self.identity.clone());
            lease.acquire_time = Some(MicroTime(wall_time));
            lease.lease_transitions =
                Some(lease.lease_transitions.map_or(0, |count| count.saturating_add(1)));
            self.ours = Acquisition::of(&lease);
        }
        // client-go compares whole seconds, so a renewal in the same second is dated one later.
        let is_same_second =
            lease.renew_time.is_some_and(|last| last.0.as_second() == wall_time.as_second());
        let renewed = wall_time + SignedDuration::from_secs(is_same_second.into());
        lease.renew_time = Some(MicroTime(renewed));
        lease.lease_duration_seconds = Some(seconds(self.timings.lease_duration));
        Some(lease)
    }

    /// Returns the spec that releases the Lease, or `None` if the Lease is not ours.
    pub fn release(&self, current: LeaseSpec) -> Option<LeaseSpec> {
        if self.ours.is_none() || Acquisition::of(&current) != self.ours {
            return None;
        }
        Some(LeaseSpec {
            holder_identity: Some(String::new()),
            lease_duration_seconds: RELEASED_SECONDS,
            ..current
        })
    }

    pub fn note_seen(&mut self, lease: LeaseSpec, now: Instant) {
        self.seen = Some((lease, now));
    }

    /// Notes a failed read. A Lease that was missing may have been created and deleted meanwhile.
    pub fn note_failed_read(&mut self) {
        self.has_missed_a_read = true;
    }

    /// Returns the Lease that the election acts on. One that was deleted, or whose holder was
    /// cleared by hand, still counts as held, since the holder may lead until its renew deadline.
    /// Such a stand-in has no `renew_time`.
    fn effective_lease(&self, current: Option<LeaseSpec>) -> LeaseSpec {
        let is_held = |lease: &LeaseSpec| Acquisition::of(lease).is_some();
        match (current, self.seen.as_ref().filter(|(seen, _)| is_held(seen))) {
            (Some(lease), _)
                if is_held(&lease) || lease.lease_duration_seconds == RELEASED_SECONDS =>
            {
                lease
            }
            (_, Some((last_held, _))) => LeaseSpec { renew_time: None, ..last_held.clone() },
            // This may be a first install, or a deleted Lease whose holder leads for up to
            // `renew_deadline` more. They look the same, so wait that long.
            (cleared, None) => LeaseSpec {
                holder_identity: Some("unknown".to_owned()),
                lease_duration_seconds: Some(seconds(self.timings.renew_deadline)),
                renew_time: None,
                ..cleared.unwrap_or_default()
            },
        }
    }

    fn has_expired(&self, now: Instant) -> bool {
        self.seen.as_ref().is_some_and(|(lease, since)| {
            let stated = lease.lease_duration_seconds.filter(|&seconds| seconds > 0);
            let stated = stated.map(|seconds| Duration::from_secs(seconds.unsigned_abs().into()));
            now >= *since + stated.unwrap_or(self.timings.lease_duration)
        })
    }
}

fn seconds(duration: Duration) -> i32 {
    duration.as_secs_f64().ceil() as i32
}
