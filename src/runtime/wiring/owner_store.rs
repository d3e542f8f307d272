//! The owners of a wiring: kube's store of them, and the writes of each.

use std::{hash::Hash, mem, sync::Arc};

use ahash::AHashMap;
use kube_runtime::{
    reflector::{Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

use super::run::Queue;
use crate::{
    claim::OwnerError,
    index::{Change, Objects},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::Error, protocol::decode::Watchable, requests::writes::Writes,
        watch::cache::CacheEvent,
    },
};

type Listener<O> = Arc<dyn Fn(OwnerEvent<'_, O>) + Send + Sync>;

pub(crate) enum OwnerEvent<'a, O> {
    Current(&'a Owner, &'a O, &'a Arc<Writes>),
    Gone(&'a Owner),
    /// An owner that no reconciler is called for, as one that does not decode, may have loans to end.
    Unserved,
}

pub(crate) struct OwnerStore<O: Watchable<DynamicType: Eq + Hash>> {
    pub dyntype: O::DynamicType,
    pub queue: Arc<Queue>,
    writes_by_uid: Mutex<AHashMap<String, Arc<Writes>>>,
    /// The same for owners that have left the watch while a write of theirs could still be stored.
    departed: Mutex<AHashMap<String, Arc<Writes>>>,
    mirror: Mutex<Mirror<O>>,
    listeners: Mutex<Vec<Listener<O>>>,
}

/// A store can follow only one watcher's lists, so it is told of single changes instead.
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
            writes_by_uid: Mutex::default(),
            departed: Mutex::default(),
            mirror,
            listeners: Mutex::default(),
        }
    }

    pub fn store(&self) -> Store<O> {
        self.mirror.lock().writer.as_reader()
    }

    pub fn identify(&self, owner: &O) -> Result<Owner, Error> {
        Ok(Owner::of(owner, &self.dyntype).map_err(OwnerError::from)?)
    }

    pub fn writes(&self, uid: &str) -> Option<Arc<Writes>> {
        self.writes_by_uid.lock().get(uid).cloned()
    }

    /// For writing on behalf of an owner that may be gone, or outside the watch.
    pub fn writes_even_if_gone(&self, owner: &Owner) -> Arc<Writes> {
        self.writes(owner.uid()).unwrap_or_else(|| {
            let mut departed = self.departed.lock();
            departed.retain(|_, writes| is_in_use(writes));
            Arc::clone(
                departed.entry(owner.uid().to_owned()).or_insert_with(|| self.new_writes(owner)),
            )
        })
    }

    /// Wakes `owners` on a new leader. The last one may have written to any of them.
    pub fn take_over(&self, owners: &Objects<O>) {
        for writes in owners.iter().filter_map(|owner| self.writes(owner.meta().uid()?)) {
            writes.expect_newer_owner();
            writes.wake();
        }
        self.notify(|| OwnerEvent::Unserved);
    }

    /// `listener` hears of each change before any reconciler can.
    pub fn listen(&self, listener: impl Fn(OwnerEvent<'_, O>) + Send + Sync + 'static) {
        self.listeners.lock().push(Arc::new(listener));
    }

    pub fn follow(&self, event: &CacheEvent<O>) {
        match event {
            CacheEvent::Object(change) => self.follow_change(change),
            // All owners are kept whole, so only one that does not decode has a stub.
            CacheEvent::Stub(change) => {
                self.notify(|| OwnerEvent::Unserved);
                // If the store has an older version, its reconciler gets the error.
                if let Some(bad) = change.after()
                    && self.writes(bad.metadata.uid().unwrap_or_default()).is_some()
                {
                    self.queue.push(ObjectName::of(&**bad));
                }
            }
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
        // An owner without a UID can have no children, so no role needs to hear of it.
        if let Ok(owner) = Owner::of(&**object, &self.dyntype) {
            if let Some(latest) = latest {
                let writes = self.writes_of(&owner);
                self.notify(|| OwnerEvent::Current(&owner, latest, &writes));
            } else {
                self.depart(&owner);
            }
        }

        let copy = O::clone(object);
        let mut mirror = self.mirror.lock();
        let event = match latest {
            None => Event::Delete(copy),
            Some(_) if mirror.is_ready => Event::Apply(copy),
            Some(_) => Event::InitApply(copy),
        };
        mirror.writer.apply_watcher_event(&event);
        if latest.is_some() {
            self.queue.push(ObjectName::of(&**object));
        }
    }

    fn depart(&self, owner: &Owner) {
        let mut present = self.writes_by_uid.lock();
        self.departed.lock().extend(present.remove_entry(owner.uid()));
        drop(present);
        self.notify(|| OwnerEvent::Gone(owner));
        self.departed.lock().retain(|_, writes| is_in_use(writes));
    }

    fn notify<'a>(&self, event: impl Fn() -> OwnerEvent<'a, O>) {
        let listeners = self.listeners.lock().clone();
        for listener in listeners {
            listener(event());
        }
    }

    fn writes_of(&self, owner: &Owner) -> Arc<Writes> {
        let mut present = self.writes_by_uid.lock();
        let writes = present.entry(owner.uid().to_owned()).or_insert_with(|| {
            self.departed.lock().remove(owner.uid()).unwrap_or_else(|| self.new_writes(owner))
        });
        Arc::clone(writes)
    }

    fn new_writes(&self, owner: &Owner) -> Arc<Writes> {
        let queue = Arc::clone(&self.queue);
        let name = owner.object_name();
        Writes::new(move || queue.push(name.clone()))
    }
}

/// Whether a reconcile still holds `writes`, or one of them could still be stored.
fn is_in_use(writes: &Arc<Writes>) -> bool {
    Arc::strong_count(writes) > 1 || writes.has_unsettled(|_| true)
}
