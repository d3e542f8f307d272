//! The reverse of a label index: from an object to the selectors that match it.

use std::hash::Hash;

use ahash::AHashMap;
use kube_core::ObjectMeta;

use super::Selector;
use crate::data::{
    catalog::{Catalog, Id, List},
    fingerprint::{Fingerprint, Fingerprints},
    meta::MetaExt,
    scope::Scope,
};

/// Selectors under keys of type `T`, which answers "which of these select this object?".
#[derive(Clone)]
pub struct SelectorIndex<T> {
    ids: AHashMap<T, Id>,
    entries: Catalog<Entry<T>>,
}

#[derive(Clone)]
struct Entry<T> {
    key: T,
    namespace: Option<Box<str>>,
    selector: Selector,
}

/// Something that every match of a selector has. The namespace is that of the selector's scope.
#[derive(Hash)]
enum Anchor<'a> {
    Label { namespace: Option<&'a str>, key: &'a str, value: &'a str },
    Key { namespace: Option<&'a str>, key: &'a str },
    Nothing { namespace: Option<&'a str> },
}

impl<T: Hash + Eq + Clone> SelectorIndex<T> {
    /// An empty index.
    pub fn new() -> Self {
        Self { ids: AHashMap::new(), entries: Catalog::default() }
    }

    /// Files `selector`, which applies within `scope`, under `key`. Returns the one that was there.
    pub fn insert(&mut self, key: T, scope: Scope<'_>, selector: Selector) -> Option<Selector> {
        let displaced = self.remove(&key);
        let mut anchors = self.least_shared_anchors(scope.namespace(), &selector);
        let entry =
            Entry { key: key.clone(), namespace: scope.namespace().map(Box::from), selector };
        self.ids.insert(key, self.entries.insert(entry, &mut anchors));
        displaced
    }

    /// Removes and returns the selector under `key`.
    pub fn remove(&mut self, key: &T) -> Option<Selector> {
        let removed = self.entries.remove(self.ids.remove(key)?);
        if self.entries.is_sparse() {
            let sparse = std::mem::replace(self, Self::new());
            for (_, Entry { key, namespace, selector }) in sparse.entries.iter() {
                self.insert(key.clone(), Scope::of(namespace.as_deref()), selector.clone());
            }
        }
        Some(removed.selector)
    }

    /// The keys of the selectors that match `object` and have it in their scope, each once and in
    /// no particular order.
    pub(crate) fn matching_metadata(&self, meta: &ObjectMeta) -> Vec<&T> {
        let mut ids = Vec::new();
        for namespace in meta.namespace().map(Some).into_iter().chain([None]) {
            let mut add = |anchor| ids.extend(self.entries.listed(Fingerprint::of(anchor)));
            add(Anchor::Nothing { namespace });
            for (key, value) in meta.labels.iter().flatten() {
                add(Anchor::Key { namespace, key });
                add(Anchor::Label { namespace, key, value });
            }
        }
        // Colliding fingerprints can list an entry twice.
        ids.sort_unstable();
        ids.dedup();
        let entries = ids.into_iter().map(|id| &self.entries[id]);
        entries
            .filter(|entry| Scope::of(entry.namespace.as_deref()).covers(meta.namespace()))
            .filter(|entry| entry.selector.passes(meta.labels.as_ref()))
            .map(|entry| &entry.key)
            .collect()
    }

    /// One term is enough to find a selector. Many share a term such as `tier=web`, so this takes
    /// the one under which the fewest are filed so far.
    fn least_shared_anchors(&self, namespace: Option<&str>, selector: &Selector) -> Fingerprints {
        let by_value = selector.required_values().map(|(key, values)| {
            let labels = values.iter().map(|value| Anchor::Label { namespace, key, value });
            labels.map(Fingerprint::of).collect()
        });
        let only = |anchor| Fingerprints::from_elem(Fingerprint::of(anchor), 1);
        let by_key = selector.required_keys().map(|key| only(Anchor::Key { namespace, key }));
        let shared = |anchors: &Fingerprints| -> usize {
            anchors.iter().filter_map(|&anchor| self.entries.list(anchor)).map(List::len).sum()
        };
        let anchors = by_value.chain(by_key).min_by_key(shared);
        anchors.unwrap_or_else(|| only(Anchor::Nothing { namespace }))
    }
}
