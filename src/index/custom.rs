//! Indexes that users define.
//!
//! The table stores only the fingerprints of their keys. A lookup runs the key function again on
//! what it finds, so a key's `Hash`, `Eq` and `Drop` never run under the lock.

use educe::Educe;
use std::{collections::HashSet, fmt, hash::Hash, sync::Arc};

use super::{locked::LockedTable, objects::Objects};
use crate::{collections::Fingerprint, object::Scope, pod::PodView};

type KeysOf<K, Q> = dyn Fn(&K, &mut dyn FnMut(&Q)) + Send + Sync;

/// Looks objects up by keys of type `Q`, in the index whose [`Builder`](super::Builder) made it.
/// Cheap to clone.
#[derive(Educe)]
#[educe(Clone)]
pub struct CustomIndex<K, Q: ?Sized> {
    pub(super) table: Arc<LockedTable<K>>,
    pub(super) number: usize,
    pub(super) keys_of: Arc<KeysOf<K, Q>>,
}

impl<K, Q: Hash + Eq + ?Sized> CustomIndex<K, Q> {
    /// Returns the objects that have `key` among their keys, in time proportional to their number.
    pub fn get(&self, key: &Q) -> Objects<K> {
        let fingerprint = Fingerprint::of((self.number, key));
        let alike = self.table.collect(|table, found| table.maybe_keyed(fingerprint, found));
        alike.filtered(|object| self.has_key(object, key))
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
#[inline]
pub fn pod_node<P: PodView>(pod: &P, emit: &mut dyn FnMut(&str)) {
    pod.node_name().into_iter().for_each(emit);
}
