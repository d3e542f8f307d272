//! Exponential backoff, for the waits after failed watches, reconciles, evictions and applies.

use std::time::Duration;

/// Waits that double from `first` up to `longest`.
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Returns the next wait, given the number of `earlier` waits in a row.
    pub fn wait(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest)
    }
}
