//! The index's bookkeeping.
//!
//! Each value has a *row*, found by name, and a place in exactly one *bucket*: that of its
//! namespace and controller, or of its namespace's orphans. All other keys lead to the row, so a
//! new version with the same keys replaces one pointer. The table never looks inside a value, and
//! so cannot run a caller's code.

mod buckets;
mod filing;
mod query;
mod stamp;
#[cfg(test)]
mod tests;

use hashbrown::HashTable;

pub(crate) use self::filing::{Filing, name_fingerprint};
use self::{
    buckets::{Buckets, Place},
    stamp::Stamp,
};
use super::{
    catalog::{Catalog, Id},
    fingerprint::Fingerprint,
    prefetch,
};

#[derive(Clone)]
pub(crate) struct Table<T> {
    rows: HashTable<Row>,
    /// An entry for each row, listed under its custom keys and, if it is an orphan, its labels.
    keys: Catalog<Identity>,
    buckets: Buckets<T>,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub id: RowId,
    place: Place,
}

#[derive(Clone, Copy)]
struct Identity {
    name: Fingerprint,
    stamp: Option<Stamp>,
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
        let Filing { name, stamp, .. } = filing;
        let id = RowId { name, keys: self.keys.insert(Identity { name, stamp }, &mut filing.keys) };
        let place = self.buckets.push(&filing, id, value);
        let hash = |row: &Row| row.id.name.table_hash();
        self.rows.insert_unique(id.name.table_hash(), Row { id, place }, hash);
    }

    #[inline]
    fn replace(&mut self, id: RowId, mut filing: Filing<'_>, value: T) -> T {
        let place = self.row_mut(id).place;
        self.keys[id.keys].stamp = filing.stamp;
        if self.buckets.key(place) == filing.bucket {
            self.keys.refile(id.keys, &mut filing.keys);
            return self.buckets.replace(place, value);
        }
        self.buckets.prefetch_removal(place);
        self.keys.refile(id.keys, &mut filing.keys);
        prefetch::entry(&self.rows, self.buckets.last_row(place).name, |row| row.id.name);
        self.row_mut(id).place = self.buckets.push(&filing, id, value);
        self.vacate(place)
    }

    fn remove(&mut self, id: RowId) -> T {
        let found = self.rows.find_entry(id.name.table_hash(), |row| row.id == id);
        let (row, _) = found.ok().expect(LIVE).remove();
        self.keys.remove(id.keys);
        self.vacate(row.place)
    }

    fn vacate(&mut self, place: Place) -> T {
        let (value, moved) = self.buckets.swap_remove(place);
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
        self.keys.is_sparse()
    }

    /// The rows whose name has this fingerprint.
    #[inline]
    pub fn named(&self, name: Fingerprint) -> impl Iterator<Item = &Row> {
        prefetch::entry(&self.rows, name, |row| row.id.name);
        self.rows.iter_hash(name.table_hash()).filter(move |row| row.id.name == name)
    }

    /// The row that certainly holds an earlier version of the object that `filing` is for. `None`
    /// does not mean that there is none.
    #[inline]
    pub fn earlier_version(&self, filing: &Filing<'_>) -> Option<RowId> {
        let stamp = filing.stamp?;
        let mut rows = self.named(filing.name);
        // Fetched beside the row, in case the object is moving to another bucket.
        let destination = self.buckets.likely_end(filing.bucket_fingerprint);
        let found = rows.find(|row| {
            self.keys.prefetch(row.id.keys);
            self.buckets.prefetch(row.place);
            destination.into_iter().for_each(|end| self.buckets.prefetch(end));
            self.keys[row.id.keys].stamp == Some(stamp)
        });
        found.map(|row| row.id)
    }

    #[inline]
    pub fn value(&self, row: &Row) -> &T {
        self.buckets.value(row.place)
    }

    /// How `row` is filed, so that another table can file its value alike.
    pub fn filing(&self, row: &Row) -> Filing<'_> {
        let (bucket, keys) = (self.buckets.key(row.place), self.keys.keys(row.id.keys));
        let Identity { name, stamp } = self.keys[row.id.keys];
        Filing { name, stamp, bucket, bucket_fingerprint: Fingerprint::of(bucket), keys }
    }

    #[inline]
    fn row(&self, id: RowId) -> &Row {
        self.named(id.name).find(|row| row.id == id).expect(LIVE)
    }

    #[inline]
    fn listed_row(&self, keys: Id) -> &Row {
        self.row(RowId { name: self.keys[keys].name, keys })
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: HashTable::new(), keys: Catalog::default(), buckets: Buckets::default() }
    }
}
