//! What the server has shown of cached objects, so that an unchanged object is not read again.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use crate::{loan::reading::ServerReading, object::MetaExt, runtime::watch::cache::Cache};

#[derive(Default)]
pub(super) struct ServerReadings(Mutex<AHashMap<String, Arc<ServerReading>>>);

impl ServerReadings {
    pub fn get(&self, object: &ObjectMeta) -> Option<Arc<ServerReading>> {
        let reading = self.0.lock().get(object.uid()?).cloned();
        reading.filter(|reading| reading.still_holds(object))
    }

    pub fn note<K: Resource>(
        &self,
        cache: &Cache<K>,
        uid: &str,
        mut reading: ServerReading,
    ) -> Arc<ServerReading> {
        if let Some(earlier) = self.forget(uid) {
            reading.absorb(&earlier);
        }
        let reading = Arc::new(reading);
        let _replaced = self.0.lock().insert(uid.to_owned(), Arc::clone(&reading));
        // If the object's deletion has been announced already, nothing else would remove this entry.
        if !cache.has(uid) {
            self.forget(uid);
        }
        reading
    }

    pub fn forget(&self, uid: &str) -> Option<Arc<ServerReading>> {
        self.0.lock().remove(uid)
    }
}
