use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::Mutex;

use crate::{
    data::{
        change::Change,
        meta::{MetaExt, ObjectName},
        owner::Owner,
    },
    rules::claim::Plan,
    runtime::{
        track::{
            tracker::{Effect, Outcome, Sighting, Ticket, Tracker},
            writes::now,
        },
        write::{
            failure::{Failure, Failures},
            reply::refusal,
        },
    },
};

/// The writes that owners have sent and the index does not show yet. Clones share.
/// [`Children`](crate::runtime::Children) does this bookkeeping for you, and never waits out a timeout.
///
/// Without this, a reconcile that runs before the watch catches up creates the same pod again.
/// Children are told apart by UID, so someone else's pod cannot pass for an awaited one.
///
/// 1. Pass every change to [`observe`](Self::observe), before it wakes anyone.
/// 2. Start each reconcile with [`pending`](Self::pending), *before* reading the index.
/// 3. Announce each adoption, create and delete *before* sending it.
#[derive(Clone)]
pub struct Expectations {
    timeout: Duration,
    state: Arc<Mutex<State>>,
}

struct State {
    by_owner_uid: AHashMap<String, Awaited>,
    swept: Instant,
    waits_begun: u64,
}

/// With no server to ask, a tracker is given up on as a whole.
struct Awaited {
    /// Tells this wait from an earlier one of the same owner, whose replies may still come.
    number: u64,
    announced: Instant,
    tracker: Tracker<()>,
}

/// One write, and the wait that it belongs to.
#[derive(Debug)]
struct Announced {
    expectations: Expectations,
    owner: Owner,
    wait: u64,
    ticket: Ticket,
}

impl Expectations {
    /// Gives up on an owner's events `timeout` after its last announcement, since an object that is
    /// created and deleted while the watch is down never shows. Kubernetes waits five minutes.
    pub fn new(timeout: Duration) -> Self {
        let state = State { by_owner_uid: AHashMap::new(), swept: now(), waits_begun: 0 };
        Self { timeout, state: Arc::new(Mutex::new(state)) }
    }

    /// `None` if the index has caught up with what `owner` sent, or the wait has timed out.
    /// Otherwise the time left: do nothing, and requeue after it. The awaited change comes sooner.
    pub fn pending(&self, owner: &Owner) -> Option<Duration> {
        let waited = now() - self.state.lock().by_owner_uid.get(owner.uid())?.announced;
        self.timeout.checked_sub(waited).filter(|left| !left.is_zero())
    }

    /// Announces that `owner` is about to create a child that names it as controller.
    ///
    /// Give the child a name, not a `generateName`: kube's client sends a request again after a
    /// 504, which would otherwise make a second child.
    pub fn expect_create(&self, owner: &Owner) -> PendingCreate {
        PendingCreate(self.announce(owner, None, Effect::Appears))
    }

    /// Announces that `owner` is about to delete `child`. That counts as seen once the child is
    /// terminating, gone, or no longer the owner's, which it may be already.
    pub fn expect_delete(&self, owner: &Owner, child: &impl Resource) -> PendingDelete {
        let is_awaited = !child.meta().is_terminating();
        PendingDelete(is_awaited.then(|| self.announce(owner, Some(uid(child)), Effect::Goes)))
    }

    /// Announces that the adoptions of `plan` are about to be sent.
    pub fn expect_adoptions<K: Resource>(&self, plan: &Plan<K>) -> PendingAdoptions {
        let announce = |orphan: &Arc<K>| {
            let announced =
                self.announce(plan.adopt.owner(), Some(uid(&**orphan)), Effect::Appears);
            (ObjectName::of(&**orphan), announced)
        };
        PendingAdoptions(plan.adopt.objects().iter().map(announce).collect())
    }

    /// Stops waiting for all that `owner` has announced, as when it has been deleted, or you have
    /// found out by other means what became of its writes.
    pub fn forget(&self, owner: &Owner) {
        self.state.lock().by_owner_uid.remove(owner.uid());
    }

    /// Takes note of a change that the index has made.
    pub fn observe<K: Resource>(&self, change: &Change<K>) {
        let new = change.after().map(|new| new.meta());
        for meta in [change.before().map(|old| old.meta()), new].into_iter().flatten() {
            let Some(owner) = meta.controller() else { continue };
            let has_left = new.is_none_or(|new| {
                new.is_terminating() || new.controller().is_none_or(|now| now.uid != owner.uid)
            });
            let seen = Sighting { is_going: has_left, ..meta.into() };
            self.update(&owner.uid, |awaited| awaited.tracker.observe(&seen));
        }
        // An orphan that goes may have been adopted in between, by an owner that it never names.
        if let Change::Removed(old) = change
            && old.meta().controller().is_none()
        {
            let gone = Sighting { is_going: true, ..old.meta().into() };
            self.state.lock().by_owner_uid.retain(|_, awaited| {
                awaited.tracker.observe(&gone);
                self.goes_on(awaited)
            });
        }
    }

    fn announce(&self, owner: &Owner, child: Option<&str>, effect: Effect) -> Announced {
        let state = &mut *self.state.lock();
        // Owners that were deleted while waiting never come back to clear their entries.
        if now() - state.swept >= self.timeout {
            state.by_owner_uid.retain(|_, awaited| self.goes_on(awaited));
            state.swept = now();
        }
        let earlier = state.by_owner_uid.remove(owner.uid()).filter(|it| self.goes_on(it));
        let (number, mut tracker) = match earlier {
            Some(earlier) => (earlier.number, earlier.tracker),
            None => {
                state.waits_begun += 1;
                (state.waits_begun, Tracker::default())
            }
        };
        let ticket = tracker.send((), child, effect, now());
        let awaited = Awaited { number, announced: now(), tracker };
        state.by_owner_uid.insert(owner.uid().to_owned(), awaited);
        Announced { expectations: self.clone(), owner: owner.clone(), wait: number, ticket }
    }

    fn update(&self, owner_uid: &str, change: impl FnOnce(&mut Awaited)) {
        let owners = &mut self.state.lock().by_owner_uid;
        if let Some(awaited) = owners.get_mut(owner_uid) {
            change(awaited);
            if !self.goes_on(awaited) {
                owners.remove(owner_uid);
            }
        }
    }

    fn goes_on(&self, awaited: &Awaited) -> bool {
        !awaited.tracker.is_empty() && now() - awaited.announced < self.timeout
    }
}

impl Announced {
    fn answer(self, outcome: Outcome, uid: Option<&str>) {
        self.expectations.update(self.owner.uid(), |awaited| {
            if awaited.number == self.wait {
                awaited.tracker.answer(&self.ticket, outcome, uid, now());
            }
        });
    }
}

impl Default for Expectations {
    /// With Kubernetes' timeout of five minutes.
    fn default() -> Self {
        Self::new(Duration::from_secs(300))
    }
}

impl fmt::Debug for Expectations {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Expectations").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}

/// An announced create. If it is dropped unanswered, the owner waits out the timeout.
#[derive(Debug)]
#[must_use = "pass it the API server's reply"]
pub struct PendingCreate(Announced);

impl PendingCreate {
    /// Takes note of the reply. After a refusal, or a webhook that could not be called, there is
    /// nothing to wait for. After a lost connection or another server error the child may exist, so
    /// the wait goes on until it times out or you [forget](Expectations::forget) it.
    pub fn answered<K: Resource>(self, reply: &kube_client::Result<K>) {
        match reply {
            Ok(child) => self.0.answer(Outcome::Stored(None), Some(uid(child))),
            Err(error) if refusal(error).is_some() => self.0.answer(Outcome::Refused, None),
            Err(_) => self.0.answer(Outcome::Unknown, None),
        }
    }
}

/// An announced delete.
#[derive(Debug)]
#[must_use = "pass it the API server's reply"]
pub struct PendingDelete(Option<Announced>);

impl PendingDelete {
    /// Takes note of the reply. After a refusal, "not found" included, there is nothing to wait for.
    pub fn answered<T>(self, reply: &kube_client::Result<T>) {
        if let (Some(announced), Err(error)) = (self.0, reply)
            && refusal(error).is_some()
        {
            announced.answer(Outcome::Refused, None);
        }
    }
}

/// The announced adoptions of one plan.
#[derive(Debug)]
#[must_use = "pass it the result of the claim"]
pub struct PendingAdoptions(AHashMap<ObjectName, Announced>);

impl PendingAdoptions {
    /// Takes note of the result of [`claim`](crate::runtime::claim). Only what succeeded is waited for: an
    /// adoption whose outcome is unknown is safe to send again.
    pub fn answered<K: Resource>(mut self, result: &Result<Vec<Arc<K>>, Failures>) {
        let mut failed = Vec::new();
        match result {
            // An orphan that was gone is no failure, but was not adopted either.
            Ok(claimed) => {
                for child in claimed {
                    self.0.remove(&ObjectName::of(&**child));
                }
                failed.extend(self.0.into_values());
            }
            Err(failures) => {
                for failure in failures.iter() {
                    match failure {
                        Failure::Request { object, .. } => failed.extend(self.0.remove(object)),
                        _ => failed.extend(self.0.drain().map(|(_, announced)| announced)),
                    }
                }
            }
        }
        for announced in failed {
            announced.answer(Outcome::Refused, None);
        }
    }
}

fn uid(object: &impl Resource) -> &str {
    object.meta().uid().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::ReplicaSet;

    use super::*;
    use crate::support::*;

    #[tokio::test(start_paused = true)]
    async fn a_dropped_announcement_gathers_nothing_once_it_has_timed_out() {
        let expectations = Expectations::default();
        let set = object::<ReplicaSet>("a/web");
        drop(expectations.expect_create(&owner(&set)));
        tokio::time::advance(expectations.timeout).await;
        expectations.observe(&Change::Added(Arc::new(pod("a/p").controlled_by(&set))));
        assert!(expectations.state.lock().by_owner_uid.is_empty());
    }
}
