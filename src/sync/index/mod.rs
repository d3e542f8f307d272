//! The thread-safe index: its reader, its writers and its custom indexes.

mod builder;
mod custom;
mod locked;
mod reader;
mod relist;
mod writer;

pub use self::{
    builder::Builder,
    custom::{CustomIndex, pod_node},
    reader::Index,
    relist::Relist,
    writer::{WriteError, Writer},
};
pub use crate::data::{
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
};
