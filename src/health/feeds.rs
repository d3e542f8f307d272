//! Tracks the readiness and health of a cache's feeds. A *feed* is one writer, usually driven by a
//! watch, that maintains one scope. [`Feeds`] is the shared state, and [`Feed`] a writer's handle.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant, SystemTime},
};

use event_listener::{Event, EventListener};
use parking_lot::Mutex;

use super::{
    FeedHealth, FeedState, Health,
    registry::{FeedKey, ListState, Record, Registry},
};
use crate::{collections::Fingerprint, object::Scope};

/// A second writer was requested for objects that already have one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is already a writer for {0}")]
pub struct ScopeTaken(FeedKey);

/// A cache has no complete list, or has stopped for good, and is unlikely to recover soon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", describe(.key, .state))]
pub struct NotReady {
    key: FeedKey,
    state: FeedState,
}

impl NotReady {
    /// The state of the feed that blocks readiness. A failing feed is still being retried, so a
    /// later wait can succeed.
    pub fn state(&self) -> &FeedState {
        &self.state
    }
}

fn describe(key: &FeedKey, state: &FeedState) -> String {
    match state {
        FeedState::Ended => format!("the writer for {key} was dropped before its first list"),
        _ => format!("the watch of {key} is {state}"),
    }
}

/// The combined state of the feeds in a subscription's scope.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Progress {
    pub is_ready: bool,
    /// Whether one of the feeds last found its kind missing, even if it is failing now.
    pub is_absent: bool,
    /// Why a part of the scope is no longer kept up to date.
    pub stopped: Option<FeedState>,
    /// Whether the feeds have stopped for good, so that no more changes can come.
    pub is_over: bool,
}

/// The state of all feeds of one cache, shared by its readers and writers.
#[derive(Default)]
pub(crate) struct Feeds {
    registry: Mutex<Registry>,
    /// Wakes waiters. It is sharded by scope, so that one namespace does not wake all the others.
    progressed: [Event; 32],
    changes: AtomicU64,
    relists: AtomicU64,
}

impl Feeds {
    /// Registers a writer for `key`, unless an open one overlaps it.
    pub fn open(self: &Arc<Self>, key: FeedKey) -> Result<Feed, ScopeTaken> {
        self.registry.lock().open(&key).map_err(ScopeTaken)?;
        self.notify(key.scope());
        Ok(Feed { feeds: Arc::clone(self), key })
    }

    /// Returns a future that resolves when the [`Progress`] of `scope` may have changed.
    pub fn listen(&self, scope: Scope<'_>) -> EventListener {
        self.shard(scope).listen()
    }

    pub fn notify(&self, scope: Scope<'_>) {
        if scope == Scope::All {
            for event in &self.progressed {
                event.notify(usize::MAX);
            }
        } else {
            self.shard(scope).notify(usize::MAX);
            self.shard(Scope::All).notify(usize::MAX);
        }
    }

    fn shard(&self, scope: Scope<'_>) -> &Event {
        &self.progressed[Fingerprint::of(scope).table_hash() as usize % self.progressed.len()]
    }

    pub fn is_ready(&self, scope: Scope<'_>) -> bool {
        self.registry.lock().is_ready(scope)
    }

    pub async fn wait_until_ready(&self, scope: Scope<'_>) -> Result<(), NotReady> {
        // Only a new failure ends this wait, so that waiting again does not spin on an old one.
        let failures = self.registry.lock().failures;
        loop {
            // Listen first, or a change between the check and the wait would be missed.
            let progressed = self.listen(scope);
            {
                let registry = self.registry.lock();
                if let Some((key, state)) = registry.obstacle(scope, failures) {
                    return Err(NotReady { key, state });
                }
                if registry.is_announced(scope) {
                    return Ok(());
                }
            }
            progressed.await;
        }
    }

    pub fn progress(&self, scope: Scope<'_>) -> Progress {
        let registry = self.registry.lock();
        let feeds = registry.covering(scope);
        let have_all_stopped = feeds.iter().all(|(_, feed)| !feed.is_open || feed.is_aborted());
        let ended = (have_all_stopped && !feeds.is_empty()).then_some(FeedState::Ended);
        Progress {
            is_ready: registry.is_ready(scope),
            is_absent: feeds.iter().any(|(_, record)| record.list_state == ListState::Absent),
            stopped: registry.obstacle(scope, u64::MAX).map(|(_, state)| state).or(ended),
            is_over: have_all_stopped && registry.is_complete,
        }
    }

    pub fn health(&self, objects: usize, deleted: usize) -> Health {
        Health {
            ready: self.is_ready(Scope::All),
            objects,
            deleted,
            changes: self.changes.load(Ordering::Relaxed),
            relists: self.relists(),
            feeds: self.covering(Scope::All),
        }
    }

    /// The feeds that maintain any part of `scope`.
    pub fn covering(&self, scope: Scope<'_>) -> Vec<FeedHealth> {
        let registry = self.registry.lock();
        let health =
            |record: &Record| FeedHealth { state: record.state().clone(), ..record.health.clone() };
        registry.covering(scope).into_iter().map(|(_, record)| health(record)).collect()
    }

    #[inline]
    pub fn count_changes(&self, changes: usize) {
        self.changes.fetch_add(changes as u64, Ordering::Relaxed);
    }

    pub fn relists(&self) -> u64 {
        self.relists.load(Ordering::Relaxed)
    }

    /// Declares that no more writers will be opened, so a wait for an unwatched namespace fails.
    pub fn mark_complete(&self) {
        self.registry.lock().is_complete = true;
    }

    pub fn abort_all(&self, reason: &str) {
        for record in self.registry.lock().records.values_mut() {
            record.health.state = FeedState::Aborted { reason: reason.to_owned() };
        }
        self.notify(Scope::All);
    }

    pub fn is_announced(&self, scope: Scope<'_>) -> bool {
        self.registry.lock().is_announced(scope)
    }

    pub fn is_live(&self, key: &FeedKey) -> bool {
        self.registry.lock().records.get(key).is_some_and(|feed| *feed.state() == FeedState::Live)
    }
}

/// One writer's exclusive hold on its scope. Dropping it frees the scope.
pub(crate) struct Feed {
    pub feeds: Arc<Feeds>,
    pub key: FeedKey,
}

impl Feed {
    #[inline]
    pub fn scope(&self) -> Scope<'_> {
        self.key.scope()
    }

    /// Records a complete list. Its resource version is set under the same lock as its readiness.
    pub fn mark_listed(&self, list_state: ListState, version: Option<String>) {
        self.feeds.relists.fetch_add(1, Ordering::Relaxed);
        self.with_record(|record| {
            record.list_state = list_state;
            record.health.resource_version = version;
            record.health.state =
                if list_state == ListState::Absent { FeedState::Absent } else { FeedState::Live };
        });
        self.feeds.notify(self.scope());
    }

    fn with_record<T>(&self, access: impl FnOnce(&mut Record) -> T) -> T {
        let mut registry = self.feeds.registry.lock();
        access(registry.records.get_mut(&self.key).expect("an open feed has a record"))
    }
}

/// The methods by which a watch reports its state.
impl Feed {
    pub fn list_state(&self) -> ListState {
        self.with_record(|record| record.list_state)
    }

    pub fn has_listed(&self) -> bool {
        matches!(self.list_state(), ListState::Listed | ListState::Absent)
    }

    pub fn is_aborted(&self) -> bool {
        self.with_record(|record| record.is_aborted())
    }

    /// Records that a relist has begun. A failing feed stays failing until the list is complete.
    pub fn mark_listing(&self) {
        self.with_record(|record| {
            if *record.state() == FeedState::Live {
                record.health.state = FeedState::Listing;
            }
            record.presumed_live = None;
        });
    }

    /// Records a good response from the server. This ends an outage only if the feed has listed.
    pub fn mark_working(&self) {
        self.with_record(|record| match record.list_state {
            ListState::Listed => record.health.state = FeedState::Live,
            ListState::Absent => record.health.state = FeedState::Absent,
            _ => {}
        });
    }

    /// Records an error. With `silence`, the feed counts as live after that long without an error.
    pub fn mark_failing(&self, reason: String, is_transient: bool, silence: Option<Duration>) {
        self.with_record(|record| {
            let since = match record.state() {
                FeedState::Failing { since, .. } => *since,
                _ => SystemTime::now(),
            };
            record.health.state = FeedState::Failing { since, reason, is_transient };
            record.health.errors += 1;
            record.presumed_live = silence.map(|silence| Instant::now() + silence);
        });
        self.feeds.notify(self.scope());
    }

    /// Records the resource version that the cache has reached, and its undecodable objects.
    pub fn set_version(&self, version: Option<String>, undecodable: usize) {
        self.with_record(|record| {
            record.health.resource_version = version;
            record.health.undecodable = undecodable;
        });
    }

    /// Sets whether listeners are still receiving the first list, which `wait_until_ready` awaits.
    pub fn set_announcing(&self, is_announcing: bool) {
        self.with_record(|record| record.is_announcing = is_announcing);
        self.feeds.notify(self.scope());
    }

    /// Lets the cache become ready without this feed's first list.
    pub fn stop_blocking_readiness(&self) {
        self.stop_awaiting(ListState::Excused);
    }

    /// Makes current calls of `wait_until_ready` fail with this feed's latest error.
    pub fn mark_overdue(&self) {
        let mut registry = self.feeds.registry.lock();
        registry.failures += 1;
        let overdue = ListState::Overdue(registry.failures);
        drop(registry);
        self.stop_awaiting(overdue);
    }

    /// Records that the feed has stopped for good.
    pub fn abort(&self, reason: String) {
        self.with_record(|record| record.health.state = FeedState::Aborted { reason });
        self.feeds.notify(self.scope());
    }

    fn stop_awaiting(&self, list_state: ListState) {
        self.with_record(|record| {
            if record.is_awaited() {
                record.list_state = list_state;
            }
        });
        self.feeds.notify(self.scope());
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.feeds.registry.lock().close(&self.key);
        self.feeds.notify(self.scope());
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.key, f)
    }
}
