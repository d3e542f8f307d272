//! The children of one kind.

mod claimed;
mod creates;
mod sync;

pub use self::{claimed::Claimed, sync::Children};
