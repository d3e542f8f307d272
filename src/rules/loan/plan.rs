use std::{fmt, sync::Arc};

use json_patch::{Patch, jsonptr::PointerBuf};
use kube_core::Resource;
use serde::Serialize;

use super::{Error, ErrorKind, document::Document, record::Record};
use crate::data::owner::Owner;

/// What a holder should do with the objects within its reach.
#[must_use]
#[non_exhaustive]
pub struct Plan<K> {
    /// Objects to borrow, or to bring under changed terms.
    pub borrow: Vec<Step<K>>,
    /// Objects that are held on the current terms.
    pub keep: Vec<Kept<K>>,
    /// Objects to restore and let go.
    pub give_back: Vec<Step<K>>,
    /// Objects that match but have another holder.
    pub taken: Vec<Taken<K>>,
    /// Objects that need a person's attention.
    pub errors: Vec<Error>,
}

impl<K> Plan<K> {
    pub(super) fn empty() -> Self {
        Self { borrow: vec![], keep: vec![], give_back: vec![], taken: vec![], errors: vec![] }
    }

    /// Whether there is no patch to send.
    pub fn is_settled(&self) -> bool {
        self.borrow.is_empty() && self.give_back.is_empty()
    }

    /// Whether the holder has nothing left, not even behind a record that cannot be read.
    ///
    /// The answer is only as fresh as the objects given. A cache may not show a loan made a moment
    /// ago, so make the last plan from a list read from the API server.
    pub fn may_remove_finalizer(&self) -> bool {
        self.is_settled() && self.keep.is_empty() && self.errors.is_empty()
    }
}

impl<K> fmt::Debug for Plan<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Plan")
            .field("borrow", &self.borrow.len())
            .field("keep", &self.keep.len())
            .field("give_back", &self.give_back.len())
            .field("taken", &self.taken.len())
            .field("errors", &self.errors)
            .finish()
    }
}

/// An object, and the patch that borrows it or gives it back. The patch fails if the object has
/// been replaced or has changed in any way.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step<K> {
    /// The object.
    pub object: Arc<K>,
    /// The patch to send.
    pub patch: Patch,
    /// Fields that someone else changed during the loan. The patch leaves their values.
    pub changed_by_others: Vec<PointerBuf>,
}

impl<K: Resource + Serialize> Step<K> {
    /// Checks the result of a dry run of a borrowing patch.
    ///
    /// The API server drops some zero values, fills in defaults and rewrites quantities. An
    /// override that it alters would pass for someone else's change and never be restored.
    ///
    /// # Errors
    /// If an override does not read back from `stored` as it was written.
    pub fn verify(&self, stored: &K) -> Result<(), Error> {
        let document = Document::of(stored).map_err(|kind| kind.on(stored))?;
        let altered =
            Record::read(stored)?.into_iter().flat_map(|record| record.fields).find(|field| {
                !document.is_intact(field) && !self.changed_by_others.contains(&field.path)
            });
        altered.map_or(Ok(()), |field| {
            let value = Box::new(document.get(&field.path).clone());
            Err(ErrorKind::NotStoredAsWritten { field: field.path, stored: value }.on(stored))
        })
    }
}

/// An object that stays borrowed and needs no patch.
#[derive(Debug)]
#[non_exhaustive]
pub struct Kept<K> {
    /// The object.
    pub object: Arc<K>,
    /// Fields that someone else has changed. They are not overridden again.
    pub changed_by_others: Vec<PointerBuf>,
}

/// An object that someone else has borrowed.
#[derive(Debug)]
#[non_exhaustive]
pub struct Taken<K> {
    /// The object.
    pub object: Arc<K>,
    /// Who holds it.
    pub holder: Owner,
}
