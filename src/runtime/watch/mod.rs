//! Keeping an index or a graph up to date, and announcing each change once it is readable.

pub(crate) mod backlog;
mod builder;
pub(crate) mod cache;
mod feed;
pub(crate) mod follower;
pub(crate) mod graph;
mod names;
mod ready_timeout;
mod running;
pub(crate) mod shared;
pub(crate) mod sink;
pub(crate) mod source;
pub(crate) mod stubs;
mod undecodable;
mod writer;

pub use self::{
    builder::{SharedWatch, Watch},
    feed::{FeedError, feed_index},
    graph::GraphWatch,
    running::Running,
};
