//! The autoscaler's rules for one pod, in its order.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::OwnerReference,
    jiff::{SignedDuration, Timestamp},
};
use smallvec::SmallVec;

use super::{Judge, Obstacle, Verdict};
use crate::{
    object::{MetaExt, Owner},
    pod::{PodView, volumes::unmarked_volumes},
    related::Kind,
};

pub(super) const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
const DAEMON_SET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";
const MIRROR: &str = "kubernetes.io/config.mirror";

/// The positions of the budgets that select a pod.
pub(super) type Selecting = SmallVec<[usize; 2]>;

impl Judge<'_> {
    /// The autoscaler stops at the first obstacle. This goes on to the first rule that would let the
    /// pod go. The budgets come with a verdict of `Move`, which spends them.
    pub(super) fn apply_rules<P: PodView>(
        &self,
        pod: &P,
        remaining: &[i32],
    ) -> (Verdict, Selecting) {
        let (meta, options) = (pod.meta(), self.options);
        if meta.annotation(MIRROR).is_some() || self.is_long_terminating(pod) {
            return (Verdict::Skip, Selecting::new());
        }
        let (controller, safety) = (meta.controller(), meta.annotation(SAFE_TO_EVICT));
        let is_daemon = controller.is_some_and(|it| it.kind == "DaemonSet")
            || meta.annotation(DAEMON_SET_POD) == Some("true");
        let mut obstacles = Vec::new();
        if let Some(controller) =
            controller.filter(|_| options.skip_nodes_with_custom_controller_pods)
        {
            obstacles.extend(self.check_controller(meta.namespace(), controller, is_daemon));
        }

        let is_terminal = match pod.phase() {
            Some("Succeeded") => pod.runs_to_completion(),
            phase => phase == Some("Failed"),
        };
        let mut budgets = Selecting::new();
        let verdict = if is_daemon {
            Verdict::DaemonSet
        } else if safety == Some("on-completion") && !is_terminal {
            Verdict::Wait
        } else {
            budgets.extend(self.related.budgets.selecting(meta));
            if safety != Some("true") && !is_terminal {
                self.check_movable(pod, &budgets, remaining, &mut obstacles);
            }
            Verdict::Move
        };
        (if obstacles.is_empty() { verdict } else { Verdict::Block(obstacles) }, budgets)
    }

    /// The timestamp includes the grace period already, and the autoscaler counts it again.
    fn is_long_terminating(&self, pod: &impl PodView) -> bool {
        pod.meta().deletion_timestamp.as_ref().is_some_and(|deleted| {
            let seconds = pod.grace_period_seconds().unwrap_or(30).saturating_add(30);
            self.now.duration_since(deleted.0) > SignedDuration::from_secs(seconds)
        })
    }

    /// By name alone, as the autoscaler looks controllers up.
    fn check_controller(
        &self,
        namespace: Option<&str>,
        controller: &OwnerReference,
        is_daemon: bool,
    ) -> Option<Obstacle> {
        let (group, version) = controller.api_version.split_once('/').unwrap_or_default();
        let kind = match (group, &*controller.kind) {
            _ if version.contains('/') => return None,
            (_, "ReplicationController") => Kind::ReplicationController,
            ("apps", "DaemonSet") => Kind::DaemonSet,
            _ if is_daemon => return None,
            (_, "Job") => Kind::Job,
            (_, "ReplicaSet") => Kind::ReplicaSet,
            ("apps", "StatefulSet") => Kind::StatefulSet,
            _ => return None,
        };
        let Some(found) = self.related.controllers.get(kind, namespace, &controller.name) else {
            return Some(Obstacle::ControllerNotFound(Owner::from_reference(
                namespace, controller,
            )));
        };
        let minimum = self.options.min_replica_count;
        let replicas = found.replicas.filter(|&replicas| replicas < minimum)?;
        Some(Obstacle::MinReplicasReached { replicas, minimum })
    }

    fn check_movable(
        &self,
        pod: &impl PodView,
        budgets: &[usize],
        remaining: &[i32],
        obstacles: &mut Vec<Obstacle>,
    ) {
        let (meta, options) = (pod.meta(), self.options);
        let is_replicated = meta.controller().is_some_and(|controller| {
            !options.skip_nodes_with_custom_controller_pods
                || matches!(
                    &*controller.kind,
                    "ReplicaSet" | "ReplicationController" | "Job" | "StatefulSet"
                )
        });
        if !is_replicated {
            obstacles.push(Obstacle::NotReplicated);
        }

        if options.skip_nodes_with_system_pods
            && budgets.is_empty()
            && meta.namespace() == Some("kube-system")
        {
            let after_timeout =
                |created: Timestamp| created.checked_add(options.blocking_system_pod_timeout).ok();
            let until =
                meta.creation_timestamp.as_ref().and_then(|created| after_timeout(created.0));
            if until.is_some_and(|until| self.now > until) {
                return;
            }
            obstacles.push(Obstacle::UnmovableKubeSystemPod { until });
        }
        if meta.annotation(SAFE_TO_EVICT) == Some("false") {
            obstacles.push(Obstacle::NotSafeToEvictAnnotation);
        }
        if options.skip_nodes_with_local_storage {
            let volumes: Vec<_> = unmarked_volumes(pod).map(str::to_owned).collect();
            if !volumes.is_empty() {
                obstacles.push(Obstacle::LocalStorageRequested(volumes));
            }
        }
        let exhausted = budgets.iter().filter(|&&budget| remaining[budget] < 1);
        let mut exhausted: Vec<_> =
            exhausted.map(|&it| self.related.budgets.all[it].name.clone()).collect();
        exhausted.sort_unstable();
        if !exhausted.is_empty() {
            obstacles.push(Obstacle::NotEnoughPdb(exhausted));
        }
    }
}
