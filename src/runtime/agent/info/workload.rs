use crate::{object::Owner, owners::Workload};

/// A [`Workload`] that owns its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnedWorkload {
    Found(Owner),
    Pending(Owner),
    /// It was gone before its controller could be read.
    Gone(Owner),
    None,
}

impl OwnedWorkload {
    /// Whether `news` is better. Only a live pod follows an adoption.
    pub fn yields_to(&self, news: &Self, is_live: bool) -> bool {
        match (self, news) {
            // A pod that outlives its owner, or our memory of that, was still its pod.
            (_, Self::Pending(_)) => false,
            (Self::Pending(_), _) => true,
            (_, Self::Gone(_)) => false,
            (Self::Gone(_), _) => true,
            (old, new) => is_live && old != new,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    #[inline]
    pub fn as_workload(&self) -> Workload<'_> {
        match self {
            Self::Found(owner) | Self::Gone(owner) => Workload::Found(owner),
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
