//! Which writer maintains what, whether each has delivered its first list, and how it is doing.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use event_listener::Event;
use parking_lot::Mutex;

use super::{
    FeedState,
    registry::{FeedKey, Registry, Stage},
    snapshot::Health,
    status::FeedStatus,
};
use crate::object::Scope;

/// A second writer was requested for objects that already have one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is already a writer for {0}")]
pub struct ScopeTaken(FeedKey);

/// The contents are incomplete or have stopped for good, and waiting would not help soon.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", describe(.key, .state))]
pub struct NotReady {
    key: FeedKey,
    state: FeedState,
}

impl NotReady {
    /// The state of the feed that is in the way. One that is failing is still being retried, so a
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

#[derive(Default)]
pub(crate) struct Feeds {
    registry: Mutex<Registry>,
    stage_changed: Event,
    changes: AtomicU64,
    relists: AtomicU64,
}

impl Feeds {
    pub fn open(self: &Arc<Self>, key: FeedKey) -> Result<Feed, ScopeTaken> {
        let status = self.registry.lock().open(&key).map_err(ScopeTaken)?;
        Ok(Feed {
            feeds: Arc::clone(self),
            key,
            stage: Mutex::new(Stage::AwaitingList),
            #[cfg(feature = "runtime")]
            is_optional: false,
            status,
        })
    }

    pub fn is_ready(&self, scope: Scope<'_>) -> bool {
        self.registry.lock().is_ready(scope)
    }

    pub async fn wait_until_ready(&self, scope: Scope<'_>) -> Result<(), NotReady> {
        // Only a new failure ends this wait, so that waiting again does not spin on an old one.
        let failures = self.registry.lock().failures;
        loop {
            // Listen first, or a change between the check and the wait would be missed.
            let changed = self.stage_changed.listen();
            match self.readiness(scope, failures) {
                Some(outcome) => return outcome,
                None => changed.await,
            }
        }
    }

    fn readiness(&self, scope: Scope<'_>, failures: u64) -> Option<Result<(), NotReady>> {
        let registry = self.registry.lock();
        if registry.is_complete && registry.feeds(scope).is_empty() {
            let state =
                FeedState::Aborted { reason: "it is not among the watched namespaces".to_owned() };
            return Some(Err(NotReady { key: FeedKey::new(scope), state }));
        }
        let outcome = registry.readiness(scope, failures)?;
        Some(outcome.map_err(|key| NotReady { state: registry.feed(&key).state, key }))
    }

    pub fn health(&self, objects: usize, deleted: usize) -> Health {
        let registry = self.registry.lock();
        Health {
            ready: registry.is_ready(Scope::All),
            objects,
            deleted,
            changes: self.changes.load(Ordering::Relaxed),
            relists: self.relists.load(Ordering::Relaxed),
            feeds: registry.feeds(Scope::All),
        }
    }

    #[inline]
    pub fn count_changes(&self, changes: usize) {
        self.changes.fetch_add(changes as u64, Ordering::Relaxed);
    }

    /// No more writers will come, so a wait for a namespace that has none would never end.
    #[cfg(feature = "runtime")]
    pub fn mark_complete(&self) {
        self.registry.lock().is_complete = true;
    }

    #[cfg(feature = "runtime")]
    pub fn relists(&self) -> u64 {
        self.relists.load(Ordering::Relaxed)
    }

    /// The feeds that maintain any part of `scope`.
    #[cfg(feature = "runtime")]
    pub fn covering(&self, scope: Scope<'_>) -> Vec<super::FeedHealth> {
        self.registry.lock().feeds(scope)
    }

    /// Whether one of those last found its kind missing, even if it is failing now.
    #[cfg(feature = "runtime")]
    pub fn is_absent_in(&self, scope: Scope<'_>) -> bool {
        self.registry.lock().is_absent_in(scope)
    }
}

/// One writer's exclusive hold on its objects.
pub(crate) struct Feed {
    feeds: Arc<Feeds>,
    key: FeedKey,
    stage: Mutex<Stage>,
    #[cfg(feature = "runtime")]
    is_optional: bool,
    status: Arc<FeedStatus>,
}

impl Feed {
    #[inline]
    pub fn scope(&self) -> Scope<'_> {
        self.key.scope()
    }

    #[inline]
    pub fn count_changes(&self, changes: usize) {
        self.feeds.count_changes(changes);
    }

    pub fn mark_listed(&self) {
        self.feeds.relists.fetch_add(1, Ordering::Relaxed);
        self.status.listed();
        if self.stage() != Stage::Listed {
            self.enter(Stage::Listed);
        }
    }

    fn stage(&self) -> Stage {
        *self.stage.lock()
    }

    fn enter(&self, stage: Stage) {
        *self.stage.lock() = stage;
        self.feeds.registry.lock().advance(&self.key, stage);
        self.feeds.stage_changed.notify(usize::MAX);
    }
}

/// What the watch behind the writer reports.
#[cfg(feature = "runtime")]
impl Feed {
    pub fn status(&self) -> &Arc<FeedStatus> {
        &self.status
    }

    pub fn has_listed(&self) -> bool {
        self.stage() == Stage::Listed
    }

    /// Lets the others be ready without this feed, once it has failed.
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// If it is optional, its first list is no longer waited for.
    pub fn excuse(&self) {
        if self.is_optional && matches!(self.stage(), Stage::AwaitingList | Stage::Overdue) {
            self.enter(Stage::Excused);
        }
    }

    /// Ends the waits for its first list, with its latest error.
    pub fn mark_overdue(&self) {
        if matches!(self.stage(), Stage::AwaitingList | Stage::Overdue) {
            self.enter(Stage::Overdue);
        }
    }

    /// It will deliver nothing more.
    pub fn abort(&self, reason: String) {
        self.status.abort(reason);
        self.enter(Stage::Abandoned);
    }

    pub fn is_aborted(&self) -> bool {
        self.stage() == Stage::Abandoned
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        match self.stage() {
            Stage::Listed | Stage::Excused => self.enter(Stage::DroppedAfterList),
            Stage::AwaitingList | Stage::Overdue => self.enter(Stage::Abandoned),
            Stage::DroppedAfterList | Stage::Abandoned => {}
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.key, f)
    }
}
