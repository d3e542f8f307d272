use super::{Containers, restarts, view::PodView};
use crate::annotations::unmarked_volumes;

/// The rules that need only one pod.
///
/// ```
/// use podindex::{SlimPod, pod::PodRules, restarts::Containers};
///
/// let json = r#"{"status": {"containerStatuses": [{"restartCount": 2}, {"restartCount": 3}]}}"#;
/// let pod: SlimPod = serde_json::from_str(json)?;
/// assert_eq!(pod.restarts(Containers::App), 5);
/// # Ok::<(), serde_json::Error>(())
/// ```
pub trait PodRules: PodView + Sized {
    /// The restarts of the pod's `containers`, summed as the descheduler sums them.
    #[inline]
    fn restarts(&self, containers: Containers) -> u64 {
        restarts::sum(self, containers)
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

impl<P: PodView> PodRules for P {}
