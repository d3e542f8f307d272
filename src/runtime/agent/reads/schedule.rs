//! When each object is next read.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::Hash,
    time::{Duration, Instant},
};

use ahash::AHashMap;

use crate::runtime::protocol::fault::{Backoff, LONGEST_ASKED};

/// However many new pods name an object, it is read no more often than this.
pub(super) const SPACING: Duration = Duration::from_secs(1);

/// The number keeps those of one moment in their order.
type Turn = (Instant, u64);

pub(super) struct Schedule<T> {
    queue: BTreeMap<Turn, T>,
    entries: AHashMap<T, Entry>,
    issued: u64,
}

#[derive(Default)]
struct Entry {
    turn: Option<Turn>,
    last_read: Option<Instant>,
}

impl<T: Clone + Eq + Hash> Schedule<T> {
    pub fn new() -> Self {
        Self { queue: BTreeMap::new(), entries: AHashMap::new(), issued: 0 }
    }

    /// Unless it is due sooner.
    pub fn add(&mut self, object: T, due: Instant) {
        let entry = self.entries.entry(object.clone()).or_default();
        let due = entry.last_read.map_or(due, |last| due.max(last + SPACING));
        if entry.turn.is_some_and(|(sooner, _)| sooner <= due) {
            return;
        }
        self.issued += 1;
        if let Some(later) = entry.turn.replace((due, self.issued)) {
            self.queue.remove(&later);
        }
        self.queue.insert((due, self.issued), object);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    /// Afterwards, [`add`](Self::add) it again or [`forget`](Self::forget) it.
    pub fn take_due(&mut self, now: Instant) -> Option<T> {
        let object = self.queue.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.entries.insert(object.clone(), Entry { turn: None, last_read: Some(now) });
        Some(object)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.entries.retain(|object, _| keep(object));
        self.queue.retain(|_, object| self.entries.contains_key(object));
    }

    pub fn forget(&mut self, object: &T) {
        if let Some(turn) = self.entries.remove(object).and_then(|entry| entry.turn) {
            self.queue.remove(&turn);
        }
    }
}

/// The objects whose reads have failed. They take turns under one backoff, and hold up no other for long.
pub(super) struct Retries<T> {
    queue: VecDeque<T>,
    /// The one whose turn it was last.
    latest: Option<T>,
    backoff: Backoff,
    due: Option<Instant>,
}

impl<T: Clone + PartialEq> Retries<T> {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            latest: None,
            backoff: Backoff::new(fastrand::Rng::new()),
            due: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// One that was merely unlucky goes before those that may fail for good.
    pub fn add(&mut self, object: T, may_pass: bool) {
        self.queue.retain(|other| *other != object);
        if may_pass && self.latest.as_ref() != Some(&object) {
            self.queue.push_front(object);
        } else {
            self.queue.push_back(object);
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.queue.retain(keep);
    }

    pub fn note_success(&mut self, object: &T) {
        self.queue.retain(|other| other != object);
        if self.queue.is_empty() || self.latest.as_ref() == Some(object) {
            self.backoff.reset();
        }
    }

    /// Puts off the next turn. Returns how long all other reads are to wait.
    pub fn back_off(&mut self, now: Instant, asked: Duration) -> Duration {
        // A turn that is still to come is kept, or new failures could put it off for ever.
        if self.due.is_none_or(|due| due <= now) {
            self.due = Some(now + self.backoff.wait(asked));
        }
        asked.clamp(SPACING, LONGEST_ASKED)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_empty())
    }

    pub fn take_due(&mut self, now: Instant) -> Option<T> {
        self.next_due().filter(|&due| due <= now)?;
        self.latest = self.queue.pop_front();
        self.latest.clone()
    }
}
