use std::{cell::LazyCell, cmp::Reverse, fmt, sync::Arc};

use ahash::{AHashMap, AHashSet};
use k8s_openapi::jiff::Timestamp;

use super::{
    Candidate, Plan, Policy, Reason,
    fit::{Selected, Targets},
    profile::{Profile, SYSTEM_CRITICAL_PRIORITY},
};
use crate::{
    object::{MetaExt, ObjectName},
    pod::PodView,
    related::{Kind, Related},
};

type Filter<'a, P> = Box<dyn Fn(&P) -> bool + Send + Sync + 'a>;

/// Makes eviction plans under a [`Policy`], for whole pods or slim ones.
///
/// ```
/// # use k8s_openapi::jiff::Timestamp;
/// # use podindex::{Index, Related, Scope, SlimPod, restarts::{Planner, Policy}};
/// # fn preview(policy: &Policy, related: &Related, pods: &Index<SlimPod>) {
/// let planner = Planner::with_policy(policy).on_nodes(["worker-1"]);
/// let report = planner.plan_with(related, &pods.list(Scope::All), Timestamp::now()).preview();
/// println!("would evict {:?}", report.evicted);
/// # }
/// ```
pub struct Planner<'a, P> {
    policy: &'a Policy,
    nodes: Option<AHashSet<String>>,
    filters: Vec<Filter<'a, P>>,
}

impl<'a, P: PodView> Planner<'a, P> {
    /// Plans for every node.
    pub fn with_policy(policy: &'a Policy) -> Self {
        Self { policy, nodes: None, filters: Vec::new() }
    }

    /// Plans for these nodes only. Pods elsewhere do not appear in the plan.
    #[must_use]
    pub fn on_nodes(mut self, nodes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.nodes = Some(nodes.into_iter().map(Into::into).collect());
        self
    }

    /// Spares the pods that `may_evict` refuses, even those annotated for eviction.
    #[must_use]
    pub fn filter(mut self, may_evict: impl Fn(&P) -> bool + Send + Sync + 'a) -> Self {
        self.filters.push(Box::new(may_evict));
        self
    }

    pub(crate) fn policy(&self) -> &Policy {
        self.policy
    }

    /// [`plan_with`](Self::plan_with) no other objects.
    pub fn plan<'p>(&self, pods: impl IntoIterator<Item = &'p Arc<P>>, now: Timestamp) -> Plan<P> {
        self.plan_with(&Related::new(), pods, now)
    }

    /// Plans over `pods`. `minPodAge` is measured up to `now`. `minReplicas` and `nodeFit` count
    /// among `pods`, so pass them all even when planning for some nodes.
    ///
    /// `related` should have the kinds that [`Policy::needs`]. A pod that depends on a kind that it
    /// lacks is [spared](Reason::Missing). If it has nodes, the descheduler's rules for them apply:
    /// only pods on ready nodes are evicted, and none unless there are two such nodes.
    ///
    /// The order is most restarts first, then namespace, then name. With several profiles, a pod
    /// is evicted if any of them would evict it.
    pub fn plan_with<'p>(
        &self,
        related: &Related,
        pods: impl IntoIterator<Item = &'p Arc<P>>,
        now: Timestamp,
    ) -> Plan<P> {
        let profiles = self.policy.profiles();
        let reads_others =
            profiles.iter().any(|it| it.evictor.min_replicas > 1 || it.evictor.targets.is_some());
        let mut all = Vec::new();
        let mut restarting = Vec::new();
        pods.into_iter().for_each(|pod| {
            if reads_others {
                all.push(pod);
            }
            if profiles.iter().any(|profile| restarts_over_threshold(profile, &**pod).is_some()) {
                restarting.push(pod);
            }
        });
        restarting.retain(|pod| self.covers(pod));

        let replicas = LazyCell::new(|| count_replicas(&restarting, &all));
        let targets = LazyCell::new(|| Targets::new(related, &all));
        let select =
            |profile: &Profile| profile.evictor.targets.as_ref().map(|it| it.among(&targets));
        let selected: Vec<_> =
            profiles.iter().map(|it| LazyCell::new(move || select(it))).collect();
        let standstill = self.standstill(related);
        let spares = |number: usize, pod: &P| {
            let Profile { plugin, evictor } = &profiles[number];
            (pod.node_name().is_none().then_some(Reason::Unscheduled))
                .or(standstill)
                .or_else(|| self.leaves_node_out(related, pod))
                .or_else(|| plugin.passes_over(pod))
                .or_else(|| {
                    evictor
                        .protects(pod, related, now, |uid| replicas.get(uid).copied().unwrap_or(0))
                })
                .or_else(|| evictor.leaves_namespace_out(pod, related))
                .or_else(|| {
                    self.filters.iter().any(|allows| !allows(pod)).then_some(Reason::Filtered)
                })
                .or_else(|| pod.meta().uid().is_none().then_some(Reason::NoUid))
                .or_else(|| lacks_a_place(pod, related, selected[number].as_ref()?))
        };

        let mut judged = Vec::new();
        for &pod in &restarting {
            let verdicts = profiles.iter().enumerate().filter_map(|(number, profile)| {
                Some((restarts_over_threshold(profile, &**pod)?, spares(number, pod)))
            });
            let best =
                verdicts.min_by_key(|&(restarts, reason)| (reason.is_some(), Reverse(restarts)));
            judged.extend(best.map(|(restarts, reason)| (Candidate::new(pod, restarts), reason)));
        }
        judged.sort_unstable_by(|(one, _), (other, _)| one.order(other));
        Plan::new(self.policy, judged)
    }

    fn covers(&self, pod: &P) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| pod.node_name().is_some_and(|it| nodes.contains(it)))
    }

    /// What would keep the descheduler from evicting anything at all.
    fn standstill(&self, related: &Related) -> Option<Reason> {
        let is_usable = |name: &String| {
            related
                .priority_classes
                .get(name)
                .is_some_and(|&value| value <= SYSTEM_CRITICAL_PRIORITY)
        };
        let selector = self.policy.node_selector();
        let mut chosen =
            related.nodes.values().filter(|it| it.is_ready && selector.matches_labels(&it.labels));
        if related.has(Kind::PriorityClass) && !self.policy.priority_classes().iter().all(is_usable)
        {
            Some(Reason::UnusablePriorityClass)
        } else if related.has(Kind::Node) {
            chosen.nth(1).is_none().then_some(Reason::TooFewNodes)
        } else {
            (!selector.is_everything()).then_some(Reason::Missing(Kind::Node))
        }
    }

    fn leaves_node_out(&self, related: &Related, pod: &P) -> Option<Reason> {
        match related.nodes.get(pod.node_name()?) {
            Some(node) if node.is_ready => {
                (!self.policy.node_selector().matches_labels(&node.labels))
                    .then_some(Reason::NodeLabels)
            }
            _ => related.has(Kind::Node).then_some(Reason::NodeNotReady),
        }
    }
}

fn lacks_a_place<P: PodView>(
    pod: &P,
    related: &Related,
    targets: &Selected<'_, '_, P>,
) -> Option<Reason> {
    if !related.has(Kind::Node) {
        return Some(Reason::Missing(Kind::Node));
    }
    let given = || {
        related.whole_pods.get(&ObjectName::of(pod)).filter(|it| it.metadata.uid == pod.meta().uid)
    };
    match pod.as_whole().or_else(given) {
        Some(whole) => targets.misfits(whole).map(Reason::FitsNowhere),
        None => Some(Reason::Missing(Kind::Pod)),
    }
}

#[inline]
fn restarts_over_threshold(profile: &Profile, pod: &impl PodView) -> Option<u64> {
    Some(pod.restarts(profile.plugin.containers)).filter(|&total| total >= profile.plugin.threshold)
}

/// How many of `all` refer to each owner of the `candidates`, as controller or not.
fn count_replicas<'p, P: PodView>(
    candidates: &[&'p Arc<P>],
    all: &[&Arc<P>],
) -> AHashMap<&'p str, u64> {
    let owners = candidates.iter().flat_map(|pod| pod.meta().owners());
    let mut counts: AHashMap<&str, u64> = owners.map(|owner| (&*owner.uid, 0)).collect();
    for owners in all.iter().map(|pod| pod.meta().owners()) {
        for (position, owner) in owners.iter().enumerate() {
            if let Some(count) = counts.get_mut(&*owner.uid) {
                *count +=
                    u64::from(owners[..position].iter().all(|earlier| earlier.uid != owner.uid));
            }
        }
    }
    counts
}

impl<P> fmt::Debug for Planner<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner").field("policy", self.policy).finish_non_exhaustive()
    }
}
