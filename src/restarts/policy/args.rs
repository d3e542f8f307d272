//! The arguments of the descheduler's plugins, with the field names of its policy file.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_default;
use crate::{object::meta::or_default, selector::deserialize_strictly};

/// The arguments of `RemovePodsHavingTooManyRestarts`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct RestartArgs {
    /// A pod qualifies when the restarts of its containers add up to this number, at least 1.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub pod_restart_threshold: i32,
    /// Whether init containers count, towards both the sum and `states`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub including_init_containers: bool,
    /// If any are given, a pod must be in one of them.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub states: Vec<State>,
    /// The namespaces to include or to exclude.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub namespaces: Namespaces,
    /// If set, only pods that match this selector are evicted.
    #[serde(deserialize_with = "deserialize_strictly", skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
}

impl RestartArgs {
    /// Arguments with this threshold and no filters.
    pub fn new(pod_restart_threshold: i32) -> Self {
        Self { pod_restart_threshold, ..Self::default() }
    }
}

/// A pod's phase, or the reason that one of its containers is waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum State {
    /// The pod's phase is `Running`, as it also is for a crash-looping pod.
    Running,
    /// A container is waiting to be restarted.
    CrashLoopBackOff,
}

impl State {
    pub(in crate::restarts) fn name(self) -> &'static str {
        match self {
            Self::Running => "Running",
            Self::CrashLoopBackOff => "CrashLoopBackOff",
        }
    }
}

/// Namespaces by exact name. At most one of the lists may have entries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Namespaces {
    /// If not empty, pods are evicted only in these namespaces.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub include: Vec<String>,
    /// Pods are never evicted in these namespaces.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub exclude: Vec<String>,
}

/// The arguments of `DefaultEvictor`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct EvictorArgs {
    /// Which protections to switch off and on.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub pod_protections: PodProtections,
    /// Protects pods of this priority and above, unless `SystemCriticalPods` is switched off.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub priority_threshold: PriorityThreshold,
    /// If given, protects the pods that do not match it.
    #[serde(deserialize_with = "deserialize_strictly", skip_serializing_if = "is_default")]
    pub label_selector: Option<LabelSelector>,
    /// Protects a pod whose only owner has fewer pods than this. It is counted before any eviction,
    /// so it does not guarantee survivors.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub min_replicas: u64,
    /// Protects pods that started less than this long ago, or have not started.
    #[serde(skip_serializing_if = "is_default")]
    pub min_pod_age: Option<kube_core::Duration>,
    /// What the annotation `descheduler.alpha.kubernetes.io/prefer-no-eviction` does.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub no_eviction_policy: NoEvictionPolicy,
    /// The deprecated way to switch off `FailedBarePods`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub evict_failed_bare_pods: bool,
    /// The deprecated way to switch off `SystemCriticalPods`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub evict_system_critical_pods: bool,
    /// The deprecated way to switch off `PodsWithLocalStorage`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub evict_local_storage_pods: bool,
    /// The deprecated way to switch off `DaemonSetPods`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub evict_daemon_set_pods: bool,
    /// The deprecated way to switch on `PodsWithPVC`.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub ignore_pvc_pods: bool,
    /// The deprecated way to switch on `PodsWithoutPDB`.
    #[serde(
        rename = "ignorePodsWithoutPDB",
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub ignore_pods_without_pdb: bool,
    /// Spares the pods that no other node would take.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub node_fit: bool,
    /// Limits the nodes that `node_fit` considers, in kubectl's selector syntax.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub node_selector: String,
    /// If given, spares the pods whose namespace does not match it.
    #[serde(deserialize_with = "deserialize_strictly", skip_serializing_if = "is_default")]
    pub namespace_label_selector: Option<LabelSelector>,
}

/// Changes to the set of protections. They cannot be mixed with the deprecated flags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct PodProtections {
    /// Protections that are on by default, to switch off.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub default_disabled: Vec<Protection>,
    /// Protections that are off by default, to switch on.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub extra_enabled: Vec<Protection>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub(super) config: ProtectionsConfig,
}

impl PodProtections {
    /// Narrows `PodsWithPVC` to the pods with a claim of one of `classes`, or of no known class.
    pub fn protect_storage_classes(
        &mut self,
        classes: impl IntoIterator<Item = impl Into<String>>,
    ) {
        let named = classes.into_iter().map(|class| serde_json::json!({"name": class.into()}));
        self.config.pods_with_pvc.protected_storage_classes = named.collect();
    }
}

/// The settings of individual protections.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct ProtectionsConfig {
    #[serde(
        rename = "PodsWithPVC",
        deserialize_with = "or_default",
        skip_serializing_if = "is_default"
    )]
    pub pods_with_pvc: PvcConfig,
}

/// Narrows `PodsWithPVC` to some storage classes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct PvcConfig {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    // The values stay raw JSON, because a profile that does not run may have anything here.
    pub protected_storage_classes: Vec<Value>,
}

/// A protection that a policy can switch on or off.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Protection {
    /// Failed pods with no owner. On by default. Other pods with no owner are always protected.
    FailedBarePods,
    /// Pods with a priority of two billion or more. On by default.
    SystemCriticalPods,
    /// Pods with a `hostPath` or any `emptyDir`. On by default.
    PodsWithLocalStorage,
    /// Pods with a DaemonSet among their owners. On by default.
    DaemonSetPods,
    /// Pods with a persistent volume claim.
    #[serde(rename = "PodsWithPVC")]
    PodsWithPvc,
    /// Pods with resource claims.
    PodsWithResourceClaims,
    /// Pods that no disruption budget selects.
    #[serde(rename = "PodsWithoutPDB")]
    PodsWithoutPdb,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The priority from which pods are protected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct PriorityThreshold {
    /// The threshold. It is at most 2,000,000,000, which is also the default.
    #[serde(skip_serializing_if = "is_default")]
    pub value: Option<i32>,
    /// If not empty, the name of a PriorityClass whose value is the threshold.
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub name: String,
}

/// The effect of a pod's `prefer-no-eviction` annotation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum NoEvictionPolicy {
    /// The annotation has no effect on this plugin.
    #[default]
    #[serde(alias = "")]
    Preferred,
    /// The annotation protects the pod.
    Mandatory,
}

/// How many pods one plan may evict. `None` is no limit, and zero is no pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The limit for the whole cluster.
    #[serde(rename = "maxNoOfPodsToEvictTotal", skip_serializing_if = "is_default")]
    pub total: Option<u64>,
    /// The limit for each node.
    #[serde(rename = "maxNoOfPodsToEvictPerNode", skip_serializing_if = "is_default")]
    pub per_node: Option<u64>,
    /// The limit for each namespace.
    #[serde(rename = "maxNoOfPodsToEvictPerNamespace", skip_serializing_if = "is_default")]
    pub per_namespace: Option<u64>,
}
