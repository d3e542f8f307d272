//! Pods, whole or slim, as the rules and agents read them.

use std::borrow::Cow;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube_core::{NamespaceResourceScope, Resource};

use super::{
    container::Container,
    requests::Requests,
    restarts::{self, Containers},
    volumes::unmarked_volumes,
};

/// What a `Pod` and a [`SlimPod`](super::SlimPod) both know. Every pod rule is written against this, and so gives
/// the same answer for both. No other type can implement it.
///
/// ```
/// use podindex::pod::PodView;
///
/// fn describe(pod: &impl PodView) -> String {
///     let restarts: u64 = pod.containers().map(|container| container.restarts()).sum();
///     format!("{:?} on {:?}, {restarts} restarts", pod.phase(), pod.node_name())
/// }
/// # assert_eq!(describe(&k8s_openapi::api::core::v1::Pod::default()), "None on None, 0 restarts");
/// ```
pub trait PodView:
    Resource<DynamicType = (), Scope = NamespaceResourceScope> + sealed::Details + Sized + 'static
{
    /// `spec.nodeName`, once the pod is scheduled.
    fn node_name(&self) -> Option<&str>;

    /// `status.phase`, such as `Running`.
    fn phase(&self) -> Option<&str>;

    /// Whether its `Ready` condition is true.
    fn is_ready(&self) -> bool;

    /// Its addresses, the primary one first. On the host's network they are the node's.
    fn ips(&self) -> impl Iterator<Item = &str>;

    /// The address of its node.
    fn host_ip(&self) -> Option<&str>;

    /// `spec.hostNetwork`.
    fn uses_host_network(&self) -> bool;

    /// `spec.priority`.
    fn priority(&self) -> Option<i32>;

    /// When the kubelet took it on.
    fn start_time(&self) -> Option<Timestamp>;

    /// Its app containers: those that have a status in that order, then the others.
    fn containers(&self) -> impl Iterator<Item = Container<'_>>;

    /// Its init containers, sidecars included, in the same way.
    fn init_containers(&self) -> impl Iterator<Item = Container<'_>>;

    /// The restarts of the pod's `containers`, summed as the descheduler sums them.
    #[inline]
    fn restarts(&self, containers: Containers) -> u64 {
        containers.statuses(self).map(|container| container.restarts()).sum()
    }

    /// The number in the RESTARTS column of `kubectl get pods`.
    ///
    /// While the pod initializes, that is the restarts of its init containers up to the one that it
    /// is waiting for. Afterwards it is those of its sidecars and app containers.
    fn kubectl_restarts(&self) -> u64 {
        restarts::as_kubectl(self)
    }

    /// The pod's local volumes that
    /// [`SAFE_TO_EVICT_LOCAL_VOLUMES`](crate::annotations::SAFE_TO_EVICT_LOCAL_VOLUMES) does not
    /// cover, in the pod's order.
    ///
    /// As in the autoscaler, a local volume is a `hostPath`, or an `emptyDir` that is not in memory,
    /// and names are compared without trimming: `a, b` does not cover `b`. For the autoscaler's
    /// rules about the pod as a whole, see [`drain`](crate::drain).
    fn blocking_volumes(&self) -> Vec<&str> {
        unmarked_volumes(self).collect()
    }
}

#[expect(unnameable_types, reason = "only the crate's own rules read these")]
pub(crate) mod sealed {
    use super::*;

    pub trait Details {
        /// The containers that have a status. Their images may be missing, to save reading the spec.
        fn app_statuses(&self) -> impl Iterator<Item = Container<'_>>;
        fn init_statuses(&self) -> impl Iterator<Item = Container<'_>>;
        fn is_sidecar(&self, container: &str) -> bool;
        fn is_initialized(&self) -> bool;
        /// When it became ready, if it is and its condition says.
        fn ready_since(&self) -> Option<Timestamp>;
        /// The volumes that are on the node or are claims.
        fn volumes(&self) -> impl Iterator<Item = Volume<'_>>;
        fn has_resource_claims(&self) -> bool;
        fn nominated_node(&self) -> Option<&str>;
        fn scheduler_name(&self) -> &str;
        /// Whether its restart policy is `Never` or `OnFailure`.
        fn runs_to_completion(&self) -> bool;
        fn grace_period_seconds(&self) -> Option<i64>;
        /// `None` if a quantity does not parse.
        fn requests(&self) -> Option<Cow<'_, Requests>>;
        fn as_whole(&self) -> Option<&Pod>;
    }

    #[derive(Clone, Copy, Debug)]
    pub struct Volume<'a> {
        pub name: &'a str,
        pub storage: Option<LocalStorage>,
        pub claim: Option<&'a str>,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum LocalStorage {
        /// A `hostPath`, or an `emptyDir` that is not in memory.
        Disk,
        Memory,
    }

    impl LocalStorage {
        /// `empty_dir` holds the medium, if the volume is one.
        pub(in crate::pod) fn of<T>(
            host_path: Option<T>,
            empty_dir: Option<Option<&str>>,
        ) -> Option<Self> {
            match (host_path, empty_dir) {
                (None, None) => None,
                (None, Some(Some("Memory"))) => Some(Self::Memory),
                _ => Some(Self::Disk),
            }
        }
    }
}

pub(super) const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Whether the pod has succeeded or failed.
#[inline]
pub(crate) fn is_finished(pod: &impl PodView) -> bool {
    matches!(pod.phase(), Some("Succeeded" | "Failed"))
}

pub(super) fn is_sidecar_policy(restart_policy: Option<&str>) -> bool {
    restart_policy == Some("Always")
}

pub(super) fn is_completing_policy(restart_policy: Option<&str>) -> bool {
    matches!(restart_policy, Some("Never" | "OnFailure"))
}
