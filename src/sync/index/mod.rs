//! The thread-safe index: its reader, its writers and its custom indexes.

mod batch;
mod custom;
mod locked;
mod reader;
mod relist;
mod writer;

pub use self::{
    batch::Batch,
    custom::{Builder, CustomIndex, node_name},
    reader::Index,
    relist::Relist,
    writer::{WriteError, Writer},
};
pub use crate::data::{
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
};
