//! Values that have left a table, in the order that they left.

use std::{collections::VecDeque, mem, time::Instant};

use super::{
    catalog::{Catalog, Id},
    fingerprint::{Fingerprint, Fingerprints},
};

/// Unlike in a table, several values may have one name.
pub(crate) struct Deleted<T> {
    entries: Catalog<Entry<T>>,
    oldest_first: VecDeque<Id>,
    count: u64,
}

struct Entry<T> {
    value: T,
    at: Instant,
    number: u64,
}

impl<T> Deleted<T> {
    pub fn push(&mut self, value: T, mut keys: Fingerprints, at: Instant) {
        self.count += 1;
        let id = self.entries.insert(Entry { value, at, number: self.count }, &mut keys);
        self.oldest_first.push_back(id);
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn oldest(&self) -> Option<Instant> {
        self.oldest_first.front().map(|&id| self.entries[id].at)
    }

    pub fn pop_oldest(&mut self) -> Option<T> {
        let oldest = self.entries.remove(self.oldest_first.pop_front()?);
        if self.entries.is_sparse() || self.oldest_first.is_empty() {
            self.compact();
        }
        Some(oldest.value)
    }

    /// One relist can bring many more than are kept.
    fn compact(&mut self) {
        let mut sparse = mem::take(&mut self.entries);
        for id in &mut self.oldest_first {
            let mut keys = sparse.keys(*id);
            *id = self.entries.insert(sparse.remove(*id), &mut keys);
        }
        self.oldest_first.shrink_to_fit();
    }

    /// A superset of the values under `key`, each with when it left, newest first.
    pub fn maybe_keyed(&self, key: Fingerprint) -> impl Iterator<Item = (&T, Instant)> {
        let mut entries: Vec<_> = self.entries.listed(key).map(|id| &self.entries[id]).collect();
        entries.sort_unstable_by_key(|entry| std::cmp::Reverse(entry.number));
        entries.into_iter().map(|entry| (&entry.value, entry.at))
    }
}

impl<T> Default for Deleted<T> {
    fn default() -> Self {
        Self { entries: Catalog::default(), oldest_first: VecDeque::new(), count: 0 }
    }
}
