//! [`Planner`]: decides which pods a descheduler policy evicts for restarting too often.

use std::{cell::LazyCell, cmp::Reverse, fmt, sync::Arc};

use ahash::{AHashMap, AHashSet};
use k8s_openapi::jiff::Timestamp;
use smallvec::SmallVec;

use super::{
    Candidate, Plan, Policy, Reason,
    fit::{Selected, Targets},
    profile::{Profile, SYSTEM_CRITICAL_PRIORITY, spare_if},
};
use crate::{
    object::{MetaExt, ObjectName},
    pod::PodView,
    related::{Kind, MissingKind, Related},
};

type Filter<'a, P> = Box<dyn Fn(&P) -> bool + Send + Sync + 'a>;

/// Makes eviction plans under a [`Policy`], for whole pods or slim ones.
///
/// ```
/// # use k8s_openapi::jiff::Timestamp;
/// # use podindex::{Index, Related, Scope, SlimPod, restarts::{Planner, Policy}};
/// # fn preview(policy: &Policy, related: &Related, pods: &Index<SlimPod>) -> anyhow::Result<()> {
/// let planner = Planner::with_policy(policy).on_nodes(["worker-1"]);
/// let report = planner.plan_with(related, &pods.list(Scope::All), Timestamp::now())?.preview();
/// println!("would evict {:?}", report.evicted);
/// # Ok(()) }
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

    /// Plans for these nodes only, in place of any given before. Other pods are not in the plan.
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

    /// Plans over `pods`. `minPodAge` is measured up to `now`. `minReplicas` and `nodeFit` count
    /// among `pods`, so pass them all even when planning for some nodes.
    ///
    /// As in the descheduler, only pods on ready nodes are evicted, and none unless at least two
    /// ready nodes match the policy's node selector.
    ///
    /// The order is most restarts first, then namespace, then name. With several profiles, a pod
    /// is evicted if any of them would evict it.
    ///
    /// # Errors
    /// If `related` lacks a kind that [`Policy::needs`], or has no whole pods at all while
    /// `nodeFit` needs some. If it has some whole pods, a pod that is not among them is spared.
    pub fn plan_with<'p>(
        &self,
        related: &Related,
        pods: impl IntoIterator<Item = &'p Arc<P>>,
        now: Timestamp,
    ) -> Result<Plan<P>, PlanError> {
        let (plan, lacking) = self.plan_sparing(related, pods, now)?;
        if !lacking.is_empty() && related.whole_pods.is_empty() {
            return Err(PlanError::WholePods(lacking));
        }
        Ok(plan)
    }

    /// Like `plan_with`, but also returns the slim pods that were spared for lack of a whole `Pod`.
    pub(crate) fn plan_sparing<'p>(
        &self,
        related: &Related,
        pods: impl IntoIterator<Item = &'p Arc<P>>,
        now: Timestamp,
    ) -> Result<(Plan<P>, Vec<ObjectName>), MissingKind> {
        related.require(self.policy.needs().into_iter().filter(|&kind| kind != Kind::Pod))?;
        let profiles = &self.policy.profiles;
        let reads_others = profiles
            .iter()
            .any(|profile| profile.evictor.min_replicas > 1 || profile.evictor.node_fit.is_some());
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

        // These scan all pods, so each is computed only if some check reaches it.
        let replicas = LazyCell::new(|| count_replicas(&restarting, &all));
        let targets = LazyCell::new(|| Targets::new(related, &all));
        let select = |profile: &Profile| {
            profile.evictor.node_fit.as_ref().map(|nodes| targets.selected_by(nodes))
        };
        let selected: Vec<_> =
            profiles.iter().map(|profile| LazyCell::new(move || select(profile))).collect();
        let may_run = self.check_cluster(related);
        let check = |number: usize, pod: &P| {
            let Profile { plugin, evictor } = &profiles[number];
            let node = pod.node_name().ok_or(Reason::Unscheduled)?;
            may_run?;
            self.check_node(related, node)?;
            plugin.check(pod)?;
            evictor.check_protections(pod, related, now, |uid| {
                replicas.get(uid).copied().unwrap_or(0)
            })?;
            evictor.check_namespace(pod, related)?;
            spare_if(self.filters.iter().any(|allows| !allows(pod)), Reason::Filtered)?;
            spare_if(pod.meta().uid().is_none(), Reason::NoUid)?;
            match &*selected[number] {
                Some(targets) => check_fit(pod, related, targets),
                None => Ok(()),
            }
        };

        let mut judged = Vec::new();
        let mut lacking = Vec::new();
        for &pod in &restarting {
            let mut verdicts = SmallVec::<[(u64, Option<Reason>); 1]>::new();
            for (number, profile) in profiles.iter().enumerate() {
                if let Some(restarts) = restarts_over_threshold(profile, &**pod) {
                    verdicts.push((restarts, check(number, pod).err()));
                }
            }
            if verdicts.iter().any(|(_, reason)| *reason == Some(Reason::NoWholePod)) {
                lacking.push(ObjectName::of(&**pod));
            }
            // Any profile that evicts the pod wins over those that spare it.
            let best = verdicts
                .into_iter()
                .min_by_key(|&(restarts, reason)| (reason.is_some(), Reverse(restarts)));
            if let Some((restarts, reason)) = best {
                judged.push((Candidate { pod: Arc::clone(pod), restarts, failure: None }, reason));
            }
        }
        lacking.sort_unstable();
        judged.sort_unstable_by(|(one, _), (other, _)| {
            eviction_order(one).cmp(&eviction_order(other))
        });
        Ok((Plan::new(self.policy, judged), lacking))
    }

    fn covers(&self, pod: &P) -> bool {
        let Some(nodes) = &self.nodes else { return true };
        pod.node_name().is_some_and(|node| nodes.contains(node))
    }

    /// Checks for the conditions under which the descheduler would evict nothing at all.
    fn check_cluster(&self, related: &Related) -> Result<(), Reason> {
        spare_if(!self.policy.problems().is_empty(), Reason::PolicyProblem)?;
        for class in &self.policy.priority_classes {
            let value = related.priority_classes.get(class);
            let is_unusable = value.is_none_or(|&value| value > SYSTEM_CRITICAL_PRIORITY);
            spare_if(is_unusable, Reason::UnusablePriorityClass)?;
        }
        let selector = &self.policy.node_selector;
        let ready = related.nodes.values().filter(|node| node.is_ready);
        let mut chosen = ready.filter(|node| selector.matches_labels(&node.labels));
        spare_if(chosen.nth(1).is_none(), Reason::TooFewNodes)
    }

    fn check_node(&self, related: &Related, name: &str) -> Result<(), Reason> {
        let node =
            related.nodes.get(name).filter(|node| node.is_ready).ok_or(Reason::NodeNotReady)?;
        spare_if(!self.policy.node_selector.matches_labels(&node.labels), Reason::NodeLabels)
    }
}

fn check_fit<P: PodView>(
    pod: &P,
    related: &Related,
    targets: &Selected<'_, '_, P>,
) -> Result<(), Reason> {
    let given = || {
        let whole = related.whole_pods.get(&ObjectName::of(pod))?;
        (whole.metadata.uid == pod.meta().uid).then_some(whole)
    };
    let whole = pod.as_whole().or_else(given).ok_or(Reason::NoWholePod)?;
    match targets.misfits(whole) {
        Some(misfits) => Err(Reason::FitsNowhere(misfits)),
        None => Ok(()),
    }
}

fn restarts_over_threshold(profile: &Profile, pod: &impl PodView) -> Option<u64> {
    Some(pod.restarts(profile.plugin.containers)).filter(|&total| total >= profile.plugin.threshold)
}

/// The sort key of a candidate: most restarts first, then by namespace and name.
fn eviction_order<P: PodView>(candidate: &Candidate<P>) -> impl Ord {
    let meta = candidate.pod.meta();
    (Reverse(candidate.restarts), &meta.namespace, &meta.name)
}

/// Counts, for each owner UID of the `candidates`, the pods in `all` that refer to it.
fn count_replicas<'p, P: PodView>(
    candidates: &[&'p Arc<P>],
    all: &[&Arc<P>],
) -> AHashMap<&'p str, u64> {
    let owners = candidates.iter().flat_map(|pod| pod.meta().owners());
    let mut counts: AHashMap<&str, u64> = owners.map(|owner| (&*owner.uid, 0)).collect();
    for owners in all.iter().map(|pod| pod.meta().owners()) {
        for (position, owner) in owners.iter().enumerate() {
            // A pod that lists an owner twice counts once.
            if let Some(count) = counts.get_mut(&*owner.uid)
                && owners[..position].iter().all(|earlier| earlier.uid != owner.uid)
            {
                *count += 1;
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

/// An input that the planner needs is missing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The objects of a kind that the policy reads are missing.
    #[error(transparent)]
    Missing(#[from] MissingKind),
    /// `nodeFit` needs the whole `Pod` of each of these slim pods, which pass every other check.
    #[error(
        "nodeFit reads the affinity and tolerations of {} slim pods, such as {}; add each whole Pod \
         to the `Related`",
        .0.len(),
        .0.first().map(ToString::to_string).unwrap_or_default()
    )]
    WholePods(Vec<ObjectName>),
}
