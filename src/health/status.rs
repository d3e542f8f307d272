//! What the watch behind a writer says about itself.

use std::time::{Instant, SystemTime};

use parking_lot::Mutex;

use super::snapshot::{FeedHealth, FeedState};

#[derive(Default)]
pub(crate) struct FeedStatus(Mutex<Status>);

#[derive(Default)]
struct Status {
    /// Whether a list is complete and no other has begun.
    is_current: bool,
    outage: Option<Outage>,
    /// Why the watch has stopped for good.
    abort: Option<String>,
    errors: u64,
    undecodable: usize,
    version: Option<String>,
    /// That of the list which is being committed.
    listed_version: Option<String>,
    /// Whether the last list stood for a kind that the server does not have.
    is_absent: bool,
    /// The same for the list which is being committed.
    is_listed_absent: bool,
}

struct Outage {
    since: SystemTime,
    reason: String,
    is_transient: bool,
    presumed_over: Option<Instant>,
}

/// How the end of an outage becomes known.
#[derive(Clone, Copy)]
#[cfg(feature = "runtime")]
pub(crate) enum OutageEnd {
    /// The feed sees its watch reconnect.
    Reported,
    /// kube's watcher reconnects without an event, so only the lack of further errors tells.
    AfterSilence(std::time::Duration),
}

impl FeedStatus {
    pub(super) fn listed(&self) {
        let mut status = self.0.lock();
        status.is_current = true;
        status.outage = None;
        status.version = status.listed_version.take();
        status.is_absent = std::mem::take(&mut status.is_listed_absent);
    }

    pub(super) fn is_aborted(&self) -> bool {
        self.0.lock().abort.is_some()
    }

    pub(super) fn describe(&self, feed: &mut FeedHealth) {
        let status = self.0.lock();
        feed.errors = status.errors;
        feed.undecodable = status.undecodable;
        feed.resource_version.clone_from(&status.version);
        feed.state = match status.outage() {
            Some(Outage { since, reason, is_transient, .. }) => FeedState::Failing {
                since: *since,
                reason: reason.clone(),
                is_transient: *is_transient,
            },
            None if status.is_absent => FeedState::Absent,
            None if status.is_current => FeedState::Live,
            None => FeedState::Listing,
        };
        if let Some(reason) = status.abort.clone() {
            feed.state = FeedState::Aborted { reason };
        }
    }
}

/// What the watch reports.
#[cfg(feature = "runtime")]
impl FeedStatus {
    pub(super) fn abort(&self, reason: String) {
        self.0.lock().abort = Some(reason);
    }

    pub fn is_live(&self) -> bool {
        let status = self.0.lock();
        status.is_current && status.outage().is_none()
    }

    pub fn listing(&self) {
        self.0.lock().is_current = false;
    }

    /// The version shows together with the list, so that whoever sees a feed ready sees both.
    pub fn committing(&self, version: Option<String>) {
        self.0.lock().listed_version = version;
    }

    pub fn is_absent(&self) -> bool {
        self.0.lock().is_absent
    }

    /// The next list is to stand for a kind that the server does not have.
    pub fn committing_absence(&self) {
        self.0.lock().is_listed_absent = true;
    }

    /// The server has answered, so any outage is over.
    pub fn still_absent(&self) {
        self.0.lock().outage = None;
    }

    pub fn reach(&self, version: Option<String>) {
        self.0.lock().version = version;
    }

    /// An outage that began during a list lasts until a list is complete.
    pub fn watching(&self) {
        let mut status = self.0.lock();
        if status.is_current {
            status.outage = None;
        }
    }

    pub fn failed(&self, reason: String, is_transient: bool, end: OutageEnd) {
        let mut status = self.0.lock();
        let since = status.outage().map_or_else(SystemTime::now, |outage| outage.since);
        let presumed_over = match end {
            OutageEnd::AfterSilence(silence) if status.is_current => Some(Instant::now() + silence),
            _ => None,
        };
        status.outage = Some(Outage { since, reason, is_transient, presumed_over });
        status.errors += 1;
    }

    pub fn set_undecodable(&self, objects: usize) {
        self.0.lock().undecodable = objects;
    }
}

impl Status {
    fn outage(&self) -> Option<&Outage> {
        self.outage.as_ref().filter(|it| it.presumed_over.is_none_or(|end| Instant::now() < end))
    }
}

#[cfg(all(test, feature = "runtime"))]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn silence_ends_an_outage_only_of_a_watch_that_has_listed() {
        let status = FeedStatus::default();
        let at_once = OutageEnd::AfterSilence(Duration::ZERO);
        status.failed("list".into(), true, at_once);
        assert!(status.0.lock().outage().is_some());
        status.listed();
        status.failed("watch".into(), true, at_once);
        assert!(status.0.lock().outage().is_none());
    }
}
