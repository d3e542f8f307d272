//! Indexes that users define.
//!
//! The table stores only the fingerprints of their keys. A lookup runs the key function again on
//! what it finds, so a key's `Hash`, `Eq` and `Drop` never run under the lock.

use std::{fmt, hash::Hash, sync::Arc};

use k8s_openapi::api::core::v1::Pod;
use kube_core::Resource;

use super::{Index, WriteError, locked::LockedTable};
use crate::data::{
    fingerprint::{Fingerprint, Fingerprints},
    objects::Objects,
    pod::node,
    scope::Scope,
};

type KeysOf<K, Q> = dyn Fn(&K, &mut dyn FnMut(&Q)) + Send + Sync;
type FingerprintsOf<K> = dyn Fn(&K, &mut Fingerprints) + Send + Sync;

/// The key functions of all custom indexes, with their key types erased.
pub(super) struct KeyFunctions<K>(Vec<Box<FingerprintsOf<K>>>);

impl<K> KeyFunctions<K> {
    #[inline]
    pub fn fingerprints(&self, object: &K) -> Fingerprints {
        let mut fingerprints = Fingerprints::new();
        self.0.iter().for_each(|function| function(object, &mut fingerprints));
        fingerprints
    }
}

/// Sets up an [`Index`] with custom indexes.
///
/// ```
/// use k8s_openapi::api::core::v1::Pod;
/// use podindex::{Index, index::node_name};
///
/// let mut builder = Index::<Pod>::builder();
/// let by_node = builder.add_index(node_name);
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
        Self { table: Arc::new(LockedTable::new()), key_functions: KeyFunctions(Vec::new()) }
    }

    /// Adds an index over the keys that `keys_of` emits for each object: none, one or several.
    ///
    /// `keys_of` must give the same keys whenever it sees the same object. It runs on each write
    /// and on each result of a lookup, with no lock held. If it panics, the write changes nothing.
    pub fn add_index<Q>(
        &mut self,
        keys_of: impl Fn(&K, &mut dyn FnMut(&Q)) + Send + Sync + 'static,
    ) -> CustomIndex<K, Q>
    where
        Q: Hash + Eq + ?Sized,
    {
        let number = self.key_functions.0.len();
        let keys_of = Arc::new(keys_of);
        let index =
            CustomIndex { table: Arc::clone(&self.table), number, keys_of: keys_of.clone() };
        self.key_functions.0.push(Box::new(move |object, fingerprints| {
            keys_of(object, &mut |key| fingerprints.push(Fingerprint::of((number, key))));
        }));
        index
    }

    /// The empty index.
    pub fn build(self) -> Index<K> {
        let Self { table, key_functions } = self;
        Index { table, key_functions: Arc::new(key_functions), feeds: Arc::default() }
    }

    /// An index of `objects` that is ready at once, as [`Index::from_objects`] makes one.
    ///
    /// # Errors
    /// If an object has no name.
    pub fn build_from(self, objects: impl IntoIterator<Item = K>) -> Result<Index<K>, WriteError> {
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
        f.debug_struct("Builder").field("custom_indexes", &self.key_functions.0.len()).finish()
    }
}

/// Looks objects up by keys of type `Q`, in the index whose [`Builder`] made it. Cheap to clone.
pub struct CustomIndex<K, Q: ?Sized> {
    table: Arc<LockedTable<K>>,
    number: usize,
    keys_of: Arc<KeysOf<K, Q>>,
}

impl<K, Q: Hash + Eq + ?Sized> CustomIndex<K, Q> {
    /// The objects that have `key` among their keys. The cost follows their number.
    pub fn get(&self, key: &Q) -> Objects<K> {
        let fingerprint = Fingerprint::of((self.number, key));
        self.table.collect(|table, found| table.maybe_keyed(fingerprint, found)).filtered(
            |object| {
                let mut has_key = false;
                (self.keys_of)(object, &mut |emitted| has_key |= emitted == key);
                has_key
            },
        )
    }
}

impl<K, Q: ?Sized> Clone for CustomIndex<K, Q> {
    fn clone(&self) -> Self {
        Self { table: Arc::clone(&self.table), keys_of: Arc::clone(&self.keys_of), ..*self }
    }
}

impl<K, Q: ?Sized> fmt::Debug for CustomIndex<K, Q> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CustomIndex").finish_non_exhaustive()
    }
}

/// The key function for pods by node, to pass to [`Builder::add_index`]. Unscheduled pods have no
/// key.
#[inline]
pub fn node_name(pod: &Pod, emit: &mut dyn FnMut(&str)) {
    if let Some(node) = node(pod) {
        emit(node);
    }
}
