use std::{fmt, time::Instant};

use ahash::AHashMap;
use kube_core::Resource;

use super::{OwnerGraph, table::Record};
use crate::{health::feeds::Feed, index::WriteError, object::Owner};

/// The only way to change the owners of one kind in one scope of an [`OwnerGraph`].
///
/// Each write returns the owners that appeared, got another controller or were forgotten. A status
/// update returns none, and nor does a deletion for as long as it is remembered.
pub struct Writer<K: Resource> {
    pub(super) graph: OwnerGraph,
    pub(crate) feed: Feed,
    pub(crate) dyntype: K::DynamicType,
}

impl<K: Resource + 'static> Writer<K> {
    /// Notes the identity and controller of `object`.
    ///
    /// # Errors
    /// If its identity is incomplete, or it is outside this writer's scope.
    pub fn apply(&mut self, object: &K) -> Result<Vec<Owner>, WriteError> {
        Ok(self.write([self.record(object)?], []))
    }

    /// Notes that `object` is deleted. Chains pass through it until its retention ends.
    ///
    /// # Errors
    /// If its identity is incomplete, or it is outside this writer's scope.
    pub fn delete(&mut self, object: &K) -> Result<Vec<Owner>, WriteError> {
        Ok(self.write([], [self.record(object)?]))
    }

    /// Starts replacing this writer's owners with a fresh list.
    pub fn relist(&mut self) -> Relist<'_, K> {
        Relist::new(self)
    }

    pub(super) fn record(&self, object: &K) -> Result<Record, WriteError> {
        WriteError::check(object, self.feed.scope())?;
        Ok(Record::of(object, &self.dyntype)?)
    }

    /// Takes the lock once for each record, so that a long list never stalls readers.
    pub(super) fn write(
        &mut self,
        live: impl IntoIterator<Item = Record>,
        deleted: impl IntoIterator<Item = Record>,
    ) -> Vec<Owner> {
        let (graph, now) = (&self.graph.graph, Instant::now());
        let mut changed = Vec::new();
        for record in live {
            let owner = record.identity().clone();
            changed.extend(graph.write().apply(record).then_some(owner));
        }
        for record in deleted {
            let owner = record.identity().clone();
            changed.extend(graph.write().delete(record, now).then_some(owner));
        }
        changed.extend(self.graph.forget_expired());
        self.feed.count_changes(changed.len());
        changed
    }
}

impl<K: Resource> fmt::Debug for Writer<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("scope", &self.feed).finish_non_exhaustive()
    }
}

/// A fresh list of a writer's owners. Nothing changes if it is dropped.
#[must_use = "a relist changes nothing until it is committed"]
pub struct Relist<'a, K: Resource> {
    writer: &'a mut Writer<K>,
    listed: Listed,
}

impl<'a, K: Resource + 'static> Relist<'a, K> {
    pub(super) fn new(writer: &'a mut Writer<K>) -> Self {
        Self { writer, listed: Listed::new() }
    }

    /// Adds an owner to the list.
    ///
    /// # Errors
    /// As for [`Writer::apply`]. The relist stays usable.
    pub fn apply(&mut self, object: &K) -> Result<(), WriteError> {
        self.writer.stage(&mut self.listed, object)
    }

    /// Applies the listed owners, deletes the rest, and counts the writer as ready. Readers see
    /// this happen one owner at a time, as they would a watch's events.
    pub fn commit(self) -> Vec<Owner> {
        self.writer.commit(self.listed)
    }
}

pub(crate) type Listed = AHashMap<Owner, Record>;

// Apart from `Relist`, so that a stream can own both the writer and the list that it is staging.
impl<K: Resource + 'static> Writer<K> {
    pub(crate) fn stage(&self, listed: &mut Listed, object: &K) -> Result<(), WriteError> {
        let record = self.record(object)?;
        // Sharing the stored record's text keeps a relist from doubling the graph.
        let stored = self.graph.graph.read().stored(&record).cloned();
        let record = stored.filter(|stored| *stored == record).unwrap_or(record);
        listed.insert(record.identity().clone(), record);
        Ok(())
    }

    pub(crate) fn commit(&mut self, listed: Listed) -> Vec<Owner> {
        // First, so that an owner now listed under another API version is not taken for vanished.
        let mut changed = self.write(listed.values().cloned(), []);
        let vanished = self.unlisted(&listed);
        changed.extend(self.write([], vanished));
        self.feed.mark_listed();
        changed
    }

    fn unlisted(&self, listed: &Listed) -> Vec<Record> {
        let (group, kind) = (K::group(&self.dyntype), K::kind(&self.dyntype));
        // In upgradable mode, no other writer can queue behind this scan and hold readers up.
        let graph = self.graph.graph.upgradable_read();
        let stored = graph.live(&group, &kind, self.feed.scope()).into_iter();
        stored.filter(|record| !listed.contains_key(record.identity())).cloned().collect()
    }
}

impl<K: Resource> fmt::Debug for Relist<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relist").field("len", &self.listed.len()).finish_non_exhaustive()
    }
}
