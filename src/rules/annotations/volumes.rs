//! The cluster autoscaler's list of local volumes that are safe to lose.

use k8s_openapi::api::core::v1::{Pod, Volume};

use super::{Edit, Error};
use crate::data::{meta::MetaExt, pod::volumes};

/// The annotation that lists the local volumes that need not keep a node from being scaled down.
pub const SAFE_TO_EVICT_LOCAL_VOLUMES: &str =
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

impl Edit {
    /// Adds `volumes` to [`SAFE_TO_EVICT_LOCAL_VOLUMES`]. The pod need not have them yet.
    ///
    /// # Errors
    /// If a name is empty, has a comma or has space at an end.
    pub fn mark_volumes_safe(
        volumes: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<Self, Error> {
        Self::add_items(SAFE_TO_EVICT_LOCAL_VOLUMES, volumes)
    }
}

/// The pod's local volumes that [`SAFE_TO_EVICT_LOCAL_VOLUMES`] does not cover, in the pod's order.
///
/// As in the autoscaler, a local volume is a `hostPath`, or an `emptyDir` that is not in memory,
/// and names are compared without trimming: `a, b` does not cover `b`. The autoscaler's rules about
/// the pod as a whole, such as its `safe-to-evict` annotation, are not considered.
pub fn blocking_volumes(pod: &Pod) -> Vec<&str> {
    let safe = pod.metadata.annotation(SAFE_TO_EVICT_LOCAL_VOLUMES).filter(|list| !list.is_empty());
    let is_safe = |name: &str| safe.is_some_and(|list| list.split(',').any(|item| item == name));
    let local = volumes(pod).iter().filter(|volume| is_local(volume));
    local.map(|volume| volume.name.as_str()).filter(|name| !is_safe(name)).collect()
}

fn is_local(volume: &Volume) -> bool {
    volume.host_path.is_some()
        || volume.empty_dir.as_ref().is_some_and(|dir| dir.medium.as_deref() != Some("Memory"))
}
