//! [`Plan`], which hands out evictions within the limits of a descheduler policy, and its
//! [`Report`] of which pods were evicted or spared, and why.

use std::{collections::VecDeque, fmt, sync::Arc};

use ahash::AHashMap;
use educe::Educe;

use super::{Limits, Misfits, Policy, Protection};
use crate::{
    object::{MetaExt, ObjectName},
    pod::PodView,
};

/// Pods to evict, handed out one at a time.
///
/// An eviction that was definitely refused does not count against the limits, so the next pod
/// depends on the outcomes reported so far.
#[must_use]
#[derive(Educe)]
#[educe(Clone)]
pub struct Plan<P> {
    limits: Limits,
    grace_period_seconds: Option<u32>,
    queue: VecDeque<Candidate<P>>,
    used: Used,
    report: Report<P>,
}

impl<P: PodView> Plan<P> {
    pub(super) fn new(policy: &Policy, judged: Vec<(Candidate<P>, Option<Reason>)>) -> Self {
        let mut plan = Self {
            limits: policy.limits(),
            grace_period_seconds: policy.grace_period_seconds(),
            queue: VecDeque::new(),
            used: Used::default(),
            report: Report { evicted: Vec::new(), failed: Vec::new(), spared: Vec::new() },
        };
        for (candidate, reason) in judged {
            match reason {
                Some(reason) => plan.spare(candidate, reason),
                None => plan.queue.push_back(candidate),
            }
        }
        plan
    }

    /// The pod with the most restarts that the limits still allow, or `None` when the plan is done.
    pub fn next_eviction(&mut self) -> Option<Eviction<'_, P>> {
        loop {
            let candidate = self.queue.pop_front()?;
            if let Some(limit) = self.reached_limit(&candidate.pod) {
                self.spare(candidate, limit);
                continue;
            }
            let pod = Arc::clone(&candidate.pod);
            for count in self.used.counts_for(&*pod) {
                *count += 1;
            }
            self.report.evicted.push(candidate);
            return Some(Eviction { plan: self, pod });
        }
    }

    /// What has happened so far.
    pub fn report(&self) -> &Report<P> {
        &self.report
    }

    /// The final report as it would be if every remaining eviction succeeded.
    pub fn preview(&self) -> Report<P> {
        let mut plan = self.clone();
        while let Some(eviction) = plan.next_eviction() {
            eviction.report(Outcome::Evicted);
        }
        plan.report
    }

    fn reached_limit(&self, pod: &P) -> Option<Reason> {
        let reached = |limit: Option<u64>, tallies: &AHashMap<String, u64>, key: Option<&str>| {
            let used = || tallies.get(key.unwrap_or_default()).copied().unwrap_or_default();
            limit.is_some_and(|limit| used() >= limit)
        };
        let Limits { total, per_node, per_namespace } = self.limits;
        if total.is_some_and(|total| self.used.total >= total) {
            Some(Reason::TotalLimit)
        } else if reached(per_node, &self.used.per_node, pod.node_name()) {
            Some(Reason::NodeLimit)
        } else if reached(per_namespace, &self.used.per_namespace, pod.meta().namespace()) {
            Some(Reason::NamespaceLimit)
        } else {
            None
        }
    }

    fn spare(&mut self, Candidate { pod, restarts, .. }: Candidate<P>, reason: Reason) {
        self.report.spared.push(Spared { pod, restarts, reason });
    }
}

impl<P> fmt::Debug for Plan<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("queued", &self.queue.len())
            .field("report", &self.report)
            .finish_non_exhaustive()
    }
}

/// The evictions that count against each limit.
#[derive(Clone, Default)]
struct Used {
    total: u64,
    per_node: AHashMap<String, u64>,
    per_namespace: AHashMap<String, u64>,
}

impl Used {
    /// The counts that an eviction of `pod` adds to: the total, its node's and its namespace's.
    fn counts_for(&mut self, pod: &impl PodView) -> [&mut u64; 3] {
        let [node, namespace] =
            [pod.node_name(), pod.meta().namespace()].map(|key| key.unwrap_or_default().to_owned());
        [
            &mut self.total,
            self.per_node.entry(node).or_default(),
            self.per_namespace.entry(namespace).or_default(),
        ]
    }
}

/// One eviction to attempt. It counts against the limits unless it is reported as refused, so
/// dropping it unreported can never exceed them.
#[must_use = "evict the pod, then report the outcome"]
pub struct Eviction<'a, P> {
    plan: &'a mut Plan<P>,
    pod: Arc<P>,
}

impl<P: PodView> Eviction<'_, P> {
    /// The pod to evict. It always has a UID; send that as a precondition.
    pub fn pod(&self) -> &Arc<P> {
        &self.pod
    }

    /// The policy's `gracePeriodSeconds`.
    pub fn grace_period_seconds(&self) -> Option<u32> {
        self.plan.grace_period_seconds
    }

    /// Reports the outcome of the eviction to the plan.
    pub fn report(self, outcome: Outcome) {
        if !matches!(outcome, Outcome::Evicted | Outcome::Unknown) {
            for count in self.plan.used.counts_for(&*self.pod) {
                *count -= 1;
            }
        }
        if outcome != Outcome::Evicted {
            let Report { evicted, failed, .. } = &mut self.plan.report;
            failed.extend(evicted.pop().map(|tried| Candidate { failure: Some(outcome), ..tried }));
        }
    }
}

impl<P: PodView> fmt::Debug for Eviction<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Eviction({})", ObjectName::of(&*self.pod))
    }
}

/// The outcome of an eviction. Only `Evicted` and `Unknown` count against the policy's limits.
/// Displays as one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The API server accepted the eviction.
    Evicted,
    /// The eviction was refused for a reason other than those below.
    Failed,
    /// The pod is gone, or its namespace is being deleted.
    Gone,
    /// Another pod now has the same name.
    Replaced,
    /// A PodDisruptionBudget does not allow the eviction.
    Budget,
    /// The API server was too busy to consider the eviction.
    Throttled,
    /// There was no reply, or a server error, so the pod may have been evicted.
    Unknown,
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

/// What became of the pods that reached the restart threshold.
#[non_exhaustive]
#[derive(Educe)]
#[educe(Clone)]
pub struct Report<P> {
    /// The pods that were evicted, in order, and any whose [`Eviction`] was dropped unreported.
    pub evicted: Vec<Candidate<P>>,
    /// The pods whose eviction is not known to have succeeded, in order, each with its
    /// [`failure`](Candidate::failure).
    pub failed: Vec<Candidate<P>>,
    /// The pods that were not tried: first those that the policy protects, then those over a limit.
    pub spared: Vec<Spared<P>>,
}

/// A pod that has reached the restart threshold.
#[derive(PartialEq, Educe)]
#[non_exhaustive]
#[educe(Clone)]
pub struct Candidate<P> {
    /// The pod.
    pub pod: Arc<P>,
    /// The pod's restarts, as the policy counts them.
    pub restarts: u64,
    /// Why the pod's eviction failed, if it did.
    pub failure: Option<Outcome>,
}

/// A pod that has reached the restart threshold, but is not evicted.
#[derive(PartialEq, Educe)]
#[non_exhaustive]
#[educe(Clone)]
pub struct Spared<P> {
    /// The pod.
    pub pod: Arc<P>,
    /// The pod's restarts, as the policy counts them.
    pub restarts: u64,
    /// Why the pod is not evicted.
    pub reason: Reason,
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

/// Why a pod that has reached the restart threshold is spared. Only one reason is given for a pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The pod is not on a node.
    Unscheduled,
    /// The plugin's `namespaces` exclude the pod.
    Namespace,
    /// The pod does not match the `labelSelector` of the plugin or of the evictor.
    Labels,
    /// The pod is in none of the plugin's `states`.
    State,
    /// The pod is annotated `prefer-no-eviction`, and `noEvictionPolicy` is `Mandatory`.
    PrefersNoEviction,
    /// The pod is the mirror of a static pod.
    Mirror,
    /// The pod is a static pod: its source is not the API server.
    Static,
    /// The pod is already being deleted.
    Terminating,
    /// The pod has no owner, and has not failed.
    Bare,
    /// One of the switchable protections covers the pod.
    Protected(Protection),
    /// The pod's priority is at or above `priorityThreshold`.
    Priority,
    /// The pod's owner has fewer pods than `minReplicas`.
    TooFewReplicas,
    /// The pod started less than `minPodAge` ago, or has not started.
    TooYoung,
    /// The [caller's filter](super::Planner::filter) refused the pod.
    Filtered,
    /// The pod has no UID, so an eviction could hit a newer pod with the same name.
    NoUid,
    /// `maxNoOfPodsToEvictTotal` was reached.
    TotalLimit,
    /// `maxNoOfPodsToEvictPerNode` was reached.
    NodeLimit,
    /// `maxNoOfPodsToEvictPerNamespace` was reached.
    NamespaceLimit,
    /// The policy has [problems](super::Policy::problems), so nothing is evicted under it.
    PolicyProblem,
    /// `nodeFit` is on, and this slim pod's whole `Pod` was not given, perhaps because it is gone.
    NoWholePod,
    /// A `priorityThreshold` names a class that does not exist or is above the system-critical
    /// priority. The descheduler would not start.
    UnusablePriorityClass,
    /// Fewer than two ready nodes match the policy's `nodeSelector`.
    TooFewNodes,
    /// The pod's node is not ready, or does not exist.
    NodeNotReady,
    /// The pod's node does not match the policy's `nodeSelector`.
    NodeLabels,
    /// The pod's namespace does not match `namespaceLabelSelector`, or does not exist.
    NamespaceLabels,
    /// `nodeFit` is on, and the pod fits on no other node.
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
