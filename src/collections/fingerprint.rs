//! Short hashes that stand in for keys.
//!
//! A fingerprint only narrows a search. Whoever looks one up compares the real key afterwards, so
//! a collision costs time and never changes an answer.

use std::{hash::Hash, sync::LazyLock};

use ahash::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::catalog::Id;

/// Seeded at random, so that nobody can choose names or labels that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Unit tests keep four bits, so that every comparison after a lookup is put to work.
const KEPT_BITS: u32 = if cfg!(test) { 0b1111 } else { u32::MAX };

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(u32);

impl Fingerprint {
    #[inline]
    pub fn of(key: impl Hash) -> Self {
        Self(HASHER.hash_one(key) as u32 & KEPT_BITS)
    }

    /// The hash for a `HashTable`, which reads both the lowest and the highest bits.
    #[inline]
    pub fn table_hash(self) -> u64 {
        u64::from(self.0).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }
}

/// The fingerprints to file something under, in any order and with any repeats. Kept inline, so
/// that filing an ordinary object does not allocate.
pub(crate) type Fingerprints = SmallVec<[Fingerprint; 22]>;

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
