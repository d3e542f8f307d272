//! A thread-safe graph of owners, for resolving [owner chains](crate::owners).

mod reader;
mod relist;
mod writer;

pub(crate) use self::relist::Listed;
pub use self::{reader::OwnerGraph, relist::Relist, writer::Writer};
pub use super::retention::Retention;
