//! The reasons why a node cannot be drained: the cluster autoscaler's [`Verdict`] and [`Obstacle`]s
//! for one pod, and [`Warning`]s about what its pod rules do not cover.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use crate::{
    annotations::{Edit, OnConflict},
    object::{MetaExt, ObjectName, Owner},
    pod::{
        PodView,
        view::{SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES},
    },
    related::{Budgets, SCALE_DOWN_DISABLED},
};

/// What the autoscaler would do with one pod to remove its node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Evict the pod, if it fits elsewhere.
    Move,
    /// The pod belongs to a DaemonSet, and needs no other node.
    DaemonSet,
    /// Wait for the pod to complete.
    Wait,
    /// Disregard the pod, which is a mirror pod or is long past its grace period.
    Skip,
    /// Keep the node. The first obstacle is the autoscaler's reason, and the others are those that
    /// it would give in turn as each was cleared.
    Block(Vec<Obstacle>),
}

impl Verdict {
    /// The name of the variant, or for a block the autoscaler's name of the reason.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Move => "Move",
            Self::DaemonSet => "DaemonSet",
            Self::Wait => "Wait",
            Self::Skip => "Skip",
            Self::Block(obstacles) => obstacles.first().map_or("NoReason", Obstacle::name),
        }
    }
}

/// Why a pod blocks its node's removal, named as in the autoscaler. Displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Obstacle {
    /// The pod's controller, given here, does not exist.
    ControllerNotFound(Owner),
    /// The pod's controller has fewer replicas than `min_replica_count`.
    #[non_exhaustive]
    MinReplicasReached {
        /// The controller's `spec.replicas`.
        replicas: i32,
        /// The minimum.
        minimum: i32,
    },
    /// The pod has no controller, or one of a kind that the autoscaler does not know.
    NotReplicated,
    /// The pod is in `kube-system`, and no PodDisruptionBudget selects it.
    #[non_exhaustive]
    UnmovableKubeSystemPod {
        /// When the pod will be old enough to stop blocking. `None` if that time is unknown.
        until: Option<Timestamp>,
    },
    /// The pod is annotated `safe-to-evict=false`.
    NotSafeToEvictAnnotation,
    /// The pod has these local volumes, which are not marked safe to evict.
    LocalStorageRequested(Vec<String>),
    /// These PodDisruptionBudgets select the pod and allow no disruption.
    NotEnoughPdb(Vec<ObjectName>),
}

impl Obstacle {
    /// The name of the variant, which is the one in the autoscaler's logs.
    pub fn name(&self) -> &'static str {
        match self {
            Self::ControllerNotFound(_) => "ControllerNotFound",
            Self::MinReplicasReached { .. } => "MinReplicasReached",
            Self::NotReplicated => "NotReplicated",
            Self::UnmovableKubeSystemPod { .. } => "UnmovableKubeSystemPod",
            Self::NotSafeToEvictAnnotation => "NotSafeToEvictAnnotation",
            Self::LocalStorageRequested(_) => "LocalStorageRequested",
            Self::NotEnoughPdb(_) => "NotEnoughPdb",
        }
    }

    pub(super) fn remedy(&self) -> String {
        match self {
            Self::ControllerNotFound(_) => "delete the pod, or restore its controller".to_owned(),
            Self::MinReplicasReached { minimum, .. } => {
                format!("scale its controller to {minimum}")
            }
            Self::NotReplicated | Self::NotSafeToEvictAnnotation => {
                format!("annotate it {SAFE_TO_EVICT}=true")
            }
            Self::UnmovableKubeSystemPod { until: None } => "give it a budget".to_owned(),
            Self::UnmovableKubeSystemPod { until: Some(until) } => {
                format!("give it a budget, or wait until {until}")
            }
            Self::LocalStorageRequested(volumes) => {
                format!("add {} to its annotation {SAFE_TO_EVICT_LOCAL_VOLUMES}", volumes.join(","))
            }
            Self::NotEnoughPdb(_) => "add healthy replicas, or loosen the budget".to_owned(),
        }
    }

    /// The edit to the pod's annotations that clears this obstacle, if there is one. You must
    /// decide whether the pod or its data is really safe to lose.
    pub fn edit(&self) -> Option<Edit> {
        match self {
            Self::LocalStorageRequested(volumes) => Edit::mark_volumes_safe(volumes).ok(),
            Self::NotReplicated | Self::NotSafeToEvictAnnotation => {
                Edit::merge([(SAFE_TO_EVICT, "true")], OnConflict::Overwrite).ok()
            }
            _ => None,
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ControllerNotFound(owner) => write!(f, "its controller {owner} does not exist"),
            Self::MinReplicasReached { replicas, minimum } => {
                write!(f, "its controller has {replicas} of at least {minimum} replicas")
            }
            Self::NotReplicated => f.write_str("no built-in controller would replace it"),
            Self::UnmovableKubeSystemPod { .. } => f.write_str("it is a system pod with no budget"),
            Self::NotSafeToEvictAnnotation => f.write_str("it is annotated as not safe to evict"),
            Self::LocalStorageRequested(volumes) => {
                write!(f, "it has local data in {}", volumes.join(", "))
            }
            Self::NotEnoughPdb(budgets) => {
                let names: Vec<_> = budgets.iter().map(ObjectName::name).collect();
                write!(f, "no disruption is allowed by {}", names.join(", "))
            }
        }
    }
}

/// Why a node will stay even if no pod's verdict blocks it. Displays as a sentence.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Warning {
    /// The node is annotated `scale-down-disabled=true`.
    ScaleDownDisabled,
    /// The API server evicts no running pod that has more than one budget, whatever they allow.
    #[non_exhaustive]
    SeveralBudgets {
        /// The pod.
        pod: ObjectName,
        /// The pod's PodDisruptionBudgets, sorted.
        budgets: Vec<ObjectName>,
    },
    /// The API server enforces a budget that the autoscaler skips, as for a `safe-to-evict` pod.
    #[non_exhaustive]
    BudgetExhausted {
        /// The pod.
        pod: ObjectName,
        /// The pod's PodDisruptionBudget, which allows no disruption.
        budget: ObjectName,
    },
    /// A budget allows nothing, because its condition is `SyncFailed`.
    #[non_exhaustive]
    BudgetNotSynced {
        /// The budget.
        budget: ObjectName,
        /// The condition's message.
        message: String,
    },
}

/// A budget usually fails to sync because it needs a replica count that the pods' controller does
/// not give. An integer `minAvailable` needs no such count.
pub(super) const NOT_SYNCED_REMEDY: &str =
    "give the budget a whole number as minAvailable, in place of a percentage or maxUnavailable";

impl Warning {
    /// Describes how to clear the warning.
    pub fn remedy(&self) -> String {
        match self {
            Self::ScaleDownDisabled => {
                format!("remove the node's annotation {SCALE_DOWN_DISABLED}")
            }
            Self::SeveralBudgets { .. } => "delete or narrow all but one of the budgets".to_owned(),
            Self::BudgetExhausted { .. } => "add healthy replicas, or loosen the budget".to_owned(),
            Self::BudgetNotSynced { .. } => NOT_SYNCED_REMEDY.to_owned(),
        }
    }

    /// Returns why the API server would refuse to evict `pod`. `selecting` has the indices, in
    /// `budgets`, of those that select the pod.
    pub(super) fn of_eviction(
        pod: &impl PodView,
        selecting: &[usize],
        budgets: &Budgets,
    ) -> Option<Self> {
        let selected = || selecting.iter().map(|&position| &budgets.all[position]);
        let bypasses_budgets = || {
            pod.meta().is_terminating()
                || matches!(pod.phase(), Some("Pending" | "Succeeded" | "Failed"))
        };
        let first = selected().next()?;
        if (selecting.len() == 1 && first.disruptions_allowed > 0) || bypasses_budgets() {
            return None;
        }
        let budget = first.name.clone();
        let name = ObjectName::of(pod);
        if selecting.len() > 1 {
            let mut budgets = Vec::from_iter(selected().map(|budget| budget.name.clone()));
            budgets.sort_unstable();
            return Some(Self::SeveralBudgets { pod: name, budgets });
        }
        match first.sync_failure.clone() {
            Some(message) => Some(Self::BudgetNotSynced { budget, message }),
            // The API server may evict a pod that is not ready even if its budget is exhausted.
            None => pod.is_ready().then_some(Self::BudgetExhausted { pod: name, budget }),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ScaleDownDisabled => {
                f.write_str("the node is kept, since scale-down is disabled for it")
            }
            Self::SeveralBudgets { pod, budgets } => {
                let names: Vec<_> = budgets.iter().map(ObjectName::name).collect();
                write!(f, "evicting {pod} will fail, since it has the budgets {}", names.join(", "))
            }
            Self::BudgetExhausted { pod, budget } => {
                write!(f, "evicting {pod} will fail, since {} allows no disruption", budget.name())
            }
            Self::BudgetNotSynced { budget, message } => {
                write!(f, "the budget {budget} allows nothing, since it fails to sync: {message}")
            }
        }
    }
}
