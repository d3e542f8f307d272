//! What pods have in common with their siblings, and with the other pods of their node.

use compact_str::CompactString;

use super::key_values::KeyValues;
use crate::{object::Owner, selector::Selector};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SharedFields {
    pub namespace: CompactString,
    pub controller: Option<Owner>,
    /// Those that the caller keeps.
    pub labels: KeyValues,
    /// What Services select by, if they are watched.
    pub all_labels: Option<KeyValues>,
    /// Sorted. `None` while they are not known.
    pub services: Option<Box<[CompactString]>>,
    pub namespace_labels: Option<KeyValues>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: Box<str>,
    pub labels: Option<KeyValues>,
}

impl SharedFields {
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
