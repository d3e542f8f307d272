//! Reading the table. Functions named `maybe_*` return a superset, for the caller to check.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Bucket, Table,
    filing::{BucketKey, Key},
};
use crate::data::{
    catalog::{Id, List}, fingerprint::Fingerprint, objects::Objects, owner::Owner, scope::Scope,
    selector::Selector,
};

impl<K> Table<Arc<K>> {
    pub fn rows_in(&self, scope: Scope<'_>) -> Vec<Id> {
        let mut rows = Vec::new();
        self.each_bucket(scope, |bucket| rows.extend(&bucket.rows));
        rows
    }

    pub fn list(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    pub fn controlled_by_uid(&self, uid: &str, found: &mut Objects<K>) {
        self.buckets_with_uid(Some(uid)).for_each(|bucket| found.push_bucket(&bucket.values));
    }

    #[inline]
    pub fn owned_by(&self, owner: &Owner, found: &mut Objects<K>) {
        let (namespace, controller) = (owner.namespace(), Some(owner.key()));
        if namespace.is_none() {
            self.buckets_with_uid(Some(owner.uid()))
                .filter(|bucket| bucket.key.borrow().controller == controller)
                .for_each(|bucket| found.push_bucket(&bucket.values));
        } else if let Some(bucket) = self.find_bucket(BucketKey { namespace, controller }) {
            found.push_bucket(&self.buckets[bucket].values);
        }
    }

    pub fn orphans(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_orphan_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    pub fn maybe_matching(&self, scope: Scope<'_>, selector: &Selector, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| match bucket.key.borrow().controller {
            Some(_) => found.push_bucket(&bucket.values),
            None => self.narrow_orphans(bucket, selector, found),
        });
    }

    pub fn maybe_matching_orphans(
        &self,
        scope: Scope<'_>,
        selector: &Selector,
        found: &mut Objects<K>,
    ) {
        self.each_orphan_bucket(scope, |bucket| self.narrow_orphans(bucket, selector, found));
    }

    pub fn maybe_keyed(&self, key: Fingerprint, found: &mut Objects<K>) {
        self.rows.listed(key).for_each(|row| found.push(self.value(row)));
    }

    /// Adds the orphans that meet the selector's rarest `=` or `in` term, or all if it has none.
    fn narrow_orphans(&self, bucket: &Bucket<Arc<K>>, selector: &Selector, found: &mut Objects<K>) {
        let bucket_key = bucket.key.borrow();
        let namespace = bucket_key.namespace;
        let count = |lists: &SmallVec<[&List; 2]>| lists.iter().map(|list| list.len()).sum();
        let rarest = selector
            .required_values()
            .map(|(key, values)| {
                let labels = values.iter().map(|value| Key::Label { namespace, key, value });
                labels.filter_map(|label| self.rows.list(label.into())).collect()
            })
            .min_by_key::<usize, _>(count)
            // When most match, sharing the whole bucket keeps the time under the lock short.
            .filter(|lists| 2 * count(lists) <= bucket.rows.len());
        let Some(lists) = rarest else {
            return found.push_bucket(&bucket.values);
        };
        // Colliding fingerprints can list a row twice, or a row of another bucket.
        let mut rows: SmallVec<[Id; 16]> = lists.into_iter().flat_map(List::iter).collect();
        rows.sort_unstable();
        rows.dedup();
        for row in rows {
            let position = self.rows[row].position as usize;
            if bucket.rows.get(position) == Some(&row) {
                found.push(bucket.values.get(position));
            }
        }
    }

    fn each_bucket(&self, scope: Scope<'_>, visit: impl FnMut(&Bucket<Arc<K>>)) {
        match scope.namespace() {
            None => self.buckets.iter().map(|(_, bucket)| bucket).for_each(visit),
            namespace => self
                .listed_buckets(Key::Namespace(namespace))
                .filter(|bucket| bucket.key.borrow().namespace == namespace)
                .for_each(visit),
        }
    }

    fn each_orphan_bucket(&self, scope: Scope<'_>, visit: impl FnMut(&Bucket<Arc<K>>)) {
        match scope.namespace() {
            None => self.buckets_with_uid(None).for_each(visit),
            namespace => {
                let bucket = self.find_bucket(BucketKey { namespace, controller: None });
                bucket.into_iter().map(|bucket| &self.buckets[bucket]).for_each(visit);
            }
        }
    }

    fn buckets_with_uid(&self, uid: Option<&str>) -> impl Iterator<Item = &Bucket<Arc<K>>> {
        self.listed_buckets(Key::ControllerUid(uid))
            .filter(move |bucket| bucket.key.borrow().controller_uid() == uid)
    }

    fn listed_buckets(&self, key: Key<'_>) -> impl Iterator<Item = &Bucket<Arc<K>>> {
        self.buckets.listed(key.into()).map(|bucket| &self.buckets[bucket])
    }
}
