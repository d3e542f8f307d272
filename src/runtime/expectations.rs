use std::{fmt, sync::Arc, time::Duration};

use ahash::{AHashMap, AHashSet};
use kube_core::Resource;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::data::{change::Change, meta::MetaExt, owner::Owner};

/// The creates and deletes that owners have sent and the index does not show yet. Clones share.
///
/// Without this, a reconcile that runs before the watch catches up creates the same pod again.
/// Children are told apart by UID, so someone else's pod cannot pass for an awaited one.
///
/// 1. Pass every change to [`observe`](Self::observe), before it wakes anyone.
/// 2. Start each reconcile with [`pending`](Self::pending), *before* reading the index.
/// 3. Announce each create and delete *before* sending it.
#[derive(Clone)]
pub struct Expectations {
    timeout: Duration,
    state: Arc<Mutex<State>>,
}

struct State {
    by_owner_uid: AHashMap<String, Awaited>,
    swept: Instant,
}

struct Awaited {
    announced: Instant,
    /// Creates whose reply, and so whose UID, is not known.
    unanswered: usize,
    /// Children that showed up meanwhile: a watch can be faster than a reply.
    early: AHashSet<String>,
    creates: AHashSet<String>,
    deletes: AHashSet<String>,
}

impl Expectations {
    /// Gives up on an owner's events `timeout` after its last announcement, since an object that is
    /// created and deleted while the watch is down never shows. Kubernetes waits five minutes.
    pub fn new(timeout: Duration) -> Self {
        let state = State { by_owner_uid: AHashMap::new(), swept: Instant::now() };
        Self { timeout, state: Arc::new(Mutex::new(state)) }
    }

    /// `None` if the index has caught up with what `owner` sent, or the wait has timed out.
    /// Otherwise the time left: do nothing, and requeue after it. The awaited change comes sooner.
    pub fn pending(&self, owner: &Owner) -> Option<Duration> {
        let waited = self.state.lock().by_owner_uid.get(owner.uid())?.announced.elapsed();
        self.timeout.checked_sub(waited).filter(|left| !left.is_zero())
    }

    /// Announces that `owner` is about to create a child that names it as controller.
    pub fn expect_create(&self, owner: &Owner) -> PendingCreate {
        self.announce(owner).unanswered += 1;
        PendingCreate { expectations: self.clone(), owner: owner.clone() }
    }

    /// Announces that `owner` is about to delete `child`. That counts as seen once the child is
    /// terminating, gone, or no longer the owner's.
    pub fn expect_delete(&self, owner: &Owner, child: &impl Resource) -> PendingDelete {
        let child = uid(child);
        self.announce(owner).deletes.insert(child.clone());
        PendingDelete { expectations: self.clone(), owner: owner.clone(), child }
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
                if has_left {
                    awaited.deletes.remove(child);
                }
            });
        }
    }

    fn announce(&self, owner: &Owner) -> parking_lot::MappedMutexGuard<'_, Awaited> {
        let (mut state, now) = (self.state.lock(), Instant::now());
        let is_expired = |since: Instant| now.duration_since(since) >= self.timeout;
        // Owners that were deleted while waiting never come back to clear their entries.
        if is_expired(state.swept) {
            state.by_owner_uid.retain(|_, awaited| !is_expired(awaited.announced));
            state.swept = now;
        }
        parking_lot::MutexGuard::map(state, |state| {
            let entry = state.by_owner_uid.entry(owner.uid().to_owned());
            let awaited = entry.or_insert_with(|| Awaited::nothing(now));
            if is_expired(awaited.announced) {
                *awaited = Awaited::nothing(now);
            }
            awaited.announced = now;
            awaited
        })
    }

    fn update(&self, owner_uid: &str, change: impl FnOnce(&mut Awaited)) {
        let owners = &mut self.state.lock().by_owner_uid;
        if let Some(awaited) = owners.get_mut(owner_uid) {
            change(awaited);
            if awaited.unanswered == 0 && awaited.creates.is_empty() && awaited.deletes.is_empty() {
                owners.remove(owner_uid);
            }
        }
    }
}

impl Awaited {
    fn nothing(announced: Instant) -> Self {
        let [early, creates, deletes] = Default::default();
        Self { announced, unanswered: 0, early, creates, deletes }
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
pub struct PendingCreate {
    expectations: Expectations,
    owner: Owner,
}

impl PendingCreate {
    /// Takes note of the reply. After a refusal there is nothing to wait for. After a lost
    /// connection or a server error the child may exist, so the wait goes on until it times out.
    pub fn answered<K: Resource>(self, reply: &kube_client::Result<K>) {
        let child = match reply {
            Ok(child) => Some(uid(child)),
            Err(error) if is_refusal(error) => None,
            Err(_) => return,
        };
        self.expectations.update(self.owner.uid(), |awaited| {
            awaited.unanswered = awaited.unanswered.saturating_sub(1);
            awaited.creates.extend(child.filter(|child| !awaited.early.contains(child)));
        });
    }
}

/// An announced delete.
#[derive(Debug)]
#[must_use = "pass it the API server's reply"]
pub struct PendingDelete {
    expectations: Expectations,
    owner: Owner,
    child: String,
}

impl PendingDelete {
    /// Takes note of the reply. After a refusal, "not found" included, there is nothing to wait for.
    pub fn answered<T>(self, reply: &kube_client::Result<T>) {
        if reply.as_ref().is_err_and(is_refusal) {
            self.expectations.update(self.owner.uid(), |awaited| {
                awaited.deletes.remove(&self.child);
            });
        }
    }
}

/// Whether the request certainly had no effect.
fn is_refusal(error: &kube_client::Error) -> bool {
    match error {
        kube_client::Error::Api(status) => (400..500).contains(&status.code),
        kube_client::Error::BuildRequest(_) => true,
        _ => false,
    }
}

fn uid(object: &impl Resource) -> String {
    object.meta().uid().unwrap_or_default().to_owned()
}
