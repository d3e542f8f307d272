use std::time::Duration;

use fastrand::Rng;

const FIRST: Duration = Duration::from_millis(800);
const LONGEST: Duration = Duration::from_secs(30);

/// A mistaken `Retry-After` must not stop a watch for hours.
pub(crate) const LONGEST_ASKED: Duration = Duration::from_secs(300);

/// Waits that double, each up to twice as long again at random, so that clients spread out.
pub(crate) struct Backoff {
    next: Duration,
    random: Rng,
}

impl Backoff {
    pub fn new(random: Rng) -> Self {
        Self { next: FIRST, random }
    }

    /// The next wait, which is no shorter than the server has `asked`.
    pub fn wait(&mut self, asked: Duration) -> Duration {
        let least = self.next.max(asked.min(LONGEST_ASKED));
        let jitter = self.next.mul_f64(self.random.f64());
        self.next = LONGEST.min(self.next * 2);
        least + jitter
    }

    pub fn reset(&mut self) {
        self.next = FIRST;
    }
}
