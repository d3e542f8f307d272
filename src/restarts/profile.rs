//! One profile's validated settings, and what they say about a pod.

use std::{collections::BTreeSet, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    NoEvictionPolicy, Protection, Reason, State,
    fit::{Selected, Targets},
};
use crate::{
    object::{MetaExt, ObjectName},
    pod::{Containers, PodView},
    related::{Kind, Related},
    selector::Selector,
};

pub(super) const SYSTEM_CRITICAL_PRIORITY: i32 = 2_000_000_000;

const EVICT: &str = "descheduler.alpha.kubernetes.io/evict";
const PREFER_NO_EVICTION: &str = "descheduler.alpha.kubernetes.io/prefer-no-eviction";
const MIRROR: &str = "kubernetes.io/config.mirror";
const SOURCE: &str = "kubernetes.io/config.source";

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Profile {
    pub plugin: Plugin,
    pub evictor: Evictor,
}

/// Which pods the restart plugin is after.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Plugin {
    pub threshold: u64,
    pub containers: Containers,
    pub states: Vec<State>,
    /// Empty for all namespaces.
    pub included: BTreeSet<String>,
    pub excluded: BTreeSet<String>,
    pub selector: Selector,
}

impl Plugin {
    pub fn passes_over(&self, pod: &impl PodView) -> Option<Reason> {
        let lists =
            |names: &BTreeSet<String>| pod.meta().namespace().is_some_and(|it| names.contains(it));
        if lists(&self.excluded) || !(self.included.is_empty() || lists(&self.included)) {
            Some(Reason::Namespace)
        } else if !self.selector.matches(pod) {
            Some(Reason::Labels)
        } else if !(self.states.is_empty() || self.states.iter().any(|it| self.is_in(pod, *it))) {
            Some(Reason::State)
        } else {
            None
        }
    }

    fn is_in(&self, pod: &impl PodView, state: State) -> bool {
        let waiting = self.containers.statuses(pod).filter_map(|container| container.waiting);
        pod.phase().into_iter().chain(waiting).any(|name| name == state.name())
    }
}

/// Which pods the default evictor protects.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Evictor {
    pub protections: Vec<Protection>,
    /// Narrows `PodsWithPVC`, unless it is empty.
    pub storage_classes: BTreeSet<String>,
    pub no_eviction_policy: NoEvictionPolicy,
    pub priority_threshold: Option<Threshold>,
    pub selector: Selector,
    pub min_replicas: u64,
    pub min_age: Option<Duration>,
    pub namespace_selector: Selector,
    /// `None` with `nodeFit` off.
    pub targets: Option<TargetNodes>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Threshold {
    Value(i32),
    Class(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum TargetNodes {
    Matching(Selector),
    /// The selector does not parse. The descheduler runs all the same, and spares every pod.
    None,
}

impl TargetNodes {
    pub fn among<'t, 'a, P: PodView>(&self, targets: &'t Targets<'a, P>) -> Selected<'t, 'a, P> {
        match self {
            Self::Matching(selector) => targets.selected_by(selector),
            Self::None => Selected::new(Vec::new()),
        }
    }
}

impl Evictor {
    pub fn needs(&self) -> impl Iterator<Item = Kind> {
        let is_on = |protection| self.protections.contains(&protection);
        let kinds = [
            (Kind::Node, self.targets.is_some()),
            (Kind::Namespace, !self.namespace_selector.is_everything()),
            (Kind::PodDisruptionBudget, is_on(Protection::PodsWithoutPdb)),
            (
                Kind::PersistentVolumeClaim,
                is_on(Protection::PodsWithPvc) && !self.storage_classes.is_empty(),
            ),
            (Kind::PriorityClass, matches!(self.priority_threshold, Some(Threshold::Class(_)))),
        ];
        kinds.into_iter().filter_map(|(kind, is_needed)| is_needed.then_some(kind))
    }

    /// `replicas` counts the pods that refer to an owner's UID.
    pub fn protects(
        &self,
        pod: &impl PodView,
        related: &Related,
        now: Timestamp,
        replicas: impl Fn(&str) -> u64,
    ) -> Option<Reason> {
        let meta = pod.meta();
        if meta.annotation(EVICT).is_some() {
            return None;
        }
        let is_mandatory = self.no_eviction_policy == NoEvictionPolicy::Mandatory;
        let lacks_replicas = || match meta.owners() {
            [only] => self.min_replicas > 1 && replicas(&only.uid) < self.min_replicas,
            _ => false,
        };
        Some(if is_mandatory && meta.annotation(PREFER_NO_EVICTION).is_some() {
            Reason::PrefersNoEviction
        } else if meta.annotation(MIRROR).is_some() {
            Reason::Mirror
        } else if meta.annotation(SOURCE).is_some_and(|source| source != "api") {
            Reason::Static
        } else if meta.is_terminating() {
            Reason::Terminating
        } else if meta.owners().is_empty() && pod.phase() != Some("Failed") {
            Reason::Bare
        } else if let Some(reason) =
            self.protections.iter().find_map(|it| self.check(*it, pod, related))
        {
            reason
        } else if let Some(reason) = self.check_priority(pod, related) {
            reason
        } else if !self.selector.matches(pod) {
            Reason::Labels
        } else if lacks_replicas() {
            Reason::TooFewReplicas
        } else if self.min_age.is_some_and(|min_age| is_younger(pod, min_age, now)) {
            Reason::TooYoung
        } else {
            return None;
        })
    }

    /// Unlike the protections, this holds for a pod that is annotated for eviction too.
    pub fn leaves_namespace_out(&self, pod: &impl PodView, related: &Related) -> Option<Reason> {
        if self.namespace_selector.is_everything() {
            return None;
        }
        let labels = pod.meta().namespace().and_then(|name| related.namespaces.get(name));
        let is_selected =
            labels.is_some_and(|labels| self.namespace_selector.matches_labels(labels));
        (!is_selected).then(|| unless_missing(related, Kind::Namespace, Reason::NamespaceLabels))
    }

    fn check(
        &self,
        protection: Protection,
        pod: &impl PodView,
        related: &Related,
    ) -> Option<Reason> {
        let meta = pod.meta();
        let reason = Reason::Protected(protection);
        let mut claims = pod.volumes().filter_map(|volume| volume.claim);
        let covers = match protection {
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
            Protection::PodsWithPvc => {
                let is_protected = |claim: &str| {
                    let class = related.claims.get(&ObjectName::new(meta.namespace(), claim));
                    class.is_none_or(|class| {
                        class.is_empty() || self.storage_classes.contains(class)
                    })
                };
                return claims
                    .any(is_protected)
                    .then(|| unless_missing(related, Kind::PersistentVolumeClaim, reason));
            }
            Protection::PodsWithoutPdb => {
                let is_covered = related.budgets.selecting(meta).next().is_some();
                return (!is_covered)
                    .then(|| unless_missing(related, Kind::PodDisruptionBudget, reason));
            }
        };
        covers.then_some(reason)
    }

    fn check_priority(&self, pod: &impl PodView, related: &Related) -> Option<Reason> {
        let (priority, threshold) = pod.priority().zip(self.priority_threshold.as_ref())?;
        let threshold = match threshold {
            Threshold::Value(value) => Some(value),
            Threshold::Class(name) => related.priority_classes.get(name),
        };
        threshold.map_or(Some(Reason::Missing(Kind::PriorityClass)), |&it| {
            (priority >= it).then_some(Reason::Priority)
        })
    }
}

fn unless_missing(related: &Related, kind: Kind, reason: Reason) -> Reason {
    if related.has(kind) { reason } else { Reason::Missing(kind) }
}

fn is_younger(pod: &impl PodView, min_age: Duration, now: Timestamp) -> bool {
    let min_age = SignedDuration::try_from(min_age).unwrap_or(SignedDuration::MAX);
    pod.start_time().is_none_or(|started| now.duration_since(started) < min_age)
}
