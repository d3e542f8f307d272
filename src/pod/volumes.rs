//! The cluster autoscaler's list of local volumes that are safe to lose.

use super::view::{PodView, sealed::LocalStorage};
use crate::object::MetaExt;

/// The annotation that lists the local volumes that need not keep a node from being scaled down.
pub const SAFE_TO_EVICT_LOCAL_VOLUMES: &str =
    "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes";

pub(crate) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

#[inline]
pub(crate) fn unmarked_volumes(pod: &impl PodView) -> impl Iterator<Item = &str> {
    let is_safe = |name: &str| {
        let safe =
            pod.meta().annotation(SAFE_TO_EVICT_LOCAL_VOLUMES).filter(|list| !list.is_empty());
        safe.is_some_and(|list| list.split(',').any(|item| item == name))
    };
    let local = pod.volumes().filter(|volume| volume.storage == Some(LocalStorage::Disk));
    local.map(|volume| volume.name).filter(move |name| !is_safe(name))
}
