//! Holding watches back while a listener on another thread is behind.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use event_listener::Event;

/// A watch pauses while more changes than this wait.
const LIMIT: u64 = 1024;

#[derive(Default)]
pub(crate) struct Backlog {
    queued: AtomicU64,
    heard: AtomicU64,
    progress: Event,
}

impl Backlog {
    pub fn note_queued(&self) {
        self.queued.fetch_add(1, SeqCst);
    }

    pub fn note_heard(&self, changes: usize) {
        self.heard.fetch_add(changes as u64, SeqCst);
        self.progress.notify(usize::MAX);
    }

    /// Nobody listens any more, so every wait ends.
    pub fn close(&self) {
        self.heard.store(u64::MAX / 2, SeqCst);
        self.progress.notify(usize::MAX);
    }

    pub async fn wait_for_room(&self) {
        self.wait_until_heard(self.queued.load(SeqCst).saturating_sub(LIMIT)).await;
    }

    /// Waits for the changes that are queued now.
    pub async fn flush(&self) {
        self.wait_until_heard(self.queued.load(SeqCst)).await;
    }

    async fn wait_until_heard(&self, changes: u64) {
        while self.heard.load(SeqCst) < changes {
            let progress = self.progress.listen();
            // Again, or progress between the check and the listening would be missed.
            if self.heard.load(SeqCst) < changes {
                progress.await;
            }
        }
    }
}
