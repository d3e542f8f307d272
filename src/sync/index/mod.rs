//! The thread-safe index: its reader, its writers and its custom indexes.

mod batch;
mod builder;
mod custom;
mod deleted;
mod locked;
mod reader;
mod relist;
mod writer;

pub use self::{
    batch::Batch,
    builder::Builder,
    custom::{CustomIndex, node_name, pod_node},
    deleted::Seen,
    reader::Index,
    relist::Relist,
    writer::{WriteError, Writer},
};
pub use super::retention::Retention;
pub use crate::data::{
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
};
