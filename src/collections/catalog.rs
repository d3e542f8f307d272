//! [`Catalog`] and [`IdTable`]: secondary indexes whose keys are 32-bit hashes, or fingerprints.
//!
//! A fingerprint only narrows a search. The caller compares the real key after a lookup, so a
//! collision costs time and never changes an answer.

use std::{hash::Hash, sync::LazyLock};

use ahash::RandomState;
use educe::Educe;
use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

/// Identifies a value for as long as it stays in its catalog, and in any clone of that catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(u32);

/// Stores values under stable ids, and lists each id under any number of keys. A write costs
/// amortised O(1) for each key, because each entry knows its position in its lists.
#[derive(Clone, Educe)]
#[educe(Default)]
pub(crate) struct Catalog<T> {
    entries: Slab<Entry<T>>,
    lists: HashTable<List>,
}

#[derive(Clone)]
struct Entry<T> {
    value: T,
    /// The entry's position in each list that holds it, sorted by key.
    links: SmallVec<[Link; 2]>,
}

/// An entry's membership in the list of one key.
#[derive(Clone, Copy)]
struct Link {
    key: Fingerprint,
    position: u32,
}

/// The ids that are listed under one fingerprint.
#[derive(Clone)]
pub(crate) struct List {
    key: Fingerprint,
    len: u32,
    /// The ids, with [`GAP`] in place of removed ones. It is compacted once over half is gaps.
    places: SmallVec<[Id; 4]>,
}

const GAP: Id = Id(u32::MAX);

impl List {
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Id> {
        self.places.iter().copied().filter(|&id| id != GAP)
    }
}

impl<T> Catalog<T> {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether so much has been removed that a rebuild would halve the slab or the table of lists.
    pub fn is_sparse(&self) -> bool {
        self.excess_room() > 0
    }

    /// The spare capacity for entries and lists, beyond what growth alone could have left.
    pub fn excess_room(&self) -> usize {
        let entries = self.entries.capacity().saturating_sub(2 * self.len().max(64));
        // A hash table can be up to four times its contents from growth alone. A rebuild visits
        // every entry, so it must also free at least as many lists to be worthwhile.
        entries + self.lists.capacity().saturating_sub(4 * self.lists.len().max(64) + self.len())
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().map(|(_, entry)| entry.value)
    }

    /// Returns the ids listed under `key`, or under another key with the same fingerprint.
    pub fn listed(&self, key: Fingerprint) -> impl DoubleEndedIterator<Item = Id> + use<'_, T> {
        self.list(key).into_iter().flat_map(List::iter)
    }

    pub fn list(&self, key: Fingerprint) -> Option<&List> {
        self.lists.find(key.table_hash(), |list| list.key == key)
    }

    pub fn keys(&self, id: Id) -> Fingerprints {
        self.entries[id.0 as usize].links.iter().map(|link| link.key).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.entries.iter().map(|(id, entry)| (Id(id as u32), &entry.value))
    }

    /// The id that the next `insert` will return.
    pub fn next_id(&self) -> Id {
        Id(u32::try_from(self.entries.vacant_key()).expect("no memory holds four billion objects"))
    }

    pub fn insert(&mut self, value: T, keys: &mut Fingerprints) -> Id {
        if self.entries.len() == self.entries.capacity() {
            // Grow by a quarter, because doubling would leave up to half of the slab unused.
            self.entries.reserve_exact(self.entries.len() / 4 + 4);
        }
        let id = self.next_id();
        self.entries.insert(Entry { value, links: SmallVec::new() });
        self.refile(id, keys);
        id
    }

    pub fn remove(&mut self, id: Id) -> T {
        let entry = self.entries.remove(id.0 as usize);
        for link in entry.links {
            self.unlink(link);
        }
        entry.value
    }

    /// Lists `id` under exactly `keys`, touching only the lists that it joins or leaves.
    pub fn refile(&mut self, id: Id, keys: &mut Fingerprints) {
        keys.sort_unstable();
        keys.dedup();
        let links = &mut self.entries[id.0 as usize].links;
        if links.iter().map(|link| &link.key).eq(keys.iter()) {
            return;
        }
        let old = std::mem::take(links);
        self.relink(id, &old, keys);
    }

    fn relink(&mut self, id: Id, old: &[Link], keys: &[Fingerprint]) {
        for &link in old.iter().filter(|link| keys.binary_search(&link.key).is_err()) {
            self.unlink(link);
        }
        let mut new = SmallVec::with_capacity(keys.len());
        new.extend(keys.iter().map(|&key| match old.binary_search_by_key(&key, |link| link.key) {
            Ok(kept) => old[kept],
            Err(_) => self.link(id, key),
        }));
        self.entries[id.0 as usize].links = new;
    }

    fn link(&mut self, id: Id, key: Fingerprint) -> Link {
        let list = self
            .lists
            .entry(key.table_hash(), |list| list.key == key, |list| list.key.table_hash())
            .or_insert_with(|| List { key, len: 0, places: SmallVec::new() })
            .into_mut();
        list.len += 1;
        // Reuse a gap only while the list is inline, where the search for one is short.
        let inline = if list.places.spilled() { &[][..] } else { &list.places };
        let position = inline.iter().position(|&id| id == GAP).unwrap_or_else(|| list.places.len());
        match list.places.get_mut(position) {
            Some(gap) => *gap = id,
            None => list.places.push(id),
        }
        Link { key, position: position as u32 }
    }

    /// Removes an id from one list. It leaves a gap, because a swap would touch a second entry.
    fn unlink(&mut self, Link { key, position }: Link) {
        let Ok(mut found) = self.lists.find_entry(key.table_hash(), |list| list.key == key) else {
            unreachable!("every link has a list");
        };
        let list = found.get_mut();
        list.places[position as usize] = GAP;
        list.len -= 1;
        if list.len == 0 {
            // Keys come and go with namespaces and rollouts; keeping their lists would be a leak.
            found.remove();
        } else if list.places.len() > 2 * list.len as usize + 2 {
            list.places = list.iter().collect();
            for (id, position) in list.iter().zip(0..) {
                let links = &mut self.entries[id.0 as usize].links;
                let link = links.partition_point(|link| link.key < key);
                links[link].position = position;
            }
        }
    }

    #[cfg(test)]
    pub fn is_bare(&self) -> bool {
        self.entries.is_empty() && self.lists.is_empty()
    }
}

impl<T> std::ops::Index<Id> for Catalog<T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.entries[id.0 as usize].value
    }
}

impl<T> std::ops::IndexMut<Id> for Catalog<T> {
    fn index_mut(&mut self, id: Id) -> &mut T {
        &mut self.entries[id.0 as usize].value
    }
}

/// The hasher has a random seed, so that nobody can choose names or labels that collide.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

/// Unit tests keep only four bits, so that collisions are common and their handling is tested.
const KEPT_BITS: u32 = if cfg!(test) { 0b1111 } else { u32::MAX };

/// A 32-bit hash of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint(u32);

impl Fingerprint {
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
        self.0.iter_hash(key.table_hash()).filter(move |entry| entry.0 == key).map(|entry| entry.1)
    }

    pub fn insert(&mut self, key: Fingerprint, id: Id) {
        self.0.insert_unique(key.table_hash(), (key, id), |entry| entry.0.table_hash());
    }

    /// Removes `id` from under `key`, if it is there.
    pub fn remove(&mut self, key: Fingerprint, id: Id) {
        if let Ok(entry) = self.0.find_entry(key.table_hash(), |&entry| entry == (key, id)) {
            entry.remove();
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
