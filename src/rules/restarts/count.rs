use k8s_openapi::api::core::v1::{ContainerStatus, Pod};

/// Which of a pod's containers count. Ephemeral containers never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Containers {
    /// Those in `spec.containers`.
    App,
    /// Those and the init containers, among which are native sidecars.
    AppAndInit,
}

impl Containers {
    #[inline]
    pub(super) fn statuses(self, pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
        let init = if self == Self::AppAndInit { init_statuses(pod) } else { &[] };
        let app = pod.status.as_ref().and_then(|status| status.container_statuses.as_deref());
        app.unwrap_or_default().iter().chain(init)
    }
}

/// The restarts of the pod's `containers`, summed as the descheduler sums them.
#[inline]
pub fn total(pod: &Pod, containers: Containers) -> u64 {
    containers.statuses(pod).map(restarts).sum()
}

/// The number in the RESTARTS column of `kubectl get pods`.
///
/// While the pod initializes, that is the restarts of its init containers up to the one that it is
/// waiting for. Afterwards it is those of its sidecars and app containers.
pub fn kubectl_total(pod: &Pod) -> u64 {
    let (mut init, mut sidecars) = (0, 0);
    for status in init_statuses(pod) {
        let is_sidecar = is_sidecar(pod, &status.name);
        init += restarts(status);
        sidecars += if is_sidecar { restarts(status) } else { 0 };
        let exit = status.state.as_ref().and_then(|state| state.terminated.as_ref());
        let is_done = exit.is_some_and(|exit| exit.exit_code == 0)
            || (is_sidecar && status.started == Some(true));
        if !is_done {
            if is_initialized(pod) {
                break;
            }
            return init;
        }
    }
    sidecars + total(pod, Containers::App)
}

#[inline]
fn restarts(status: &ContainerStatus) -> u64 {
    status.restart_count.try_into().unwrap_or(0)
}

#[inline]
fn init_statuses(pod: &Pod) -> &[ContainerStatus] {
    pod.status.as_ref().and_then(|it| it.init_container_statuses.as_deref()).unwrap_or_default()
}

fn is_sidecar(pod: &Pod, name: &str) -> bool {
    let mut init = pod.spec.iter().flat_map(|spec| &spec.init_containers).flatten();
    init.any(|it| it.name == name && it.restart_policy.as_deref() == Some("Always"))
}

fn is_initialized(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|condition| condition.type_ == "Initialized" && condition.status == "True")
}
