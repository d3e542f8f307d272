//! The children that a controller's owners have: claiming, creating, applying and deleting them.

mod applier;
mod claimed;
mod claims;
mod create;
mod last_applied;
mod managers;
mod owned_values;
mod parent;
pub(crate) mod record;
mod removal;
mod siblings;
mod sync;

pub use self::{
    claimed::Claimed,
    sync::{ChildIndex, Children, SyncAll},
};
