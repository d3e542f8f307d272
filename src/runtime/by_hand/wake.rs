//! From changes to the owners that should reconcile.

use std::{collections::VecDeque, hash::Hash, sync::Arc, task::Poll};

use ahash::AHashSet;
use futures::{Stream, StreamExt, stream};
use kube_core::Resource;
use kube_runtime::reflector::{ObjectRef, Store};

use crate::{
    data::{
        change::Change,
        meta::{MetaExt, ObjectName},
        owner::Owner,
        scope::Scope,
        selector::Selector,
    },
    runtime::wake::{
        parties::{Bond, Party, Versions},
        registry::Registry,
    },
};

/// Changes that are already waiting are handled together, with one pass over the owners. A burst
/// may be as long as there are owners, and at least this long.
const MIN_BURST: usize = 1024;

/// For each change, yields the object's former controller and its present one, if they are among
/// `owners`. For an orphan that is new, newly orphaned or relabelled, it yields the owners whose
/// selector matches. Errors pass through.
///
/// It does not know your rules. If a change to an orphan's status can make it pass one of their
/// filters, nobody is woken for that.
///
/// [`Wiring`](crate::runtime::Wiring) does this and the steps around it.
///
/// Unlike `Controller::owns`, this wakes a reconciler only after the index has the change. Hand the
/// stream to kube's `applier`, or, without its errors, to `Controller::reconcile_on`.
///
/// An owner that has not reached the store yet is skipped, since its own arrival reconciles it.
/// A `Store` does not say what changed in it, so finding adopters takes one pass over it for each
/// burst of changes. A first list costs about one step for each owner and each orphan.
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
    wake(changes, Finder { owners, dyntype, selector_of, bond: Bond::Control })
}

/// Like [`wake_owners`], for [loans](crate::loan): the holder takes the place of the controller.
/// A record that is damaged, lost, mended or removed wakes the holders that it could belong to.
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
    wake(changes, Finder { owners: holders, dyntype, selector_of, bond: Bond::Loan })
}

fn wake<K, O, E>(
    changes: impl Stream<Item = Result<Change<K>, E>>,
    finder: Finder<O, impl Fn(&O) -> Option<Selector>>,
) -> impl Stream<Item = Result<ObjectRef<O>, E>>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
{
    let mut changes = Box::pin(changes.fuse());
    let mut output = VecDeque::new();
    stream::poll_fn(move |context| {
        if output.is_empty() {
            let mut burst = Vec::new();
            let limit = MIN_BURST.max(finder.owners.len());
            while burst.len() + output.len() < limit
                && let Poll::Ready(Some(item)) = changes.poll_next_unpin(context)
            {
                match item {
                    Ok(change) => burst.push(change),
                    Err(error) => output.push_back(Err(error)),
                }
            }
            let is_cut_short = burst.len() + output.len() == limit;
            output.extend(finder.concerned(&burst).into_iter().map(Ok));
            if is_cut_short {
                // More may be waiting, but other tasks get their turn first.
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        match output.pop_front() {
            None if !changes.is_done() => Poll::Pending,
            next => Poll::Ready(next),
        }
    })
}

struct Finder<O: Resource<DynamicType: Eq + Hash> + 'static, S> {
    owners: Store<O>,
    dyntype: O::DynamicType,
    selector_of: S,
    bond: Bond,
}

impl<O, S> Finder<O, S>
where
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
    S: Fn(&O) -> Option<Selector>,
{
    /// Each owner that any of `changes` concerns, once.
    fn concerned<K: Resource>(&self, changes: &[Change<K>]) -> Vec<ObjectRef<O>> {
        let mut owners = Vec::new();
        let mut registry = None;
        for versions in changes.iter().map(Versions::of) {
            for party in versions.parties(self.bond) {
                if let Party::Holder(holder) = &party {
                    owners.extend(self.find(holder));
                } else if versions.is_news() {
                    let registry = registry.get_or_insert_with(|| self.registry_for(changes));
                    // An owner that has been found need not be matched again.
                    for owner in Vec::from_iter(registry.find(&party).into_iter().cloned()) {
                        registry.remove(&key(&*owner));
                        owners.push(owner);
                    }
                }
            }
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

    /// The owners that reach any of `changes`.
    fn registry_for<K: Resource>(&self, changes: &[Change<K>]) -> Registry<Arc<O>> {
        let objects = changes.iter().filter_map(|change| change.after().or(change.before()));
        let namespaces: AHashSet<_> = objects.map(|object| object.meta().namespace()).collect();
        let mut registry = Registry::new();
        for owner in self.owners.state() {
            let namespace = owner.meta().namespace();
            if namespace.is_none() || namespaces.contains(&namespace) {
                let selector = (self.selector_of)(&owner);
                registry.insert(&key(&*owner), Scope::of(namespace), selector, Arc::clone(&owner));
            }
        }
        registry
    }
}

/// An owner made by hand may have no UID.
fn key(owner: &impl Resource) -> String {
    owner.meta().uid.clone().unwrap_or_else(|| ObjectName::of(owner).to_string())
}
