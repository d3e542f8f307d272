use std::{fmt, time::Instant};

use ahash::AHashMap;
use kube_core::Resource;

use super::OwnerGraph;
use crate::{
    data::{graph::Record, owner::Owner},
    sync::{feeds::Feed, index::WriteError},
};

/// The only way to change the owners of one kind in one scope of an [`OwnerGraph`].
///
/// Each write returns the owners that appeared, got another controller or were forgotten. A status
/// update returns none, and nor does a deletion for as long as it is remembered.
pub struct Writer<K: Resource> {
    pub(super) graph: OwnerGraph,
    pub(super) feed: Feed,
    pub(super) dyntype: K::DynamicType,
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
        Relist { writer: self, listed: AHashMap::new() }
    }

    fn record(&self, object: &K) -> Result<Record, WriteError> {
        WriteError::check(object, self.feed.scope())?;
        Ok(Record::of(object, &self.dyntype)?)
    }

    /// Takes the lock once for each record, so that a long list never stalls readers.
    fn write(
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
    listed: AHashMap<Owner, Record>,
}

impl<K: Resource + 'static> Relist<'_, K> {
    /// Adds an owner to the list.
    ///
    /// # Errors
    /// As for [`Writer::apply`]. The relist stays usable.
    pub fn apply(&mut self, object: &K) -> Result<(), WriteError> {
        let listed = self.writer.record(object)?;
        // Sharing the stored record's text keeps a relist from doubling the graph.
        let graph = self.writer.graph.graph.read();
        let record = graph.stored(&listed).filter(|&stored| *stored == listed).cloned();
        drop(graph);
        let record = record.unwrap_or(listed);
        self.listed.insert(record.identity().clone(), record);
        Ok(())
    }

    /// Applies the listed owners, deletes the rest, and counts the writer as ready. Readers see
    /// this happen one owner at a time, as they would a watch's events.
    pub fn commit(self) -> Vec<Owner> {
        let Self { writer, listed } = self;
        let (group, kind) = (K::group(&writer.dyntype), K::kind(&writer.dyntype));
        let (group, kind) = (group.into_owned(), kind.into_owned());
        // First, so that an owner now listed under another API version is not taken for vanished.
        let mut changed = writer.write(listed.values().cloned(), []);
        // In upgradable mode, no other writer can queue behind this scan and hold readers up.
        let graph = writer.graph.graph.upgradable_read();
        let stored = graph.live(&group, &kind, writer.feed.scope()).into_iter();
        let vanished: Vec<Record> =
            stored.filter(|record| !listed.contains_key(record.identity())).cloned().collect();
        drop(graph);
        changed.extend(writer.write([], vanished));
        writer.feed.mark_listed();
        changed
    }
}

impl<K: Resource> fmt::Debug for Relist<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relist").field("len", &self.listed.len()).finish_non_exhaustive()
    }
}
