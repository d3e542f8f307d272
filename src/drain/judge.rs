//! [`Judge`]: applies the cluster autoscaler's scale-down rules to pods, and sums them up by node.

use std::{collections::BTreeMap, fmt, sync::Arc};

use ahash::AHashMap;
use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::OwnerReference,
    jiff::{SignedDuration, Timestamp},
};
use smallvec::SmallVec;

use super::{Obstacle, Options, Verdict, Warning, obstacle::NOT_SYNCED_REMEDY};
use crate::{
    object::{MetaExt, ObjectName, Owner, meta::MIRROR},
    owners::{Workload, chain},
    pod::{
        PodView,
        view::{SAFE_TO_EVICT, is_finished, unmarked_volumes},
    },
    related::{Kind, MissingKind, Related},
    selector,
};

const DAEMON_SET_POD: &str = "cluster-autoscaler.kubernetes.io/daemonset-pod";

/// The budgets that select a pod, as positions in `related.budgets.all`.
pub(super) type Selecting = SmallVec<[usize; 2]>;

/// Gives the autoscaler's verdicts, on whole or slim pods, as of one moment.
///
/// ```
/// # use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
/// # use podindex::{Related, drain::{Error, Judge, Options}};
/// fn verdict(related: &Related, pod: &Pod) -> Result<&'static str, Error> {
///     Ok(Judge::new(&Options::default(), related, Timestamp::now())?.pod(pod).name())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Judge<'a> {
    pub(super) options: &'a Options,
    pub(super) related: &'a Related,
    pub(super) now: Timestamp,
    /// The `disruptionsAllowed` of each PodDisruptionBudget, before any node is removed.
    allowed: Vec<i32>,
}

impl<'a> Judge<'a> {
    /// A judge of the cluster that `related` describes.
    ///
    /// # Errors
    /// If `related` lacks a kind that [`Options::needs`], or a budget's selector is invalid.
    pub fn new(options: &'a Options, related: &'a Related, now: Timestamp) -> Result<Self, Error> {
        related.require(options.needs())?;
        let mut allowed = Vec::new();
        for budget in &related.budgets.all {
            if let Some(error) = budget.selector_error.clone() {
                return Err(Error::InvalidBudget { budget: budget.name.clone(), error });
            }
            allowed.push(budget.disruptions_allowed);
        }
        Ok(Self { options, related, now, allowed })
    }

    /// The verdict on `pod` alone. Unlike a node's verdict, this does not disregard a pod for
    /// having finished, or for its priority or scheduler.
    pub fn pod(&self, pod: &impl PodView) -> Verdict {
        self.apply_rules(pod, &self.allowed).0
    }

    /// The verdict on each node, as if it were the only one to be removed. The nodes are those of
    /// `pods`, and any others in the `Related`. It takes one pass.
    pub fn nodes<'p, P: PodView>(
        &self,
        pods: impl IntoIterator<Item = &'p Arc<P>>,
    ) -> BTreeMap<String, NodeVerdict<'p, P>> {
        let mut by_node = AHashMap::<&str, NodeVerdict<'p, P>>::new();
        by_node.extend(self.related.nodes.keys().map(|node| (&**node, self.without_pods(node))));
        for pod in pods {
            if let Some(node) = self.node_of(&**pod) {
                let verdict = by_node.entry(node).or_insert_with(|| self.without_pods(node));
                self.add(verdict, pod, &self.allowed);
            }
        }
        let verdicts = by_node.into_iter();
        verdicts.map(|(node, verdict)| (node.to_owned(), verdict.finalize(&self.allowed))).collect()
    }

    /// The verdict on each of `nodes`, in order, as the autoscaler plans one round: a node that is
    /// not blocked spends the budgets of its pods, and later nodes see what is left.
    pub fn nodes_in_turn<'p, P: PodView>(
        &self,
        nodes: impl IntoIterator<Item = impl AsRef<str>>,
        pods: impl IntoIterator<Item = &'p Arc<P>>,
    ) -> Vec<NodeVerdict<'p, P>> {
        let mut by_node = AHashMap::<&str, Vec<&Arc<P>>>::new();
        for pod in pods {
            if let Some(node) = self.node_of(&**pod) {
                by_node.entry(node).or_default().push(pod);
            }
        }
        let mut remaining = self.allowed.clone();
        let mut verdicts = Vec::new();
        for node in nodes {
            let mut verdict = self.without_pods(node.as_ref());
            for pod in by_node.remove(node.as_ref()).unwrap_or_default() {
                self.add(&mut verdict, pod, &remaining);
            }
            let verdict = verdict.finalize(&remaining);
            if !verdict.is_blocked() {
                for &budget in &verdict.spending {
                    remaining[budget] = remaining[budget].saturating_sub(1);
                }
            }
            verdicts.push(verdict);
        }
        verdicts
    }

    /// Returns the verdict on `node` before any pod is added.
    fn without_pods<'p, P>(&self, node: &str) -> NodeVerdict<'p, P> {
        let is_disabled =
            self.related.nodes.get(node).is_some_and(|node| node.is_scale_down_disabled);
        NodeVerdict {
            blockers: Vec::new(),
            to_move: Vec::new(),
            waiting: Vec::new(),
            daemons: Vec::new(),
            is_risky: false,
            warnings: if is_disabled { vec![Warning::ScaleDownDisabled] } else { Vec::new() },
            spending: Vec::new(),
        }
    }

    /// Returns the pod's node or nominated node. `None` if it has none, or is disregarded.
    fn node_of<'p>(&self, pod: &'p impl PodView) -> Option<&'p str> {
        let schedulers = &self.options.allowed_scheduler_names;
        let cutoff = self.options.expendable_pods_priority_cutoff;
        let is_expendable = pod.priority().is_some_and(|priority| priority < cutoff);
        let is_allowed =
            schedulers.is_empty() || schedulers.iter().any(|name| name == pod.scheduler_name());
        if is_finished(pod) || is_expendable || !is_allowed {
            return None;
        }
        match pod.node_name() {
            None if !pod.meta().is_terminating() => pod.nominated_node(),
            node => node,
        }
    }

    /// Judges `pod`, and adds it to the verdict on its node.
    fn add<'p, P: PodView>(
        &self,
        node: &mut NodeVerdict<'p, P>,
        pod: &'p Arc<P>,
        remaining: &[i32],
    ) {
        let (verdict, budgets) = self.apply_rules(&**pod, remaining);
        let warning = Warning::of_eviction(&**pod, &budgets, &self.related.budgets);
        // An exhausted budget is not also a warning if it is already an obstacle.
        let is_among_obstacles = matches!(
            (&warning, &verdict),
            (Some(Warning::BudgetExhausted { .. }), Verdict::Block(obstacles))
                if matches!(obstacles[..], [.., Obstacle::NotEnoughPdb(_)])
        );
        if !is_among_obstacles && let Some(warning) = warning {
            node.warnings.push(warning);
        }
        match verdict {
            Verdict::Move => {
                node.to_move.push(pod);
                node.spending.extend(budgets);
            }
            Verdict::DaemonSet => node.daemons.push(pod),
            Verdict::Wait => node.waiting.push(pod),
            Verdict::Skip => {}
            Verdict::Block(obstacles) => {
                let is_unsynced =
                    |&budget: &usize| self.related.budgets.all[budget].sync_failure.is_some();
                let workload = self.workload(&**pod);
                let has_unsynced_budget = budgets.iter().any(is_unsynced);
                node.blockers.push(Blocker { pod, workload, obstacles, has_unsynced_budget });
            }
        }
    }

    /// Returns the pod's workload, as far as the related controllers show it.
    fn workload(&self, pod: &impl PodView) -> Option<Owner> {
        let record = |owner: &Owner| {
            [Kind::ReplicaSet, Kind::ReplicationController, Kind::Job].into_iter().find_map(
                |kind| {
                    let controller =
                        self.related.controller(kind, owner.namespace(), owner.name())?;
                    controller.record.as_ref().filter(|record| record.is_named_by(owner))
                },
            )
        };
        match chain(pod, record).workload() {
            Workload::Found(owner) | Workload::Pending(owner) => Some(owner.clone()),
            Workload::None => None,
        }
    }

    /// Judges one pod, given the disruptions `remaining` in each budget. The autoscaler stops at
    /// the first obstacle, but this collects them all. Also returns the budgets that an eviction
    /// would use.
    fn apply_rules<P: PodView>(&self, pod: &P, remaining: &[i32]) -> (Verdict, Selecting) {
        let (meta, options) = (pod.meta(), self.options);
        if meta.annotation(MIRROR).is_some() || self.is_long_terminating(pod) {
            return (Verdict::Skip, Selecting::new());
        }
        let (controller, safety) = (meta.controller(), meta.annotation(SAFE_TO_EVICT));
        let is_daemon = controller.is_some_and(|owner| owner.kind == "DaemonSet")
            || meta.annotation(DAEMON_SET_POD) == Some("true");
        let mut obstacles = Vec::new();
        if options.skip_nodes_with_custom_controller_pods
            && let Some(controller) = controller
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

    /// The deletion timestamp already includes the grace period, but the autoscaler adds it again.
    fn is_long_terminating(&self, pod: &impl PodView) -> bool {
        pod.meta().deletion_timestamp.as_ref().is_some_and(|deleted| {
            let seconds = pod.grace_period_seconds().unwrap_or(30).saturating_add(30);
            self.now.duration_since(deleted.0) > SignedDuration::from_secs(seconds)
        })
    }

    /// Checks that the controller exists and has enough replicas. The autoscaler ignores its UID.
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
        let Some(found) = self.related.controller(kind, namespace, &controller.name) else {
            let missing = Owner::from_reference(namespace, controller);
            return Some(Obstacle::ControllerNotFound(missing));
        };
        let minimum = self.options.min_replica_count;
        let replicas = found.replicas.filter(|&replicas| replicas < minimum)?;
        Some(Obstacle::MinReplicasReached { replicas, minimum })
    }

    /// Adds the obstacles that the annotation `safe-to-evict=true` would override.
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
            let created = meta.creation_timestamp.as_ref();
            let timeout = options.blocking_system_pod_timeout;
            let until = created.and_then(|created| created.0.checked_add(timeout).ok());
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
            exhausted.map(|&budget| self.related.budgets.all[budget].name.clone()).collect();
        exhausted.sort_unstable();
        if !exhausted.is_empty() {
            obstacles.push(Obstacle::NotEnoughPdb(exhausted));
        }
    }
}

/// Why a [`Judge`] could not be created.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A kind that the rules read was not given.
    #[error(transparent)]
    Missing(#[from] MissingKind),
    /// A budget's selector is invalid. The autoscaler removes no node while there is one.
    #[error("PodDisruptionBudget {budget} has an invalid selector: {error}")]
    #[non_exhaustive]
    InvalidBudget {
        /// The budget.
        budget: ObjectName,
        /// What is wrong with its selector.
        error: selector::Error,
    },
}

/// What removing one node would take. Pods that the autoscaler disregards are in no list.
#[non_exhaustive]
pub struct NodeVerdict<'p, P> {
    /// Every pod that blocks the removal, sorted by name. The autoscaler names only one, at random.
    pub blockers: Vec<Blocker<'p, P>>,
    /// The pods to evict, which must fit elsewhere. With none, the node counts as empty.
    pub to_move: Vec<&'p Arc<P>>,
    /// The pods that have to complete first.
    pub waiting: Vec<&'p Arc<P>>,
    /// The DaemonSets' pods.
    pub daemons: Vec<&'p Arc<P>>,
    /// Whether evicting all of `to_move` would exceed a PodDisruptionBudget. The autoscaler still
    /// removes such a node, but after the others.
    pub is_risky: bool,
    /// Other reasons why the node will stay. They do not change the autoscaler's verdict on pods.
    pub warnings: Vec<Warning>,
    /// The position of each budget that covers a pod in `to_move`, once for each such pod.
    spending: Vec<usize>,
}

impl<P> NodeVerdict<'_, P> {
    /// Whether any pod blocks the node's removal.
    pub fn is_blocked(&self) -> bool {
        !self.blockers.is_empty()
    }
}

impl<P: PodView> NodeVerdict<'_, P> {
    fn finalize(mut self, remaining: &[i32]) -> Self {
        self.blockers.sort_unstable_by_key(|blocker| {
            (blocker.pod.meta().namespace(), blocker.pod.meta().name())
        });
        self.warnings.sort_unstable();
        self.warnings.dedup();
        self.spending.sort_unstable();
        let mut by_budget = self.spending.chunk_by(|one, other| one == other);
        self.is_risky = by_budget.any(|spent| spent.len() as i64 > remaining[spent[0]].into());
        self
    }
}

impl<P: PodView> fmt::Debug for NodeVerdict<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("NodeVerdict")
            .field("blockers", &self.blockers)
            .field("to_move", &self.to_move.len())
            .field("waiting", &self.waiting.len())
            .field("daemons", &self.daemons.len())
            .field("is_risky", &self.is_risky)
            .field("warnings", &self.warnings)
            .finish()
    }
}

/// A pod that blocks the removal of its node.
#[non_exhaustive]
pub struct Blocker<'p, P> {
    /// The pod.
    pub pod: &'p Arc<P>,
    /// The pod's [workload](crate::owners::Chain::workload), or the nearest owner that is known.
    pub workload: Option<Owner>,
    /// Why the pod blocks, as in [`Verdict::Block`].
    pub obstacles: Vec<Obstacle>,
    has_unsynced_budget: bool,
}

impl<P> Blocker<'_, P> {
    /// Describes how to clear one of the pod's obstacles.
    pub fn remedy(&self, obstacle: &Obstacle) -> String {
        match obstacle {
            Obstacle::NotEnoughPdb(_) if self.has_unsynced_budget => NOT_SYNCED_REMEDY.to_owned(),
            _ => obstacle.remedy(),
        }
    }
}

impl<P: PodView> fmt::Debug for Blocker<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {:?}", ObjectName::of(&**self.pod), self.obstacles)
    }
}
