//! The children that a controller's owners have: claiming, creating, applying and deleting them.

mod adoption;
mod applier;
mod cache;
mod claimed;
mod create;
mod last_applied;
mod managers;
pub(crate) mod record;
mod removal;
mod scale;
mod state;
mod sync;

pub use self::{
    cache::ChildIndex,
    claimed::Claimed,
    sync::{Children, SyncAll},
};
