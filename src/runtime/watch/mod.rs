//! Keeping an index or a graph up to date, and announcing each change once it is readable.

pub(crate) mod backlog;
mod builder;
pub(crate) mod cache;
mod feed;
pub(crate) mod follower;
pub(crate) mod graph;
mod shared;
pub(crate) mod source;

pub use self::{
    builder::{Running, Watch},
    feed::{FeedError, feed_index},
    graph::GraphWatch,
    shared::SharedWatch,
};
