//! From changes to the owners that should reconcile.

use std::{collections::VecDeque, hash::Hash, sync::Arc, task::Poll};

use ahash::AHashSet;
use futures::{Stream, StreamExt, stream};
use kube_core::{ObjectMeta, Resource};
use kube_runtime::reflector::{ObjectRef, Store};

use crate::{
    data::{
        change::Change, meta::MetaExt, owner::Owner, scope::Scope, selector::Selector,
        selector_index::SelectorIndex,
    },
    rules::loan::{self, RECORD_KEY, mark::Mark},
};

/// Changes that are already waiting are handled together, with one pass over the owners. A burst
/// may be as long as there are owners, and at least this long.
const MIN_BURST: usize = 1024;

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
    wake(
        changes,
        Finder { owners, dyntype, selector_of, held_by: |object| Ok(Owner::controller_of(object)) },
    )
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
    wake(changes, Finder { owners: holders, dyntype, selector_of, held_by: loan::holder })
}

fn wake<K, O, E>(
    changes: impl Stream<Item = Result<Change<K>, E>>,
    finder: Finder<K, O, impl Fn(&O) -> Option<Selector>>,
) -> impl Stream<Item = Result<ObjectRef<O>, E>>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
{
    let (mut changes, mut output) = (Box::pin(changes.fuse()), VecDeque::new());
    stream::poll_fn(move |context| {
        if output.is_empty() {
            let (mut burst, limit) = (Vec::new(), MIN_BURST.max(finder.owners.len()));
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

struct Finder<K, O: Resource<DynamicType: Eq + Hash> + 'static, S> {
    owners: Store<O>,
    dyntype: O::DynamicType,
    selector_of: S,
    held_by: fn(&K) -> Result<Option<Owner>, loan::Error>,
}

impl<K, O, S> Finder<K, O, S>
where
    K: Resource,
    O: Resource<DynamicType: Clone + Eq + Hash> + Clone,
    S: Fn(&O) -> Option<Selector>,
{
    /// Each owner that any of `changes` concerns, once.
    fn concerned(&self, changes: &[Change<K>]) -> Vec<ObjectRef<O>> {
        let (mut owners, mut on_offer, mut unreadable) = (Vec::new(), Vec::new(), Vec::new());
        for change in changes {
            let [old, new] = [change.before(), change.after()].map(|it| it.map(Arc::as_ref));
            let is_relabelled = old.map(|it| &it.meta().labels) != new.map(|it| &it.meta().labels);
            let [old_record, new_record] = [old, new].map(|it| it?.meta().annotation(RECORD_KEY));
            let mut was_held = false;
            for (object, is_new) in [(old, false), (new, true)] {
                match object.map(|object| (object.meta(), (self.held_by)(object))) {
                    Some((_, Ok(Some(holder)))) => {
                        owners.extend(self.find(&holder));
                        was_held = true;
                    }
                    Some((meta, Ok(None))) if is_new && (was_held || is_relabelled) => {
                        on_offer.push(meta)
                    }
                    Some((meta, Err(_))) if is_relabelled || old_record != new_record => {
                        on_offer.push(meta);
                        unreadable.push(meta);
                    }
                    _ => {}
                }
            }
        }
        if !on_offer.is_empty() {
            let all = self.owners.state();
            owners.extend(self.selecting(&all, &on_offer));
            owners.extend(mentioned(all, &unreadable));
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

    fn selecting(&self, owners: &[Arc<O>], objects: &[&ObjectMeta]) -> Vec<Arc<O>> {
        let namespaces: AHashSet<_> = objects.iter().map(|meta| meta.namespace()).collect();
        let mut selectors = SelectorIndex::new();
        for (number, owner) in owners.iter().enumerate() {
            let namespace = owner.meta().namespace();
            if (namespace.is_none() || namespaces.contains(&namespace))
                && let Some(selector) = (self.selector_of)(owner)
            {
                selectors.insert(number, Scope::of(namespace), selector);
            }
        }
        let mut found = Vec::new();
        for meta in objects {
            // An owner that has been found need not be matched again.
            for number in Vec::from_iter(selectors.matching_metadata(meta).copied()) {
                selectors.remove(&number);
                found.push(Arc::clone(&owners[number]));
            }
        }
        found
    }
}

/// The holders whose UID is in the mark or the record of any of `objects`.
fn mentioned<O: Resource>(mut holders: Vec<Arc<O>>, objects: &[&ObjectMeta]) -> Vec<Arc<O>> {
    let mut words = AHashSet::new();
    for meta in objects {
        words.extend(Mark::of(meta).map(|mark| mark.holder));
        words.extend(meta.annotation(RECORD_KEY).into_iter().flat_map(|text| text.split('"')));
    }
    holders.retain(|holder| holder.meta().uid().is_some_and(|uid| words.contains(uid)));
    holders
}
