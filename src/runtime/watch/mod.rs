//! Watches that keep an index or an owner graph up to date, and announce each change once it is
//! readable. A "feed" is the list and watch of one kind in one namespace, or in all.

pub(crate) mod backlog;
mod builder;
mod cache;
mod feed;
pub(crate) mod graph;
pub(crate) mod reflector;
mod shared;
pub(crate) mod source;
mod task;

pub use self::{
    builder::{Running, Watch},
    feed::{FeedError, feed_index},
    graph::GraphWatch,
    shared::SharedWatch,
};
pub(crate) use self::{
    cache::{Cache, CacheEvent, Entry, KeepRules, Stub, identity, same_object, selectable},
    source::{Source, is_cluster_scoped, is_namespaced},
    task::{FeedTask, Relister, message_of, supervise},
};
