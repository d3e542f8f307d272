//! From a fingerprint to the few ids that have it.

use hashbrown::HashTable;

use super::{catalog::Id, fingerprint::Fingerprint};

/// For keys that are all but unique. A lookup costs a step for each id under its key, but an entry
/// takes a quarter of the memory of a catalog's list.
#[derive(Clone, Default)]
pub(crate) struct IdTable(HashTable<(Fingerprint, Id)>);

impl IdTable {
    #[inline]
    pub fn get(&self, key: Fingerprint) -> impl Iterator<Item = Id> {
        self.0.iter_hash(key.table_hash()).filter(move |it| it.0 == key).map(|it| it.1)
    }

    pub fn insert(&mut self, key: Fingerprint, id: Id) {
        self.0.insert_unique(key.table_hash(), (key, id), |it| it.0.table_hash());
    }

    /// Does nothing if `id` is not under `key`.
    pub fn remove(&mut self, key: Fingerprint, id: Id) {
        if let Ok(entry) = self.0.find_entry(key.table_hash(), |&it| it == (key, id)) {
            entry.remove();
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
