//! Short ways into a pod's optional fields.

use k8s_openapi::api::core::v1::{Pod, Volume};

use super::meta::non_empty;

/// `None` until the pod is scheduled.
#[inline]
pub(crate) fn node(pod: &Pod) -> Option<&str> {
    non_empty(pod.spec.as_ref()?.node_name.as_deref())
}

pub(crate) fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub(crate) fn volumes(pod: &Pod) -> &[Volume] {
    pod.spec.as_ref().and_then(|spec| spec.volumes.as_deref()).unwrap_or_default()
}
