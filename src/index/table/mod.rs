//! The data structure behind an `Index`, without its locks.
//!
//! Each value has a *row*, found by name, and a place in exactly one *bucket*: that of its
//! namespace and controller, or of its namespace's orphans. All other keys lead to the row, so an
//! update with the same keys replaces one pointer. The table never looks inside a value, so it
//! cannot run user code. Queries named `maybe_*` return a superset, which the caller filters.

mod buckets;
mod filing;

use std::sync::Arc;

use educe::Educe;
use smallvec::SmallVec;

pub(crate) use self::filing::{Filing, label_fingerprints, name_fingerprint, uid_fingerprint};
use self::{
    buckets::{Bucket, Buckets, Place},
    filing::{BucketKey, Identity, Key, LabelDigest},
};
use super::objects::Objects;
use crate::{
    collections::{Catalog, Fingerprint, Id, IdTable, List},
    object::{ObjectName, Owner, Scope},
    selector::Selector,
};

#[derive(Clone, Educe)]
#[educe(Default)]
pub(crate) struct Table<T> {
    /// Each row is listed under its custom keys and its indexed labels.
    rows: Catalog<Row>,
    by_name: IdTable,
    /// One row for each UID fingerprint. Further rows with that fingerprint are listed in `rows`,
    /// which removes in O(1), because test objects may all have the same UID or none.
    by_uid: IdTable,
    buckets: Buckets<T>,
}

#[derive(Clone)]
struct Row {
    identity: Identity,
    place: Place,
    is_in_by_uid: bool,
}

/// Identifies a row for as long as it stays in its table, and in any clone of that table.
pub(crate) type RowId = Id;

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

impl<T: Clone> Table<T> {
    /// Applies `edit`, and returns the value that it replaced or removed.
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
        let (identity, row) = (filing.identity, self.rows.next_id());
        let place = self.buckets.push(&filing, row, value);
        let is_in_by_uid = self.file_uid(identity.uid, row);
        if !is_in_by_uid {
            filing.keys.push(identity.uid);
        }
        self.rows.insert(Row { identity, place, is_in_by_uid }, &mut filing.keys);
        self.by_name.insert(identity.name, row);
    }

    fn replace(&mut self, row: RowId, mut filing: Filing<'_>, value: T) -> T {
        let old = std::mem::replace(&mut self.rows[row].identity, filing.identity);
        if old.uid != filing.identity.uid {
            self.by_uid.remove(old.uid, row);
            self.rows[row].is_in_by_uid = self.file_uid(filing.identity.uid, row);
        }
        if !self.rows[row].is_in_by_uid {
            filing.keys.push(filing.identity.uid);
        }
        self.rows.refile(row, &mut filing.keys);
        let place = self.rows[row].place;
        if self.buckets.at(place).key() == filing.bucket {
            return self.buckets.replace(place, value, [old.labels, filing.identity.labels]);
        }
        self.rows[row].place = self.buckets.push(&filing, row, value);
        self.vacate(place, old.labels)
    }

    fn remove(&mut self, row: RowId) -> T {
        let Row { identity, place, .. } = self.rows.remove(row);
        self.by_name.remove(identity.name, row);
        self.by_uid.remove(identity.uid, row);
        self.vacate(place, identity.labels)
    }

    /// Adds `row` to `by_uid`. Returns `false` if another row already has this fingerprint there.
    fn file_uid(&mut self, uid: Fingerprint, row: RowId) -> bool {
        let is_free = self.by_uid.get(uid).next().is_none();
        if is_free {
            self.by_uid.insert(uid, row);
        }
        is_free
    }

    /// Takes the value at `place` out of its bucket, and updates the row that moves into the gap.
    fn vacate(&mut self, place: Place, labels: LabelDigest) -> T {
        let (value, moved) = self.buckets.swap_remove(place, labels);
        if let Some(moved) = moved {
            self.rows[moved].place = place;
        }
        value
    }
}

impl<T> Table<T> {
    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn is_sparse(&self) -> bool {
        // A rebuild visits every row, so a few spare buckets do not justify one.
        self.rows.is_sparse() || self.buckets.excess_room() > self.len() / 4
    }

    /// The rows whose name has this fingerprint.
    pub fn named(&self, name: Fingerprint) -> impl Iterator<Item = RowId> {
        self.by_name.get(name)
    }

    pub fn name(&self, row: RowId) -> Fingerprint {
        self.rows[row].identity.name
    }

    pub fn value(&self, row: RowId) -> &T {
        self.buckets.value(self.rows[row].place)
    }

    /// Returns the keys of `row`, so that another table can store its value under the same keys.
    pub fn filing(&self, row: RowId) -> Filing<'_> {
        let Row { identity, place, .. } = self.rows[row];
        Filing { identity, bucket: self.buckets.at(place).key(), keys: self.rows.keys(row) }
    }
}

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

    /// Finds the objects that `owner` controls. Returns whether their labels are known to be equal.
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

    /// Returns the rows listed under the selector's rarest `=` or `in` term. `None` if it has none,
    /// or if a snapshot of all `size` candidates, which is scanned outside the lock, is cheaper.
    fn rows_with_rarest_term<'s>(
        &self,
        selector: &'s Selector,
        size: usize,
        label: impl Fn(&'s str, &'s str) -> Key<'s>,
    ) -> Option<SmallVec<[RowId; 16]>> {
        // Each value costs a hash lookup. The budget keeps a huge selector from holding the lock.
        let mut probes_left = size / 4;
        let mut rarest: Option<(usize, SmallVec<[&List; 2]>)> = None;
        for (key, values) in selector.required_values() {
            if probes_left == 0 {
                break;
            }
            if values.len() > probes_left {
                probes_left -= 1;
                continue;
            }
            probes_left -= values.len();
            let lists: SmallVec<[&List; 2]> = values
                .iter()
                .filter_map(|value| self.rows.list(label(key, value).into()))
                .collect();
            let count = lists.iter().map(|list| list.len()).sum();
            if rarest.as_ref().is_none_or(|(fewest, _)| count < *fewest) {
                rarest = Some((count, lists));
            }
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

    fn each_orphan_bucket(&self, scope: Scope<'_>, mut visit: impl FnMut(&Bucket<Arc<K>>)) {
        let namespace = scope.namespace();
        if namespace.is_none() {
            self.buckets.with_uid(None).for_each(visit);
        } else if let Some(bucket) = self.buckets.get(BucketKey { namespace, controller: None }) {
            visit(bucket);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use kube_core::ObjectMeta;

    use super::*;
    use crate::collections::Fingerprints;

    #[test]
    fn emptied_buckets_and_lists_are_freed() {
        let mut table = Table::default();
        for number in 0..100 {
            let meta = ObjectMeta {
                name: Some("p".into()),
                namespace: Some(format!("fresh-{number}")),
                labels: Some([("app".into(), number.to_string())].into()),
                ..ObjectMeta::default()
            };
            table.insert(Filing::new(&meta, Fingerprints::new()), number);
        }
        assert_eq!(table.buckets.iter().count(), 100);

        let rows: Vec<RowId> = table.rows.iter().map(|(row, _)| row).collect();
        let removed: BTreeSet<i32> = rows.into_iter().map(|row| table.remove(row)).collect();

        assert_eq!(removed, BTreeSet::from_iter(0..100));
        assert!(
            table.by_name.is_empty()
                && table.by_uid.is_empty()
                && table.rows.is_bare()
                && table.buckets.is_bare()
        );
    }
}
