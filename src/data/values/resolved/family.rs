//! What pods have in common with their siblings, and with the other pods of their node.

use compact_str::CompactString;

use super::KeyValues;
use crate::data::{
    owner::{Owner, Workload},
    selector::Selector,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Family {
    pub namespace: CompactString,
    pub controller: Option<Owner>,
    pub attribution: Attribution,
    /// Those that the caller keeps.
    pub labels: KeyValues,
    /// What Services select by, if they are watched.
    pub all_labels: Option<KeyValues>,
    /// Sorted. `None` while they are not known.
    pub services: Option<Box<[CompactString]>>,
    pub namespace_labels: Option<KeyValues>,
}

/// A [`Workload`] that owns its owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Attribution {
    Found(Owner),
    Pending(Owner),
    None,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: Box<str>,
    pub labels: Option<KeyValues>,
}

impl Family {
    /// By the selector's `=` and `in` terms, which are all that a Service's has.
    pub fn may_match(&self, selector: &Selector) -> bool {
        let Some(labels) = &self.all_labels else { return false };
        selector.required_values().all(|(key, values)| {
            labels.get(key).is_some_and(|value| values.iter().any(|wanted| wanted == value))
        })
    }

    pub fn share_with(&mut self, model: &Self) {
        self.labels.share_with(&model.labels);
        if let Some(all_labels) = &mut self.all_labels {
            all_labels.share_with(model.all_labels.as_ref().unwrap_or(&model.labels));
            self.labels.share_with(all_labels);
        }
        if self.controller == model.controller {
            self.controller.clone_from(&model.controller);
        }
    }
}

impl Attribution {
    #[inline]
    pub fn as_workload(&self) -> Workload<'_> {
        match self {
            Self::Found(owner) => Workload::Found(owner),
            Self::Pending(owner) => Workload::Pending(owner),
            Self::None => Workload::None,
        }
    }
}

impl From<Workload<'_>> for Attribution {
    fn from(workload: Workload<'_>) -> Self {
        match workload {
            Workload::Found(owner) => Self::Found(owner.clone()),
            Workload::Pending(owner) => Self::Pending(owner.clone()),
            Workload::None => Self::None,
        }
    }
}
