//! The values of each controller, and of each namespace's orphans, kept together.

use hashbrown::HashTable;

use super::{
    RowId,
    filing::{BucketKey, Filing, Key, OwnedBucketKey},
};
use crate::data::{
    catalog::{Catalog, Id},
    fingerprint::{Fingerprint, Fingerprints},
    prefetch,
    sequence::Sequence,
};

/// No bucket is empty.
#[derive(Clone)]
pub(super) struct Buckets<T> {
    by_key: HashTable<(Fingerprint, Id)>,
    /// Listed under their namespace and their controller's UID.
    catalog: Catalog<Bucket<T>>,
}

#[derive(Clone)]
pub(super) struct Bucket<T> {
    key: OwnedBucketKey,
    pub values: Sequence<T>,
    /// The row of each value, at the same position.
    pub rows: Vec<RowId>,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    bucket: Id,
    position: u32,
}

impl<T> Bucket<T> {
    #[inline]
    pub fn key(&self) -> BucketKey<'_> {
        self.key.borrow()
    }
}

impl<T> Buckets<T> {
    #[inline]
    pub fn key(&self, place: Place) -> BucketKey<'_> {
        self.catalog[place.bucket].key()
    }

    #[inline]
    pub fn value(&self, place: Place) -> &T {
        self.catalog[place.bucket].values.get(place.position as usize)
    }

    /// The row that will move if `place` is vacated.
    #[inline]
    pub fn last_row(&self, place: Place) -> RowId {
        let rows = &self.catalog[place.bucket].rows;
        rows[rows.len() - 1]
    }

    #[inline]
    pub fn get(&self, key: BucketKey<'_>) -> Option<&Bucket<T>> {
        self.find(key, Fingerprint::of(key)).map(|id| &self.catalog[id])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bucket<T>> {
        self.catalog.iter().map(|(_, bucket)| bucket)
    }

    pub fn in_namespace(&self, namespace: Option<&str>) -> impl Iterator<Item = &Bucket<T>> {
        self.listed(Key::Namespace(namespace)).filter(move |it| it.key().namespace == namespace)
    }

    /// For `None`, the buckets of orphans.
    pub fn with_uid(&self, uid: Option<&str>) -> impl Iterator<Item = &Bucket<T>> {
        self.listed(Key::ControllerUid(uid)).filter(move |it| it.key().controller_uid() == uid)
    }

    #[inline]
    pub fn prefetch(&self, place: Place) {
        let bucket = &self.catalog[place.bucket];
        bucket.key.prefetch();
        bucket.values.prefetch(place.position as usize);
    }

    /// The end of the bucket that probably has this fingerprint.
    #[inline]
    pub fn likely_end(&self, key: Fingerprint) -> Option<Place> {
        let &(_, bucket) = self.by_key.find(key.table_hash(), |entry| entry.0 == key)?;
        Some(self.end(bucket))
    }

    #[inline]
    pub fn prefetch_removal(&self, place: Place) {
        let bucket = &self.catalog[place.bucket];
        prefetch::value(bucket.rows.get(place.position as usize));
        prefetch::value(bucket.rows.last());
        bucket.values.prefetch(bucket.rows.len() - 1);
    }

    #[inline]
    fn end(&self, bucket: Id) -> Place {
        Place { bucket, position: self.catalog[bucket].values.len() as u32 - 1 }
    }

    fn listed(&self, key: Key<'_>) -> impl Iterator<Item = &Bucket<T>> {
        self.catalog.listed(key.into()).map(|id| &self.catalog[id])
    }

    #[inline]
    fn find(&self, key: BucketKey<'_>, fingerprint: Fingerprint) -> Option<Id> {
        prefetch::entry(&self.by_key, fingerprint, |entry| entry.0);
        let found = self.by_key.find(fingerprint.table_hash(), |&(other, bucket)| {
            other == fingerprint && {
                self.prefetch(self.end(bucket));
                self.catalog[bucket].key() == key
            }
        });
        found.map(|&(_, id)| id)
    }

    #[cfg(test)]
    pub fn is_bare(&self) -> bool {
        self.by_key.is_empty() && self.catalog.is_bare()
    }
}

impl<T: Clone> Buckets<T> {
    pub fn push(&mut self, filing: &Filing<'_>, row: RowId, value: T) -> Place {
        let (key, fingerprint) = (filing.bucket, filing.bucket_fingerprint);
        let id = self.find(key, fingerprint).unwrap_or_else(|| self.insert(key, fingerprint));
        let bucket = &mut self.catalog[id];
        bucket.values.push(value);
        bucket.rows.push(row);
        self.end(id)
    }

    #[inline]
    pub fn replace(&mut self, place: Place, value: T) -> T {
        self.catalog[place.bucket].values.replace(place.position as usize, value)
    }

    /// Returns the value, and the row that has moved into its place, if any.
    pub fn swap_remove(&mut self, place: Place) -> (T, Option<RowId>) {
        let (bucket, position) = (&mut self.catalog[place.bucket], place.position as usize);
        bucket.rows.swap_remove(position);
        let moved = bucket.rows.get(position).copied();
        let value = bucket.values.swap_remove(position);
        if bucket.rows.is_empty() {
            let hash = Fingerprint::of(self.catalog.remove(place.bucket).key()).table_hash();
            if let Ok(entry) = self.by_key.find_entry(hash, |&(_, id)| id == place.bucket) {
                entry.remove();
            }
        }
        (value, moved)
    }

    fn insert(&mut self, key: BucketKey<'_>, fingerprint: Fingerprint) -> Id {
        let lists = [Key::Namespace(key.namespace), Key::ControllerUid(key.controller_uid())];
        let bucket = Bucket { key: key.into(), values: Sequence::new(), rows: Vec::new() };
        let id = self.catalog.insert(bucket, &mut Fingerprints::from_iter(lists.map(Into::into)));
        self.by_key
            .insert_unique(fingerprint.table_hash(), (fingerprint, id), |it| it.0.table_hash());
        id
    }
}

impl<T> Default for Buckets<T> {
    fn default() -> Self {
        Self { by_key: HashTable::new(), catalog: Catalog::default() }
    }
}
