//! [`Builder`], which adds custom indexes to an [`Index`], and [`CustomIndex`], which queries one.

use std::{collections::HashSet, fmt, hash::Hash, sync::Arc};

use educe::Educe;
use kube_core::Resource;

use super::{
    Index, WriteError,
    locked::LockedTable,
    objects::Objects,
    table::{Filing, label_fingerprints},
};
use crate::{
    collections::{Fingerprint, Fingerprints},
    object::Scope,
    pod::PodView,
};

type FingerprintsOf<K> = dyn Fn(&K, &mut Fingerprints) + Send + Sync;

/// The key functions of all custom indexes, with their key types erased.
pub(super) struct KeyFunctions<K> {
    custom: Vec<Box<FingerprintsOf<K>>>,
    pub indexes_labels: bool,
}

impl<K: Resource> KeyFunctions<K> {
    /// Computes all keys of `object`. This runs the user's key functions, so hold no lock.
    pub fn filing<'a>(&self, object: &'a K) -> Filing<'a> {
        let mut fingerprints = Fingerprints::new();
        self.custom.iter().for_each(|function| function(object, &mut fingerprints));
        if self.indexes_labels {
            label_fingerprints(object.meta(), &mut fingerprints);
        }
        Filing::new(object.meta(), fingerprints)
    }
}

/// Sets up an [`Index`] with custom indexes, or an index of all labels.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use podindex::{Index, index::pod_node};
///
/// let mut builder = Index::<Pod>::builder();
/// let by_node = builder.add_index(pod_node);
/// let by_image = builder.add_index::<str>(|pod, emit| {
///     let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
///     containers.filter_map(|container| container.image.as_deref()).for_each(emit);
/// });
/// let pods = builder.build();
///
/// assert!(by_node.get("worker-1").is_empty() && by_image.get("nginx:1.29").is_empty());
/// ```
pub struct Builder<K> {
    table: Arc<LockedTable<K>>,
    key_functions: KeyFunctions<K>,
}

impl<K: Resource> Builder<K> {
    pub(super) fn new() -> Self {
        let key_functions = KeyFunctions { custom: Vec::new(), indexes_labels: false };
        Self { table: Arc::default(), key_functions }
    }

    /// Adds an index over the keys that `keys_of` emits for each object: none, one or several.
    ///
    /// `keys_of` must give the same keys whenever it sees the same object. It runs on each object
    /// that is stored or that a lookup finds, with no lock held. If it panics, the write changes
    /// nothing.
    pub fn add_index<Q>(
        &mut self,
        keys_of: impl Fn(&K, &mut dyn FnMut(&Q)) + Send + Sync + 'static,
    ) -> CustomIndex<K, Q>
    where
        Q: Hash + Eq + ?Sized,
    {
        let number = self.key_functions.custom.len();
        let keys_of = Arc::new(keys_of);
        let index =
            CustomIndex { table: Arc::clone(&self.table), number, keys_of: keys_of.clone() };
        self.key_functions.custom.push(Box::new(move |object, fingerprints| {
            keys_of(object, &mut |key| fingerprints.push(Fingerprint::of((number, key))));
        }));
        index
    }

    /// Indexes the labels of every object, and not only of those without a controller, so that
    /// [`Index::select`] does not scan. Use it to find the pods of a Service or a
    /// PodDisruptionBudget. It adds about 200 bytes to a typical pod, and more where few objects
    /// share a label.
    pub fn index_labels(&mut self) -> &mut Self {
        self.key_functions.indexes_labels = true;
        self
    }

    /// Builds an empty index.
    pub fn build(self) -> Index<K> {
        let Self { table, key_functions } = self;
        Index {
            table,
            key_functions: Arc::new(key_functions),
            feeds: Arc::default(),
            listeners: None,
        }
    }

    /// Builds an index of `objects` that is ready at once, like [`Index::from_objects`].
    ///
    /// # Errors
    /// If an object has no name.
    pub fn build_from(self, objects: impl IntoIterator<Item = K>) -> Result<Index<K>, WriteError> {
        self.build_from_arcs(objects.into_iter().map(Arc::new))
    }

    /// Like [`build_from`](Self::build_from), but shares the objects, like [`Index::from_arcs`].
    ///
    /// # Errors
    /// If an object has no name.
    pub fn build_from_arcs(
        self,
        objects: impl IntoIterator<Item = Arc<K>>,
    ) -> Result<Index<K>, WriteError> {
        let index = self.build();
        let mut writer = index.writer(Scope::All).expect("a new index has no other writer");
        let mut list = writer.relist();
        objects.into_iter().try_for_each(|object| list.apply(object))?;
        list.commit();
        Ok(index)
    }
}

impl<K> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("custom_indexes", &self.key_functions.custom.len()).finish()
    }
}

type KeysOf<K, Q> = dyn Fn(&K, &mut dyn FnMut(&Q)) + Send + Sync;

/// Looks objects up by keys of type `Q`, in the index whose [`Builder`] made it. Cheap to clone.
#[derive(Educe)]
#[educe(Clone)]
pub struct CustomIndex<K, Q: ?Sized> {
    pub(super) table: Arc<LockedTable<K>>,
    pub(super) number: usize,
    keys_of: Arc<KeysOf<K, Q>>,
}

impl<K, Q: Hash + Eq + ?Sized> CustomIndex<K, Q> {
    /// Returns the objects that have `key` among their keys, in time proportional to their number.
    pub fn get(&self, key: &Q) -> Objects<K> {
        // The table stores only fingerprints, so the key function runs again on what is found.
        // That way a key's `Hash`, `Eq` and `Drop` never run under the lock.
        let fingerprint = Fingerprint::of((self.number, key));
        let candidates = self.table.collect(|table, found| table.maybe_keyed(fingerprint, found));
        candidates.filtered(|object| self.has_key(object, key))
    }

    /// Every key that an object has, such as all node names. Keys are not stored, so this runs
    /// the key function on every object, outside the lock.
    pub fn keys(&self) -> HashSet<Q::Owned>
    where
        Q: ToOwned<Owned: Hash + Eq>,
    {
        let mut keys = HashSet::new();
        for object in &self.table.collect(|table, found| table.list(Scope::All, found)) {
            (self.keys_of)(object, &mut |key| {
                if !keys.contains(key) {
                    keys.insert(key.to_owned());
                }
            });
        }
        keys
    }

    fn has_key(&self, object: &K, key: &Q) -> bool {
        let mut has_key = false;
        (self.keys_of)(object, &mut |emitted| has_key |= emitted == key);
        has_key
    }
}

impl<K, Q: ?Sized> fmt::Debug for CustomIndex<K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomIndex").finish_non_exhaustive()
    }
}

/// A key function that indexes whole or slim pods by node name. Pass it to [`Builder::add_index`].
/// Unscheduled pods have no key.
pub fn pod_node<P: PodView>(pod: &P, emit: &mut dyn FnMut(&str)) {
    pod.node_name().into_iter().for_each(emit);
}
