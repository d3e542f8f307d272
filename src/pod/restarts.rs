use super::{container::Container, view::PodView};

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
    #[inline]
    pub(crate) fn statuses(self, pod: &impl PodView) -> impl Iterator<Item = Container<'_>> {
        let init = (self == Self::AppAndInit).then(|| pod.init_statuses());
        pod.app_statuses().chain(init.into_iter().flatten())
    }
}

pub(super) fn as_kubectl(pod: &impl PodView) -> u64 {
    let (mut init, mut sidecars) = (0, 0);
    for container in pod.init_statuses() {
        let is_sidecar = pod.is_sidecar(container.name());
        init += container.restarts();
        sidecars += if is_sidecar { container.restarts() } else { 0 };
        let is_done =
            matches!(container.terminated, Some((0, _))) || (is_sidecar && container.has_started);
        if !is_done {
            if pod.is_initialized() {
                break;
            }
            return init;
        }
    }
    sidecars + pod.restarts(Containers::App)
}
