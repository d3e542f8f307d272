//! The thread-safe index: its reader, its writers and its custom indexes.

mod builder;
mod change;
mod custom;
mod locked;
mod objects;
mod reader;
mod relist;
pub(crate) mod table;
mod writer;

pub use self::{
    builder::Builder,
    custom::{CustomIndex, pod_node},
    reader::Index,
    relist::Relist,
    writer::{WriteError, Writer},
};
pub use self::{
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
};
