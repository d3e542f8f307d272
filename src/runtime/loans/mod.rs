//! The loans of one kind.

mod accept;
mod as_recorded;
mod caches;
mod copies;
mod due;
mod holdings;
mod object_sync;
mod orphaned;
mod readings;
mod recovery;
mod shared;
mod sweep;
mod sync;
mod writer;

pub use self::{holdings::Holdings, sync::Loans};
