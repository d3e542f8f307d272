use crate::{object::Owner, owners::Workload};

/// A [`Workload`] that owns its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnedWorkload {
    Found(Owner),
    Pending(Owner),
    None,
}

impl OwnedWorkload {
    #[inline]
    pub fn as_workload(&self) -> Workload<'_> {
        match self {
            Self::Found(owner) => Workload::Found(owner),
            Self::Pending(owner) => Workload::Pending(owner),
            Self::None => Workload::None,
        }
    }
}

impl From<Workload<'_>> for OwnedWorkload {
    fn from(workload: Workload<'_>) -> Self {
        match workload {
            Workload::Found(owner) => Self::Found(owner.clone()),
            Workload::Pending(owner) => Self::Pending(owner.clone()),
            Workload::None => Self::None,
        }
    }
}
