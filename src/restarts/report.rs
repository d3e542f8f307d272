use educe::Educe;
use std::{cmp::Ordering, fmt, sync::Arc};

use super::Reason;
use crate::{object::ObjectName, pod::PodView};

/// How an eviction went. All but `Evicted` and `Unknown` pass its slot on to the next pod. Displays
/// as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The API server accepted it.
    Evicted,
    /// It was refused for a reason other than those below.
    Failed,
    /// The pod is gone, or is going with its namespace.
    Gone,
    /// Another pod has its name.
    Replaced,
    /// A disruption budget does not allow it.
    Budget,
    /// The API server was too busy to consider it.
    Throttled,
    /// The reply was lost or was a server error, so the pod may have been evicted.
    Unknown,
}

/// What became of the pods that reached the threshold.
#[non_exhaustive]
#[derive(Educe)]
#[educe(Clone)]
pub struct Report<P> {
    /// Evicted, in order.
    pub evicted: Vec<Candidate<P>>,
    /// Attempted and not known to have succeeded, in order. Each has its
    /// [`failure`](Candidate::failure).
    pub failed: Vec<Candidate<P>>,
    /// Not attempted: first those that the policy protects, then those that a limit kept.
    pub spared: Vec<Spared<P>>,
}

/// A pod that has reached the threshold.
#[derive(PartialEq, Educe)]
#[non_exhaustive]
#[educe(Clone)]
pub struct Candidate<P> {
    /// The pod.
    pub pod: Arc<P>,
    /// Its restarts, as the policy counts them.
    pub restarts: u64,
    /// Why its eviction failed, if it did.
    pub failure: Option<Outcome>,
}

/// A pod that has reached the threshold and stays.
#[derive(PartialEq, Educe)]
#[non_exhaustive]
#[educe(Clone)]
pub struct Spared<P> {
    /// The pod.
    pub pod: Arc<P>,
    /// Its restarts, as the policy counts them.
    pub restarts: u64,
    /// Why it stays.
    pub reason: Reason,
}

impl<P> Report<P> {
    pub(super) fn empty() -> Self {
        Self { evicted: Vec::new(), failed: Vec::new(), spared: Vec::new() }
    }
}

impl<P: PodView> Candidate<P> {
    pub(super) fn new(pod: &Arc<P>, restarts: u64) -> Self {
        Self { pod: Arc::clone(pod), restarts, failure: None }
    }

    pub(super) fn order(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (self.pod.meta(), other.pod.meta());
        (other.restarts.cmp(&self.restarts))
            .then_with(|| (&ours.namespace, &ours.name).cmp(&(&theirs.namespace, &theirs.name)))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Evicted => "evicted",
            Self::Failed => "error",
            Self::Gone => "gone",
            Self::Replaced => "replaced",
            Self::Budget => "budget",
            Self::Throttled => "throttled",
            Self::Unknown => "unknown",
        })
    }
}

impl<P> fmt::Debug for Report<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("evicted", &self.evicted.len())
            .field("failed", &self.failed.len())
            .field("spared", &self.spared.len())
            .finish()
    }
}

impl<P: PodView> fmt::Debug for Candidate<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} restarts)", ObjectName::of(&*self.pod), self.restarts)?;
        self.failure.map_or(Ok(()), |failure| write!(f, ": {failure}"))
    }
}

impl<P: PodView> fmt::Debug for Spared<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} restarts): {}", ObjectName::of(&*self.pod), self.restarts, self.reason)
    }
}
