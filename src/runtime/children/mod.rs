//! The children of one kind.

mod apply;
mod backoff;
mod claimed;
mod claims;
mod create;
mod last_applied;
mod names;
mod parent;
mod scale;
mod siblings;
mod sync;

pub use self::{claimed::Claimed, sync::Children};
