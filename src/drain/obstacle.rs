//! The cluster autoscaler's [`Verdict`] on one pod, and each [`Obstacle`] that can block a drain.

use std::fmt;

use k8s_openapi::jiff::Timestamp;

use crate::{
    annotations::{Edit, OnConflict},
    object::{ObjectName, Owner},
    pod::volumes::{SAFE_TO_EVICT, SAFE_TO_EVICT_LOCAL_VOLUMES},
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
        /// When the pod will be old enough to stop blocking.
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
