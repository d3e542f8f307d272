//! [`SelectorIndex`]: the reverse of a label index, from an object to the selectors that match it.

use std::{borrow::Borrow, fmt, hash::Hash};

use ahash::AHashMap;
use compact_str::CompactString;
use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use smallvec::SmallVec;

use super::Selector;
use crate::{
    collections::{Catalog, Fingerprint, Fingerprints, Id, List},
    object::{MetaExt, Scope},
};

/// Selectors under keys of your own, to answer "which of these select this object?" without a scan.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use podindex::{Scope, SelectorIndex};
/// use serde_json::{from_value, json};
///
/// let mut services = SelectorIndex::new();
/// services.insert("web", Scope::Namespace("shop"), "app=web".parse()?);
/// services.insert("db", Scope::Namespace("shop"), "app=db".parse()?);
///
/// let pod: Pod = from_value(json!({"metadata": {"namespace": "shop", "labels": {"app": "web"}}}))?;
/// assert_eq!(services.matching(&pod), [&"web"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// Each selector is indexed by one of its terms, so a lookup checks only the selectors that share a
/// label with the object, and those of its scope that have only negative terms. This is a plain
/// collection: to share it between threads, put it in a lock.
#[derive(Clone, Educe)]
#[educe(Default)]
pub struct SelectorIndex<T> {
    ids: AHashMap<T, Id>,
    entries: Catalog<Entry<T>>,
    /// The filter for the anchors of namespaced selectors, then the one for cluster-wide selectors.
    in_use: [AnchorsInUse; 2],
}

#[derive(Clone)]
struct Entry<T> {
    key: T,
    namespace: Option<CompactString>,
    selector: Selector,
}

/// The key that a selector is indexed by: a label, or a label key, that all of its matches have.
/// `Nothing` is for a selector with no positive term. `namespace` is the selector's scope.
#[derive(Clone, Copy, Hash)]
enum Anchor<'a> {
    Label { namespace: Option<&'a str>, key: &'a str, value: &'a str },
    Key { namespace: Option<&'a str>, key: &'a str },
    Nothing { namespace: Option<&'a str> },
}

/// A Bloom-like filter on the lengths of the label keys in anchors. It lets a lookup skip most of
/// an object's labels without hashing them. Bits are cleared only by a rebuild.
#[derive(Clone, Copy, Default)]
struct AnchorsInUse {
    /// Bit `n` is set if a `Label` anchor has a key whose length is `n` modulo 64.
    labels: u64,
    /// Like `labels`, for `Key` anchors.
    keys: u64,
    nothing: bool,
}

impl AnchorsInUse {
    fn add(&mut self, anchor: Anchor<'_>) {
        match anchor {
            Anchor::Label { key, .. } => self.labels |= length_bit(key),
            Anchor::Key { key, .. } => self.keys |= length_bit(key),
            Anchor::Nothing { .. } => self.nothing = true,
        }
    }

    fn needs_labels(&self) -> bool {
        self.labels | self.keys != 0
    }

    #[inline]
    fn may_have(&self, anchor: Anchor<'_>) -> bool {
        match anchor {
            Anchor::Label { key, .. } => self.labels & length_bit(key) != 0,
            Anchor::Key { key, .. } => self.keys & length_bit(key) != 0,
            Anchor::Nothing { .. } => self.nothing,
        }
    }
}

#[inline]
fn length_bit(key: &str) -> u64 {
    1 << (key.len() % 64)
}

impl<T: Hash + Eq + Clone> SelectorIndex<T> {
    /// An empty index.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores `selector`, which applies within `scope`, under `key`. Returns the previous selector.
    pub fn insert(&mut self, key: T, scope: Scope<'_>, selector: Selector) -> Option<Selector> {
        let (displaced, namespace) = (self.remove(&key), scope.namespace());
        let mut fingerprints = Fingerprints::new();
        for anchor in self.least_shared_anchors(namespace, &selector) {
            self.in_use[usize::from(namespace.is_none())].add(anchor);
            fingerprints.push(Fingerprint::of(anchor));
        }
        let entry = Entry { key: key.clone(), namespace: namespace.map(Into::into), selector };
        self.ids.insert(key, self.entries.insert(entry, &mut fingerprints));
        displaced
    }

    /// Removes and returns the selector under `key`.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Selector>
    where
        T: Borrow<Q>,
    {
        let removed = self.entries.remove(self.ids.remove(key)?);
        if self.entries.is_sparse() {
            for Entry { key, namespace, selector } in std::mem::take(self).entries.into_values() {
                self.insert(key, Scope::of(namespace.as_deref()), selector);
            }
        }
        Some(removed.selector)
    }

    /// The scope and the selector under `key`.
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<(Scope<'_>, &Selector)>
    where
        T: Borrow<Q>,
    {
        let entry = &self.entries[*self.ids.get(key)?];
        Some((Scope::of(entry.namespace.as_deref()), &entry.selector))
    }

    /// The keys of the selectors that match `object` and have it in their scope, each once and in
    /// no particular order.
    pub fn matching(&self, object: &impl Resource) -> Vec<&T> {
        self.matching_metadata(object.meta()).collect()
    }

    pub(crate) fn matching_metadata(&self, meta: &ObjectMeta) -> impl Iterator<Item = &T> {
        let mut ids = SmallVec::<[Id; 8]>::new();
        for namespace in meta.namespace().map(Some).into_iter().chain([None]) {
            let in_use = self.in_use[usize::from(namespace.is_none())];
            let mut add = |anchor| {
                if in_use.may_have(anchor) {
                    self.entries.listed(Fingerprint::of(anchor)).for_each(|id| ids.push(id));
                }
            };
            add(Anchor::Nothing { namespace });
            if !in_use.needs_labels() {
                continue;
            }
            for (key, value) in meta.labels.iter().flatten() {
                add(Anchor::Key { namespace, key });
                add(Anchor::Label { namespace, key, value });
            }
        }
        // Colliding fingerprints can list an entry twice.
        ids.sort_unstable();
        ids.dedup();
        (ids.into_iter().map(|id| &self.entries[id]))
            .filter(|entry| Scope::of(entry.namespace.as_deref()).covers(meta.namespace()))
            .filter(|entry| entry.selector.passes(meta.labels.as_ref()))
            .map(|entry| &entry.key)
    }

    /// Chooses the term to index `selector` by. Many selectors share a term such as `tier=web`, so
    /// this takes the term that the fewest selectors are indexed by so far.
    fn least_shared_anchors<'a>(
        &self,
        namespace: Option<&'a str>,
        selector: &'a Selector,
    ) -> Vec<Anchor<'a>> {
        let by_value = selector.required_values().map(|(key, values)| {
            values.iter().map(|value| Anchor::Label { namespace, key, value }).collect()
        });
        let by_key = selector.required_keys().map(|key| vec![Anchor::Key { namespace, key }]);
        let shared = |anchors: &Vec<Anchor<'_>>| -> usize {
            let lists =
                anchors.iter().filter_map(|anchor| self.entries.list(Fingerprint::of(anchor)));
            lists.map(List::len).sum()
        };
        let anchors = by_value.chain(by_key).min_by_key(shared);
        anchors.unwrap_or_else(|| vec![Anchor::Nothing { namespace }])
    }
}

impl<T> SelectorIndex<T> {
    /// Each key with its scope and its selector, in no particular order.
    pub fn iter(&self) -> impl Iterator<Item = (&T, Scope<'_>, &Selector)> {
        let entries = self.entries.iter().map(|(_, entry)| entry);
        entries.map(|entry| (&entry.key, Scope::of(entry.namespace.as_deref()), &entry.selector))
    }

    /// The number of selectors.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no selectors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> fmt::Debug for SelectorIndex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectorIndex").field("len", &self.len()).finish_non_exhaustive()
    }
}
