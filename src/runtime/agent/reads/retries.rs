//! The objects whose reads have failed. They take turns under one backoff, and hold up no other for long.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use super::schedule::SPACING;
use crate::runtime::protocol::backoff::{Backoff, LONGEST_ASKED};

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
