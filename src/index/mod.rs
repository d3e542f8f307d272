//! The thread-safe [`Index`] of Kubernetes objects, with its writers, results and subscriptions.

mod builder;
mod change;
mod custom;
mod locked;
mod objects;
mod reader;
mod subscribers;
mod subscription;
pub(crate) mod table;
mod writer;

pub use self::{
    builder::Builder,
    change::{Change, Changes},
    custom::{CustomIndex, pod_node},
    objects::{Candidates, Iter, Objects},
    reader::Index,
    subscription::{Event, Subscription, Subset},
    writer::{Relist, WriteError, Writer},
};
