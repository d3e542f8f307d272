//! The children of one kind.

mod applier;
mod apply;
mod apply_all;
mod backoff;
mod claimed;
mod claims;
mod create;
mod fights;
mod last_applied;
mod managers;
mod merge;
mod names;
mod owned_values;
mod parent;
mod planning;
mod recent;
mod repair;
mod scale;
mod siblings;
mod sync;
mod sync_all;
mod waiting;

pub use self::{claimed::Claimed, sync::Children, sync_all::SyncAll};
