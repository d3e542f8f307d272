//! Reading the table. Functions named `maybe_*` return a superset, for the caller to check.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Row, Table,
    buckets::Bucket,
    filing::{BucketKey, Key},
};
use crate::data::{
    catalog::{Id, List},
    fingerprint::Fingerprint,
    objects::Objects,
    owner::Owner,
    scope::Scope,
    selector::Selector,
};

impl<K> Table<Arc<K>> {
    pub fn rows_in(&self, scope: Scope<'_>) -> Vec<&Row> {
        if scope == Scope::All {
            return self.rows.iter().collect();
        }
        let buckets = self.buckets.in_namespace(scope.namespace());
        buckets.flat_map(|bucket| &bucket.rows).map(|&id| self.row(id)).collect()
    }

    pub fn list(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    pub fn controlled_by_uid(&self, uid: &str, found: &mut Objects<K>) {
        self.buckets.with_uid(Some(uid)).for_each(|bucket| found.push_bucket(&bucket.values));
    }

    #[inline]
    pub fn owned_by(&self, owner: &Owner, found: &mut Objects<K>) {
        let (namespace, controller) = (owner.namespace(), Some(owner.key()));
        if namespace.is_none() {
            (self.buckets.with_uid(Some(owner.uid())))
                .filter(|bucket| bucket.key().controller == controller)
                .for_each(|bucket| found.push_bucket(&bucket.values));
        } else if let Some(bucket) = self.buckets.get(BucketKey { namespace, controller }) {
            found.push_bucket(&bucket.values);
        }
    }

    pub fn orphans(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_orphan_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    pub fn maybe_matching(&self, scope: Scope<'_>, selector: &Selector, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| match bucket.key().controller {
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
        self.keys.listed(key).for_each(|id| found.push(self.value(self.listed_row(id))));
    }

    /// Adds the orphans that meet the selector's rarest `=` or `in` term, or all if it has none.
    fn narrow_orphans(&self, bucket: &Bucket<Arc<K>>, selector: &Selector, found: &mut Objects<K>) {
        let namespace = bucket.key().namespace;
        let count = |lists: &SmallVec<[&List; 2]>| lists.iter().map(|list| list.len()).sum();
        let rarest = selector
            .required_values()
            .map(|(key, values)| {
                let labels = values.iter().map(|value| Key::Label { namespace, key, value });
                labels.filter_map(|label| self.keys.list(label.into())).collect()
            })
            .min_by_key::<usize, _>(count)
            // When most match, sharing the whole bucket keeps the time under the lock short.
            .filter(|lists| 2 * count(lists) <= bucket.rows.len());
        let Some(lists) = rarest else {
            return found.push_bucket(&bucket.values);
        };
        // Colliding fingerprints can list a row twice, or a row of another bucket.
        let mut ids: SmallVec<[Id; 16]> = lists.into_iter().flat_map(List::iter).collect();
        ids.sort_unstable();
        ids.dedup();
        let rows: SmallVec<[_; 16]> = ids.into_iter().map(|id| self.listed_row(id)).collect();
        for row in rows.into_iter().filter(|row| self.buckets.key(row.place) == bucket.key()) {
            found.push(self.value(row));
        }
    }

    fn each_bucket(&self, scope: Scope<'_>, visit: impl FnMut(&Bucket<Arc<K>>)) {
        match scope.namespace() {
            None => self.buckets.iter().for_each(visit),
            namespace => self.buckets.in_namespace(namespace).for_each(visit),
        }
    }

    fn each_orphan_bucket(&self, scope: Scope<'_>, visit: impl FnMut(&Bucket<Arc<K>>)) {
        match scope.namespace() {
            None => self.buckets.with_uid(None).for_each(visit),
            namespace => self
                .buckets
                .get(BucketKey { namespace, controller: None })
                .into_iter()
                .for_each(visit),
        }
    }
}
