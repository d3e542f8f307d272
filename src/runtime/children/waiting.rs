//! The owners that wait for a name which someone else holds.

use std::sync::{Arc, Weak};

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::Mutex;

use crate::{
    index::Change,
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
        let gone = match event {
            CacheEvent::Object(Change::Removed(gone)) => Some(ObjectName::of(&**gone)),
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
