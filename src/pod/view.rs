//! [`PodView`]: the trait through which rules read either a whole `Pod` or a `SlimPod`.

use std::borrow::Cow;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube_core::{NamespaceResourceScope, Resource};

use self::sealed::LocalStorage;
use super::{container::Container, requests::Requests};
use crate::object::MetaExt;

/// The fields that a `Pod` and a [`SlimPod`](super::SlimPod) both have. Every pod rule reads pods
/// through this trait, and so gives the same answer for both. The trait is sealed.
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

    /// Whether the pod's `Ready` condition is true.
    fn is_ready(&self) -> bool;

    /// The pod's IP addresses, the primary one first. With `hostNetwork` they are the node's.
    fn ips(&self) -> impl Iterator<Item = &str>;

    /// `status.hostIP`, the address of the pod's node.
    fn host_ip(&self) -> Option<&str>;

    /// `spec.hostNetwork`.
    fn uses_host_network(&self) -> bool;

    /// `spec.priority`.
    fn priority(&self) -> Option<i32>;

    /// `status.startTime`, when the kubelet accepted the pod.
    fn start_time(&self) -> Option<Timestamp>;

    /// The app containers: first those that have a status, in the status's order, then the others.
    fn containers(&self) -> impl Iterator<Item = Container<'_>>;

    /// The init containers, including sidecars, ordered like [`containers`](Self::containers).
    fn init_containers(&self) -> impl Iterator<Item = Container<'_>>;

    /// The sum of the restart counts of the chosen `containers`, which is the descheduler's count.
    fn restarts(&self, containers: Containers) -> u64 {
        containers.statuses(self).map(|container| container.restarts()).sum()
    }

    /// The number in the RESTARTS column of `kubectl get pods`.
    ///
    /// While the pod initializes, that is the restarts of its init containers up to the one that it
    /// is waiting for. Afterwards it is those of its sidecars and app containers.
    fn kubectl_restarts(&self) -> u64 {
        let (mut init, mut sidecars) = (0, 0);
        for container in self.init_statuses() {
            let is_sidecar = self.is_sidecar(container.name());
            init += container.restarts();
            sidecars += if is_sidecar { container.restarts() } else { 0 };
            let is_done = matches!(container.terminated, Some((0, _)))
                || (is_sidecar && container.has_started);
            if !is_done {
                if self.is_initialized() {
                    break;
                }
                return init;
            }
        }
        sidecars + self.restarts(Containers::App)
    }

    /// The local volumes that [`SAFE_TO_EVICT_LOCAL_VOLUMES`] does not cover, in the pod's order.
    ///
    /// As in the autoscaler, a local volume is a `hostPath`, or an `emptyDir` that is not in
    /// memory, and names are compared without trimming: `a, b` does not cover `b`. For the
    /// autoscaler's rules about the pod as a whole, see [`drain`](crate::drain).
    fn blocking_volumes(&self) -> Vec<&str> {
        unmarked_volumes(self).collect()
    }
}

#[expect(unnameable_types, reason = "only the crate's own rules read these")]
pub(crate) mod sealed {
    use super::*;

    pub trait Details {
        /// The app containers that have a status. Images may be empty, to save reading the spec.
        fn app_statuses(&self) -> impl Iterator<Item = Container<'_>>;
        fn init_statuses(&self) -> impl Iterator<Item = Container<'_>>;
        fn is_sidecar(&self, container: &str) -> bool;
        fn is_initialized(&self) -> bool;
        /// When the pod became ready, if it is ready and its condition has a time.
        fn ready_since(&self) -> Option<Timestamp>;
        /// The `hostPath`, `emptyDir` and `persistentVolumeClaim` volumes.
        fn volumes(&self) -> impl Iterator<Item = Volume<'_>>;
        fn has_resource_claims(&self) -> bool;
        fn nominated_node(&self) -> Option<&str>;
        fn scheduler_name(&self) -> &str;
        /// Whether the pod's restart policy is `Never` or `OnFailure`.
        fn runs_to_completion(&self) -> bool;
        fn grace_period_seconds(&self) -> Option<i64>;
        /// The pod's total resource requests, or `None` if a quantity is invalid.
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
        /// Classifies a volume. `empty_dir` is `Some(medium)` if the volume is an `emptyDir`.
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
pub(crate) fn is_finished(pod: &impl PodView) -> bool {
    matches!(pod.phase(), Some("Succeeded" | "Failed"))
}

pub(super) fn is_sidecar_policy(restart_policy: Option<&str>) -> bool {
    restart_policy == Some("Always")
}

pub(super) fn policy_runs_to_completion(restart_policy: Option<&str>) -> bool {
    matches!(restart_policy, Some("Never" | "OnFailure"))
}

/// Which of a pod's containers count. Ephemeral containers never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Containers {
    /// The containers in `spec.containers`.
    App,
    /// The app containers and the init containers, which include native sidecars.
    AppAndInit,
}

impl Containers {
    pub(crate) fn statuses(self, pod: &impl PodView) -> impl Iterator<Item = Container<'_>> {
        let init = (self == Self::AppAndInit).then(|| pod.init_statuses());
        pod.app_statuses().chain(init.into_iter().flatten())
    }
}

/// The annotation that lists the local volumes that need not keep a node from being scaled down.
pub const SAFE_TO_EVICT_LOCAL_VOLUMES: &str =
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// The on-disk local volumes that [`SAFE_TO_EVICT_LOCAL_VOLUMES`] does not list.
pub(crate) fn unmarked_volumes(pod: &impl PodView) -> impl Iterator<Item = &str> {
    let is_safe = |name: &str| {
        let safe =
            pod.meta().annotation(SAFE_TO_EVICT_LOCAL_VOLUMES).filter(|list| !list.is_empty());
        safe.is_some_and(|list| list.split(',').any(|item| item == name))
    };
    let local = pod.volumes().filter(|volume| volume.storage == Some(LocalStorage::Disk));
    local.map(|volume| volume.name).filter(move |name| !is_safe(name))
}
