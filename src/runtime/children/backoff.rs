//! Waiting longer each time that new pods fail at once.

use std::time::{Duration, Instant};

use crate::runtime::requests::writes::now;

/// A pod that ends within this long of its creation has failed at once.
const PROBATION: Duration = Duration::from_secs(60);

const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct EarlyFailures {
    /// The UID of each child on probation, and when that ends.
    fresh: Vec<(String, Instant)>,
    /// The latest wait, and its end.
    wait: Option<(Duration, Instant)>,
    /// The owner's. A new spec may mend the pods, so it ends the wait.
    generation: Option<i64>,
}

impl EarlyFailures {
    pub fn note_created(&mut self, uid: String) {
        self.fresh.push((uid, now() + PROBATION));
    }

    /// When creating may go on, if that is not now.
    pub fn blocked_until(
        &mut self,
        generation: Option<i64>,
        has_ended: impl Fn(&str) -> bool,
    ) -> Option<Instant> {
        if self.generation != generation {
            *self = Self { generation, ..Self::default() };
        }
        self.fresh.retain(|(_, until)| now() < *until);
        if self.fresh.iter().any(|(uid, _)| has_ended(uid)) {
            // The pods of one pass fail one after another, and count once.
            self.fresh.clear();
            let wait = match self.wait {
                Some((last, end)) if now() < end + 2 * PROBATION => LONGEST_WAIT.min(2 * last),
                _ => FIRST_WAIT,
            };
            self.wait = Some((wait, now() + wait));
        }
        self.wait.map(|(_, end)| end).filter(|&end| now() < end)
    }
}
