use std::{cmp::Reverse, fmt, sync::Arc};

use ahash::{AHashMap, AHashSet};
use k8s_openapi::{
    api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp,
};

use super::{Candidate, Plan, Policy, Reason, profile::Profile, total};
use crate::data::{meta::MetaExt, pod::node, prefetch};

type Filter<'a> = Box<dyn Fn(&Pod) -> bool + Send + Sync + 'a>;

/// Makes eviction plans under a [`Policy`].
pub struct Planner<'a> {
    policy: &'a Policy,
    nodes: Option<AHashSet<String>>,
    filters: Vec<Filter<'a>>,
}

impl<'a> Planner<'a> {
    /// Plans for every node.
    pub fn new(policy: &'a Policy) -> Self {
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
    pub fn filter(mut self, may_evict: impl Fn(&Pod) -> bool + Send + Sync + 'a) -> Self {
        self.filters.push(Box::new(may_evict));
        self
    }

    /// Plans over `pods` in one pass. `minPodAge` is measured up to `now`, and `minReplicas` counts
    /// among `pods`, so pass them all even when planning for some nodes.
    ///
    /// The order is most restarts first, then namespace, then name. With several profiles, a pod
    /// is evicted if any of them would evict it.
    pub fn plan<'p>(&self, pods: impl IntoIterator<Item = &'p Arc<Pod>>, now: Timestamp) -> Plan {
        let profiles = self.policy.profiles();
        let counts_replicas = profiles.iter().any(|profile| profile.evictor.min_replicas > 1);
        let (mut replicas, mut restarting) = (Replicas::default(), Vec::new());
        for pod in pods {
            if counts_replicas {
                replicas.add(pod);
            }
            if profiles.iter().any(|profile| restarts_over_threshold(profile, pod).is_some()) {
                restarting.push(pod);
            }
        }
        replicas.flush();

        let mut judged: Vec<_> = restarting
            .into_iter()
            .filter(|pod| self.covers(pod))
            .filter_map(|pod| {
                let verdicts = profiles.iter().filter_map(|profile| {
                    let restarts = restarts_over_threshold(profile, pod)?;
                    Some((restarts, self.spares(profile, pod, now, &replicas)))
                });
                let (restarts, reason) = verdicts
                    .min_by_key(|&(restarts, reason)| (reason.is_some(), Reverse(restarts)))?;
                Some((Candidate { pod: Arc::clone(pod), restarts }, reason))
            })
            .collect();
        judged.sort_unstable_by(|(one, _), (other, _)| one.order(other));
        Plan::new(self.policy, judged)
    }

    fn covers(&self, pod: &Pod) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| node(pod).is_some_and(|node| nodes.contains(node)))
    }

    fn spares(
        &self,
        profile: &Profile,
        pod: &Pod,
        now: Timestamp,
        replicas: &Replicas<'_>,
    ) -> Option<Reason> {
        (node(pod).is_none().then_some(Reason::Unscheduled))
            .or_else(|| profile.plugin.passes_over(pod))
            .or_else(|| profile.evictor.protects(pod, now, |uid| replicas.of(uid)))
            .or_else(|| self.filters.iter().any(|allows| !allows(pod)).then_some(Reason::Filtered))
            .or_else(|| pod.metadata.uid().is_none().then_some(Reason::NoUid))
    }
}

#[inline]
fn restarts_over_threshold(profile: &Profile, pod: &Pod) -> Option<u64> {
    Some(total(pod, profile.plugin.containers)).filter(|&total| total >= profile.plugin.threshold)
}

/// How many pods refer to each owner UID, as controller or not.
#[derive(Default)]
struct Replicas<'p> {
    by_uid: AHashMap<&'p str, u64>,
    /// Pods are counted a few at a time, so that their cache misses overlap.
    uncounted: Vec<&'p [OwnerReference]>,
}

impl<'p> Replicas<'p> {
    #[inline]
    fn add(&mut self, pod: &'p Pod) {
        self.uncounted.push(pod.metadata.owners());
        if self.uncounted.len() == 32 {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.uncounted.iter().copied().flatten().for_each(|owner| prefetch::text(&owner.uid));
        for owners in self.uncounted.drain(..) {
            for (position, owner) in owners.iter().enumerate() {
                if owners[..position].iter().all(|earlier| earlier.uid != owner.uid) {
                    *self.by_uid.entry(&owner.uid).or_default() += 1;
                }
            }
        }
    }

    fn of(&self, uid: &str) -> u64 {
        self.by_uid.get(uid).copied().unwrap_or_default()
    }
}

impl fmt::Debug for Planner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Planner").field("policy", self.policy).finish_non_exhaustive()
    }
}
