//! A thread-safe graph of owners, for resolving [owner chains](crate::owners).

mod reader;
mod relist;
mod writer;

#[cfg(feature = "runtime")]
pub(crate) use self::relist::Listed;
pub use self::{
    reader::{OwnerGraph, Retention},
    relist::Relist,
    writer::Writer,
};
