//! A thread-safe graph of owners, for resolving [owner chains](crate::owners).

mod reader;
mod writer;

pub use self::{
    reader::{OwnerGraph, Retention},
    writer::{Relist, Writer},
};
