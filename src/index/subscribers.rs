//! Routes each change to an index to the [`Mailbox`] of every subscription that it concerns. A
//! writer does that before the next write begins, so each mailbox has the changes in order.

use std::{mem, sync::Arc, task::Waker};

use educe::Educe;
use indexmap::{
    IndexMap,
    map::{RawEntryApiV1, raw_entry_v1::RawEntryMut},
};
use kube_core::Resource;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    Change,
    subset::{Members, Subset},
    table::{name_fingerprint, uid_fingerprint},
};
use crate::{
    collections::{Catalog, Fingerprint, Fingerprints, Id},
    object::{MetaExt, Scope},
    selector::SelectorIndex,
};

/// The changes that a subscriber has not taken yet, as `[before, after]` with at least one `Some`.
/// Unless the mailbox `is_unmerged`, entries are hashed by object name, so a merge copies no name.
pub(super) type Pending<K> = IndexMap<[Option<Arc<K>>; 2], (), ahash::RandomState>;

/// The queue between the writers and one `Subscription`.
#[derive(Educe)]
#[educe(Default)]
pub(super) struct Mailbox<K> {
    pub pending: Pending<K>,
    /// Whether each change gets its own entry, and is not merged with others to the same object.
    pub is_unmerged: bool,
    pub waker: Option<Waker>,
    /// Whether the index has been dropped.
    pub is_closed: bool,
}

struct Subscriber<K> {
    subset: Subset,
    mailbox: Arc<Mutex<Mailbox<K>>>,
}

/// All subscriptions of one index, indexed so that a write visits only those it may concern.
#[derive(Educe)]
#[educe(Default)]
pub(super) struct Subscribers<K> {
    /// Every subscriber, listed under its scope, name or controller UID unless it only selects.
    catalog: Catalog<Subscriber<K>>,
    selectors: SelectorIndex<Id>,
}

impl<K> Subscribers<K> {
    pub fn add(&mut self, subset: Subset, mailbox: Arc<Mutex<Mailbox<K>>>) -> Id {
        let (key, selector) = match &subset.0 {
            Members::All { .. } => (Some(Fingerprint::of(subset.scope())), None),
            Members::Named(name) => (Some(name_fingerprint(name.namespace(), name.name())), None),
            Members::Selected { selector, .. } => (None, Some(selector)),
            Members::Children(owner, selector) => {
                (Some(uid_fingerprint(owner.uid())), selector.as_ref())
            }
        };
        if let Some(selector) = selector {
            self.selectors.insert(self.catalog.next_id(), subset.scope(), selector.clone());
        }
        self.catalog.insert(Subscriber { subset, mailbox }, &mut Fingerprints::from_iter(key))
    }

    pub fn remove(&mut self, id: Id) {
        self.selectors.remove(&id);
        self.catalog.remove(id);
    }
}

impl<K: Resource> Subscribers<K> {
    /// Queues `changes`, and returns the wakers to call once the writer's lock is released. No
    /// object is freed here, because `changes` still holds each version that a merge drops.
    pub fn publish(&self, changes: &[Change<K>]) -> Vec<Waker> {
        let mut wakers = Vec::new();
        if self.catalog.len() > 0 {
            changes.iter().for_each(|change| self.publish_one(change, &mut wakers));
        }
        wakers
    }

    fn publish_one(&self, change: &Change<K>, wakers: &mut Vec<Waker>) {
        let (Change::Added(object) | Change::Updated { new: object, .. } | Change::Removed(object)) =
            change;
        let (namespace, name) = (object.meta().namespace(), object.meta().name());
        let fingerprint = name_fingerprint(namespace, name.unwrap_or_default());
        let versions = [change.before(), change.after()];

        // Gather every subscriber that might match. `contains` checks each one below.
        let mut ids = SmallVec::<[Id; 8]>::new();
        for key in [fingerprint, Fingerprint::of(Scope::All), Fingerprint::of(Scope::of(namespace))]
        {
            ids.extend(self.catalog.listed(key));
        }
        for version in versions.into_iter().flatten().map(|version| version.meta()) {
            if let Some(controller) = version.controller() {
                ids.extend(self.catalog.listed(uid_fingerprint(&controller.uid)));
            }
            if !self.selectors.is_empty() {
                ids.extend(self.selectors.matching_metadata(version).copied());
            }
        }
        ids.sort_unstable();
        ids.dedup();

        let has_this_name = |entry: &[Option<Arc<K>>; 2]| {
            let mut metadata = entry.iter().flatten().map(|version| version.meta());
            metadata.any(|meta| meta.name() == name && meta.namespace() == namespace)
        };
        for id in ids {
            let Subscriber { subset, mailbox } = &self.catalog[id];
            let before = versions[0].filter(|version| subset.contains(version.meta()));
            let after = versions[1].filter(|version| subset.contains(version.meta()));
            if before.is_none() && after.is_none() {
                continue;
            }
            let mut mailbox = mailbox.lock();
            let Mailbox { pending, is_unmerged, .. } = &mut *mailbox;
            // Unmerged versions of one object would all collide under the hash of its name.
            let key = if *is_unmerged { Fingerprint::of(pending.len()) } else { fingerprint };
            let hash = key.table_hash();
            let is_merged_with = |entry: &_| !*is_unmerged && has_this_name(entry);
            match pending.raw_entry_mut_v1().from_hash(hash, is_merged_with) {
                RawEntryMut::Vacant(entry) => {
                    entry.insert_hashed_nocheck(hash, [before.cloned(), after.cloned()], ());
                }
                // The object came and went before the subscriber saw it.
                RawEntryMut::Occupied(entry) if entry.key()[0].is_none() && after.is_none() => {
                    entry.swap_remove();
                }
                RawEntryMut::Occupied(mut entry) => entry.key_mut()[1] = after.cloned(),
            }
            if let Some(waker) = mailbox.waker.take() {
                wakers.push(waker);
            }
        }
    }
}

impl<K> Drop for Subscribers<K> {
    fn drop(&mut self) {
        for subscriber in mem::take(&mut self.catalog).into_values() {
            let mut mailbox = subscriber.mailbox.lock();
            mailbox.is_closed = true;
            let waker = mailbox.waker.take();
            drop(mailbox);
            if let Some(waker) = waker {
                waker.wake();
            }
        }
    }
}
