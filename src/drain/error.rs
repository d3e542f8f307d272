use crate::{object::ObjectName, related::MissingKind, selector};

/// Why there can be no verdicts.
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
