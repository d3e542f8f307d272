//! [`Warning`]: reasons why a node will stay that the cluster autoscaler's pod rules do not cover.

use std::fmt;

use crate::{
    object::{MetaExt, ObjectName},
    pod::PodView,
    related::{Budgets, SCALE_DOWN_DISABLED},
};

/// Why a node will stay even if no pod blocks it. Displays as a sentence.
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
    /// The autoscaler overlooks the budget of a pod that is safe to evict. The API server does not.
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

    /// Returns why the API server would refuse to evict `pod`. `selecting` are its budgets'
    /// positions.
    pub(super) fn of_eviction(
        pod: &impl PodView,
        selecting: &[usize],
        all: &Budgets,
    ) -> Option<Self> {
        let budgets = || selecting.iter().map(|&position| &all.all[position]);
        let bypasses_budgets = || {
            pod.meta().is_terminating()
                || matches!(pod.phase(), Some("Pending" | "Succeeded" | "Failed"))
        };
        let first = budgets().next()?;
        if (selecting.len() == 1 && first.disruptions_allowed > 0) || bypasses_budgets() {
            return None;
        }
        let budget = first.name.clone();
        let name = ObjectName::of(pod);
        if selecting.len() > 1 {
            let mut budgets = Vec::from_iter(budgets().map(|budget| budget.name.clone()));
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
