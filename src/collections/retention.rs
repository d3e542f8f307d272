//! [`Retention`]: the limits on how many deleted objects a cache remembers, and for how long.

use std::time::Duration;

/// How long deleted objects are remembered. An [`OwnerGraph`](crate::OwnerGraph) remembers owners
/// for the pods that outlive them, and an agent's resolver remembers pods for late log lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Retention {
    max_objects: usize,
    max_age: Duration,
}

impl Retention {
    /// Remembers the latest `max_objects`, each for `max_age`.
    pub const fn new(max_objects: usize, max_age: Duration) -> Self {
        Self { max_objects, max_age }
    }

    pub(crate) fn max_age(&self) -> Duration {
        self.max_age
    }

    /// Whether a cache of this many deleted `objects`, the oldest of this age, must forget one.
    pub(crate) fn is_exceeded_by(&self, objects: usize, greatest_age: Duration) -> bool {
        objects > self.max_objects || greatest_age >= self.max_age
    }
}

impl Default for Retention {
    /// 10,000 objects for five minutes, which is ten times a pod's default grace period.
    fn default() -> Self {
        Self::new(10_000, Duration::from_secs(300))
    }
}
