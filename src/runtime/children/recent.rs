//! The children that were made within the last minute, and what their early end says.

use std::time::{Duration, Instant};

use ahash::AHashMap;

/// Within this long, the garbage collector takes a child of a missing owner, and a pod that ends has failed
/// at once.
const PROBATION: Duration = Duration::from_secs(60);

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct RecentChildren {
    /// When each was made, by UID.
    created: AHashMap<String, Instant>,
    /// The latest wait after an early failure, and its end.
    wait: Option<(Duration, Instant)>,
    /// The owner's. A new spec may fix the pods, so it ends the wait.
    generation: Option<i64>,
}

impl RecentChildren {
    pub fn note_created(&mut self, uid: &str, now: Instant) {
        self.created.insert(uid.to_owned(), now);
    }

    pub fn note_deleted(&mut self, uid: &str) {
        self.created.remove(uid);
    }

    /// Says whether someone else has deleted a recent child, as happens when the owner is gone and its watch
    /// has hung.
    pub fn begin_reconcile(
        &mut self,
        generation: Option<i64>,
        is_live: impl Fn(&str) -> bool,
        now: Instant,
    ) -> bool {
        self.created.retain(|_, created| now < *created + PROBATION);
        let has_lost_any = !self.created.keys().all(|uid| is_live(uid));
        if self.generation != generation {
            *self = Self { generation, ..Self::default() };
        }
        has_lost_any
    }

    /// When pods may be replaced again, if that is not now. The wait doubles while new ones keep failing.
    pub fn blocked_until(
        &mut self,
        has_ended: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<Instant> {
        if self.created.keys().any(|uid| has_ended(uid)) {
            // The pods of one pass fail one after another, and count once.
            self.created.clear();
            let wait = match self.wait {
                Some((last, end)) if now < end + 2 * PROBATION => LONGEST_WAIT.min(2 * last),
                _ => FIRST_WAIT,
            };
            self.wait = Some((wait, now + wait));
        }
        self.wait.map(|(_, end)| end).filter(|&end| now < end)
    }
}
