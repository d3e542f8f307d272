//! The owners that wait for a name which someone else holds.

use std::sync::{Arc, Weak};

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::Mutex;

use crate::{
    object::ObjectName,
    runtime::{requests::writes::Writes, watch::cache::CacheEvent},
};

#[derive(Default)]
pub(super) struct Waiting(Mutex<AHashMap<ObjectName, Vec<Weak<Writes>>>>);

impl Waiting {
    /// Says whether an event will come for `name`, which is so if it `is_cached`.
    pub fn add(
        &self,
        name: ObjectName,
        owner: &Arc<Writes>,
        is_cached: impl FnOnce() -> bool,
    ) -> bool {
        // Under the lock, so that the event cannot pass between the look and the entry.
        let mut waiting = self.0.lock();
        if !is_cached() {
            return false;
        }
        let owner = Arc::downgrade(owner);
        let owners = waiting.entry(name).or_default();
        owners.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&owner));
        owners.push(owner);
        true
    }

    pub fn wake<K: Resource>(&self, event: &CacheEvent<K>) {
        let CacheEvent::Object(change) = event else { return };
        let (Some(gone), None) = (change.before(), change.after()) else { return };
        let owners = self.0.lock().remove(&ObjectName::of(&**gone));
        for owner in owners.iter().flatten().filter_map(Weak::upgrade) {
            owner.wake();
        }
    }
}
