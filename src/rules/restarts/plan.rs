use std::{cmp::Ordering, collections::VecDeque, fmt, sync::Arc};

use ahash::AHashMap;
use k8s_openapi::api::core::v1::Pod;

use super::{Limits, Policy, Reason};
use crate::data::{
    meta::{MetaExt, ObjectName},
    pod::node,
};

/// Pods to evict, handed out one at a time.
///
/// Only an eviction that succeeds uses up a limit, so which pod comes next depends on how the
/// earlier ones went.
#[derive(Clone)]
#[must_use]
pub struct Plan {
    limits: Limits,
    grace_period_seconds: Option<u32>,
    queue: VecDeque<Candidate>,
    per_node: AHashMap<String, u64>,
    per_namespace: AHashMap<String, u64>,
    report: Report,
}

impl Plan {
    pub(super) fn new(policy: &Policy, judged: Vec<(Candidate, Option<Reason>)>) -> Self {
        let mut plan = Self {
            limits: policy.limits(),
            grace_period_seconds: policy.grace_period_seconds(),
            queue: VecDeque::new(),
            per_node: AHashMap::new(),
            per_namespace: AHashMap::new(),
            report: Report::default(),
        };
        for (candidate, reason) in judged {
            match reason {
                Some(reason) => plan.spare(candidate, reason),
                None => plan.queue.push_back(candidate),
            }
        }
        plan
    }

    /// The worst pod that the limits still allow, or `None` when the plan is done.
    pub fn next_eviction(&mut self) -> Option<Eviction<'_>> {
        loop {
            let candidate = self.queue.pop_front()?;
            if let Some(limit) = self.reached_limit(&candidate.pod) {
                self.spare(candidate, limit);
                continue;
            }
            let pod = Arc::clone(&candidate.pod);
            self.tallies(&pod).into_iter().for_each(|tally| *tally += 1);
            self.report.evicted.push(candidate);
            return Some(Eviction { plan: self, pod });
        }
    }

    /// What has happened so far.
    pub fn report(&self) -> &Report {
        &self.report
    }

    /// The final report as it would be if every remaining eviction succeeded.
    pub fn preview(&self) -> Report {
        let mut plan = self.clone();
        while let Some(eviction) = plan.next_eviction() {
            eviction.report(Outcome::Evicted);
        }
        plan.report
    }

    fn reached_limit(&self, pod: &Pod) -> Option<Reason> {
        let reached = |limit: Option<u64>, tallies: &AHashMap<String, u64>, key: Option<&str>| {
            let used = || tallies.get(key.unwrap_or_default()).copied().unwrap_or_default();
            limit.is_some_and(|limit| used() >= limit)
        };
        let Limits { total, per_node, per_namespace } = self.limits;
        if total.is_some_and(|total| self.report.evicted.len() as u64 >= total) {
            Some(Reason::TotalLimit)
        } else if reached(per_node, &self.per_node, node(pod)) {
            Some(Reason::NodeLimit)
        } else if reached(per_namespace, &self.per_namespace, pod.metadata.namespace()) {
            Some(Reason::NamespaceLimit)
        } else {
            None
        }
    }

    fn tallies(&mut self, pod: &Pod) -> [&mut u64; 2] {
        [(&mut self.per_node, node(pod)), (&mut self.per_namespace, pod.metadata.namespace())]
            .map(|(tallies, key)| tallies.entry(key.unwrap_or_default().to_owned()).or_default())
    }

    fn spare(&mut self, Candidate { pod, restarts }: Candidate, reason: Reason) {
        self.report.spared.push(Spared { pod, restarts, reason });
    }
}

/// One eviction to attempt. Unless it is reported as failed it uses up its limits, so that losing
/// track of one can never exceed them.
#[must_use = "evict the pod, then report the outcome"]
pub struct Eviction<'a> {
    plan: &'a mut Plan,
    pod: Arc<Pod>,
}

impl Eviction<'_> {
    /// The pod. It has a UID; send that as a precondition.
    pub fn pod(&self) -> &Arc<Pod> {
        &self.pod
    }

    /// The policy's `gracePeriodSeconds`.
    pub fn grace_period_seconds(&self) -> Option<u32> {
        self.plan.grace_period_seconds
    }

    /// Tells the plan how it went.
    pub fn report(self, outcome: Outcome) {
        if outcome == Outcome::Failed {
            self.plan.tallies(&self.pod).into_iter().for_each(|tally| *tally -= 1);
            let Report { evicted, failed, .. } = &mut self.plan.report;
            failed.extend(evicted.pop());
        }
    }
}

/// How an eviction went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The API server accepted it.
    Evicted,
    /// It was refused, or the pod was gone. The next pod gets its slot.
    Failed,
}

/// What became of the pods that reached the threshold.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// Evicted, in order.
    pub evicted: Vec<Candidate>,
    /// Attempted without success, in order.
    pub failed: Vec<Candidate>,
    /// Not attempted: first those that the policy protects, then those that a limit kept.
    pub spared: Vec<Spared>,
}

/// A pod that has reached the threshold.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Candidate {
    /// The pod.
    pub pod: Arc<Pod>,
    /// Its restarts, as the policy counts them.
    pub restarts: u64,
}

impl Candidate {
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let (ours, theirs) = (&self.pod.metadata, &other.pod.metadata);
        (other.restarts.cmp(&self.restarts))
            .then_with(|| (&ours.namespace, &ours.name).cmp(&(&theirs.namespace, &theirs.name)))
    }
}

/// A pod that has reached the threshold and stays.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Spared {
    /// The pod.
    pub pod: Arc<Pod>,
    /// Its restarts, as the policy counts them.
    pub restarts: u64,
    /// Why it stays.
    pub reason: Reason,
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("queued", &self.queue.len())
            .field("report", &self.report)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Report")
            .field("evicted", &self.evicted.len())
            .field("failed", &self.failed.len())
            .field("spared", &self.spared.len())
            .finish()
    }
}

impl fmt::Debug for Eviction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Eviction({})", ObjectName::of(&*self.pod))
    }
}

impl fmt::Debug for Candidate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} restarts)", ObjectName::of(&*self.pod), self.restarts)
    }
}

impl fmt::Debug for Spared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({} restarts): {}", ObjectName::of(&*self.pod), self.restarts, self.reason)
    }
}
