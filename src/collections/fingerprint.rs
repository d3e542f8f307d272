//! 32-bit hashes that the indexes store in place of keys, and a table from such hashes to ids.
//!
//! A fingerprint only narrows a search. The caller compares the real key after a lookup, so a
//! collision costs time and never changes an answer.

use std::{hash::Hash, sync::LazyLock};

use ahash::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::catalog::Id;

/// The hasher has a random seed, so that nobody can choose names or labels that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Unit tests keep only four bits, so that collisions are common and their handling is tested.
const KEPT_BITS: u32 = if cfg!(test) { 0b1111 } else { u32::MAX };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(u32);

impl Fingerprint {
    #[inline]
    pub fn of(key: impl Hash) -> Self {
        Self(HASHER.hash_one(key) as u32 & KEPT_BITS)
    }

    /// Spreads the fingerprint over 64 bits, because `HashTable` reads both the low and high bits.
    #[inline]
    pub fn table_hash(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// The keys of one value, in any order and with any repeats. The inline capacity is large enough
/// that indexing an ordinary object does not allocate.
pub(crate) type Fingerprints = SmallVec<[Fingerprint; 22]>;

/// A multimap for keys that are almost unique, such as names and UIDs. An entry takes a quarter of
/// the memory of a catalog's list, but a removal scans all ids under its key.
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

    /// Removes `id` from under `key`, if it is there.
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
