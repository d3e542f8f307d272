//! The thread-safe [`Index`] of Kubernetes objects, with its writers, results and subscriptions.

mod builder;
mod change;
mod locked;
mod objects;
mod reader;
mod subscribers;
mod subscription;
mod subset;
pub(crate) mod table;
mod writer;

pub use self::{
    builder::{Builder, CustomIndex, pod_node},
    change::{Change, Changes},
    objects::{Candidates, Iter, Objects},
    reader::Index,
    subscription::{Event, Subscription},
    subset::Subset,
    writer::{Relist, WriteError, Writer},
};
