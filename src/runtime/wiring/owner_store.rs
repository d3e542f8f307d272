//! Follows the watch of a controller's owners (the objects that it reconciles). It fills kube's
//! `Store`, queues each changed owner, and keeps each owner's *expectations*: the writes of its
//! reconciles that the caches may not show yet, as in the ReplicaSet controller.

use std::{hash::Hash, mem, sync::Arc};

use ahash::AHashMap;
use kube_runtime::{
    Predicate,
    reflector::{Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

use super::triggers::Queue;
use crate::{
    index::{Change, Objects},
    object::{MetaExt, ObjectName, Owner},
    runtime::{error::Error, protocol::Watchable, requests::Expectations, watch::CacheEvent},
};

const REASON_OWNER_CHANGED: &str = "the owner changed";
const REASON_WAIT_ENDED: &str = "the last reconcile was waiting for a write, a list or a timer";

type Listener<O> = Arc<dyn Fn(&OwnerEvent<'_, O>) + Send + Sync>;

/// What the listeners of an `OwnerStore` are told.
pub(crate) enum OwnerEvent<'a, O> {
    /// An owner has appeared or changed.
    Current(&'a Owner, &'a O, &'a Arc<Expectations>),
    Gone(&'a Owner),
    /// Some owner may never be reconciled, because it does not decode or went during another
    /// leader's term. Listeners should look for anything that it has left behind, such as loans.
    Unreconciled,
}

pub(crate) struct OwnerStore<O: Watchable<DynamicType: Eq + Hash>> {
    pub dyntype: O::DynamicType,
    pub queue: Arc<Queue>,
    /// The expectations of the owners that are in the watch, by UID.
    present: Mutex<AHashMap<String, Arc<Expectations>>>,
    /// The expectations of owners that are not in the watch, by UID, kept while `is_in_use`.
    departed: Mutex<AHashMap<String, Arc<Expectations>>>,
    /// Set once another leader may have written to an owner that this store has not seen yet.
    has_taken_over: Mutex<bool>,
    pub(super) predicate: Mutex<Option<Arc<dyn Predicate<O> + Send + Sync>>>,
    mirror: Mutex<Mirror<O>>,
    listeners: Mutex<Vec<Listener<O>>>,
}

/// Copies the owners into kube's `Store`. A list replaces that whole store, and we have a watch for
/// each namespace. So the store gets one first list, and everything later as separate changes.
struct Mirror<O: Watchable<DynamicType: Eq + Hash>> {
    writer: Writer<O>,
    is_ready: bool,
}

impl<O: Watchable<DynamicType: Eq + Hash>> OwnerStore<O> {
    pub fn new(dyntype: O::DynamicType) -> Self {
        let mirror = Mutex::new(Mirror { writer: Writer::new(dyntype.clone()), is_ready: false });
        Self {
            dyntype,
            queue: Arc::default(),
            present: Mutex::default(),
            departed: Mutex::default(),
            has_taken_over: Mutex::default(),
            predicate: Mutex::default(),
            mirror,
            listeners: Mutex::default(),
        }
    }

    pub fn store(&self) -> Store<O> {
        self.mirror.lock().writer.as_reader()
    }

    pub fn identify(&self, owner: &O) -> Result<Owner, Error> {
        Ok(Owner::of(owner, &self.dyntype)?)
    }

    pub fn expectations(&self, uid: &str) -> Option<Arc<Expectations>> {
        self.present.lock().get(uid).cloned()
    }

    /// Returns the expectations of an owner that may be gone, or outside the watch.
    pub fn expectations_even_if_gone(&self, owner: &Owner) -> Arc<Expectations> {
        self.expectations(owner.uid()).unwrap_or_else(|| {
            let mut departed = self.departed.lock();
            departed.retain(|_, expectations| is_in_use(expectations));
            Arc::clone(
                departed
                    .entry(owner.uid().to_owned())
                    .or_insert_with(|| self.new_expectations(owner)),
            )
        })
    }

    /// Notes the versions that `owners` have when this replica has become the leader and listed
    /// again. An older version may lack a write of the previous leader.
    pub fn note_first_versions(&self, owners: &Objects<O>) {
        for owner in owners {
            if let Some(expectations) = owner.meta().uid().and_then(|uid| self.expectations(uid)) {
                expectations.take_over_at(owner.meta().resource_version());
            }
        }
    }

    /// Wakes `owners` on a new leader. The previous leader may have written to any of them.
    pub fn take_over(&self, owners: &Objects<O>) {
        *self.has_taken_over.lock() = true;
        for owner in owners.iter() {
            if let Some(expectations) = owner.meta().uid().and_then(|uid| self.expectations(uid)) {
                expectations.expect_newer_owner();
                self.queue.push(ObjectName::of(&**owner), "this replica has taken the lead");
            }
        }
        self.notify(&OwnerEvent::Unreconciled);
    }

    /// Adds a `listener`, which hears of each change to an owner before any reconciler can.
    pub fn listen(&self, listener: impl Fn(&OwnerEvent<'_, O>) + Send + Sync + 'static) {
        self.listeners.lock().push(Arc::new(listener));
    }

    pub fn follow(&self, event: &CacheEvent<O>) {
        match event {
            CacheEvent::Object(change) => self.follow_change(change),
            // Owners are cached whole, so a stub (only metadata) is an owner that does not decode.
            CacheEvent::Stub(change) => {
                self.notify(&OwnerEvent::Unreconciled);
                // An owner with expectations has decoded before. Wake it, so its reconcile fails.
                if let Some(bad) = change.after().or(change.before())
                    && self.expectations(bad.metadata.uid().unwrap_or_default()).is_some()
                {
                    self.queue.push(ObjectName::of(&**bad), REASON_OWNER_CHANGED);
                }
            }
            // `Vacated` is only for objects that were not cached whole.
            CacheEvent::Vacated(_) => {}
            CacheEvent::Ready(_) => {
                let mut mirror = self.mirror.lock();
                if !mem::replace(&mut mirror.is_ready, true) {
                    mirror.writer.apply_watcher_event(&Event::InitDone);
                }
            }
        }
    }

    fn follow_change(&self, change: &Change<O>) {
        let (Change::Added(object) | Change::Updated { new: object, .. } | Change::Removed(object)) =
            change;
        let latest = change.after().map(Arc::as_ref);
        // An owner without a UID can have no children, so no listener needs to hear of it.
        if let Ok(owner) = Owner::of(&**object, &self.dyntype) {
            if let Some(latest) = latest {
                let expectations = self.expectations_of(&owner);
                self.notify(&OwnerEvent::Current(&owner, latest, &expectations));
            } else {
                self.depart(&owner);
            }
        }

        let (copy, passes) = (O::clone(object), self.passes_predicate(change));
        let mut mirror = self.mirror.lock();
        let event = match latest {
            None => Event::Delete(copy),
            Some(_) if mirror.is_ready => Event::Apply(copy),
            Some(_) => Event::InitApply(copy),
        };
        mirror.writer.apply_watcher_event(&event);
        let expectations = object.meta().uid().and_then(|uid| self.expectations(uid));
        if latest.is_some()
            && expectations.is_none_or(|expectations| expectations.is_woken_by_change(passes))
        {
            self.queue.push(ObjectName::of(&**object), REASON_OWNER_CHANGED);
        }
    }

    fn passes_predicate(&self, change: &Change<O>) -> bool {
        let predicate = self.predicate.lock().clone();
        let (Some(predicate), Change::Updated { old, new }) = (predicate, change) else {
            return true;
        };
        let hash = predicate.hash_property(new);
        hash.is_none()
            || hash != predicate.hash_property(old)
            || old.meta().is_terminating() != new.meta().is_terminating()
    }

    /// Moves the expectations of an owner that has left the watch to `departed`.
    fn depart(&self, owner: &Owner) {
        let mut present = self.present.lock();
        self.departed.lock().extend(present.remove_entry(owner.uid()));
        drop(present);
        self.notify(&OwnerEvent::Gone(owner));
        self.departed.lock().retain(|_, expectations| is_in_use(expectations));
    }

    fn notify(&self, event: &OwnerEvent<'_, O>) {
        let listeners = self.listeners.lock().clone();
        for listener in listeners {
            listener(event);
        }
    }

    fn expectations_of(&self, owner: &Owner) -> Arc<Expectations> {
        let mut present = self.present.lock();
        let expectations = present.entry(owner.uid().to_owned()).or_insert_with(|| {
            self.departed.lock().remove(owner.uid()).unwrap_or_else(|| self.new_expectations(owner))
        });
        Arc::clone(expectations)
    }

    fn new_expectations(&self, owner: &Owner) -> Arc<Expectations> {
        let queue = Arc::clone(&self.queue);
        let name = owner.object_name();
        let expectations = Expectations::new(move || queue.push(name.clone(), REASON_WAIT_ENDED));
        if *self.has_taken_over.lock() {
            expectations.expect_newer_owner();
        }
        expectations
    }
}

/// Whether a reconcile still holds `expectations`, or the server may yet store one of its writes.
fn is_in_use(expectations: &Arc<Expectations>) -> bool {
    Arc::strong_count(expectations) > 1 || expectations.has_unsettled(|_| true)
}
