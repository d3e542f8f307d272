//! The reverse of a label index: from an object to the selectors that match it.

use std::{borrow::Borrow, fmt, hash::Hash};

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use smallvec::SmallVec;

use super::{
    catalog::{Catalog, Id, List},
    fingerprint::{Fingerprint, Fingerprints},
};
use crate::data::{meta::MetaExt, scope::Scope, selector::Selector};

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
/// Each selector is filed under one of its terms, so a lookup checks only those that share a label
/// with the object, and those of its scope that have only negative terms. It is a plain collection:
/// to share it between threads, put it in a lock.
#[derive(Clone)]
pub struct SelectorIndex<T> {
    ids: AHashMap<T, Id>,
    entries: Catalog<Entry<T>>,
    /// How many entries have each kind of anchor, within a namespace and within all. Most indexes
    /// use one of the six, and a lookup tries only those in use.
    usage: [[usize; 3]; 2],
}

#[derive(Clone)]
struct Entry<T> {
    key: T,
    namespace: Option<Box<str>>,
    selector: Selector,
    anchor: AnchorKind,
}

#[derive(Clone, Copy)]
enum AnchorKind {
    Label,
    Key,
    Nothing,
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
        Self::default()
    }

    /// Files `selector`, which applies within `scope`, under `key`. Returns the one that was there.
    pub fn insert(&mut self, key: T, scope: Scope<'_>, selector: Selector) -> Option<Selector> {
        let (displaced, namespace) = (self.remove(&key), scope.namespace());
        let (anchor, mut anchors) = self.least_shared_anchors(namespace, &selector);
        self.usage[usize::from(namespace.is_none())][anchor as usize] += 1;
        let entry =
            Entry { key: key.clone(), namespace: namespace.map(Box::from), selector, anchor };
        self.ids.insert(key, self.entries.insert(entry, &mut anchors));
        displaced
    }

    /// Removes and returns the selector under `key`.
    pub fn remove<Q: Hash + Eq + ?Sized>(&mut self, key: &Q) -> Option<Selector>
    where
        T: Borrow<Q>,
    {
        let removed = self.entries.remove(self.ids.remove(key)?);
        self.usage[usize::from(removed.namespace.is_none())][removed.anchor as usize] -= 1;
        if self.entries.is_sparse() {
            for Entry { key, namespace, selector, .. } in std::mem::take(self).entries.into_values()
            {
                self.insert(key, Scope::of(namespace.as_deref()), selector);
            }
        }
        Some(removed.selector)
    }

    /// The keys of the selectors that match `object` and have it in their scope, each once and in
    /// no particular order.
    pub fn matching(&self, object: &impl Resource) -> Vec<&T> {
        self.matching_metadata(object.meta()).collect()
    }

    pub(crate) fn matching_metadata(&self, meta: &ObjectMeta) -> impl Iterator<Item = &T> {
        let mut ids = SmallVec::<[Id; 8]>::new();
        for namespace in meta.namespace().map(Some).into_iter().chain([None]) {
            let [labels, keys, nothing] =
                self.usage[usize::from(namespace.is_none())].map(|it| it > 0);
            let mut add = |anchor| ids.extend(self.entries.listed(Fingerprint::of(anchor)));
            nothing.then(|| add(Anchor::Nothing { namespace }));
            for (key, value) in meta.labels.iter().filter(|_| labels || keys).flatten() {
                keys.then(|| add(Anchor::Key { namespace, key }));
                labels.then(|| add(Anchor::Label { namespace, key, value }));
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

    /// One term is enough to find a selector. Many share a term such as `tier=web`, so this takes
    /// the one under which the fewest are filed so far.
    fn least_shared_anchors(
        &self,
        namespace: Option<&str>,
        selector: &Selector,
    ) -> (AnchorKind, Fingerprints) {
        let by_value = selector.required_values().map(|(key, values)| {
            let labels = values.iter().map(|value| Anchor::Label { namespace, key, value });
            (AnchorKind::Label, labels.map(Fingerprint::of).collect())
        });
        let only = |kind, anchor| (kind, Fingerprints::from_elem(Fingerprint::of(anchor), 1));
        let by_key = selector
            .required_keys()
            .map(|key| only(AnchorKind::Key, Anchor::Key { namespace, key }));
        let shared = |(_, anchors): &(AnchorKind, Fingerprints)| -> usize {
            anchors.iter().filter_map(|&anchor| self.entries.list(anchor)).map(List::len).sum()
        };
        let anchors = by_value.chain(by_key).min_by_key(shared);
        anchors.unwrap_or_else(|| only(AnchorKind::Nothing, Anchor::Nothing { namespace }))
    }
}

impl<T> SelectorIndex<T> {
    /// The number of selectors.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether there are no selectors.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

impl<T> Default for SelectorIndex<T> {
    fn default() -> Self {
        Self { ids: AHashMap::new(), entries: Catalog::default(), usage: Default::default() }
    }
}

impl<T> fmt::Debug for SelectorIndex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SelectorIndex").field("len", &self.len()).finish_non_exhaustive()
    }
}
