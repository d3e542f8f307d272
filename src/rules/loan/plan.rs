use std::{fmt, sync::Arc};

use ahash::AHashMap;
use json_patch::{Patch, jsonptr::PointerBuf};
use kube_core::Resource;
use serde::Serialize;

use super::{
    Error, ErrorKind, field::at, intent::Intent, paths::mark_path, state::LoanState, steps::Basis,
};
use crate::data::{meta::ObjectName, owner::Owner};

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
    /// Those among the errors that the server's own document may not bear out.
    pub(crate) unconfirmed: AHashMap<ObjectName, (Arc<K>, Intent)>,
}

impl<K> Plan<K> {
    pub(super) fn empty() -> Self {
        Self {
            borrow: Vec::new(),
            keep: Vec::new(),
            give_back: Vec::new(),
            taken: Vec::new(),
            errors: Vec::new(),
            unconfirmed: AHashMap::new(),
        }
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
/// been replaced or has changed in any way, and also if it was not whole where the patch reads it,
/// as when its Rust type lacks a field.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step<K> {
    /// The object.
    pub object: Arc<K>,
    /// The patch to send.
    pub patch: Patch,
    /// Fields that someone else changed during the loan. The patch leaves their values.
    pub changed_by_others: Vec<PointerBuf>,
    pub(crate) basis: Basis,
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
        let json =
            serde_json::to_value(stored).map_err(|it| ErrorKind::malformed(it).on(stored))?;
        let fields = match LoanState::of(stored.meta()) {
            LoanState::Held(record) => record.fields,
            LoanState::Unusable(kind) => return Err(kind.on(stored)),
            LoanState::Free if self.basis.borrows => {
                return Err(ErrorKind::NotRecorded { field: mark_path() }.on(stored));
            }
            LoanState::Free | LoanState::Returned(_) => Vec::new(),
        };
        for field in fields.into_iter().filter(|it| !self.changed_by_others.contains(&it.path)) {
            let located = field.locate(&json);
            if !located.as_ref().is_some_and(|located| located.is_intact(&json)) {
                let value = located.map(|it| at(&json, &it.path).clone()).unwrap_or_default();
                let kind =
                    ErrorKind::NotStoredAsWritten { field: field.path, stored: value.into() };
                return Err(kind.on(stored));
            }
        }
        Ok(())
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
