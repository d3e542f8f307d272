//! Noticing that new children vanish, as they do when their owner is gone and its watch has hung.

use std::time::{Duration, Instant};

use ahash::AHashMap;

/// The garbage collector takes a child of a missing owner within this long.
const WINDOW: Duration = Duration::from_secs(60);

/// When each was made, by UID.
#[derive(Default)]
pub(super) struct RecentChildren(AHashMap<String, Instant>);

impl RecentChildren {
    pub fn note_created(&mut self, uid: &str, now: Instant) {
        self.0.insert(uid.to_owned(), now);
    }

    pub fn note_deleted(&mut self, uid: &str) {
        self.0.remove(uid);
    }

    /// Whether someone else has deleted one.
    pub fn has_lost_any(&mut self, is_live: impl Fn(&str) -> bool, now: Instant) -> bool {
        self.0.retain(|_, created| now < *created + WINDOW);
        !self.0.keys().all(|uid| is_live(uid))
    }
}
