use std::{collections::VecDeque, fmt, sync::Arc};

use ahash::AHashMap;
use educe::Educe;

use super::{Candidate, Limits, Outcome, Policy, Reason, Report, Spared};
use crate::{
    object::{MetaExt, ObjectName},
    pod::PodView,
    related::MissingKind,
};

/// Pods to evict, handed out one at a time.
///
/// An eviction that was certainly refused uses up no limit, so which pod comes next depends on how
/// the earlier ones went.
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

/// The evictions that count against each limit.
#[derive(Clone, Default)]
struct Used {
    total: u64,
    per_node: AHashMap<String, u64>,
    per_namespace: AHashMap<String, u64>,
}

impl<P: PodView> Plan<P> {
    pub(super) fn new(policy: &Policy, judged: Vec<(Candidate<P>, Option<Reason>)>) -> Self {
        let mut plan = Self {
            limits: policy.limits(),
            grace_period_seconds: policy.grace_period_seconds(),
            queue: VecDeque::new(),
            used: Used::default(),
            report: Report::empty(),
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
    pub fn next_eviction(&mut self) -> Option<Eviction<'_, P>> {
        loop {
            let candidate = self.queue.pop_front()?;
            if let Some(limit) = self.reached_limit(&candidate.pod) {
                self.spare(candidate, limit);
                continue;
            }
            let pod = Arc::clone(&candidate.pod);
            self.used.by(&*pod).into_iter().for_each(|used| *used += 1);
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

impl Used {
    fn by(&mut self, pod: &impl PodView) -> [&mut u64; 3] {
        let [node, namespace] =
            [pod.node_name(), pod.meta().namespace()].map(|it| it.unwrap_or_default().to_owned());
        [
            &mut self.total,
            self.per_node.entry(node).or_default(),
            self.per_namespace.entry(namespace).or_default(),
        ]
    }
}

/// One eviction to attempt. Unless it is reported as refused it uses up its limits, so that losing
/// track of one can never exceed them.
#[must_use = "evict the pod, then report the outcome"]
pub struct Eviction<'a, P> {
    plan: &'a mut Plan<P>,
    pod: Arc<P>,
}

impl<P: PodView> Eviction<'_, P> {
    /// The pod. It has a UID; send that as a precondition.
    pub fn pod(&self) -> &Arc<P> {
        &self.pod
    }

    /// The policy's `gracePeriodSeconds`.
    pub fn grace_period_seconds(&self) -> Option<u32> {
        self.plan.grace_period_seconds
    }

    /// Tells the plan how it went.
    pub fn report(self, outcome: Outcome) {
        if !matches!(outcome, Outcome::Evicted | Outcome::Unknown) {
            self.plan.used.by(&*self.pod).into_iter().for_each(|used| *used -= 1);
        }
        if outcome != Outcome::Evicted {
            let Report { evicted, failed, .. } = &mut self.plan.report;
            failed.extend(evicted.pop().map(|it| Candidate { failure: Some(outcome), ..it }));
        }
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

impl<P: PodView> fmt::Debug for Eviction<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Eviction({})", ObjectName::of(&*self.pod))
    }
}

/// What has to be given before there can be a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// A kind that the policy reads.
    #[error(transparent)]
    Missing(#[from] MissingKind),
    /// The whole `Pod` of each of these slim ones, which pass every test but `nodeFit`.
    #[error(
        "nodeFit reads the affinity and tolerations of {} slim pods, such as {}; add each whole Pod \
         to the `Related`",
        .0.len(),
        .0.first().map(ToString::to_string).unwrap_or_default()
    )]
    WholePods(Vec<ObjectName>),
}
