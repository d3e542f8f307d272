//! Reading the table. Functions named `maybe_*` return a superset, for the caller to check.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    RowId, Table,
    buckets::{Bucket, Place},
    filing::{BucketKey, Key, name_fingerprint},
};
use crate::{
    collections::{Fingerprint, List},
    index::objects::Objects,
    object::{ObjectName, Owner, Scope},
    selector::Selector,
};

/// Whether the objects of a result are known to have the same labels.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Labels {
    Uniform,
    Mixed,
}

impl<K> Table<Arc<K>> {
    pub fn rows_in(&self, scope: Scope<'_>) -> Vec<RowId> {
        if scope == Scope::All {
            return self.rows.iter().map(|(row, _)| row).collect();
        }
        let buckets = self.buckets.in_namespace(scope.namespace());
        buckets.flat_map(|bucket| &bucket.rows).copied().collect()
    }

    pub fn list(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    pub fn controlled_by_uid(&self, uid: &str, found: &mut Objects<K>) {
        self.buckets.with_uid(Some(uid)).for_each(|bucket| found.push_bucket(&bucket.values));
    }

    #[inline]
    pub fn owned_by(&self, owner: &Owner, found: &mut Objects<K>) -> Labels {
        let (namespace, controller) = (owner.namespace(), Some(owner.key()));
        if namespace.is_none() {
            (self.buckets.with_uid(Some(owner.uid())))
                .filter(|bucket| bucket.key().controller == controller)
                .for_each(|bucket| found.push_bucket(&bucket.values));
        } else if let Some(bucket) = self.buckets.get(BucketKey { namespace, controller }) {
            found.push_bucket(&bucket.values);
            if bucket.has_uniform_labels() {
                return Labels::Uniform;
            }
        }
        Labels::Mixed
    }

    pub fn orphans(&self, scope: Scope<'_>, found: &mut Objects<K>) {
        self.each_orphan_bucket(scope, |bucket| found.push_bucket(&bucket.values));
    }

    /// Finds a superset of the matches of `selector`, when only the labels of orphans are indexed.
    pub fn maybe_matching(&self, scope: Scope<'_>, selector: &Selector, found: &mut Objects<K>) {
        self.each_bucket(scope, |bucket| match bucket.key().controller {
            Some(_) => found.push_bucket(&bucket.values),
            None => self.narrow_orphans(bucket, selector, found),
        });
    }

    /// Finds a superset of the matches of `selector`, when all labels are indexed. The result may
    /// include objects outside `scope`.
    pub fn maybe_labelled(&self, scope: Scope<'_>, selector: &Selector, found: &mut Objects<K>) {
        let label = |key, value| Key::AnyLabel { scope, key, value };
        match self.rows_with_rarest_term(selector, self.len(), label) {
            Some(rows) => rows.into_iter().for_each(|row| found.push(self.value(row))),
            None => self.list(scope, found),
        }
    }

    pub fn maybe_matching_orphans(
        &self,
        scope: Scope<'_>,
        selector: &Selector,
        found: &mut Objects<K>,
    ) {
        self.each_orphan_bucket(scope, |bucket| self.narrow_orphans(bucket, selector, found));
    }

    pub fn maybe_named(&self, name: &ObjectName, found: &mut Objects<K>) {
        let rows = self.named(name_fingerprint(name.namespace(), name.name()));
        rows.for_each(|row| found.push(self.value(row)));
    }

    pub fn maybe_keyed(&self, key: Fingerprint, found: &mut Objects<K>) {
        self.rows.listed(key).for_each(|row| found.push(self.value(row)));
    }

    /// Finds the objects whose UID has this fingerprint. An object may be added twice.
    pub fn maybe_with_uid(&self, uid: Fingerprint, found: &mut Objects<K>) {
        self.by_uid.get(uid).for_each(|row| found.push(self.value(row)));
        self.maybe_keyed(uid, found);
    }

    /// Finds a superset of the matches of `selector` in one bucket of orphans.
    fn narrow_orphans(&self, bucket: &Bucket<Arc<K>>, selector: &Selector, found: &mut Objects<K>) {
        let namespace = bucket.key().namespace;
        let label = |key, value| Key::OrphanLabel { namespace, key, value };
        let Some(rows) = self.rows_with_rarest_term(selector, bucket.rows.len(), label) else {
            return found.push_bucket(&bucket.values);
        };
        // Colliding fingerprints can list a row of another bucket.
        let is_here = |place: &Place| std::ptr::eq(self.buckets.at(*place), bucket);
        for place in rows.into_iter().map(|row| self.rows[row].place).filter(is_here) {
            found.push(self.buckets.value(place));
        }
    }

    /// Returns the rows that satisfy the selector's rarest `=` or `in` term. Returns `None` if that
    /// would cost more than a snapshot of all `size` candidates, which is scanned outside the lock.
    fn rows_with_rarest_term<'s>(
        &self,
        selector: &'s Selector,
        size: usize,
        label: impl Fn(&'s str, &'s str) -> Key<'s>,
    ) -> Option<SmallVec<[RowId; 16]>> {
        let (mut probes_left, mut rarest) = (size / 4, None::<(usize, SmallVec<[&List; 2]>)>);
        for (key, values) in selector.required_values() {
            probes_left = match probes_left.checked_sub(values.len()) {
                Some(left) => {
                    let lists =
                        values.iter().filter_map(|value| self.rows.list(label(key, value).into()));
                    let lists: SmallVec<_> = lists.collect();
                    let count = lists.iter().map(|list: &&List| list.len()).sum();
                    rarest = rarest.filter(|(fewest, _)| *fewest <= count).or(Some((count, lists)));
                    left
                }
                None if probes_left > 0 => probes_left - 1,
                None => break,
            };
        }
        let (_, lists) = rarest.filter(|(count, _)| 2 * count <= size)?;
        // Colliding fingerprints can list a row twice.
        let mut rows: SmallVec<_> = lists.into_iter().flat_map(List::iter).collect();
        rows.sort_unstable();
        rows.dedup();
        Some(rows)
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
