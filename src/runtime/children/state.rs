//! What is remembered about an owner's children from one reconcile to the next: generated names,
//! the last applies, and the backoffs for failing pods and for conflicts with other writers.

use std::{
    iter,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::{Duration, Instant},
};

use ahash::{AHashMap, AHashSet};
use kube_core::Resource;
use parking_lot::Mutex;

use super::last_applied::LastApplied;
use crate::{
    object::ObjectName,
    runtime::{requests::Expectations, retry::Backoff, watch::CacheEvent},
};

/// What one `Children` handle (from `Wiring::claims`) remembers about one owner.
pub(super) struct ChildrenState {
    pub expectations: Arc<Expectations>,
    pub names: Mutex<Names>,
    pub last_applied: Mutex<LastApplied>,
    pub recent: Mutex<RecentChildren>,
    pub conflicts: Mutex<Conflicts>,
    /// Whether a webhook has changed the latest new child so that the owner would not count it.
    pub was_rewritten: AtomicBool,
    /// Whether the children's owner references have been updated to the owner's API version.
    pub has_current_references: AtomicBool,
}

impl ChildrenState {
    pub fn new(expectations: Arc<Expectations>) -> Arc<Self> {
        Arc::new(Self {
            expectations,
            names: Mutex::default(),
            last_applied: Mutex::default(),
            recent: Mutex::default(),
            conflicts: Mutex::default(),
            was_rewritten: AtomicBool::new(false),
            has_current_references: AtomicBool::new(false),
        })
    }
}

/// Generates names for children, and reuses those of creates whose outcome is unknown.
#[derive(Default)]
pub(super) struct Names {
    /// The prefix and name of each unconfirmed create. Such a create may yet be stored, whatever a
    /// read says now. Reusing its name in the next create rules out a duplicate child.
    unconfirmed: Vec<(ObjectName, ObjectName)>,
    random: fastrand::Rng,
}

/// A name for one create. If it is dropped without being settled, the create's outcome is unknown,
/// and the next create with the same prefix gets this name.
pub(super) struct GeneratedName<'a> {
    names: &'a Mutex<Names>,
    prefix: Option<ObjectName>,
    pub name: ObjectName,
}

impl Names {
    /// Forgets the unconfirmed names of `children`, which the reconciler is about to count.
    pub fn retire<K: Resource>(&mut self, children: &[Arc<K>]) {
        if !self.unconfirmed.is_empty() {
            let counted: AHashSet<_> =
                children.iter().map(|child| ObjectName::of(&**child)).collect();
            self.unconfirmed.retain(|(_, name)| !counted.contains(name));
        }
    }

    /// Reuses an unconfirmed name, or makes one as the server would: up to 63 bytes, no vowels.
    fn name_with(&mut self, prefix: &ObjectName) -> ObjectName {
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
        if let Some(place) = self.unconfirmed.iter().rposition(|(other, _)| other == prefix) {
            return self.unconfirmed.remove(place).1;
        }
        let stem = prefix.name()[..prefix.name().floor_char_boundary(58)].chars();
        let letter = || char::from(LETTERS[self.random.usize(..LETTERS.len())]);
        let name: String = stem.chain(iter::repeat_with(letter).take(5)).collect();
        ObjectName::new(prefix.namespace(), &name)
    }
}

impl<'a> GeneratedName<'a> {
    pub fn new(names: &'a Mutex<Names>, prefix: ObjectName) -> Self {
        let name = names.lock().name_with(&prefix);
        Self { names, prefix: Some(prefix), name }
    }

    /// Notes that the name is known to be taken, so that no later create reuses it.
    pub fn settle(mut self) {
        self.prefix = None;
    }
}

impl Drop for GeneratedName<'_> {
    fn drop(&mut self) {
        if let Some(prefix) = self.prefix.take() {
            self.names.lock().unconfirmed.push((prefix, self.name.clone()));
        }
    }
}

/// How long a new child counts as recent. In this time the garbage collector deletes the child of a
/// missing owner. A pod that finishes this soon counts as failing, and starts the backoff.
const RECENT: Duration = Duration::from_secs(60);

const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

/// The children that were created within the last minute, and the backoff if they keep failing.
#[derive(Default)]
pub(super) struct RecentChildren {
    /// When each child was created, by UID.
    created: AHashMap<String, Instant>,
    /// The number of earlier waits in a row, and the end of the latest wait.
    wait: Option<(u32, Instant)>,
    /// The owner's generation. A new spec may fix the pods, so it ends the backoff.
    generation: Option<i64>,
}

impl RecentChildren {
    pub fn note_created(&mut self, uid: &str, now: Instant) {
        self.created.insert(uid.to_owned(), now);
    }

    pub fn note_deleted(&mut self, uid: &str) {
        self.created.remove(uid);
    }

    /// Returns whether someone else has deleted a recent child. The garbage collector does that
    /// when the owner is gone, which a hung watch would not show.
    pub fn begin_reconcile(
        &mut self,
        generation: Option<i64>,
        is_live: impl Fn(&str) -> bool,
        now: Instant,
    ) -> bool {
        self.created.retain(|_, created| now < *created + RECENT);
        let has_lost_any = !self.created.keys().all(|uid| is_live(uid));
        if self.generation != generation {
            *self = Self { generation, ..Self::default() };
        }
        has_lost_any
    }

    /// Returns the end of the backoff, if one is running. It doubles while new pods keep failing.
    pub fn blocked_until(
        &mut self,
        has_ended: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<Instant> {
        if self.created.keys().any(|uid| has_ended(uid)) {
            // The pods of one pass fail one after another, and count once.
            self.created.clear();
            let earlier = match self.wait {
                Some((earlier, end)) if now < end + 2 * RECENT => earlier + 1,
                _ => 0,
            };
            self.wait = Some((earlier, now + BACKOFF.wait(earlier)));
        }
        self.wait.map(|(_, end)| end).filter(|&end| now < end)
    }
}

/// This many fixes in a row are applied without a wait.
const FREE_FIXES: u32 = 5;

/// A conflict is over if no fix is needed for this long after one was allowed.
const CONFLICT_EXPIRY: Duration = Duration::from_secs(60);

/// A child that lasts this long is recreated without a wait, as an evicted pod has to be.
const SHORT_LIFE: Duration = Duration::from_secs(10);

/// Backs off from conflicts, in which someone else keeps undoing an apply and we keep fixing it.
/// Keyed by the child's name, since a fix may be to create the child again.
#[derive(Default)]
pub(super) struct Conflicts(AHashMap<ObjectName, Conflict>);

struct Conflict {
    desired_digest: u64,
    fixes: u32,
    next_fix: Instant,
}

impl Conflicts {
    /// Returns when `child` may next be fixed, if that is later than `now`.
    pub fn blocked_until(
        &self,
        child: &ObjectName,
        desired_digest: u64,
        now: Instant,
    ) -> Option<Instant> {
        Some(self.current(child, desired_digest, now)?.next_fix).filter(|&next| now < next)
    }

    pub fn note_fix(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        let fixes =
            self.current(child, desired_digest, now).map_or(0, |conflict| conflict.fixes) + 1;
        let wait =
            fixes.checked_sub(FREE_FIXES).map_or(Duration::ZERO, |earlier| BACKOFF.wait(earlier));
        self.0.insert(child.clone(), Conflict { desired_digest, fixes, next_fix: now + wait });
    }

    /// Notes a create, which counts as a fix if someone else deleted the child right away.
    pub fn note_create(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        match self.current(child, desired_digest, now) {
            Some(conflict) if now < conflict.next_fix + SHORT_LIFE => {
                self.note_fix(child, desired_digest, now)
            }
            _ => {
                self.0.insert(child.clone(), Conflict { desired_digest, fixes: 0, next_fix: now });
            }
        }
    }

    pub fn forget(&mut self, child: &ObjectName) {
        self.0.remove(child);
    }

    pub fn forget_ended(&mut self, now: Instant) {
        self.0.retain(|_, conflict| now < conflict.next_fix + CONFLICT_EXPIRY);
    }

    fn current(&self, child: &ObjectName, desired_digest: u64, now: Instant) -> Option<&Conflict> {
        self.0.get(child).filter(|conflict| {
            conflict.desired_digest == desired_digest && now < conflict.next_fix + CONFLICT_EXPIRY
        })
    }
}

/// The owners to wake when a name that someone else holds becomes free.
#[derive(Default)]
pub(super) struct Waiting(Mutex<AHashMap<ObjectName, Vec<Weak<Expectations>>>>);

impl Waiting {
    /// Returns `true` unless `owner` was already waiting for `name`.
    pub fn add(&self, name: ObjectName, owner: &Arc<Expectations>) -> bool {
        let owner = Arc::downgrade(owner);
        let mut waiting = self.0.lock();
        let owners = waiting.entry(name).or_default();
        owners.retain(|other| other.strong_count() > 0);
        let is_new = !owners.iter().any(|other| other.ptr_eq(&owner));
        if is_new {
            owners.push(owner);
        }
        is_new
    }

    pub fn has(&self, name: &ObjectName) -> bool {
        self.0.lock().contains_key(name)
    }

    /// Wakes the owners that wait for a name which `event` may have freed.
    pub fn wake<K: Resource>(&self, event: &CacheEvent<K>) {
        let gone = match (event, event.removed()) {
            (CacheEvent::Vacated(name), _) => name.clone(),
            (_, Some(removed)) => Some(ObjectName::of_metadata(removed)),
            _ => return,
        };
        let mut waiting = self.0.lock();
        let owners = match gone {
            Some(name) => waiting.remove(&name).unwrap_or_default(),
            None => waiting.drain().flat_map(|(_, owners)| owners).collect(),
        };
        drop(waiting);
        for owner in owners.iter().filter_map(Weak::upgrade) {
            owner.wake();
        }
    }
}
