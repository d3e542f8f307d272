//! Borrowing objects: override some of their fields for a while, then put them back.
//!
//! A borrowed object gets no owner reference, so the garbage collector never takes it and its
//! controller stays its controller. The holder and the original values go into the annotation
//! [`RECORD_KEY`] and a mark into the label [`MARK_KEY`], in the same patch as the overrides. So a
//! controller that restarts at any step carries on from what the object says.
//!
//! [`Terms`] say what to borrow and what to override. Give them to
//! [`Wiring::loans`](crate::runtime::Wiring::loans), which sends the patches, and keeps a copy of
//! each record so that a loan outlives `kubectl rollout undo`.
//!
#![doc = include_str!("../../docs/loan-record.md")]

mod document;
pub(crate) mod draft;
mod error;
mod field;
pub(crate) mod intent;
mod managers;
pub(crate) mod originals;
mod paths;
pub(crate) mod record;
pub(crate) mod state;
mod terms;

use kube_core::Resource;

use self::state::LoanState;
pub use self::{
    error::{Error, ErrorKind, FieldError},
    record::RECORD_KEY,
    state::MARK_KEY,
    terms::Terms,
};
use crate::object::Owner;

/// Who has borrowed `object`, if anyone. A loan counts until its mark is removed, even once the
/// fields are restored. A record that is left over after that is ignored.
///
/// # Errors
/// If its record is lost, damaged, of a later version, or copied from another object.
pub fn holder(object: &impl Resource) -> Result<Option<Owner>, Error> {
    match LoanState::of(object.meta()) {
        LoanState::Unusable(kind) => Err(kind.on(object)),
        state => Ok(state.holder()),
    }
}
