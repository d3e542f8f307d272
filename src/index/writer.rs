use std::{fmt, sync::Arc};

use kube_core::Resource;

use super::{
    Index, Relist,
    change::Changes,
    locked::find_row,
    table::{Edit, Filing, name_fingerprint},
};
use crate::{
    collections::Fingerprint,
    health::feeds::Feed,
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
    /// The object lacks part of the identity that an owner graph files it under.
    #[error(transparent)]
    Identity(#[from] IdentityError),
}

impl WriteError {
    #[inline]
    pub(crate) fn check(object: &impl Resource, scope: Scope<'_>) -> Result<(), Self> {
        let meta = object.meta();
        if meta.name().is_none() {
            Err(Self::Nameless(ObjectName::of(object)))
        } else if scope.covers(meta.namespace()) {
            Ok(())
        } else {
            let namespace = scope.namespace().unwrap_or_default().to_owned();
            Err(Self::OutOfScope { object: ObjectName::of(object), namespace })
        }
    }
}

/// The only way to change the objects in one [`Scope`] of an [`Index`].
///
/// It cannot be cloned, so two watches cannot overwrite each other. Every write returns its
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
        WriteError::check(&*new, self.feed.scope())?;
        let old = self.index.put(&new);
        let mut changes = Changes::default();
        changes.record(old, Some(new));
        self.feed.count_changes(changes.len());
        Ok(changes)
    }

    /// Removes the object with the namespace and name of `object`. Does nothing if there is none,
    /// or if it has another UID: a late delete must not take a successor with it.
    ///
    /// # Errors
    /// If the object has no name or is outside this writer's scope.
    pub fn delete(&mut self, object: &K) -> Result<Changes<K>, WriteError> {
        WriteError::check(object, self.feed.scope())?;
        let old = self.index.remove(object);
        let mut changes = Changes::default();
        changes.record(old, None);
        self.feed.count_changes(changes.len());
        Ok(changes)
    }

    /// Starts replacing everything in this writer's scope with a fresh list.
    pub fn relist(&mut self) -> Relist<'_, K> {
        Relist::new(self)
    }
}

/// Writes that are checked against no scope. Each returns what it displaces.
impl<K: Resource> Index<K> {
    #[inline]
    pub(crate) fn put(&self, object: &Arc<K>) -> Option<Arc<K>> {
        let filing = self.file(object);
        let transaction = self.table.begin();
        let row = find_row(transaction.table(), filing.name(), object);
        transaction.commit_one(Edit::Put { row, filing, value: Arc::clone(object) })
    }

    pub(crate) fn remove(&self, object: &K) -> Option<Arc<K>> {
        let transaction = self.table.begin();
        let row = find_row(transaction.table(), fingerprint_of_name(object), object)
            .filter(|&row| is_deleted_by(&**transaction.table().value(row), object))?;
        transaction.commit_one(Edit::Remove(row))
    }

    /// Runs the caller's key functions, so no lock may be held.
    #[inline]
    pub(super) fn file<'a>(&self, object: &'a K) -> Filing<'a> {
        Filing::new(object.meta(), self.key_functions.fingerprints(object))
    }
}

pub(super) fn fingerprint_of_name(object: &impl Resource) -> Fingerprint {
    name_fingerprint(object.meta().namespace(), object.meta().name().unwrap_or_default())
}

/// Whether the deletion of `deleted` means `stored`, which has the same name.
fn is_deleted_by<K: Resource>(stored: &K, deleted: &K) -> bool {
    stored.meta().uid().zip(deleted.meta().uid()).is_none_or(|(stored, deleted)| stored == deleted)
}

impl<K> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("scope", &self.feed).finish_non_exhaustive()
    }
}
