//! [`Writer`] and [`Relist`]: apply watch events and whole lists to an [`Index`].

use std::{fmt, sync::Arc};

use kube_core::{ObjectMeta, Resource};

use super::{
    Index,
    change::Changes,
    locked::find_row,
    table::{Edit, Table, name_fingerprint},
};
use crate::{
    collections::Fingerprint,
    health::{feeds::Feed, registry::ListState},
    object::{IdentityError, MetaExt, ObjectName, Scope},
};

/// Why a writer refused an object. A refused object changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    /// The object has no name. It is given here by its namespace and `generateName`, if any.
    #[error("object \"{0}\" has no metadata.name")]
    Nameless(ObjectName),
    /// The object is outside the namespace that the writer maintains.
    #[error("object \"{object}\" is outside this writer's namespace {namespace:?}")]
    #[non_exhaustive]
    OutOfScope {
        /// The object.
        object: ObjectName,
        /// The writer's namespace.
        namespace: String,
    },
    /// The object lacks a part of its identity, such as its UID, that an owner graph needs.
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

impl WriteError {
    #[inline]
    pub(crate) fn check(meta: &ObjectMeta, scope: Scope<'_>) -> Result<(), Self> {
        if meta.name().is_none() {
            Err(Self::Nameless(ObjectName::of_metadata(meta)))
        } else if scope.covers(meta.namespace()) {
            Ok(())
        } else {
            let namespace = scope.namespace().unwrap_or_default().to_owned();
            Err(Self::OutOfScope { object: ObjectName::of_metadata(meta), namespace })
        }
    }
}

/// The only way to change the objects in one [`Scope`] of an [`Index`].
///
/// A writer cannot be cloned, so two watches cannot overwrite each other. Every write returns its
/// [`Changes`], which are readable by then. Writes do not compare resource versions: feed them in
/// the order that the watch delivers them.
pub struct Writer<K> {
    pub(super) index: Index<K>,
    pub(crate) feed: Feed,
}

impl<K: Resource> Writer<K> {
    /// Stores `object`, in place of any with the same namespace and name.
    ///
    /// Given an `Arc` of an object whose keys have not changed, this does not allocate, unless it
    /// has more than 22 indexed labels and custom keys, or a reader still holds a result that
    /// shares its controller's objects or its namespace's orphans.
    ///
    /// # Errors
    /// If the object has no name or is outside this writer's scope.
    pub fn apply(&mut self, object: impl Into<Arc<K>>) -> Result<Changes<K>, WriteError> {
        let new = object.into();
        WriteError::check(new.meta(), self.feed.scope())?;
        let filing = self.index.key_functions.filing(&new);
        let transaction = self.index.table.begin();
        let row = find_row(transaction.table(), filing.name(), &new);
        let old = row.map(|row| Arc::clone(transaction.table().value(row)));
        let changes = Changes::between(old, Some(Arc::clone(&new)));
        transaction.commit([Edit::Put { row, filing, value: Arc::clone(&new) }], &changes);
        self.feed.feeds.count_changes(changes.len());
        Ok(changes)
    }

    /// Removes the object with the namespace and name of `object`. Does nothing if there is none,
    /// or if the stored one has another UID: a late delete must not remove a recreated object.
    ///
    /// # Errors
    /// If the object has no name or is outside this writer's scope.
    pub fn delete(&mut self, object: &K) -> Result<Changes<K>, WriteError> {
        WriteError::check(object.meta(), self.feed.scope())?;
        let transaction = self.index.table.begin();
        let table = transaction.table();
        let row = find_row(table, fingerprint_of_name(object), object);
        let Some(row) = row.filter(|&row| is_deleted_by(&**table.value(row), object)) else {
            return Ok(Changes::default());
        };
        let changes = Changes::between(Some(Arc::clone(table.value(row))), None);
        transaction.commit([Edit::Remove(row)], &changes);
        self.feed.feeds.count_changes(changes.len());
        Ok(changes)
    }

    /// Starts replacing everything in this writer's scope with a fresh list.
    pub fn relist(&mut self) -> Relist<'_, K> {
        Relist { writer: self, staged: Table::default() }
    }

    /// The step behind [`Relist::apply`], for a watch, which cannot keep a borrowing `Relist`.
    /// `listed` will count as changed unless the index holds that same `Arc`.
    pub(crate) fn stage(
        &self,
        staged: &mut Table<Arc<K>>,
        listed: Arc<K>,
    ) -> Result<(), WriteError> {
        WriteError::check(listed.meta(), self.feed.scope())?;
        let filing = self.index.key_functions.filing(&listed);
        let row = find_row(staged, filing.name(), &listed);
        staged.apply(Edit::Put { row, filing, value: Arc::clone(&listed) });
        Ok(())
    }

    /// Replaces the objects in this scope with `staged`, and returns the difference.
    pub(crate) fn commit(&mut self, staged: Table<Arc<K>>) -> Changes<K> {
        let (scope, transaction) = (self.feed.scope(), self.index.table.begin());
        let live = transaction.table();
        // A cluster-wide list replaces the table. A namespace's list is merged into it by edits.
        let (mut changes, mut edits) = (Changes::default(), (scope != Scope::All).then(Vec::new));

        for row in live.rows_in(scope) {
            let old = live.value(row);
            if find_row(&staged, live.name(row), old).is_none() {
                changes.record(Some(Arc::clone(old)), None);
                if let Some(edits) = &mut edits {
                    edits.push(Edit::Remove(row));
                }
            }
        }
        for listed in staged.rows_in(Scope::All) {
            let new = staged.value(listed);
            let row = find_row(live, staged.name(listed), new);
            if row.is_some_and(|row| Arc::ptr_eq(live.value(row), new)) {
                continue;
            }
            changes.record(row.map(|row| Arc::clone(live.value(row))), Some(Arc::clone(new)));
            if let Some(edits) = &mut edits {
                let filing = staged.filing(listed);
                edits.push(Edit::Put { row, filing, value: Arc::clone(new) });
            }
        }

        match edits {
            Some(edits) => transaction.commit(edits, &changes),
            None => transaction.replace(staged, &changes),
        }
        self.feed.feeds.count_changes(changes.len());
        changes
    }
}

fn fingerprint_of_name(object: &impl Resource) -> Fingerprint {
    name_fingerprint(object.meta().namespace(), object.meta().name().unwrap_or_default())
}

/// Whether `stored` is the object that was `deleted`, and not a newer one with the same name.
fn is_deleted_by<K: Resource>(stored: &K, deleted: &K) -> bool {
    stored.meta().uid().zip(deleted.meta().uid()).is_none_or(|(stored, deleted)| stored == deleted)
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("scope", &self.feed).finish_non_exhaustive()
    }
}

/// A fresh list of everything in a writer's scope. Readers see the old contents until
/// [`commit`](Self::commit), and keep them if this is dropped.
#[must_use = "a relist changes nothing until it is committed"]
pub struct Relist<'a, K> {
    writer: &'a mut Writer<K>,
    staged: Table<Arc<K>>,
}

impl<K: Resource> Relist<'_, K> {
    /// Adds an object to the list, in place of any added earlier under the same name.
    ///
    /// If the index holds it with the same UID and resource version, that `Arc` is kept and
    /// `object` is dropped at once, so a relist needs memory only for what changed.
    ///
    /// # Errors
    /// If the object has no name or is outside the writer's scope. The relist stays usable.
    pub fn apply(&mut self, object: impl Into<Arc<K>>) -> Result<(), WriteError> {
        let listed = object.into();
        let is_same = |stored: &ObjectMeta| is_same_version(stored, listed.meta());
        let stored = self.writer.index.table.find(fingerprint_of_name(&*listed), is_same);
        self.writer.stage(&mut self.staged, stored.unwrap_or(listed))
    }

    /// Atomically replaces the scope's contents with the list, and marks the writer as ready.
    ///
    /// Returns the objects that vanished, then those that are new or changed.
    pub fn commit(self) -> Changes<K> {
        let changes = self.writer.commit(self.staged);
        self.writer.feed.mark_listed(ListState::Listed, None);
        changes
    }
}

/// Whether two objects are the same version. Without a UID and a resource version, they are not.
fn is_same_version(stored: &ObjectMeta, listed: &ObjectMeta) -> bool {
    let version = listed.uid().zip(listed.resource_version());
    version.is_some()
        && version == stored.uid().zip(stored.resource_version())
        && (stored.namespace(), stored.name()) == (listed.namespace(), listed.name())
}

impl<K> fmt::Debug for Relist<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relist").field("len", &self.staged.len()).finish_non_exhaustive()
    }
}
