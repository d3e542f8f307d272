//! One profile's validated settings, and what they say about a pod.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};

use super::{Containers, Namespaces, NoEvictionPolicy, Protection, Reason, State};
use crate::data::{
    meta::MetaExt,
    pod::{phase, volumes},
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
    pub namespaces: Namespaces,
    pub selector: Selector,
}

impl Plugin {
    pub fn passes_over(&self, pod: &Pod) -> Option<Reason> {
        let Namespaces { include, exclude } = &self.namespaces;
        let lists =
            |names: &[String]| names.iter().any(|it| Some(&**it) == pod.metadata.namespace());
        if lists(exclude) || !(include.is_empty() || lists(include)) {
            Some(Reason::Namespace)
        } else if !self.selector.matches(pod) {
            Some(Reason::Labels)
        } else if !(self.states.is_empty() || self.states.iter().any(|it| self.is_in(pod, *it))) {
            Some(Reason::State)
        } else {
            None
        }
    }

    fn is_in(&self, pod: &Pod, state: State) -> bool {
        let statuses = self.containers.statuses(pod);
        let waiting =
            statuses.flat_map(|it| it.state.as_ref()?.waiting.as_ref()?.reason.as_deref());
        phase(pod).into_iter().chain(waiting).any(|name| name == state.name())
    }
}

/// Which pods the default evictor protects.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Evictor {
    pub protections: Vec<Protection>,
    pub no_eviction_policy: NoEvictionPolicy,
    pub priority_threshold: Option<i32>,
    pub selector: Selector,
    pub min_replicas: u64,
    pub min_age: Option<Duration>,
}

impl Evictor {
    /// `replicas` counts the pods that refer to an owner's UID.
    pub fn protects(
        &self,
        pod: &Pod,
        now: Timestamp,
        replicas: impl Fn(&str) -> u64,
    ) -> Option<Reason> {
        let meta = &pod.metadata;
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
        } else if meta.owners().is_empty() && phase(pod) != Some("Failed") {
            Reason::Bare
        } else if let Some(&protection) = self.protections.iter().find(|it| covers(**it, pod)) {
            Reason::Protected(protection)
        } else if self.priority_threshold.is_some_and(|it| has_priority(pod, it)) {
            Reason::Priority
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
}

fn covers(protection: Protection, pod: &Pod) -> bool {
    let (owners, mut volumes) = (pod.metadata.owners(), volumes(pod).iter());
    match protection {
        Protection::FailedBarePods => owners.is_empty(),
        Protection::SystemCriticalPods => has_priority(pod, SYSTEM_CRITICAL_PRIORITY),
        // Unlike the autoscaler, the descheduler counts an `emptyDir` in memory.
        Protection::PodsWithLocalStorage => {
            volumes.any(|volume| volume.host_path.is_some() || volume.empty_dir.is_some())
        }
        Protection::DaemonSetPods => owners.iter().any(|owner| owner.kind == "DaemonSet"),
        Protection::PodsWithPvc => volumes.any(|volume| volume.persistent_volume_claim.is_some()),
        Protection::PodsWithResourceClaims => {
            pod.spec.iter().flat_map(|spec| &spec.resource_claims).any(|claims| !claims.is_empty())
        }
        // No valid policy has this. Not knowing the budgets, the safe answer is yes.
        Protection::PodsWithoutPdb => true,
    }
}

fn has_priority(pod: &Pod, at_least: i32) -> bool {
    pod.spec.as_ref().and_then(|spec| spec.priority).is_some_and(|priority| priority >= at_least)
}

fn is_younger(pod: &Pod, min_age: Duration, now: Timestamp) -> bool {
    let min_age = SignedDuration::try_from(min_age).unwrap_or(SignedDuration::MAX);
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    started.is_none_or(|started| now.duration_since(started.0) < min_age)
}
