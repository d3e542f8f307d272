use std::{fmt, sync::Arc, time::Duration};

use ahash::{AHashMap, AHashSet};
use kube_core::Resource;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Failure, Failures, execute::failure::is_refusal};
use crate::{
    data::{
        change::Change,
        meta::{MetaExt, ObjectName},
        owner::Owner,
    },
    rules::claim::Plan,
};

/// The writes that owners have sent and the index does not show yet. Clones share.
/// [`Children`](super::Children) does this bookkeeping for you, and never waits out a timeout.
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

struct Awaited {
    /// Tells this wait from an earlier one of the same owner, whose replies may still come.
    number: u64,
    announced: Instant,
    /// Creates whose reply, and so whose UID, is not known.
    unanswered: usize,
    /// Children that showed up meanwhile: a watch can be faster than a reply.
    early: AHashSet<String>,
    creates: AHashSet<String>,
    deletes: AHashSet<String>,
    adoptions: AHashSet<String>,
}

/// The wait that an announcement belongs to.
#[derive(Debug)]
struct Ticket {
    expectations: Expectations,
    owner: Owner,
    wait: u64,
}

impl Expectations {
    /// Gives up on an owner's events `timeout` after its last announcement, since an object that is
    /// created and deleted while the watch is down never shows. Kubernetes waits five minutes.
    pub fn new(timeout: Duration) -> Self {
        let state = State { by_owner_uid: AHashMap::new(), swept: Instant::now(), waits_begun: 0 };
        Self { timeout, state: Arc::new(Mutex::new(state)) }
    }

    /// `None` if the index has caught up with what `owner` sent, or the wait has timed out.
    /// Otherwise the time left: do nothing, and requeue after it. The awaited change comes sooner.
    pub fn pending(&self, owner: &Owner) -> Option<Duration> {
        let waited = self.state.lock().by_owner_uid.get(owner.uid())?.announced.elapsed();
        self.timeout.checked_sub(waited).filter(|left| !left.is_zero())
    }

    /// Announces that `owner` is about to create a child that names it as controller.
    ///
    /// Give the child a name, not a `generateName`: kube's client sends a request again after a
    /// 504, which would otherwise make a second child.
    pub fn expect_create(&self, owner: &Owner) -> PendingCreate {
        PendingCreate(self.announce(owner, |awaited| awaited.unanswered += 1))
    }

    /// Announces that `owner` is about to delete `child`. That counts as seen once the child is
    /// terminating, gone, or no longer the owner's, which it may be already.
    pub fn expect_delete(&self, owner: &Owner, child: &impl Resource) -> PendingDelete {
        let child = Some(child).filter(|child| !child.meta().is_terminating()).map(uid);
        let ticket = self.announce(owner, |awaited| awaited.deletes.extend(child.clone()));
        PendingDelete { ticket, child }
    }

    /// Announces that the adoptions of `plan` are about to be sent.
    pub fn expect_adoptions<K: Resource>(&self, plan: &Plan<K>) -> PendingAdoptions {
        let identify = |orphan: &Arc<K>| (ObjectName::of(&**orphan), uid(&**orphan));
        let orphans: AHashMap<_, _> = plan.adopt.objects().iter().map(identify).collect();
        let add = |awaited: &mut Awaited| awaited.adoptions.extend(orphans.values().cloned());
        PendingAdoptions { ticket: self.announce(plan.adopt.owner(), add), orphans }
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
            let (Some(owner), Some(child)) = (meta.controller(), meta.uid()) else { continue };
            let has_left = new.is_none_or(|new| {
                new.is_terminating() || new.controller().is_none_or(|now| now.uid != owner.uid)
            });
            self.update(&owner.uid, |awaited| {
                if !awaited.creates.remove(child) && awaited.unanswered > 0 {
                    awaited.early.insert(child.to_owned());
                }
                awaited.adoptions.remove(child);
                if has_left {
                    awaited.deletes.remove(child);
                }
            });
        }
        // An orphan that goes may have been adopted in between, by an owner that it never names.
        if let Change::Removed(old) = change
            && let (None, Some(orphan)) = (old.meta().controller(), old.meta().uid())
        {
            let owners = &mut self.state.lock().by_owner_uid;
            owners.retain(|_, awaited| !(awaited.adoptions.remove(orphan) && awaited.is_over()));
        }
    }

    fn announce(&self, owner: &Owner, add: impl FnOnce(&mut Awaited)) -> Ticket {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let is_expired = |since: Instant| now.duration_since(since) >= self.timeout;
        // Owners that were deleted while waiting never come back to clear their entries.
        if is_expired(state.swept) {
            state.by_owner_uid.retain(|_, awaited| !is_expired(awaited.announced));
            state.swept = now;
        }
        state.waits_begun += 1;
        let mut awaited = (state.by_owner_uid.remove(owner.uid()))
            .filter(|awaited| !is_expired(awaited.announced))
            .unwrap_or_else(|| Awaited::nothing(state.waits_begun));
        awaited.announced = now;
        add(&mut awaited);
        let wait = awaited.number;
        if !awaited.is_over() {
            state.by_owner_uid.insert(owner.uid().to_owned(), awaited);
        }
        Ticket { expectations: self.clone(), owner: owner.clone(), wait }
    }

    fn update(&self, owner_uid: &str, change: impl FnOnce(&mut Awaited)) {
        let owners = &mut self.state.lock().by_owner_uid;
        if let Some(awaited) = owners.get_mut(owner_uid) {
            change(awaited);
            if awaited.is_over() || awaited.announced.elapsed() >= self.timeout {
                owners.remove(owner_uid);
            }
        }
    }
}

impl Awaited {
    fn nothing(number: u64) -> Self {
        let [early, creates, deletes, adoptions] = Default::default();
        let announced = Instant::now();
        Self { number, announced, unanswered: 0, early, creates, deletes, adoptions }
    }

    fn is_over(&self) -> bool {
        let children = [&self.creates, &self.deletes, &self.adoptions];
        self.unanswered == 0 && children.iter().all(|children| children.is_empty())
    }
}

impl Ticket {
    fn update(self, change: impl FnOnce(&mut Awaited)) {
        self.expectations.update(self.owner.uid(), |awaited| {
            if awaited.number == self.wait {
                change(awaited);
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
pub struct PendingCreate(Ticket);

impl PendingCreate {
    /// Takes note of the reply. After a refusal, or a webhook that could not be called, there is
    /// nothing to wait for. After a lost connection or another server error the child may exist, so
    /// the wait goes on until it times out or you [forget](Expectations::forget) it.
    pub fn answered<K: Resource>(self, reply: &kube_client::Result<K>) {
        let child = match reply {
            Ok(child) => Some(uid(child)),
            Err(error) if is_refusal(error) => None,
            Err(_) => return,
        };
        self.0.update(|awaited| {
            awaited.unanswered -= 1;
            awaited.creates.extend(child.filter(|child| !awaited.early.contains(child)));
            if awaited.unanswered == 0 {
                awaited.early = AHashSet::new();
            }
        });
    }
}

/// An announced delete.
#[derive(Debug)]
#[must_use = "pass it the API server's reply"]
pub struct PendingDelete {
    ticket: Ticket,
    /// `None` if the child was terminating already.
    child: Option<String>,
}

impl PendingDelete {
    /// Takes note of the reply. After a refusal, "not found" included, there is nothing to wait for.
    pub fn answered<T>(self, reply: &kube_client::Result<T>) {
        if let Some(child) = self.child.filter(|_| reply.as_ref().is_err_and(is_refusal)) {
            self.ticket.update(|awaited| _ = awaited.deletes.remove(&child));
        }
    }
}

/// The announced adoptions of one plan.
#[derive(Debug)]
#[must_use = "pass it the result of the claim"]
pub struct PendingAdoptions {
    ticket: Ticket,
    /// The UID of each.
    orphans: AHashMap<ObjectName, String>,
}

impl PendingAdoptions {
    /// Takes note of the result of [`claim`](super::claim). Only what succeeded is waited for: an
    /// adoption whose outcome is unknown is safe to send again.
    pub fn answered<K: Resource>(mut self, result: &Result<Vec<Arc<K>>, Failures>) {
        let mut failed = Vec::new();
        match result {
            // An orphan that was gone is no failure, but was not adopted either.
            Ok(claimed) => {
                claimed.iter().for_each(|it| drop(self.orphans.remove(&ObjectName::of(&**it))));
                failed.extend(self.orphans.into_values());
            }
            Err(failures) => failures.iter().for_each(|failure| match failure {
                Failure::Request { object, .. } => failed.extend(self.orphans.remove(object)),
                _ => failed.extend(self.orphans.drain().map(|(_, uid)| uid)),
            }),
        }
        self.ticket.update(|awaited| failed.iter().for_each(|it| _ = awaited.adoptions.remove(it)));
    }
}

fn uid(object: &impl Resource) -> String {
    object.meta().uid().unwrap_or_default().to_owned()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::apps::v1::ReplicaSet;

    use super::*;
    use crate::support::*;

    #[tokio::test(start_paused = true)]
    async fn a_dropped_announcement_gathers_nothing_once_it_has_timed_out() {
        let (expectations, set) = (Expectations::default(), object::<ReplicaSet>("a/web"));
        drop(expectations.expect_create(&owner(&set)));
        tokio::time::advance(expectations.timeout).await;
        expectations.observe(&Change::Added(Arc::new(pod("a/p").controlled_by(&set))));
        assert!(expectations.state.lock().by_owner_uid.is_empty());
    }
}
