//! Carries out loans: a holder overrides fields of objects that it does not own, and later restores
//! them. The decisions and the stored formats are in `crate::loan`.

mod caches;
mod copies;
mod object_sync;
mod recovery;
mod sweep;
mod sync;
mod writer;

pub use self::{sync::Loans, writer::Holdings};
