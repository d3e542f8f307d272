//! The index's bookkeeping.
//!
//! Each value lives in exactly one *bucket*: that of its namespace and controller, or of its
//! namespace's orphans. Everything else refers to it by row id, so a new version with the same keys
//! replaces one pointer. The table never looks inside a value, and so cannot run a caller's code.

mod filing;
mod query;
#[cfg(test)]
mod tests;

use hashbrown::HashTable;

use self::filing::{BucketKey, OwnedBucketKey};
pub(crate) use self::filing::{Filing, name_fingerprint};
use super::{
    catalog::{Catalog, Id},
    fingerprint::Fingerprint,
    sequence::Sequence,
};

#[derive(Clone)]
pub(crate) struct Table<T> {
    names: HashTable<Id>,
    /// Listed under orphans' labels and the keys of custom indexes.
    rows: Catalog<Row>,
    /// Listed under their key, their namespace and their controller's UID.
    buckets: Catalog<Bucket<T>>,
}

#[derive(Clone, Copy)]
struct Row {
    name: Fingerprint,
    bucket: Id,
    position: u32,
}

#[derive(Clone)]
struct Bucket<T> {
    key: OwnedBucketKey,
    values: Sequence<T>,
    /// The row of each value, at the same position.
    rows: Vec<Id>,
}

/// One change to the row with a given name.
#[expect(clippy::large_enum_variant, reason = "a box would make every write allocate")]
pub(crate) enum Edit<'a, T> {
    /// Stores a value, in place of the one in `row` if the name is taken.
    Put {
        row: Option<Id>,
        filing: Filing<'a>,
        value: T,
    },
    Remove(Id),
}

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
        for (row, _) in self.rows.iter() {
            table.insert(self.filing(row), self.value(row).clone());
        }
        table
    }

    fn insert(&mut self, mut filing: Filing<'_>, value: T) {
        let place = self.next_place(&filing);
        let row = self.rows.insert(place, &mut filing.keys);
        self.buckets[place.bucket].push(row, value);
        self.names
            .insert_unique(place.name.table_hash(), row, |&row| self.rows[row].name.table_hash());
    }

    #[inline]
    fn replace(&mut self, row: Id, mut filing: Filing<'_>, value: T) -> T {
        self.rows.refile(row, &mut filing.keys);
        let place = self.rows[row];
        let bucket = &mut self.buckets[place.bucket];
        if bucket.key.borrow() == filing.bucket {
            return bucket.values.replace(place.position as usize, value);
        }
        let old = self.vacate(place);
        let place = self.next_place(&filing);
        self.rows[row] = place;
        self.buckets[place.bucket].push(row, value);
        old
    }

    fn remove(&mut self, row: Id) -> T {
        let place = self.rows.remove(row);
        if let Ok(name) = self.names.find_entry(place.name.table_hash(), |&id| id == row) {
            name.remove();
        }
        self.vacate(place)
    }

    /// The end of the bucket that `filing` calls for, which is made if need be.
    fn next_place(&mut self, filing: &Filing<'_>) -> Row {
        let key = filing.bucket;
        let bucket = self.find_bucket(key).unwrap_or_else(|| {
            let bucket = Bucket { key: key.into(), values: Sequence::new(), rows: Vec::new() };
            self.buckets.insert(bucket, &mut key.fingerprints())
        });
        Row { name: filing.name, bucket, position: self.buckets[bucket].rows.len() as u32 }
    }

    fn vacate(&mut self, place: Row) -> T {
        let (bucket, position) = (&mut self.buckets[place.bucket], place.position as usize);
        let value = bucket.values.swap_remove(position);
        bucket.rows.swap_remove(position);
        if let Some(&moved) = bucket.rows.get(position) {
            self.rows[moved].position = place.position;
        } else if bucket.rows.is_empty() {
            self.buckets.remove(place.bucket);
        }
        value
    }
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_sparse(&self) -> bool {
        self.rows.is_sparse()
    }

    #[inline]
    pub fn value(&self, row: Id) -> &T {
        let Row { bucket, position, .. } = self.rows[row];
        self.buckets[bucket].values.get(position as usize)
    }

    /// The rows whose name has this fingerprint.
    #[inline]
    pub fn named(&self, name: Fingerprint) -> impl Iterator<Item = Id> {
        let rows = self.names.iter_hash(name.table_hash()).copied();
        rows.filter(move |&row| self.rows[row].name == name)
    }

    pub fn name(&self, row: Id) -> Fingerprint {
        self.rows[row].name
    }

    /// How `row` is filed, so that another table can file its value alike.
    pub fn filing(&self, row: Id) -> Filing<'_> {
        let Row { name, bucket, .. } = self.rows[row];
        Filing { name, bucket: self.buckets[bucket].key.borrow(), keys: self.rows.keys(row) }
    }

    #[inline]
    fn find_bucket(&self, key: BucketKey<'_>) -> Option<Id> {
        self.buckets.list(key.fingerprint())?.iter().find(|&bucket| self.buckets[bucket].key.borrow() == key)
    }
}

impl<T: Clone> Bucket<T> {
    fn push(&mut self, row: Id, value: T) {
        self.rows.push(row);
        self.values.push(value);
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { names: HashTable::new(), rows: Catalog::default(), buckets: Catalog::default() }
    }
}
