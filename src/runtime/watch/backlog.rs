//! Backpressure: pauses an agent's watches while its listeners, on another thread, are behind.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tokio::sync::watch;

/// A watch pauses while more than this many changes are queued.
const LIMIT: u64 = 1024;

/// Counts the changes that have been queued for the listeners, and those that they have heard.
#[derive(Default)]
pub(crate) struct Backlog {
    queued: AtomicU64,
    heard: watch::Sender<u64>,
}

impl Backlog {
    pub fn note_queued(&self) {
        self.queued.fetch_add(1, SeqCst);
    }

    pub fn note_heard(&self, changes: usize) {
        self.heard.send_modify(|heard| *heard += changes as u64);
    }

    /// Returns a guard for the listeners' task. Dropping it ends all present and future waits.
    pub fn close_on_drop(&self) -> Closing {
        Closing(self.heard.clone())
    }

    pub async fn wait_for_room(&self) {
        self.wait_until_heard(self.queued.load(SeqCst).saturating_sub(LIMIT)).await;
    }

    /// Waits until the listeners have heard the changes that are queued now.
    pub async fn flush(&self) {
        self.wait_until_heard(self.queued.load(SeqCst)).await;
    }

    async fn wait_until_heard(&self, changes: u64) {
        // The wait fails only if all senders are dropped, and `self` holds one.
        _ = self.heard.subscribe().wait_for(|&heard| heard >= changes).await;
    }
}

pub(crate) struct Closing(watch::Sender<u64>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.send_replace(u64::MAX / 2);
    }
}
