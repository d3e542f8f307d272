//! The data structure behind an `OwnerGraph`, without its lock.

use std::{collections::BTreeMap, num::NonZeroU64, time::Instant};

use ahash::AHashSet;

use super::Record;
use crate::{
    collections::{Catalog, Fingerprint, Fingerprints, Id, IdTable},
    object::{Owner, Scope, owner::are_identical},
};

#[derive(Default)]
pub(crate) struct Graph {
    by_uid: IdTable,
    /// Each entry is listed under its controller's UID, and under its kind and namespace.
    entries: Catalog<Entry>,
    /// The deleted owners that are still remembered, oldest first.
    deletions: BTreeMap<NonZeroU64, (Id, Instant)>,
}

struct Entry {
    record: Record,
    /// The entry's key in `Graph::deletions`, if the owner has been deleted.
    deletion: Option<NonZeroU64>,
}

#[derive(Hash)]
enum Key<'a> {
    Controller { uid: &'a str },
    Place { kind: &'a str, namespace: Option<&'a str> },
}

impl Graph {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns the record of the owner that `reference` points to.
    #[inline]
    pub fn resolve(&self, reference: &Owner) -> Option<&Record> {
        let mut records = self.with_uid(reference).map(|id| &self.entries[id].record);
        records.find(|record| record.is_named_by(reference))
    }

    /// Returns the stored record with the same identity as `record`.
    pub fn stored(&self, record: &Record) -> Option<&Record> {
        self.find(&record.identity).map(|id| &self.entries[id].record)
    }

    /// The owners of one kind in `scope` that have not been deleted.
    pub fn live(&self, group: &str, kind: &str, scope: Scope<'_>) -> Vec<&Record> {
        let entries: Vec<&Entry> = match scope.namespace() {
            None => self.entries.iter().map(|(_, entry)| entry).collect(),
            namespace => self.listed(Key::Place { kind, namespace }).collect(),
        };
        let live = entries.into_iter().filter(|entry| entry.deletion.is_none());
        live.map(|entry| &entry.record)
            .filter(|Record { identity, .. }| {
                (identity.group(), identity.kind()) == (group, kind)
                    && scope.covers(identity.namespace())
            })
            .collect()
    }

    /// Returns the owners in `pending` and all of their descendants, each once.
    pub fn subtrees<'a>(&'a self, mut pending: Vec<&'a Owner>) -> Vec<Owner> {
        let (mut seen, mut found) = (AHashSet::new(), Vec::new());
        while let Some(owner) = pending.pop() {
            if seen.insert((owner.namespace(), owner.key())) {
                found.push(owner.clone());
                let listed = self.listed(Key::Controller { uid: owner.uid() });
                pending.extend(listed.filter_map(|Entry { record, .. }| {
                    let reference = record.controller.as_ref()?;
                    owner.fits(reference.namespace(), reference.key()).then_some(&record.identity)
                }));
            }
        }
        // A cluster-scoped owner can also appear with a child's namespace. Drop that duplicate.
        found.retain(|owner| owner.namespace().is_none() || !seen.contains(&(None, owner.key())));
        found
    }

    /// Stores a live owner, and says whether its record is new or different.
    pub fn apply(&mut self, record: Record) -> bool {
        let (id, changed) = self.store(record);
        if let Some(deletion) = self.entries[id].deletion.take() {
            self.deletions.remove(&deletion);
        }
        changed
    }

    /// Stores the last state of a deleted owner, and says whether its record is new or different.
    pub fn delete(&mut self, record: Record, now: Instant) -> bool {
        let (id, changed) = self.store(record);
        self.entries[id].deletion.get_or_insert_with(|| {
            let last = self.deletions.last_key_value();
            let deletion = last.map_or(NonZeroU64::MIN, |(last, _)| last.saturating_add(1));
            self.deletions.insert(deletion, (id, now));
            deletion
        });
        changed
    }

    /// The number of deleted owners that are remembered, and when the oldest was deleted.
    pub fn oldest_deletion(&self) -> Option<(usize, Instant)> {
        self.deletions.first_key_value().map(|(_, &(_, at))| (self.deletions.len(), at))
    }

    pub fn forget_oldest(&mut self) -> Option<Owner> {
        let (_, (id, _)) = self.deletions.pop_first()?;
        let identity = self.entries.remove(id).record.identity;
        self.by_uid.remove(Fingerprint::of(identity.uid()), id);
        Some(identity)
    }

    pub fn is_sparse(&self) -> bool {
        self.entries.is_sparse()
    }

    /// A copy that holds no more memory than its contents need.
    pub fn compacted(&self) -> Self {
        let mut graph = Self::default();
        for (_, entry) in self.entries.iter() {
            graph.apply(entry.record.clone());
        }
        for &(id, at) in self.deletions.values() {
            graph.delete(self.entries[id].record.clone(), at);
        }
        graph
    }

    /// Inserts or replaces `record`. Returns its id, and whether anything changed.
    fn store(&mut self, mut record: Record) -> (Id, bool) {
        let id = self.find(&record.identity);
        if let Some(id) = id.filter(|&id| self.entries[id].record == record) {
            return (id, false);
        }
        let (kind, namespace) = (record.identity.kind(), record.identity.namespace());
        let mut keys = Fingerprints::from_elem(Fingerprint::of(Key::Place { kind, namespace }), 1);
        if let Some(controller) = &mut record.controller {
            keys.push(Fingerprint::of(Key::Controller { uid: controller.uid() }));
            // A Deployment's ReplicaSets all refer to it, so they can share one `Owner` allocation.
            let sibling = self.listed(Key::Controller { uid: controller.uid() }).next();
            let shared = sibling.and_then(|sibling| sibling.record.controller.as_ref());
            if let Some(shared) = shared.filter(|_| are_identical(shared, Some(controller))) {
                *controller = shared.clone();
            }
        }
        if let Some(id) = id {
            self.entries[id].record = record;
            self.entries.refile(id, &mut keys);
            return (id, true);
        }
        let uid = Fingerprint::of(record.identity.uid());
        let id = self.entries.insert(Entry { record, deletion: None }, &mut keys);
        self.by_uid.insert(uid, id);
        (id, true)
    }

    fn find(&self, identity: &Owner) -> Option<Id> {
        self.with_uid(identity).find(|&id| self.entries[id].record.identity == *identity)
    }

    #[inline]
    fn with_uid(&self, owner: &Owner) -> impl Iterator<Item = Id> + use<'_> {
        self.by_uid.get(Fingerprint::of(owner.uid()))
    }

    fn listed(&self, key: Key<'_>) -> impl Iterator<Item = &Entry> + use<'_> {
        self.entries.listed(Fingerprint::of(key)).map(|id| &self.entries[id])
    }
}
