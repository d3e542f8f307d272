//! The background task of one feed (the list and watch of one kind in one namespace), as seen by
//! the code that starts it, asks it for a relist, or handles its panic.

use std::{any::Any, sync::Arc};

use futures::{
    FutureExt,
    channel::{mpsc, oneshot},
    future::BoxFuture,
};
use kube_runtime::watcher;
use serde_json::Value;
use tokio::task::JoinSet;

use crate::{
    health::feeds::Feeds,
    runtime::protocol::{Fault, Update},
};

/// A feed of any kind that has not started. It either runs, or takes updates from a fake cluster.
pub(crate) trait FeedTask: Send {
    /// Lists and watches for ever. Errors are logged, and show in the feed's health. A panic marks
    /// the feed as aborted, and is then resumed.
    fn run(self: Box<Self>) -> BoxFuture<'static, ()>;

    /// Returns the URL path and the settings of the watch.
    fn path_and_config(&self) -> (&str, &watcher::Config);

    /// Applies an update from a fake cluster.
    fn apply_from_fake(&mut self, update: Update<&Value>, version: Option<String>);

    /// Handles a fake cluster's refusal of the first list.
    fn fail_from_fake(&mut self, fault: &Fault);
}

/// Spawns `tasks` and waits for them. A panic in one stops them all, and marks `feeds` as aborted.
pub(crate) async fn supervise(feeds: Arc<Feeds>, tasks: Vec<BoxFuture<'static, ()>>) {
    let mut tasks = JoinSet::from_iter(tasks);
    while let Some(ended) = tasks.join_next().await {
        let Some(payload) = ended.err().and_then(|error| error.try_into_panic().ok()) else {
            continue;
        };
        let reason = format!("{PANICKED}{}", message_of(&*payload));
        // Abort first to end any waits, and again since a feed may report while it stops.
        feeds.abort_all(&reason);
        tasks.shutdown().await;
        feeds.abort_all(&reason);
    }
}

/// Asks one feed for a new list.
#[derive(Clone)]
pub(crate) struct Relister {
    pub namespace: Option<String>,
    pub(super) requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Relister {
    /// Requests a list. The future ends once listeners have seen a list that began after this call,
    /// or at once if the feed has ended or is driven by a fake cluster.
    pub fn relist(&self) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        drop(self.requests.unbounded_send(done));
        is_done.map(drop)
    }
}

pub(super) const PANICKED: &str = "a closure panicked: ";

/// Returns the message in a panic's payload.
pub(crate) fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no message")
}
