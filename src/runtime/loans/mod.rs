//! The loans of one kind.

mod caches;
mod copies;
mod object_sync;
mod sweep;
mod sync;
mod writer;

pub use self::{sync::Loans, writer::Holdings};
