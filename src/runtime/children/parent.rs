//! What lasts from one reconcile of an owner to the next.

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
    index::Change,
    object::ObjectName,
    runtime::{requests::writes::Writes, retry::Backoff, watch::cache::CacheEvent},
};

pub(super) struct Parent {
    pub writes: Arc<Writes>,
    pub names: Mutex<Names>,
    pub last_applied: Mutex<LastApplied>,
    pub recent: Mutex<RecentChildren>,
    pub fights: Mutex<Fights>,
    /// Whether a webhook has changed the latest new child so that the owner would not count it.
    pub was_rewritten: AtomicBool,
    pub has_current_references: AtomicBool,
}

impl Parent {
    pub fn new(writes: Arc<Writes>) -> Arc<Self> {
        Arc::new(Self {
            writes,
            names: Mutex::default(),
            last_applied: Mutex::default(),
            recent: Mutex::default(),
            fights: Mutex::default(),
            was_rewritten: AtomicBool::new(false),
            has_current_references: AtomicBool::new(false),
        })
    }
}

#[derive(Default)]
pub(super) struct Names {
    /// The prefixes and names of creates that were not confirmed. Such a create may yet be stored,
    /// whatever a read says now. If the next one takes its name, only one of them can be.
    unconfirmed: Vec<(ObjectName, ObjectName)>,
    random: fastrand::Rng,
}

/// A name for one create. If it is dropped without being settled, the create's outcome is unknown, and
/// the next create with the same prefix gets this name.
pub(super) struct GeneratedName<'a> {
    names: &'a Mutex<Names>,
    prefix: Option<ObjectName>,
    pub name: ObjectName,
}

impl Names {
    /// Forgets the unconfirmed names of `children`, which the reconciler is about to count.
    pub fn retire<K: Resource>(&mut self, children: &[Arc<K>]) {
        if !self.unconfirmed.is_empty() {
            let counted: AHashSet<_> = children.iter().map(|it| ObjectName::of(&**it)).collect();
            self.unconfirmed.retain(|(_, name)| !counted.contains(name));
        }
    }

    /// As the API server would make it: at most 63 bytes, and with no vowels to spell words.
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

/// Within this long, the garbage collector takes a child of a missing owner, and a pod that ends has failed
/// at once.
const PROBATION: Duration = Duration::from_secs(60);

const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

/// The children that were made within the last minute.
#[derive(Default)]
pub(super) struct RecentChildren {
    /// When each was made, by UID.
    created: AHashMap<String, Instant>,
    /// How many waits came before the latest one after an early failure, and its end.
    wait: Option<(u32, Instant)>,
    /// The owner's. A new spec may fix the pods, so it ends the wait.
    generation: Option<i64>,
}

impl RecentChildren {
    pub fn note_created(&mut self, uid: &str, now: Instant) {
        self.created.insert(uid.to_owned(), now);
    }

    pub fn note_deleted(&mut self, uid: &str) {
        self.created.remove(uid);
    }

    /// Says whether someone else has deleted a recent child, as happens when the owner is gone and its watch
    /// has hung.
    pub fn begin_reconcile(
        &mut self,
        generation: Option<i64>,
        is_live: impl Fn(&str) -> bool,
        now: Instant,
    ) -> bool {
        self.created.retain(|_, created| now < *created + PROBATION);
        let has_lost_any = !self.created.keys().all(|uid| is_live(uid));
        if self.generation != generation {
            *self = Self { generation, ..Self::default() };
        }
        has_lost_any
    }

    /// When pods may be replaced again, if that is not now. The wait doubles while new ones keep failing.
    pub fn blocked_until(
        &mut self,
        has_ended: impl Fn(&str) -> bool,
        now: Instant,
    ) -> Option<Instant> {
        if self.created.keys().any(|uid| has_ended(uid)) {
            // The pods of one pass fail one after another, and count once.
            self.created.clear();
            let earlier = match self.wait {
                Some((earlier, end)) if now < end + 2 * PROBATION => earlier + 1,
                _ => 0,
            };
            self.wait = Some((earlier, now + BACKOFF.wait(earlier)));
        }
        self.wait.map(|(_, end)| end).filter(|&end| now < end)
    }
}

/// So many edits in a row are mended at once.
const FREE_MENDS: u32 = 5;

/// A fight is over if no mend is needed for this long after one was allowed.
const TRUCE: Duration = Duration::from_secs(60);

/// A child that lasts this long is made again at once, as an evicted pod has to be.
const SHORT_LIFE: Duration = Duration::from_secs(10);

/// Waits longer each time that someone else undoes an apply. By name, since a mend may be to make the child again.
#[derive(Default)]
pub(super) struct Fights(AHashMap<ObjectName, Fight>);

struct Fight {
    desired_digest: u64,
    mends: u32,
    next_mend: Instant,
}

impl Fights {
    /// When `child` may be mended, if that is not now.
    pub fn blocked_until(
        &self,
        child: &ObjectName,
        desired_digest: u64,
        now: Instant,
    ) -> Option<Instant> {
        Some(self.current(child, desired_digest, now)?.next_mend).filter(|&next| now < next)
    }

    pub fn note_mend(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        let mends = self.current(child, desired_digest, now).map_or(0, |fight| fight.mends) + 1;
        let wait =
            mends.checked_sub(FREE_MENDS).map_or(Duration::ZERO, |earlier| BACKOFF.wait(earlier));
        self.0.insert(child.clone(), Fight { desired_digest, mends, next_mend: now + wait });
    }

    /// Making a child again is a mend if someone else has deleted it right away.
    pub fn note_create(&mut self, child: &ObjectName, desired_digest: u64, now: Instant) {
        match self.current(child, desired_digest, now) {
            Some(fight) if now < fight.next_mend + SHORT_LIFE => {
                self.note_mend(child, desired_digest, now)
            }
            _ => {
                _ = self.0.insert(child.clone(), Fight { desired_digest, mends: 0, next_mend: now })
            }
        }
    }

    pub fn forget(&mut self, child: &ObjectName) {
        self.0.remove(child);
    }

    pub fn forget_ended(&mut self, now: Instant) {
        self.0.retain(|_, fight| now < fight.next_mend + TRUCE);
    }

    fn current(&self, child: &ObjectName, desired_digest: u64, now: Instant) -> Option<&Fight> {
        self.0
            .get(child)
            .filter(|it| it.desired_digest == desired_digest && now < it.next_mend + TRUCE)
    }
}

/// The owners that wait for a name which someone else holds.
#[derive(Default)]
pub(super) struct Waiting(Mutex<AHashMap<ObjectName, Vec<Weak<Writes>>>>);

impl Waiting {
    /// Says whether `owner` was not waiting for `name` yet.
    pub fn add(&self, name: ObjectName, owner: &Arc<Writes>) -> bool {
        let owner = Arc::downgrade(owner);
        let mut waiting = self.0.lock();
        let owners = waiting.entry(name).or_default();
        owners.retain(|other| other.strong_count() > 0);
        let is_new = !owners.iter().any(|other| other.ptr_eq(&owner));
        owners.extend(is_new.then_some(owner));
        is_new
    }

    pub fn has(&self, name: &ObjectName) -> bool {
        self.0.lock().contains_key(name)
    }

    pub fn wake<K: Resource>(&self, event: &CacheEvent<K>) {
        let gone = match event {
            CacheEvent::Object(Change::Removed(gone)) => Some(ObjectName::of(&**gone)),
            CacheEvent::Stub(Change::Removed(gone)) => Some(ObjectName::of(&**gone)),
            CacheEvent::Vacated(name) => name.clone(),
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
