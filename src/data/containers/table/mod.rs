//! The index's bookkeeping.
//!
//! Each value has a *row*, found by name, and a place in exactly one *bucket*: that of its
//! namespace and controller, or of its namespace's orphans. All other keys lead to the row, so a
//! new version with the same keys replaces one pointer. The table never looks inside a value, and
//! so cannot run a caller's code.

mod buckets;
mod filing;
mod query;
#[cfg(test)]
mod tests;

use hashbrown::HashTable;

use self::{
    buckets::{Buckets, Place},
    filing::{Identity, LabelDigest},
};
pub(crate) use self::{
    filing::{Filing, label_fingerprints, name_fingerprint, uid_fingerprint},
    query::Labels,
};
use super::{
    catalog::{Catalog, Id},
    fingerprint::Fingerprint,
};

#[derive(Clone)]
pub(crate) struct Table<T> {
    rows: HashTable<Row>,
    /// An entry for each row, listed under its custom keys and the labels that are indexed.
    keys: Catalog<Identity>,
    /// One row for each UID fingerprint. Any others are listed under it in `keys`, which would take
    /// four times the memory for all of them.
    by_uid: HashTable<(Fingerprint, Id)>,
    buckets: Buckets<T>,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub id: RowId,
    place: Place,
}

/// Names a row for as long as it stays in its table, and in any clone of that table.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct RowId {
    pub name: Fingerprint,
    keys: Id,
}

/// One change to the row with a given name.
pub(crate) enum Edit<'a, T> {
    /// Stores a value, in place of the one in `row` if the name is taken.
    Put {
        row: Option<RowId>,
        filing: Filing<'a>,
        value: T,
    },
    Remove(RowId),
}

const LIVE: &str = "ids are used only while their row exists";

impl<T: Clone> Table<T> {
    /// Makes the edit and hands back the displaced value, for the caller to free.
    #[inline]
    pub fn apply(&mut self, edit: Edit<'_, T>) -> Option<T> {
        match edit {
            Edit::Put { row: Some(row), filing, value } => Some(self.replace(row, filing, value)),
            Edit::Put { row: None, filing, value } => {
                self.insert(filing, value);
                None
            }
            Edit::Remove(row) => Some(self.remove(row)),
        }
    }

    /// A copy that holds no more memory than its contents need. Its rows have new ids.
    pub fn compacted(&self) -> Self {
        let mut table = Self::default();
        for row in &self.rows {
            table.insert(self.filing(row), self.value(row).clone());
        }
        table
    }

    fn insert(&mut self, mut filing: Filing<'_>, value: T) {
        let keys = self.keys.insert(filing.identity, &mut Default::default());
        self.file_keys(keys, &mut filing);
        let id = RowId { name: filing.name(), keys };
        let place = self.buckets.push(&filing, id, value);
        let hash = |row: &Row| row.id.name.table_hash();
        self.rows.insert_unique(id.name.table_hash(), Row { id, place }, hash);
    }

    #[inline]
    fn replace(&mut self, id: RowId, mut filing: Filing<'_>, value: T) -> T {
        let place = self.row_mut(id).place;
        let old = std::mem::replace(&mut self.keys[id.keys], filing.identity);
        if old.uid != filing.identity.uid {
            self.unfile_uid(id.keys, old.uid);
        }
        self.file_keys(id.keys, &mut filing);
        if self.buckets.key(place) == filing.bucket {
            return self.buckets.replace(place, value, [old.labels, filing.identity.labels]);
        }
        self.row_mut(id).place = self.buckets.push(&filing, id, value);
        self.vacate(place, old.labels)
    }

    fn remove(&mut self, id: RowId) -> T {
        let found = self.rows.find_entry(id.name.table_hash(), |row| row.id == id);
        let (row, _) = found.ok().expect(LIVE).remove();
        let old = self.keys.remove(id.keys);
        self.unfile_uid(id.keys, old.uid);
        self.vacate(row.place, old.labels)
    }

    #[inline]
    fn file_keys(&mut self, id: Id, filing: &mut Filing<'_>) {
        let uid = filing.identity.uid;
        match self.by_uid.find(uid.table_hash(), |it| it.0 == uid) {
            Some(&(_, first)) if first == id => {}
            Some(_) => filing.keys.push(uid),
            None => {
                _ = self.by_uid.insert_unique(uid.table_hash(), (uid, id), |it| it.0.table_hash())
            }
        }
        self.keys.refile(id, &mut filing.keys);
    }

    fn unfile_uid(&mut self, id: Id, uid: Fingerprint) {
        if let Ok(entry) = self.by_uid.find_entry(uid.table_hash(), |&it| it == (uid, id)) {
            entry.remove();
        }
    }

    fn vacate(&mut self, place: Place, labels: LabelDigest) -> T {
        let (value, moved) = self.buckets.swap_remove(place, labels);
        if let Some(moved) = moved {
            self.row_mut(moved).place = place;
        }
        value
    }

    #[inline]
    fn row_mut(&mut self, id: RowId) -> &mut Row {
        self.rows.find_mut(id.name.table_hash(), |row| row.id == id).expect(LIVE)
    }
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_sparse(&self) -> bool {
        // A rebuild costs a step for each row, so a few spare buckets are not worth one.
        self.keys.is_sparse() || self.buckets.excess_room() > self.len() / 4
    }

    /// The rows whose name has this fingerprint.
    #[inline]
    pub fn named(&self, name: Fingerprint) -> impl Iterator<Item = &Row> {
        self.rows.iter_hash(name.table_hash()).filter(move |row| row.id.name == name)
    }

    #[inline]
    pub fn value(&self, row: &Row) -> &T {
        self.buckets.value(row.place)
    }

    /// How `row` is filed, so that another table can file its value alike.
    pub fn filing(&self, row: &Row) -> Filing<'_> {
        let (bucket, keys) = (self.buckets.key(row.place), self.keys.keys(row.id.keys));
        Filing { identity: self.keys[row.id.keys], bucket, keys }
    }

    #[inline]
    pub fn row(&self, id: RowId) -> &Row {
        self.named(id.name).find(|row| row.id == id).expect(LIVE)
    }

    #[inline]
    fn listed_row(&self, keys: Id) -> &Row {
        self.row(RowId { name: self.keys[keys].name, keys })
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        let (rows, keys, by_uid, buckets) = Default::default();
        Self { rows, keys, by_uid, buckets }
    }
}
