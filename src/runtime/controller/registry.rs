//! Who exists, and who wants which objects.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::Mutex;

use super::triggers::Queue;
use crate::{
    data::{
        change::Change, meta::MetaExt, owner::Owner, selector::Selector,
        selector_index::SelectorIndex,
    },
    runtime::Error,
};

/// The owners of one wiring, as one kind of object sees them: each with its rules `R`, unless they
/// are invalid, and with state `S` that lasts as long as the owner does.
pub(super) struct OwnerRegistry<R, S> {
    members: Mutex<Members<R, S>>,
    pub queue: Arc<Queue>,
}

struct Members<R, S> {
    by_uid: AHashMap<Arc<str>, Member<R, S>>,
    selectors: SelectorIndex<Arc<str>>,
}

struct Member<R, S> {
    owner: Owner,
    rules: Option<Arc<R>>,
    state: Arc<S>,
}

impl<R, S: Default> OwnerRegistry<R, S> {
    pub fn new(queue: Arc<Queue>) -> Self {
        let members = Members { by_uid: AHashMap::new(), selectors: SelectorIndex::new() };
        Self { members: Mutex::new(members), queue }
    }

    /// Keeps up with a change to an owner. One without an identity can do nothing, and is left out.
    pub fn follow<O: Resource + 'static>(
        &self,
        change: &Change<O>,
        dyntype: &O::DynamicType,
        rules_of: impl FnOnce(&O) -> Option<(Selector, R)>,
    ) {
        match change {
            Change::Removed(old) => self.remove(&**old),
            Change::Added(new) | Change::Updated { new, .. } => {
                if let Ok(owner) = Owner::of(&**new, dyntype) {
                    self.enrol(owner, rules_of(new));
                }
            }
        }
    }

    fn enrol(&self, owner: Owner, rules: Option<(Selector, R)>) {
        let (uid, (selector, rules)) = (Arc::<str>::from(owner.uid()), rules.unzip());
        let mut members = self.members.lock();
        match selector {
            Some(selector) => members.selectors.insert(Arc::clone(&uid), owner.scope(), selector),
            None => members.selectors.remove(&uid),
        };
        let state = members.by_uid.get(&uid).map(|it| Arc::clone(&it.state)).unwrap_or_default();
        let old = members.by_uid.insert(uid, Member { owner, rules: rules.map(Arc::new), state });
        // The old rules hold the caller's closures.
        drop(members);
        drop(old);
    }

    fn remove(&self, owner: &impl Resource) {
        let uid = owner.meta().uid().unwrap_or_default();
        let mut members = self.members.lock();
        members.selectors.remove(uid);
        let old = members.by_uid.remove(uid);
        drop(members);
        drop(old);
    }

    pub fn state(&self, owner: &Owner) -> Result<Arc<S>, Error> {
        let state = self.members.lock().by_uid.get(owner.uid()).map(|it| Arc::clone(&it.state));
        state.ok_or_else(|| Error::UnknownOwner(owner.clone()))
    }

    pub fn find(&self, uid: &str) -> Option<(Owner, Arc<S>)> {
        self.members.lock().by_uid.get(uid).map(|it| (it.owner.clone(), Arc::clone(&it.state)))
    }

    pub fn wake(&self, owner: &Owner) {
        self.queue.push(owner.object_name());
    }

    /// Wakes the owners whose selector matches `object` and whose rules `want` it.
    pub fn wake_selecting(&self, object: &impl Resource, want: impl Fn(&R) -> bool) {
        let meta = object.meta();
        let selecting: Vec<_> = {
            let members = self.members.lock();
            let found = members.selectors.matching_metadata(meta);
            let found = found.filter_map(|uid| members.by_uid.get(uid));
            found.filter_map(|it| Some((it.owner.clone(), it.rules.clone()?))).collect()
        };
        for (owner, rules) in selecting {
            if want(&rules) {
                self.wake(&owner);
            }
        }
    }

    pub fn wake_where(&self, concerns: impl Fn(&Owner) -> bool) {
        let members = self.members.lock();
        let owners = members.by_uid.values().map(|member| &member.owner);
        owners.filter(|owner| concerns(owner)).for_each(|owner| self.wake(owner));
    }

    /// Wakes the owners whose reach overlaps `namespace`, which is `None` for all.
    pub fn wake_reaching(&self, namespace: Option<&str>) {
        self.wake_where(|owner| namespace.is_none() || owner.scope().covers(namespace));
    }
}
