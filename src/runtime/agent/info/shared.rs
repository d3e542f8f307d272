//! Compact storage for an agent's pods: fields that replicas share, label maps and packed strings.

use std::{collections::BTreeMap, fmt, iter, slice, sync::Arc};

use compact_str::CompactString;
use serde::{Serialize, Serializer};

use crate::{
    object::{Owner, owner::are_identical},
    selector::Selector,
};

/// The fields that are usually equal for all replicas of a workload, which share one `Arc`.
#[derive(Clone, Debug, Eq)]
pub(crate) struct SharedFields {
    pub namespace: CompactString,
    pub controller: Option<Owner>,
    /// The labels that pass the user's `keep_labels` filter.
    pub labels: KeyValues,
    /// All labels, to match Service selectors against. `None` unless Services are watched.
    pub all_labels: Option<KeyValues>,
    /// The sorted names of the Services that select the pod. `None` while they are unknown.
    pub services: Option<Box<[CompactString]>>,
    pub namespace_labels: Option<KeyValues>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub name: Box<str>,
    pub labels: Option<KeyValues>,
}

impl PartialEq for SharedFields {
    fn eq(&self, other: &Self) -> bool {
        let Self { namespace, controller: _, labels, all_labels, services, namespace_labels } =
            other;
        self.has_controller_of(other)
            && (&self.namespace, &self.labels, &self.all_labels) == (namespace, labels, all_labels)
            && (&self.services, &self.namespace_labels) == (services, namespace_labels)
    }
}

impl SharedFields {
    pub fn has_controller_of(&self, other: &Self) -> bool {
        are_identical(self.controller.as_ref(), other.controller.as_ref())
    }

    /// Whether `all_labels` meets the `=` and `in` terms of `selector`. A Service has no others.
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
        if self.has_controller_of(model) {
            self.controller.clone_from(&model.controller);
        }
    }
}

/// Labels or annotations, sorted by key. Clones are cheap.
// Each is `key=value`, since the API server allows no `=` in a key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct KeyValues(Arc<[Arc<str>]>);

impl KeyValues {
    pub(crate) fn of(map: Option<&BTreeMap<String, String>>, keep: impl Fn(&str) -> bool) -> Self {
        let mut pairs = Vec::new();
        for (key, value) in map.into_iter().flatten().filter(|(key, _)| keep(key)) {
            pairs.push([key, "=", value].concat().into());
        }
        Self(pairs.into())
    }

    /// The value of `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.position(key).map(|position| split(&self.0[position]).1)
    }

    /// Each key and its value.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &str)> {
        self.into_iter()
    }

    /// The number of keys.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Reuses the allocation of `model` for each pair that both have.
    pub(crate) fn share_with(&mut self, model: &Self) {
        if self == model {
            return self.clone_from(model);
        }
        let shared = |pair: &Arc<str>| {
            let alike = model.position(split(pair).0).map(|position| &model.0[position]);
            Arc::clone(alike.filter(|alike| *alike == pair).unwrap_or(pair))
        };
        self.0 = self.0.iter().map(shared).collect();
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.0.binary_search_by(|pair| split(pair).0.cmp(key)).ok()
    }
}

fn split(pair: &str) -> (&str, &str) {
    pair.split_once('=').unwrap_or((pair, ""))
}

impl<'a> IntoIterator for &'a KeyValues {
    type Item = (&'a str, &'a str);
    type IntoIter = iter::Map<slice::Iter<'a, Arc<str>>, fn(&'a Arc<str>) -> Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter().map(|pair| split(pair))
    }
}

impl Serialize for KeyValues {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self)
    }
}

impl fmt::Debug for KeyValues {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// The position of one string within a pod's `text`, which packs its names into one allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    /// Appends `part` to `text`, and returns where it is.
    pub fn push(text: &mut String, part: &str) -> Self {
        let end =
            |text: &str| u32::try_from(text.len()).expect("a watch takes no object near 4 GiB");
        let start = end(text);
        text.push_str(part);
        Self { start, end: end(text) }
    }
}
