//! From changes to the owners that should reconcile.

use std::{hash::Hash, sync::Arc};

use ahash::{AHashMap, AHashSet};
use futures::{Stream, StreamExt, stream};
use kube_core::Resource;
use kube_runtime::reflector::{ObjectRef, Store};

use crate::{
    data::{change::Change, meta::MetaExt, owner::Owner, selector::Selector},
    rules::loan,
};

/// Changes that are already waiting are handled together, with one pass over the owners.
const BATCH: usize = 1024;

/// For each change, yields the object's former controller and its present one, if they are among
/// `owners`. For an orphan that is new, newly orphaned or relabelled, it yields the owners whose
/// selector matches. Errors pass through.
///
/// [`Wiring`](super::Wiring) does this and the steps around it.
///
/// Unlike `Controller::owns`, this wakes a reconciler only after the index has the change. Hand the
/// stream to kube's `applier`, or, without its errors, to `Controller::reconcile_on`.
///
/// An owner that has not reached the store yet is skipped, since its own arrival reconciles it.
/// Finding adopters takes one pass over the store for each burst of up to 1,024 changes.
pub fn wake_owners<K, O, E>(
    changes: impl Stream<Item = Result<Change<K>, E>>,
    owners: Store<O>,
    dyntype: O::DynamicType,
    selector_of: impl Fn(&O) -> Option<Selector>,
) -> impl Stream<Item = Result<ObjectRef<O>, E>>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
{
    wake(changes, Alarm { owners, dyntype, selector_of, held_by: Owner::controller_of })
}

/// Like [`wake_owners`], for [loans](crate::loan): the holder takes the place of the controller.
pub fn wake_holders<K, O, E>(
    changes: impl Stream<Item = Result<Change<K>, E>>,
    holders: Store<O>,
    dyntype: O::DynamicType,
    selector_of: impl Fn(&O) -> Option<Selector>,
) -> impl Stream<Item = Result<ObjectRef<O>, E>>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
{
    let held_by = |object: &K| loan::holder(object).ok().flatten();
    wake(changes, Alarm { owners: holders, dyntype, selector_of, held_by })
}

fn wake<K, O, E>(
    changes: impl Stream<Item = Result<Change<K>, E>>,
    alarm: Alarm<K, O, impl Fn(&O) -> Option<Selector>>,
) -> impl Stream<Item = Result<ObjectRef<O>, E>>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
{
    changes.ready_chunks(BATCH).flat_map(move |batch| {
        let (mut changes, mut output) = (Vec::new(), Vec::new());
        for item in batch {
            match item {
                Ok(change) => changes.push(change),
                Err(error) => output.push(Err(error)),
            }
        }
        output.extend(alarm.concerned(&changes).into_iter().map(Ok));
        stream::iter(output)
    })
}

struct Alarm<K, O: Resource<DynamicType: Eq + Hash> + 'static, S> {
    owners: Store<O>,
    dyntype: O::DynamicType,
    selector_of: S,
    held_by: fn(&K) -> Option<Owner>,
}

impl<K, O, S> Alarm<K, O, S>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
    S: Fn(&O) -> Option<Selector>,
{
    /// Each owner that any of `changes` concerns, once.
    fn concerned(&self, changes: &[Change<K>]) -> Vec<ObjectRef<O>> {
        let mut owners = Vec::new();
        let mut on_offer = AHashMap::<Option<&str>, Vec<&K>>::new();
        for change in changes {
            let [old, new] = [change.before(), change.after()].map(|it| it.map(Arc::as_ref));
            let [was_held, is_held] = [old, new].map(|object| object.and_then(self.held_by));
            owners.extend([&was_held, &is_held].into_iter().flatten().flat_map(|it| self.find(it)));

            let is_news = |new: &&K| {
                was_held.is_some() || old.is_none_or(|old| old.meta().labels != new.meta().labels)
            };
            if let Some(free) = new.filter(|_| is_held.is_none()).filter(is_news) {
                on_offer.entry(free.meta().namespace()).or_default().push(free);
            }
        }
        if !on_offer.is_empty() {
            owners.extend(self.owners.state().into_iter().filter(|it| self.wants(it, &on_offer)));
        }
        let mut seen = AHashSet::new();
        owners.retain(|owner| seen.insert(Arc::as_ptr(owner)));
        owners.iter().map(|it| ObjectRef::from_obj_with(&**it, self.dyntype.clone())).collect()
    }

    fn find(&self, named: &Owner) -> Option<Arc<O>> {
        if named.kind() != O::kind(&self.dyntype) {
            return None;
        }
        // The store falls back to a cluster-scoped owner of that name.
        let mut key = ObjectRef::new_with(named.name(), self.dyntype.clone());
        key.namespace = named.namespace().map(str::to_owned);
        self.owners.get(&key).filter(|owner| owner.meta().uid() == Some(named.uid()))
    }

    fn wants(&self, owner: &O, on_offer: &AHashMap<Option<&str>, Vec<&K>>) -> bool {
        let in_reach: Vec<&Vec<&K>> = match owner.meta().namespace() {
            None => on_offer.values().collect(),
            namespace => on_offer.get(&namespace).into_iter().collect(),
        };
        !in_reach.is_empty()
            && (self.selector_of)(owner).is_some_and(|selector| {
                in_reach.into_iter().flatten().any(|&object| selector.matches(object))
            })
    }
}
