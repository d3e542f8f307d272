//! [`OwnerGraph`]: a thread-safe cache of who controls whom, and the writers that feed it.

use std::{fmt, sync::Arc, time::Instant};

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::{RwLock, RwLockUpgradableReadGuard};

use super::{
    chain::{Chain, Record},
    table::Graph,
};
use crate::{
    collections::Retention,
    health::{
        Health,
        feeds::{Feed, Feeds, NotReady, ScopeTaken},
        registry::{FeedKey, ListState},
    },
    index::{Index, Objects, WriteError},
    object::{Owner, Scope},
};

/// Stores the identity and the controller of owners of any kind, and no other fields. Clones are
/// cheap and share the contents.
///
/// Objects and their owners may arrive in any order. Each write returns the owners whose place in
/// the graph changed, and their [`descendants`](Self::descendants) are the objects whose
/// [`chain`](Self::chain) changed.
///
/// ```
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use podindex::{Index, OwnerGraph, Scope};
/// # fn on_event(pods: &Index<Pod>, set: &ReplicaSet) -> Result<(), Box<dyn std::error::Error>> {
/// let graph = OwnerGraph::default();
/// let mut replica_sets = graph.writer::<ReplicaSet>(Scope::All, ())?;
///
/// let changed = replica_sets.apply(set)?;
/// for pod in graph.descendants(&changed, pods) {
///     println!("{:?}", graph.chain(&*pod).workload());
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct OwnerGraph {
    graph: Arc<RwLock<Graph>>,
    pub(crate) feeds: Arc<Feeds>,
    retention: Retention,
}

impl OwnerGraph {
    /// An empty graph.
    pub fn new(retention: Retention) -> Self {
        Self { retention, ..Self::default() }
    }

    /// The sole writer for the owners of kind `K` in `scope`. `K` may be a `PartialObjectMeta`.
    /// As with [`Index::writer`], take all writers before starting any.
    ///
    /// # Errors
    /// If `scope` overlaps that of a writer for the same kind that has not been dropped.
    pub fn writer<K: Resource + 'static>(
        &self,
        scope: Scope<'_>,
        dyntype: K::DynamicType,
    ) -> Result<Writer<K>, ScopeTaken> {
        let key = FeedKey::new(scope).of_kind(&K::group(&dyntype), &K::kind(&dyntype));
        Ok(Writer { graph: self.clone(), feed: self.feeds.open(key)?, dyntype })
    }

    /// Whether there has been a writer, and every writer has committed a relist.
    pub fn is_ready(&self) -> bool {
        self.feeds.is_ready(Scope::All)
    }

    /// Waits until [`is_ready`](Self::is_ready). Works on any async runtime.
    ///
    /// # Errors
    /// As for [`Index::wait_until_ready`].
    pub async fn wait_until_ready(&self) -> Result<(), NotReady> {
        self.feeds.wait_until_ready(Scope::All).await
    }

    /// The graph's size and counters, and the state of each feed.
    pub fn health(&self) -> Health {
        let graph = self.graph.read();
        let deleted = graph.oldest_deletion().map_or(0, |(owners, _)| owners);
        let live = graph.len() - deleted;
        drop(graph);
        self.feeds.health(live, deleted)
    }

    /// The chain of controllers above `object`, which need not be in the graph itself.
    pub fn chain(&self, object: &impl Resource) -> Chain {
        self.chain_from(Owner::controller_of(object).as_ref())
    }

    /// The chain that begins with `controller`. Pass an `&Owner`, or an agent's `&PodInfo`.
    pub fn chain_from<'a>(&self, controller: impl Into<Option<&'a Owner>>) -> Chain {
        let controller = controller.into().cloned();
        let graph = self.graph.read();
        Chain::climb(controller, |reference| graph.resolve(reference))
    }

    /// The objects of `index` that have any of `owners` in their chain, such as all pods of a
    /// Deployment. Costs one step for each owner on the way down.
    pub fn descendants<'a, K: Resource>(
        &self,
        owners: impl IntoIterator<Item = &'a Owner>,
        index: &Index<K>,
    ) -> Objects<K> {
        let roots = owners.into_iter().collect();
        let owners = self.graph.read().subtrees(roots);
        index.owned_by_any(&owners)
    }

    /// Forgets the deleted owners that are past their [`Retention`], and returns them.
    ///
    /// Every write does this too. Call it on a timer if writes can be rarer than the maximum age.
    pub fn forget_expired(&self) -> Vec<Owner> {
        let is_due = |(owners, oldest): (usize, Instant)| {
            self.retention.is_exceeded_by(owners, oldest.elapsed())
        };
        let mut forgotten = Vec::new();
        let mut graph = self.graph.upgradable_read();
        while graph.oldest_deletion().is_some_and(is_due) {
            forgotten.extend(graph.with_upgraded(Graph::forget_oldest));
        }
        if graph.is_sparse() {
            let compacted = graph.compacted();
            let old = std::mem::replace(&mut *RwLockUpgradableReadGuard::upgrade(graph), compacted);
            drop(old);
        }
        forgotten
    }
}

impl fmt::Debug for OwnerGraph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let owners = self.graph.read().len();
        f.debug_struct("OwnerGraph")
            .field("owners", &owners)
            .field("ready", &self.is_ready())
            .field("retention", &self.retention)
            .finish()
    }
}

/// The only way to change the owners of one kind in one scope of an [`OwnerGraph`].
///
/// Each write returns the owners that appeared, changed controller or were forgotten. A status
/// update returns none, nor does the deletion of a known owner until its retention ends.
pub struct Writer<K: Resource> {
    graph: OwnerGraph,
    pub(crate) feed: Feed,
    pub(crate) dyntype: K::DynamicType,
}

impl<K: Resource + 'static> Writer<K> {
    /// Records the identity and controller of `object`.
    ///
    /// # Errors
    /// If its identity is incomplete, or it is outside this writer's scope.
    pub fn apply(&mut self, object: &K) -> Result<Vec<Owner>, WriteError> {
        Ok(self.write([self.record(object)?], []))
    }

    /// Marks `object` as deleted. Chains still pass through it until its retention ends.
    ///
    /// # Errors
    /// If its identity is incomplete, or it is outside this writer's scope.
    pub fn delete(&mut self, object: &K) -> Result<Vec<Owner>, WriteError> {
        Ok(self.write([], [self.record(object)?]))
    }

    /// Starts replacing this writer's owners with a fresh list.
    pub fn relist(&mut self) -> Relist<'_, K> {
        Relist { writer: self, listed: Listed::new() }
    }

    fn record(&self, object: &K) -> Result<Record, WriteError> {
        WriteError::check(object.meta(), self.feed.scope())?;
        Ok(Record::of(object, &self.dyntype)?)
    }

    /// Stores the records, taking the lock once for each, so that a long list never stalls readers.
    fn write(
        &mut self,
        live: impl IntoIterator<Item = Record>,
        deleted: impl IntoIterator<Item = Record>,
    ) -> Vec<Owner> {
        let (graph, now) = (&self.graph.graph, Instant::now());
        let mut changed = Vec::new();
        for record in live {
            let owner = record.identity().clone();
            if graph.write().apply(record) {
                changed.push(owner);
            }
        }
        for record in deleted {
            let owner = record.identity().clone();
            if graph.write().delete(record, now) {
                changed.push(owner);
            }
        }
        changed.extend(self.graph.forget_expired());
        self.feed.feeds.count_changes(changed.len());
        changed
    }

    /// The step behind [`Relist::apply`], for a watch, which cannot keep a borrowing `Relist`.
    pub(crate) fn stage(&self, listed: &mut Listed, object: &K) -> Result<(), WriteError> {
        let record = self.record(object)?;
        // Reusing the stored record's allocation keeps a relist from doubling the graph's memory.
        let stored = self.graph.graph.read().stored(&record).cloned();
        let record = stored.filter(|stored| *stored == record).unwrap_or(record);
        listed.insert(record.identity().clone(), record);
        Ok(())
    }

    pub(crate) fn commit(&mut self, listed: Listed) -> Vec<Owner> {
        let vanished = self.unlisted(&listed);
        self.write(listed.into_values(), vanished)
    }

    fn unlisted(&self, listed: &Listed) -> Vec<Record> {
        let (group, kind) = (K::group(&self.dyntype), K::kind(&self.dyntype));
        // Upgradable, because a writer that waits behind a plain read would block new readers.
        let graph = self.graph.graph.upgradable_read();
        let stored = graph.live(&group, &kind, self.feed.scope()).into_iter();
        stored.filter(|record| !listed.contains_key(record.identity())).cloned().collect()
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

impl<K: Resource + 'static> Relist<'_, K> {
    /// Adds an owner to the list.
    ///
    /// # Errors
    /// As for [`Writer::apply`]. The relist stays usable.
    pub fn apply(&mut self, object: &K) -> Result<(), WriteError> {
        self.writer.stage(&mut self.listed, object)
    }

    /// Applies the listed owners, deletes the rest, and marks the writer as ready. This is not
    /// atomic: readers see one owner change at a time, as they would with watch events.
    pub fn commit(self) -> Vec<Owner> {
        let changed = self.writer.commit(self.listed);
        self.writer.feed.mark_listed(ListState::Listed, None);
        changed
    }
}

/// The owners that a relist has delivered so far.
pub(crate) type Listed = AHashMap<Owner, Record>;

impl<K: Resource> fmt::Debug for Relist<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Relist").field("len", &self.listed.len()).finish_non_exhaustive()
    }
}
