//! One validated profile of a descheduler policy, and the checks by which it spares a pod.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{NoEvictionPolicy, Protection, Reason, State};
use crate::{
    object::{MetaExt, ObjectName, meta::MIRROR},
    pod::{Containers, PodView},
    related::{Kind, Related},
    selector::Selector,
};

pub(super) const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
const SOURCE: &str = "kubernetes.io/config.source";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Profile {
    pub plugin: Plugin,
    pub evictor: Evictor,
}

/// The settings of `RemovePodsHavingTooManyRestarts`, which select the pods to evict.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plugin {
    pub threshold: u64,
    pub containers: Containers,
    pub states: Vec<State>,
    /// The only namespaces to evict in, or empty for all.
    pub included: BTreeSet<String>,
    pub excluded: BTreeSet<String>,
    pub selector: Selector,
}

impl Plugin {
    pub fn check(&self, pod: &impl PodView) -> Result<(), Reason> {
        let has_namespace = |names: &BTreeSet<String>| {
            pod.meta().namespace().is_some_and(|name| names.contains(name))
        };
        spare_if(has_namespace(&self.excluded), Reason::Namespace)?;
        spare_if(!self.included.is_empty() && !has_namespace(&self.included), Reason::Namespace)?;
        spare_if(!self.selector.matches(pod), Reason::Labels)?;
        let is_in_a_state = self.states.iter().any(|&state| self.is_in(pod, state));
        spare_if(!self.states.is_empty() && !is_in_a_state, Reason::State)
    }

    fn is_in(&self, pod: &impl PodView, state: State) -> bool {
        let waiting = self.containers.statuses(pod).filter_map(|container| container.waiting);
        pod.phase().into_iter().chain(waiting).any(|name| name == state.name())
    }
}

/// The settings of `DefaultEvictor`, which protect pods from eviction.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Evictor {
    pub protections: Vec<Protection>,
    /// If not empty, `PodsWithPVC` protects only claims of these classes, or of no known class.
    pub storage_classes: BTreeSet<String>,
    pub no_eviction_policy: NoEvictionPolicy,
    pub priority_threshold: Option<Threshold>,
    pub selector: Selector,
    pub min_replicas: u64,
    pub min_age: Option<Duration>,
    pub namespace_selector: Selector,
    /// Selects the nodes that a pod may move to. `None` if `nodeFit` is off.
    pub node_fit: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Threshold {
    Value(i32),
    Class(String),
}

impl Evictor {
    pub fn needs(&self) -> impl Iterator<Item = Kind> {
        let is_on = |protection| self.protections.contains(&protection);
        let kinds = [
            (Kind::Pod, self.node_fit.is_some()),
            (Kind::Namespace, !self.namespace_selector.is_everything()),
            (Kind::PodDisruptionBudget, is_on(Protection::PodsWithoutPdb)),
            (
                Kind::PersistentVolumeClaim,
                is_on(Protection::PodsWithPvc) && !self.storage_classes.is_empty(),
            ),
        ];
        kinds.into_iter().filter_map(|(kind, is_needed)| is_needed.then_some(kind))
    }

    /// Fails with the first reason that protects `pod`. `replicas` counts the pods of an owner UID.
    pub fn check_protections(
        &self,
        pod: &impl PodView,
        related: &Related,
        now: Timestamp,
        replicas: impl Fn(&str) -> u64,
    ) -> Result<(), Reason> {
        let meta = pod.meta();
        if meta.annotation(EVICT).is_some() {
            return Ok(());
        }
        if self.no_eviction_policy == NoEvictionPolicy::Mandatory {
            spare_if(meta.annotation(PREFER_NO_EVICTION).is_some(), Reason::PrefersNoEviction)?;
        }
        spare_if(meta.annotation(MIRROR).is_some(), Reason::Mirror)?;
        spare_if(meta.annotation(SOURCE).is_some_and(|source| source != "api"), Reason::Static)?;
        spare_if(meta.is_terminating(), Reason::Terminating)?;
        spare_if(meta.owners().is_empty() && pod.phase() != Some("Failed"), Reason::Bare)?;
        for &protection in &self.protections {
            spare_if(self.covers(protection, pod, related), Reason::Protected(protection))?;
        }
        spare_if(self.reaches_threshold(pod, related), Reason::Priority)?;
        spare_if(!self.selector.matches(pod), Reason::Labels)?;
        if let [only] = meta.owners()
            && self.min_replicas > 1
        {
            spare_if(replicas(&only.uid) < self.min_replicas, Reason::TooFewReplicas)?;
        }
        let is_too_young = self.min_age.is_some_and(|min_age| is_younger(pod, min_age, now));
        spare_if(is_too_young, Reason::TooYoung)
    }

    /// Checks `namespaceLabelSelector`, which the `evict` annotation does not override.
    pub fn check_namespace(&self, pod: &impl PodView, related: &Related) -> Result<(), Reason> {
        if self.namespace_selector.is_everything() {
            return Ok(());
        }
        let labels = pod.meta().namespace().and_then(|name| related.namespaces.get(name));
        let is_selected =
            labels.is_some_and(|labels| self.namespace_selector.matches_labels(labels));
        spare_if(!is_selected, Reason::NamespaceLabels)
    }

    /// Whether `protection` applies to `pod`.
    fn covers(&self, protection: Protection, pod: &impl PodView, related: &Related) -> bool {
        let meta = pod.meta();
        let mut claims = pod.volumes().filter_map(|volume| volume.claim);
        match protection {
            Protection::FailedBarePods => meta.owners().is_empty(),
            Protection::SystemCriticalPods => pod.priority() >= Some(SYSTEM_CRITICAL_PRIORITY),
            // Unlike the autoscaler, the descheduler counts an `emptyDir` in memory.
            Protection::PodsWithLocalStorage => {
                pod.volumes().any(|volume| volume.storage.is_some())
            }
            Protection::DaemonSetPods => {
                meta.owners().iter().any(|owner| owner.kind == "DaemonSet")
            }
            Protection::PodsWithResourceClaims => pod.has_resource_claims(),
            Protection::PodsWithPvc if self.storage_classes.is_empty() => claims.next().is_some(),
            Protection::PodsWithPvc => claims.any(|claim| {
                let class = related.claims.get(&ObjectName::new(meta.namespace(), claim));
                class.is_none_or(|class| class.is_empty() || self.storage_classes.contains(class))
            }),
            Protection::PodsWithoutPdb => related.budgets.selecting(meta).next().is_none(),
        }
    }

    fn reaches_threshold(&self, pod: &impl PodView, related: &Related) -> bool {
        let threshold = match &self.priority_threshold {
            Some(Threshold::Value(value)) => Some(value),
            Some(Threshold::Class(name)) => related.priority_classes.get(name),
            None => None,
        };
        pod.priority().zip(threshold).is_some_and(|(priority, &threshold)| priority >= threshold)
    }
}

/// Fails with `reason` if it `applies`, so that checks can be chained with `?`.
pub(super) fn spare_if(applies: bool, reason: Reason) -> Result<(), Reason> {
    if applies { Err(reason) } else { Ok(()) }
}

fn is_younger(pod: &impl PodView, min_age: Duration, now: Timestamp) -> bool {
    let min_age = SignedDuration::try_from(min_age).unwrap_or(SignedDuration::MAX);
    pod.start_time().is_none_or(|started| now.duration_since(started) < min_age)
}
