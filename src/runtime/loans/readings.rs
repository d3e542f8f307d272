//! What visits have seen of cached objects, so that an unchanged object is not read again.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use crate::{index::Index, loan::reading::Glance, object::MetaExt};

#[derive(Default)]
pub(super) struct Glances(Mutex<AHashMap<String, Arc<Glance>>>);

impl Glances {
    pub fn get(&self, object: &ObjectMeta) -> Option<Arc<Glance>> {
        let glance = self.0.lock().get(object.uid()?).cloned();
        glance.filter(|glance| glance.still_holds(object))
    }

    pub fn note<K: Resource>(
        &self,
        index: &Index<K>,
        uid: &str,
        mut glance: Glance,
    ) -> Arc<Glance> {
        if let Some(earlier) = self.forget(uid) {
            glance.absorb(&earlier);
        }
        let glance = Arc::new(glance);
        let _replaced = self.0.lock().insert(uid.to_owned(), Arc::clone(&glance));
        // If the object's deletion has been announced already, nothing else would remove this entry.
        if index.by_uid(uid).is_none() {
            self.forget(uid);
        }
        glance
    }

    pub fn forget(&self, uid: &str) -> Option<Arc<Glance>> {
        self.0.lock().remove(uid)
    }
}
