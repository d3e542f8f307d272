//! The latest glance at each cached object that has had one.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use crate::{data::meta::MetaExt, rules::loan::glance::Glance, sync::index::Index};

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
        self.forget(uid).inspect(|earlier| glance.absorb(earlier));
        let glance = Arc::new(glance);
        let _replaced = self.0.lock().insert(uid.to_owned(), Arc::clone(&glance));
        // Its deletion may have been announced already.
        if index.by_uid(uid).is_none() {
            self.forget(uid);
        }
        glance
    }

    pub fn forget(&self, uid: &str) -> Option<Arc<Glance>> {
        self.0.lock().remove(uid)
    }
}
