//! From updates to an index or a graph that readers can use, and the changes that it has made.

mod feed;
pub(super) mod graph;
mod running;
pub(super) mod shared;
pub(super) mod store;
mod watch;

pub use self::{
    feed::{FeedError, feed_index},
    graph::GraphWatch,
    running::Running,
    watch::{SharedWatch, Watch},
};
