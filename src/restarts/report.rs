use std::{cmp::Ordering, fmt, sync::Arc};

use educe::Educe;

use super::{Misfits, Protection};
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

/// Why a pod that has reached the threshold is not evicted. Where several apply, this is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// It is not on a node.
    Unscheduled,
    /// The plugin's `namespaces` leave it out.
    Namespace,
    /// It does not match the `labelSelector` of the plugin or of the evictor.
    Labels,
    /// It is in none of the plugin's `states`.
    State,
    /// It asks not to be evicted, and `noEvictionPolicy` is `Mandatory`.
    PrefersNoEviction,
    /// It mirrors a static pod.
    Mirror,
    /// Its source is not the API server.
    Static,
    /// It is being deleted already.
    Terminating,
    /// It has no owner, and has not failed.
    Bare,
    /// One of the switchable protections covers it.
    Protected(Protection),
    /// Its priority is at or above `priorityThreshold`.
    Priority,
    /// Its owner has fewer pods than `minReplicas`.
    TooFewReplicas,
    /// It started less than `minPodAge` ago, or has not started.
    TooYoung,
    /// The [caller's filter](super::Planner::filter) refused it.
    Filtered,
    /// It has no UID, so an eviction could hit a successor.
    NoUid,
    /// `maxNoOfPodsToEvictTotal` was reached.
    TotalLimit,
    /// `maxNoOfPodsToEvictPerNode` was reached.
    NodeLimit,
    /// `maxNoOfPodsToEvictPerNamespace` was reached.
    NamespaceLimit,
    /// The policy has [problems](super::Policy::problems), so nothing is evicted under it.
    PolicyProblem,
    /// `nodeFit` is on, and the whole pods that were given lack this slim one, as if it had just gone.
    NoWholePod,
    /// A `priorityThreshold` names a class that does not exist or is above the system-critical
    /// priority. The descheduler would not start.
    UnusablePriorityClass,
    /// Fewer than two ready nodes match the policy's `nodeSelector`.
    TooFewNodes,
    /// Its node is not ready, or does not exist.
    NodeNotReady,
    /// Its node does not match the policy's `nodeSelector`.
    NodeLabels,
    /// Its namespace does not match `namespaceLabelSelector`, or does not exist.
    NamespaceLabels,
    /// `nodeFit` is on, and no other node would take it.
    FitsNowhere(Misfits),
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unscheduled => "not on a node",
            Self::Namespace => "its namespace is left out",
            Self::Labels => "does not match labelSelector",
            Self::State => "not in one of the listed states",
            Self::PrefersNoEviction => "annotated prefer-no-eviction",
            Self::Mirror => "mirror pod",
            Self::Static => "static pod",
            Self::Terminating => "already terminating",
            Self::Bare => "has no owner",
            Self::Protected(protection) => return write!(f, "protected by {protection}"),
            Self::Priority => "at or above priorityThreshold",
            Self::TooFewReplicas => "its owner has fewer pods than minReplicas",
            Self::TooYoung => "younger than minPodAge",
            Self::Filtered => "refused by the caller's filter",
            Self::NoUid => "has no UID",
            Self::TotalLimit => "maxNoOfPodsToEvictTotal reached",
            Self::NodeLimit => "maxNoOfPodsToEvictPerNode reached",
            Self::NamespaceLimit => "maxNoOfPodsToEvictPerNamespace reached",
            Self::PolicyProblem => "the policy has a problem",
            Self::NoWholePod => "its whole Pod is gone, or was not given",
            Self::UnusablePriorityClass => "priorityThreshold names a missing or too high class",
            Self::TooFewNodes => "fewer than two nodes are ready and selected",
            Self::NodeNotReady => "its node is not ready",
            Self::NodeLabels => "its node does not match nodeSelector",
            Self::NamespaceLabels => "its namespace does not match namespaceLabelSelector",
            Self::FitsNowhere(misfits) => return write!(f, "fits on no other node ({misfits})"),
        })
    }
}
