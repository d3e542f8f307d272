//! Lets several controllers (`Wiring`s) in one process lead together, under a single Lease.
//!
//! A wiring joins another when its own Lease shows the other's *acquisition*: the same holder and
//! acquire time. The Lease's name would not do, since two clients may talk to different clusters.
//! The earliest member renews the Lease for all, and the last to leave releases it.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{candidate::Acquisition, election::Timings, leadership::Leadership};

/// Each acquisition that this process holds, with the wirings that lead under it.
static GROUPS: Mutex<Vec<(Acquisition, Weak<Members>)>> = Mutex::new(Vec::new());

type Members = Mutex<Vec<Member>>;

/// One wiring, as the others that lead with it see it.
#[derive(Clone)]
pub(super) struct Member {
    /// The field manager and the watch of the reconciled kind, as text. Wirings with the same text
    /// are replicas of one controller, and must not lead together.
    pub controller: String,
    /// The Lease holder identity that the user has set, or `None` for the random default.
    pub identity: Option<String>,
    pub timings: Timings,
    pub leadership: Leadership,
    /// A member that has left stays in its group, since its writes may still be on their way.
    pub has_left: bool,
}

/// One wiring's membership among those that lead together, which it leaves when this is dropped.
pub(super) struct Tenure {
    pub acquisition: Acquisition,
    members: Arc<Members>,
    position: usize,
}

impl Member {
    /// Whether this wiring may join `others`: it has their settings, and duplicates none of them.
    fn fits(&self, others: &[Member]) -> bool {
        others.iter().all(|other| {
            let may_write = !other.has_left || other.unsettled_until().is_some();
            let is_same_wiring = Arc::ptr_eq(&other.leadership.gate, &self.leadership.gate);
            let is_replica = other.controller == self.controller && !is_same_wiring;
            (&other.identity, other.timings) == (&self.identity, self.timings)
                && !(may_write && is_replica)
        })
    }

    /// Until when a write of unknown outcome could still be stored, or `None` if there is none. The
    /// election assumes that a write lands within its margin, the lease duration less the renew
    /// deadline.
    pub fn unsettled_until(&self) -> Option<Instant> {
        let Timings { lease_duration, renew_deadline, .. } = self.timings;
        Some(self.leadership.gate.last_unknown_outcome()? + (lease_duration - renew_deadline))
            .filter(|&end| Instant::now() < end)
    }
}

impl Tenure {
    pub fn begin(acquisition: Acquisition, first: Member) -> Self {
        let members = Arc::new(Mutex::new(vec![first]));
        let mut groups = GROUPS.lock();
        groups.retain(|(_, members)| members.strong_count() > 0);
        groups.push((acquisition.clone(), Arc::downgrade(&members)));
        Self { acquisition, members, position: 0 }
    }

    /// Joins the wirings of this process that lead under `acquisition`, if `new` fits with them.
    pub fn join(acquisition: Acquisition, new: &Member) -> Option<Self> {
        let members = members_of(&acquisition)?;
        let mut all = members.lock();
        let first = all.iter().find(|member| !member.has_left)?;
        if !new.fits(&all) {
            return None;
        }
        new.leadership.lead_until(first.leadership.gate.deadline()?);
        all.push(new.clone());
        Some(Self { acquisition, members: Arc::clone(&members), position: all.len() - 1 })
    }

    /// Whether wirings of this process hold `acquisition`, and `new` cannot join them.
    pub fn excludes(acquisition: &Acquisition, new: &Member) -> bool {
        members_of(acquisition).is_some_and(|members| !new.fits(&members.lock()))
    }

    /// Whether an earlier member renews the Lease for this one.
    pub fn is_renewed_by_another(&self) -> bool {
        self.members.lock()[..self.position].iter().any(|member| !member.has_left)
    }

    /// Extends every member's lead. The lock is held throughout, so none leads after it has left.
    pub fn lead_until(&self, deadline: Instant) {
        for member in self.members.lock().iter().filter(|member| !member.has_left) {
            member.leadership.lead_until(deadline);
        }
    }

    /// Makes every member stop leading, and give up the Lease.
    pub fn stand_by(&self) {
        for member in self.members.lock().iter().filter(|member| !member.has_left) {
            member.leadership.stand_by();
        }
    }

    /// Leaves and stops leading. If this was the last member, returns all past members, so that the
    /// caller can wait for their writes before it releases the Lease.
    pub fn leave(&self) -> Option<Vec<Member>> {
        let mut all = self.members.lock();
        all[self.position].has_left = true;
        all[self.position].leadership.gate.close();
        all.iter().all(|member| member.has_left).then(|| all.clone())
    }
}

/// Returns `None` unless a wiring of this process holds `acquisition`.
fn members_of(acquisition: &Acquisition) -> Option<Arc<Members>> {
    GROUPS.lock().iter().rfind(|(known, _)| known == acquisition)?.1.upgrade()
}

impl Drop for Tenure {
    fn drop(&mut self) {
        self.leave();
    }
}
