//! The data structure behind an `Index`, without its locks.
//!
//! Each value has a *row*, found by name, and a place in exactly one *bucket*: that of its
//! namespace and controller, or of its namespace's orphans. All other keys lead to the row, so an
//! update with the same keys replaces one pointer. The table never looks inside a value, so it
//! cannot run user code. Queries named `maybe_*` return a superset, which the caller filters.

mod buckets;
mod filing;
mod query;
#[cfg(test)]
mod tests;

use self::{
    buckets::{Buckets, Place},
    filing::{Identity, LabelDigest},
};
pub(crate) use self::{
    filing::{Filing, label_fingerprints, name_fingerprint, uid_fingerprint},
    query::Labels,
};
use crate::collections::{Catalog, Fingerprint, Id, IdTable};
use educe::Educe;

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
        let (identity, place) =
            (filing.identity, self.buckets.push(&filing, self.rows.next_id(), value));
        let row = self.rows.next_id();
        let is_in_by_uid = self.file_uid(identity.uid, row);
        filing.keys.extend((!is_in_by_uid).then_some(identity.uid));
        self.rows.insert(Row { identity, place, is_in_by_uid }, &mut filing.keys);
        self.by_name.insert(identity.name, row);
    }

    #[inline]
    fn replace(&mut self, row: RowId, mut filing: Filing<'_>, value: T) -> T {
        let old = std::mem::replace(&mut self.rows[row].identity, filing.identity);
        if old.uid != filing.identity.uid {
            self.by_uid.remove(old.uid, row);
            self.rows[row].is_in_by_uid = self.file_uid(filing.identity.uid, row);
        }
        filing.keys.extend((!self.rows[row].is_in_by_uid).then_some(filing.identity.uid));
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
    #[inline]
    pub fn named(&self, name: Fingerprint) -> impl Iterator<Item = RowId> {
        self.by_name.get(name)
    }

    #[inline]
    pub fn name(&self, row: RowId) -> Fingerprint {
        self.rows[row].identity.name
    }

    #[inline]
    pub fn value(&self, row: RowId) -> &T {
        self.buckets.value(self.rows[row].place)
    }

    /// Returns the keys of `row`, so that another table can store its value under the same keys.
    pub fn filing(&self, row: RowId) -> Filing<'_> {
        let Row { identity, place, .. } = self.rows[row];
        Filing { identity, bucket: self.buckets.at(place).key(), keys: self.rows.keys(row) }
    }
}
