//! The children of one kind.

mod applier;
mod apply;
mod claimed;
mod claims;
mod create;
mod fights;
mod last_applied;
mod managers;
mod owned_values;
mod parent;
mod planning;
pub(crate) mod record;
mod removal;
mod scale;
mod siblings;
mod sync;
mod waiting;

pub use self::{
    claimed::Claimed,
    sync::{Children, SyncAll},
};
