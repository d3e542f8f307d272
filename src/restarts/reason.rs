use std::fmt;

use super::{Misfits, Protection};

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
