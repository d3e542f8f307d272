//! Kinds whose changes concern owners in a way that only the user can tell.

use std::{hash::Hash, sync::Arc};

use kube_runtime::reflector::ObjectRef;

use super::{builder::Wiring, owners::find, triggers::changed};
use crate::{
    index::Index,
    object::{MetaExt, ObjectName, Scope},
    runtime::{
        protocol::decode::Watchable,
        watch::{Watch, cache::CacheEvent},
    },
};

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Wakes the owners that `mapper` gives for an object when that appears, changes or goes, and returns the
    /// index of all such objects. It maps both the old version and the new. A name without a namespace is in
    /// the object's. Needs `list` and `watch` on the kind.
    ///
    /// No owner is reconciled, and no `sync` succeeds, until the watch has listed all of its namespaces.
    pub fn watches<K: Watchable, I: IntoIterator<Item = ObjectRef<O>>>(
        &mut self,
        objects: Watch<K>,
        mapper: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Index<K> {
        let (store, owners) = (Arc::clone(&self.owner_store), self.index().clone());
        let kind = K::kind(&objects.dyntype).into_owned();
        let related = self.add_watch(objects, move |event| match event {
            CacheEvent::Object(change) => {
                for object in change.before().into_iter().chain(change.after()) {
                    for owner in mapper(object) {
                        if let Some(name) = find(&owners, &owner, object.meta().namespace()) {
                            store.queue.push(name, changed(&kind, object.meta()));
                        }
                    }
                }
            }
            CacheEvent::Ready(_) => {
                for owner in owners.list(Scope::All) {
                    store.queue.push(ObjectName::of(&*owner), format_args!("{kind} was listed"));
                }
            }
            CacheEvent::Stub(_) | CacheEvent::Vacated(_) => {}
        });
        self.owners.related.lock().push(Arc::clone(&related) as _);
        related.cache.index.clone()
    }
}
