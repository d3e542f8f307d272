use crate::{object::ObjectName, related::MissingKind};

/// What has to be given before there can be a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// A kind that the policy reads.
    #[error(transparent)]
    Missing(#[from] MissingKind),
    /// The whole `Pod` of each of these slim ones, which pass every test but `nodeFit`.
    #[error(
        "nodeFit reads the affinity and tolerations of {} slim pods, such as {}; add each whole Pod \
         to the `Related`",
        .0.len(),
        .0.first().map(ToString::to_string).unwrap_or_default()
    )]
    WholePods(Vec<ObjectName>),
}
