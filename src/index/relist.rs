use std::{fmt, sync::Arc};

use kube_core::{ObjectMeta, Resource};

use super::{
    WriteError, Writer,
    change::Changes,
    locked::find_row,
    table::{Edit, Table},
    writer::fingerprint_of_name,
};
use crate::object::{MetaExt, Scope};

/// A fresh list of everything in a writer's scope. Readers see the old contents until
/// [`commit`](Self::commit), and keep them if this is dropped.
#[must_use = "a relist changes nothing until it is committed"]
pub struct Relist<'a, K> {
    writer: &'a mut Writer<K>,
    staged: Table<Arc<K>>,
}

impl<'a, K: Resource> Relist<'a, K> {
    pub(super) fn new(writer: &'a mut Writer<K>) -> Self {
        Self { writer, staged: Table::default() }
    }

    /// Adds an object to the list, in place of any added earlier under the same name.
    ///
    /// If the index holds it with the same UID and resource version, that `Arc` is kept and
    /// `object` is dropped at once, so a relist needs memory only for what changed.
    ///
    /// # Errors
    /// If the object has no name or is outside the writer's scope. The relist stays usable.
    pub fn apply(&mut self, object: impl Into<Arc<K>>) -> Result<(), WriteError> {
        self.writer.stage(&mut self.staged, object.into(), |_, _| true)
    }

    /// Makes the list the scope's contents, at once, and counts the writer as ready.
    ///
    /// Returns the objects that vanished, then those that are new or changed.
    pub fn commit(self) -> Changes<K> {
        self.writer.commit(self.staged)
    }
}

// Apart from `Relist`, so that a stream can own both the writer and the list that it is staging.
impl<K: Resource> Writer<K> {
    /// A stored object of the same version is kept if `is_equal` agrees.
    pub(crate) fn stage(
        &self,
        staged: &mut Table<Arc<K>>,
        listed: Arc<K>,
        is_equal: fn(&K, &K) -> bool,
    ) -> Result<(), WriteError> {
        let meta = listed.meta();
        WriteError::check(&*listed, self.feed.scope())?;
        let name = fingerprint_of_name(&*listed);
        let stored = self.index.table.find(name, |stored| is_same_version(stored, meta));
        let object = stored.as_ref().filter(|stored| is_equal(stored, &listed)).unwrap_or(&listed);
        let filing = self.index.file(object);
        let value = Arc::clone(object);
        let row = find_row(staged, filing.name(), object);
        staged.apply(Edit::Put { row, filing, value });
        Ok(())
    }

    pub(crate) fn commit(&mut self, staged: Table<Arc<K>>) -> Changes<K> {
        let (scope, transaction) = (self.feed.scope(), self.index.table.begin());
        let live = transaction.table();
        // A list of everything is already the next table; a namespace's is merged in by edits.
        let (mut changes, mut edits) = (Changes::default(), (scope != Scope::All).then(Vec::new));

        for row in live.rows_in(scope) {
            let old = live.value(row);
            if find_row(&staged, live.name(row), old).is_none() {
                changes.record(Some(Arc::clone(old)), None);
                edits.iter_mut().for_each(|edits| edits.push(Edit::Remove(row)));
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
            Some(edits) => transaction.commit(edits),
            None => transaction.replace(staged),
        }
        self.feed.count_changes(changes.len());
        self.feed.mark_listed();
        changes
    }
}

/// Without a UID and a resource version there is no telling, so the object counts as changed.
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
