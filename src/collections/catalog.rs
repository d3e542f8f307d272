//! Values with stable ids, each listed under any number of fingerprints.

use educe::Educe;
use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use super::fingerprint::{Fingerprint, Fingerprints};

/// Names a value for as long as it stays in its catalog, and in any clone of that catalog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Id(u32);

/// Adding, refiling and removing cost one step a key, however long the lists are, because each
/// entry knows its place in every list that holds it.
#[derive(Clone, Educe)]
#[educe(Default)]
pub(crate) struct Catalog<T> {
    entries: Slab<Entry<T>>,
    lists: HashTable<List>,
}

#[derive(Clone)]
struct Entry<T> {
    value: T,
    /// Sorted by key.
    links: SmallVec<[Link; 2]>,
}

#[derive(Clone, Copy)]
struct Link {
    key: Fingerprint,
    position: u32,
}

/// The values under one fingerprint.
#[derive(Clone)]
pub(crate) struct List {
    key: Fingerprint,
    len: u32,
    /// Ids and gaps. About half at most are gaps.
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

    /// Whether so much has been removed that a rebuild would give back over half of the memory.
    pub fn is_sparse(&self) -> bool {
        self.excess_room() > 0
    }

    /// How many entries and lists there is room for, beyond what growth alone could have left.
    pub fn excess_room(&self) -> usize {
        let entries = self.entries.capacity().saturating_sub(2 * self.len().max(64));
        // Lists can come and go while the entries stay, and a rebuild costs a step for each entry.
        entries + self.lists.capacity().saturating_sub(4 * self.lists.len().max(64) + self.len())
    }

    pub fn into_values(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().map(|(_, entry)| entry.value)
    }

    /// The values listed under `key`, or under a key with the same fingerprint.
    #[inline]
    pub fn listed(&self, key: Fingerprint) -> impl DoubleEndedIterator<Item = Id> + use<'_, T> {
        self.list(key).into_iter().flat_map(List::iter)
    }

    #[inline]
    pub fn list(&self, key: Fingerprint) -> Option<&List> {
        self.lists.find(key.table_hash(), |list| list.key == key)
    }

    pub fn keys(&self, id: Id) -> Fingerprints {
        self.entries[id.0 as usize].links.iter().map(|link| link.key).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        self.entries.iter().map(|(id, entry)| (Id(id as u32), &entry.value))
    }

    /// The id that the next `insert` gives.
    pub fn next_id(&self) -> Id {
        Id(u32::try_from(self.entries.vacant_key()).expect("no memory holds four billion objects"))
    }

    pub fn insert(&mut self, value: T, keys: &mut Fingerprints) -> Id {
        if self.entries.len() == self.entries.capacity() {
            // Doubling would leave up to half of the largest allocation unused.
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
    #[inline]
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
        let inline = if list.places.spilled() { &[][..] } else { &list.places };
        let position = inline.iter().position(|&id| id == GAP).unwrap_or_else(|| list.places.len());
        match list.places.get_mut(position) {
            Some(gap) => *gap = id,
            None => list.places.push(id),
        }
        Link { key, position: position as u32 }
    }

    /// Leaves a gap, since moving another id into it would mean fetching that entry too.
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
