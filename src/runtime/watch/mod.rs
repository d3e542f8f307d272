//! Watches that keep an index or an owner graph up to date, and announce each change once it is
//! readable. A "feed" is the list and watch of one kind in one namespace, or in all.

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
