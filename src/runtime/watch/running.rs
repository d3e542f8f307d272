use std::{ops::Deref, sync::Arc};

use futures::future::BoxFuture;
use tokio::task::JoinSet;

/// An index, a graph or a directory, and the tasks that feed it. Dereferences to that index, graph or
/// directory.
///
/// Clones are cheap. The tasks stop when the last is dropped, and a clone of the index alone then reports its
/// feeds as ended.
#[derive(Clone, Debug)]
#[must_use = "the watches stop when this is dropped"]
pub struct Running<T> {
    fed: T,
    _tasks: Arc<JoinSet<()>>,
}

impl<T> Running<T> {
    pub(crate) fn spawn(fed: T, feeds: Vec<BoxFuture<'static, ()>>) -> Self {
        Self { fed, _tasks: Arc::new(JoinSet::from_iter(feeds)) }
    }
}

impl<T> Deref for Running<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fed
    }
}
