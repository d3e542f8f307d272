//! The thread-safe index: its reader, its writers and its custom indexes.

mod builder;
mod change;
mod custom;
mod locked;
mod objects;
mod reader;
pub(crate) mod table;
mod writer;

pub use self::{
    builder::Builder,
    custom::{CustomIndex, pod_node},
    reader::Index,
    writer::{Relist, WriteError, Writer},
};
pub use self::{
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
};
