use std::{fmt, sync::Arc, time::Instant};

use kube_core::Resource;
use parking_lot::{RwLock, RwLockUpgradableReadGuard};

use super::{Writer, chain::Chain, table::Graph};
use crate::{
    collections::Retention,
    health::{
        Health,
        feeds::{Feeds, NotReady, ScopeTaken},
        registry::FeedKey,
    },
    index::{Index, Objects},
    object::{Owner, Scope},
};

/// The identity and controller of owners of any kinds, and nothing else of them. Clones are cheap
/// and share the contents.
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
    pub(super) graph: Arc<RwLock<Graph>>,
    feeds: Arc<Feeds>,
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
        self.chain_from(Owner::controller_of(object))
    }

    pub(crate) fn chain_from(&self, controller: Option<Owner>) -> Chain {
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
