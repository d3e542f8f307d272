//! An owner's expectations, like client-go's `ControllerExpectations`: the writes that the caches
//! must show before the owner (the reconciled object) is reconciled again. This file adds a lock, a
//! clock and timers to the `Tracker` state machine.

use std::{mem, sync::Arc, time::Instant};

use futures::future::BoxFuture;
use kube_core::ObjectMeta;
use parking_lot::Mutex;

use super::tracker::{Effect, ObjectVersion, PATIENCE, Step, Ticket, Tracker, WriteOutcome};
use crate::{
    object::{MetaExt, ObjectName},
    runtime::{error::Error, protocol::is_at_least},
};

/// If more writes than this queue behind a lost reply, ask the server without waiting for a `sync`.
const MAX_QUEUED: usize = 32;

/// Looks up the objects of one kind, in its cache or on the server, whatever their Rust type.
pub(crate) trait Observer: Send + Sync {
    /// Whether these are the objects that the wiring reconciles.
    fn is_reconciled_kind(&self) -> bool;
    /// The resource version that the cache has reached in this namespace.
    fn reached(&self, namespace: Option<&str>) -> Option<String>;
    fn cached(&self, object: &ObjectName, uid: Option<&str>) -> Option<ObjectVersion>;
    /// Reads `object` from the server. An object that the cache would leave out counts as absent.
    fn stored<'a>(&'a self, object: &'a ObjectName) -> BoxFuture<'a, Stored>;
}

pub(crate) type Stored = kube_client::Result<Option<ObjectVersion>>;

/// The kind and the name of the object that a write is for.
pub(crate) type Subject = (Arc<dyn Observer>, ObjectName);

/// Picks the writes to wait for.
pub(crate) type Awaited<'a> = &'a (dyn Fn(&Subject) -> bool + Sync);

pub(crate) const ALL_WRITES: Awaited<'_> = &|_| true;

/// The unconfirmed writes of one owner, and the means to wake that owner.
pub(crate) struct Expectations {
    state: Mutex<State>,
    wake_owner: Box<dyn Fn() + Send + Sync>,
}

#[derive(Default)]
struct State {
    tracker: Tracker<Subject>,
    /// Whether the task that `set_alarm` spawns is running.
    is_alarm_set: bool,
    /// Whether a reconcile was told to wait, and so relies on the alarm to wake it.
    is_waiting: bool,
    oldest_owner: OldestOwner,
    /// The owner's resource version when this replica last took the lead.
    taken_over_at: Option<String>,
    /// Whether a reconcile has ended early, counting on the owner's next change to wake it.
    awaits_owner_change: bool,
    /// Whether the user's predicate has dropped a change that a reconcile may be waiting for.
    has_dropped_change: bool,
    /// When `wake_at` will next wake the owner.
    timer: Option<Instant>,
}

/// The oldest version of the owner that a reconcile may act on.
#[derive(Default)]
enum OldestOwner {
    #[default]
    Any,
    /// The version that the cache has when it has next caught up.
    Next,
    Version(String),
}

/// A write that awaits its reply. If this is dropped without an answer, the outcome is unknown.
pub(crate) struct Pending {
    expectations: Arc<Expectations>,
    ticket: Option<Ticket>,
}

impl Expectations {
    pub fn new(wake_owner: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { state: Mutex::default(), wake_owner: Box::new(wake_owner) })
    }

    /// Records a write. Call this before the request is sent.
    pub fn send(self: &Arc<Self>, subject: Subject, uid: Option<&str>, effect: Effect) -> Pending {
        let ticket = self.state.lock().tracker.send(subject, uid, effect, now());
        Pending { expectations: Arc::clone(self), ticket: Some(ticket) }
    }

    /// Checks whether the caches show the `awaited` writes. If not, the owner is woken later.
    /// Fails with `Error::Lagging` if a cache has lacked a write for over a minute.
    pub async fn catch_up(self: &Arc<Self>, awaited: Awaited<'_>) -> Result<bool, Error> {
        self.state.lock().is_waiting = false;
        let Some((ticket, object)) = self.first_awaited(awaited).await? else {
            return Ok(true);
        };
        if self.state.lock().tracker.is_stalled(&ticket, now()) {
            return Err(Error::Lagging(object));
        }
        self.state.lock().is_waiting = true;
        self.set_alarm();
        Ok(false)
    }

    /// Whether the caches show every write. This sends no request, and wakes nobody.
    pub fn are_all_shown(&self) -> bool {
        self.first_unshown(ALL_WRITES).is_none()
    }

    /// Whether the server may yet store a write whose subject passes `is_wanted`.
    pub fn has_unsettled(&self, is_wanted: impl Fn(&Subject) -> bool) -> bool {
        self.state.lock().tracker.unsettled(now()).any(is_wanted)
    }

    /// Call this before a write to the owner itself, so that older versions are not reconciled.
    pub fn expect_newer_owner(&self) {
        self.state.lock().oldest_owner = OldestOwner::Next;
    }

    /// Notes that the previous leader may have written to the owner, up to this `version`.
    pub fn take_over_at(&self, version: Option<&str>) {
        self.state.lock().taken_over_at = version.map(str::to_owned);
    }

    /// Whether the `given` version of the owner lacks what an earlier leader may have written.
    pub fn is_of_earlier_term(&self, given: Option<&str>) -> bool {
        let state = self.state.lock();
        let (Some(given), Some(first)) = (given, &state.taken_over_at) else { return false };
        is_at_least(given, first) == Some(false)
    }

    /// Whether the `given` version of the owner has all our writes to it. Call this only after
    /// `catch_up` has succeeded, when the `cached` version is known to have them.
    pub fn is_new_enough(&self, given: Option<&str>, cached: Option<&str>) -> bool {
        let oldest = &mut self.state.lock().oldest_owner;
        if let OldestOwner::Next = oldest {
            *oldest = OldestOwner::Version(cached.unwrap_or_default().to_owned());
        }
        let OldestOwner::Version(oldest) = oldest else { return true };
        given == cached || given.and_then(|given| is_at_least(given, oldest)) == Some(true)
    }

    /// Makes the owner's next change wake it, even if the user's predicate drops that change.
    pub fn wake_on_owner_change(&self) {
        let mut state = self.state.lock();
        // The awaited change may be one that has been dropped already.
        let has_dropped_change = mem::take(&mut state.has_dropped_change);
        state.awaits_owner_change = !has_dropped_change;
        if has_dropped_change {
            self.wake();
        }
    }

    /// Whether a change to the owner wakes it, given whether it passes the user's predicate.
    pub fn is_woken_by_change(&self, passes: bool) -> bool {
        let mut state = self.state.lock();
        let is_woken = mem::take(&mut state.awaits_owner_change) || passes;
        state.has_dropped_change = !is_woken;
        is_woken
    }

    pub fn wake(&self) {
        (self.wake_owner)();
    }

    /// Wakes the owner at `time`. Skips the timer if an earlier wake-up is already scheduled.
    pub fn wake_at(self: &Arc<Self>, time: Instant) {
        let timer = &mut self.state.lock().timer;
        if timer.is_some_and(|set| now() < set && set <= time) {
            return;
        }
        *timer = Some(time);
        let expectations = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep_until(time.into()).await;
            if let Some(expectations) = expectations.upgrade() {
                expectations.wake();
            }
        });
    }

    /// Drops the expectations of all writes that have been answered, and wakes the owner.
    pub fn forget(&self) {
        self.state.lock().tracker.clear();
        self.wake();
    }

    /// Returns the first write to wait for. Asks the server about overdue writes and lost replies.
    async fn first_awaited(
        &self,
        awaited: Awaited<'_>,
    ) -> Result<Option<(Ticket, ObjectName)>, Error> {
        while let Some((step, ticket, (observer, object))) = self.first_unshown(awaited) {
            if step != Step::Ask {
                return Ok(Some((ticket, object)));
            }
            let stored = observer.stored(&object).await;
            let stored = stored.map_err(|error| Error::request("read", &object, error))?;
            self.state.lock().tracker.learn(&ticket, stored.as_ref(), now());
        }
        Ok(None)
    }

    /// Returns the first write that the caches do not show, and forgets those before it.
    fn first_unshown(&self, awaited: Awaited<'_>) -> Option<(Step, Ticket, Subject)> {
        loop {
            let (ticket, (observer, object)) = {
                let state = self.state.lock();
                let (ticket, subject) =
                    state.tracker.iter().find(|(_, subject)| awaited(subject))?;
                (ticket.clone(), subject.clone())
            };
            // Read the version first, so that the object is at least as new.
            let reached = observer.reached(object.namespace());
            let cached = observer.cached(&object, ticket.uid.as_deref());
            let tracker = &mut self.state.lock().tracker;
            match tracker.check(&ticket, cached.as_ref(), reached.as_deref(), now()) {
                Step::Settled => {}
                step => return Some((step, ticket, (observer, object))),
            }
        }
    }

    /// Wakes the owner after a while, in case the awaited change never comes as an event: a child
    /// can be created and deleted between two lists. A failed write wakes nobody, since the user's
    /// error policy times the retry.
    fn set_alarm(self: &Arc<Self>) {
        if mem::replace(&mut self.state.lock().is_alarm_set, true) {
            return;
        }
        let expectations = Arc::downgrade(self);
        tokio::spawn(async move {
            tokio::time::sleep(PATIENCE).await;
            let Some(expectations) = expectations.upgrade() else { return };
            expectations.first_unshown(ALL_WRITES);
            let has_piled_up = expectations.state.lock().tracker.len() > MAX_QUEUED;
            if has_piled_up && let Err(failure) = expectations.first_awaited(ALL_WRITES).await {
                tracing::warn!("{failure}");
            }
            let mut state = expectations.state.lock();
            state.is_alarm_set = false;
            let has_unshown_child =
                state.tracker.stored().any(|(kind, _)| !kind.is_reconciled_kind());
            if mem::take(&mut state.is_waiting) || has_unshown_child {
                expectations.wake();
            }
        });
    }
}

impl Pending {
    pub fn answer(mut self, outcome: WriteOutcome, uid: Option<&str>) {
        let Some(ticket) = self.ticket.take() else { return };
        let is_stored = matches!(outcome, WriteOutcome::Stored(_) | WriteOutcome::Removed);
        self.expectations.state.lock().tracker.answer(&ticket, outcome, uid, now());
        if is_stored {
            self.expectations.set_alarm();
        }
    }

    /// Answers that the write is stored, with the metadata of the server's reply.
    pub fn stored_as(self, object: &ObjectMeta) {
        // The reply to a write that removes the last finalizer has the version from before it.
        let is_removed = object.is_terminating()
            && object.finalizers().is_empty()
            && object.deletion_grace_period_seconds.unwrap_or(0) == 0;
        let outcome = if is_removed {
            WriteOutcome::Removed
        } else {
            WriteOutcome::Stored(object.resource_version.clone())
        };
        self.answer(outcome, object.uid());
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if let Some(ticket) = &self.ticket {
            self.expectations.state.lock().tracker.answer(
                ticket,
                WriteOutcome::Unknown,
                None,
                now(),
            );
        }
    }
}

impl From<&ObjectMeta> for ObjectVersion {
    fn from(meta: &ObjectMeta) -> Self {
        let version = meta.resource_version.clone().unwrap_or_default();
        Self {
            uid: meta.uid.clone().unwrap_or_default(),
            version,
            is_terminating: meta.is_terminating(),
        }
    }
}

/// The time on Tokio's clock, which a test can pause.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}
