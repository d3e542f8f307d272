//! The index's buckets. A bucket holds one controller's objects in one namespace, or that
//! namespace's orphans, so that a lookup can return them all as one snapshot.

use super::{
    RowId,
    filing::{BucketKey, Filing, Key, LabelDigest, OwnedBucketKey},
};
use crate::collections::{Catalog, Fingerprint, Fingerprints, Id, IdTable, Sequence};
use educe::Educe;

/// All buckets of a table. A bucket is removed together with its last value.
#[derive(Clone, Educe)]
#[educe(Default)]
pub(super) struct Buckets<T> {
    by_key: IdTable,
    /// Each bucket is listed under its namespace and under its controller's UID.
    catalog: Catalog<Bucket<T>>,
}

#[derive(Clone)]
pub(super) struct Bucket<T> {
    key: OwnedBucketKey,
    pub values: Sequence<T>,
    /// The table row of each value, in the same order as `values`.
    pub rows: Vec<RowId>,
    /// The labels of the first value that was added, and how many values now have other labels.
    usual_labels: LabelDigest,
    with_other_labels: u32,
}

/// The location of one value: its bucket, and its position there.
#[derive(Clone, Copy)]
pub(super) struct Place {
    bucket: Id,
    position: u32,
}

impl<T> Bucket<T> {
    pub fn key(&self) -> BucketKey<'_> {
        self.key.borrow()
    }

    /// Whether all values in a controller's bucket are known to have the same labels.
    pub fn has_uniform_labels(&self) -> bool {
        self.with_other_labels == 0
    }

    /// Returns 1 if `labels` count towards `with_other_labels`, and otherwise 0.
    fn count_if_unusual(&self, labels: LabelDigest) -> u32 {
        u32::from(labels != self.usual_labels)
    }
}

impl<T> Buckets<T> {
    pub fn at(&self, place: Place) -> &Bucket<T> {
        &self.catalog[place.bucket]
    }

    pub fn value(&self, place: Place) -> &T {
        self.at(place).values.get(place.position as usize)
    }

    pub fn get(&self, key: BucketKey<'_>) -> Option<&Bucket<T>> {
        self.find(key, Fingerprint::of(key)).map(|id| &self.catalog[id])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bucket<T>> {
        self.catalog.iter().map(|(_, bucket)| bucket)
    }

    pub fn in_namespace(&self, namespace: Option<&str>) -> impl Iterator<Item = &Bucket<T>> {
        self.listed(Key::Namespace(namespace))
            .filter(move |bucket| bucket.key().namespace == namespace)
    }

    /// Returns the buckets whose controller has this UID, or for `None` the buckets of orphans.
    pub fn with_uid(&self, uid: Option<&str>) -> impl Iterator<Item = &Bucket<T>> {
        self.listed(Key::ControllerUid(uid))
            .filter(move |bucket| bucket.key().controller_uid() == uid)
    }

    /// The spare capacity for buckets, beyond what growth alone could have left.
    pub fn excess_room(&self) -> usize {
        self.catalog.excess_room()
    }

    fn listed(&self, key: Key<'_>) -> impl Iterator<Item = &Bucket<T>> {
        self.catalog.listed(key.into()).map(|id| &self.catalog[id])
    }

    fn find(&self, key: BucketKey<'_>, fingerprint: Fingerprint) -> Option<Id> {
        self.by_key.get(fingerprint).find(|&id| self.catalog[id].key() == key)
    }

    #[cfg(test)]
    pub fn is_bare(&self) -> bool {
        self.by_key.is_empty() && self.catalog.is_bare()
    }
}

impl<T: Clone> Buckets<T> {
    pub fn push(&mut self, filing: &Filing<'_>, row: RowId, value: T) -> Place {
        let fingerprint = Fingerprint::of(filing.bucket);
        let id = self
            .find(filing.bucket, fingerprint)
            .unwrap_or_else(|| self.insert(filing, fingerprint));
        let bucket = &mut self.catalog[id];
        bucket.values.push(value);
        bucket.rows.push(row);
        bucket.with_other_labels += bucket.count_if_unusual(filing.identity.labels);
        Place { bucket: id, position: bucket.rows.len() as u32 - 1 }
    }

    pub fn replace(&mut self, place: Place, value: T, [old, new]: [LabelDigest; 2]) -> T {
        let bucket = &mut self.catalog[place.bucket];
        bucket.with_other_labels += bucket.count_if_unusual(new);
        bucket.with_other_labels -= bucket.count_if_unusual(old);
        bucket.values.replace(place.position as usize, value)
    }

    /// Removes a value. Returns it, and the row of the value that moved into its place, if any.
    pub fn swap_remove(&mut self, place: Place, labels: LabelDigest) -> (T, Option<RowId>) {
        let (bucket, position) = (&mut self.catalog[place.bucket], place.position as usize);
        bucket.with_other_labels -= bucket.count_if_unusual(labels);
        bucket.rows.swap_remove(position);
        let moved = bucket.rows.get(position).copied();
        let value = bucket.values.swap_remove(position);
        if bucket.rows.is_empty() {
            let fingerprint = Fingerprint::of(self.catalog.remove(place.bucket).key());
            self.by_key.remove(fingerprint, place.bucket);
        } else if bucket.rows.capacity() >= 4 * bucket.rows.len().max(2) {
            bucket.rows.shrink_to(2 * bucket.rows.len());
        }
        (value, moved)
    }

    fn insert(&mut self, filing: &Filing<'_>, fingerprint: Fingerprint) -> Id {
        let key = filing.bucket;
        let lists = [Key::Namespace(key.namespace), Key::ControllerUid(key.controller_uid())];
        let bucket = Bucket {
            key: key.into(),
            values: Sequence::new(),
            rows: Vec::new(),
            usual_labels: filing.identity.labels,
            with_other_labels: 0,
        };
        let id = self.catalog.insert(bucket, &mut Fingerprints::from_iter(lists.map(Into::into)));
        self.by_key.insert(fingerprint, id);
        id
    }
}
