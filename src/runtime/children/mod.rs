//! The children that a controller's owners have: claiming, creating, applying and deleting them.

mod adoption;
mod applier;
mod claimed;
mod create;
mod last_applied;
mod managers;
mod parent;
pub(crate) mod record;
mod removal;
mod sync;

pub use self::{
    claimed::Claimed,
    sync::{ChildIndex, Children, SyncAll},
};
