use std::{fmt, time::Instant};

use kube_core::Resource;

use super::{OwnerGraph, Relist, record::Record};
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
