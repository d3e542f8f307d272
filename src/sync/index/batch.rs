use std::{fmt, sync::Arc};

use ahash::AHashMap;
use kube_core::Resource;

use super::{WriteError, Writer, locked::find_row, writer::is_deleted_by};
use crate::data::{
    change::Changes,
    fingerprint::Fingerprints,
    meta::ObjectName,
    table::{Edit, Filing, name_fingerprint},
};

/// Writes that take effect together on [`commit`](Self::commit), or not at all if this is dropped.
#[must_use = "a batch changes nothing until it is committed"]
pub struct Batch<'a, K> {
    writer: &'a mut Writer<K>,
    /// What each name that was written to will hold.
    outcomes: AHashMap<ObjectName, Outcome<K>>,
    changes: Changes<K>,
}

enum Outcome<K> {
    Stored(Arc<K>, Fingerprints),
    Deleted(Arc<K>),
}

impl<'a, K: Resource> Batch<'a, K> {
    pub(super) fn new(writer: &'a mut Writer<K>) -> Self {
        Self { writer, outcomes: AHashMap::new(), changes: Changes::default() }
    }

    /// Stages a [`Writer::apply`].
    ///
    /// # Errors
    /// If the object has no name or is outside the writer's scope. The batch stays usable.
    pub fn apply(&mut self, object: impl Into<Arc<K>>) -> Result<(), WriteError> {
        let new = object.into();
        WriteError::check(&*new, self.writer.feed.scope())?;
        let keys = self.writer.index.key_functions.fingerprints(&new);
        let name = ObjectName::of(&*new);
        self.changes.record(self.current(&name), Some(Arc::clone(&new)));
        self.outcomes.insert(name, Outcome::Stored(new, keys));
        Ok(())
    }

    /// Stages a [`Writer::delete`].
    ///
    /// # Errors
    /// If the object has no name or is outside the writer's scope. The batch stays usable.
    pub fn delete(&mut self, object: &K) -> Result<(), WriteError> {
        WriteError::check(object, self.writer.feed.scope())?;
        let name = ObjectName::of(object);
        if let Some(old) = self.current(&name).filter(|old| is_deleted_by(&**old, object)) {
            self.changes.record(Some(Arc::clone(&old)), None);
            self.outcomes.insert(name, Outcome::Deleted(old));
        }
        Ok(())
    }

    /// Makes the writes visible at once, and returns what each of them did, in order.
    pub fn commit(self) -> Changes<K> {
        let transaction = self.writer.index.table.begin();
        let edits = self.outcomes.iter().filter_map(|(name, outcome)| {
            let name = name_fingerprint(name.namespace(), name.name());
            let row = |object: &K, successor| {
                let row = find_row(transaction.table(), name, object)?;
                self.writer.index.table.remember(transaction.table(), row, successor);
                Some(row)
            };
            match outcome {
                Outcome::Deleted(old) => row(old, None).map(Edit::Remove),
                Outcome::Stored(new, keys) => Some(Edit::Put {
                    row: row(new, Some(new)),
                    filing: Filing::new(new.meta(), keys.clone()),
                    value: Arc::clone(new),
                }),
            }
        });
        let edits = edits.collect();
        transaction.commit(edits);
        self.writer.finish(&self.changes);
        self.changes
    }

    /// What `name` holds after the writes staged so far. Nobody else can write to it meanwhile.
    fn current(&self, name: &ObjectName) -> Option<Arc<K>> {
        match self.outcomes.get(name) {
            Some(Outcome::Stored(object, _)) => Some(Arc::clone(object)),
            Some(Outcome::Deleted(_)) => None,
            None => self.writer.index.get(name.namespace(), name.name()),
        }
    }
}

impl<K> fmt::Debug for Batch<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("changes", &self.changes.len()).finish_non_exhaustive()
    }
}
