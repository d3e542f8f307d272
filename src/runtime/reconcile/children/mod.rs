//! The children of one kind.

mod apply;
mod claimed;
mod create;
mod failures;
mod names;
mod parent;
mod scale;
pub(super) mod siblings;
mod sync;
mod wishes;

pub use self::{claimed::Claimed, sync::Children};
