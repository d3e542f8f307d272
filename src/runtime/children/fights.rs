//! Waiting longer each time that someone else undoes an apply.

use std::time::{Duration, Instant};

use ahash::AHashMap;

use crate::object::ObjectName;

/// So many edits in a row are mended at once.
const FREE_MENDS: u32 = 5;

/// A fight is over if no mend is needed for this long after one was allowed.
const TRUCE: Duration = Duration::from_secs(60);

/// A child that lasts this long is made again at once, as an evicted pod has to be.
const SHORT_LIFE: Duration = Duration::from_secs(10);

const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// By name, since a mend may be to make the child again.
#[derive(Default)]
pub(super) struct Fights(AHashMap<ObjectName, Fight>);

struct Fight {
    desired_digest: u64,
    mends: u32,
    next_mend: Instant,
}

impl Fights {
    /// When `child` may be mended, if that is not now.
    pub fn blocked_until(
        &self,
        child: &ObjectName,
        desired_digest: u64,
        now: Instant,
    ) -> Option<Instant> {
        Some(self.current(child, desired_digest, now)?.next_mend).filter(|&next| now < next)
    }

    pub fn note_mend(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        let mends = self.current(child, desired_digest, now).map_or(0, |fight| fight.mends) + 1;
        let wait = match mends.checked_sub(FREE_MENDS) {
            Some(doublings) => {
                LONGEST_WAIT.min(Duration::from_secs(2u64.saturating_pow(doublings)))
            }
            None => Duration::ZERO,
        };
        self.0.insert(child.clone(), Fight { desired_digest, mends, next_mend: now + wait });
    }

    /// Making a child again is a mend if someone else has deleted it right away.
    pub fn note_create(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        match self.current(child, desired_digest, now) {
            Some(fight) if now < fight.next_mend + SHORT_LIFE => {
                self.note_mend(child, desired_digest, now)
            }
            _ => {
                _ = self.0.insert(child.clone(), Fight { desired_digest, mends: 0, next_mend: now })
            }
        }
    }

    pub fn forget(&mut self, child: &ObjectName) {
        self.0.remove(child);
    }

    pub fn forget_ended(&mut self, now: Instant) {
        self.0.retain(|_, fight| now < fight.next_mend + TRUCE);
    }

    fn current(&self, child: &ObjectName, desired_digest: u64, now: Instant) -> Option<&Fight> {
        self.0
            .get(child)
            .filter(|it| it.desired_digest == desired_digest && now < it.next_mend + TRUCE)
    }
}
