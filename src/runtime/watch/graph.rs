//! [`GraphWatch`], which watches the metadata of owners to keep an [`OwnerGraph`] up to date.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::ReplicaSet, batch::v1::Job, core::v1::ReplicationController};
use kube_client::Client;
use kube_core::{ApiResource, DynamicObject, PartialObjectMetaExt, Resource};

use super::{
    builder::Running,
    reflector::{Reflector, Sink},
    source::{Source, is_cluster_scoped},
    task::{FeedTask, supervise},
};
use crate::{
    collections::Retention,
    health::feeds::Feed,
    index::WriteError,
    object::{Owner, Scope},
    owners::{OwnerGraph, Writer, graph::Listed},
    runtime::protocol::{Bare, Decoded, Decoder},
};

/// How often to forget expired owners. The graph itself does so only on writes, which may be rare.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(10);

type OnChange = Arc<dyn Fn(&Owner) + Send + Sync>;

/// Which owners to keep in an [`OwnerGraph`]. Only their metadata is read. Needs `list` and `watch`
/// on each kind, and handles errors as [`Watch`](super::Watch) does.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use podindex::runtime::GraphWatch;
/// # async fn agent(client: kube::Client, pod: Pod) -> Result<(), podindex::NotReady> {
/// let graph = GraphWatch::new(client).spawn();
///
/// graph.wait_until_ready().await?;
/// println!("{:?}", graph.chain(&pod).workload());
/// # Ok(()) }
/// ```
#[must_use = "nothing is watched until this is spawned"]
pub struct GraphWatch {
    source: Source,
    /// Keyed by group and kind, so that naming a kind twice does no harm.
    kinds: BTreeMap<(String, String), Kind>,
    retention: Retention,
    on_change: Vec<OnChange>,
}

struct Kind {
    resource: ApiResource,
    is_cluster_scoped: bool,
    is_optional: bool,
}

impl GraphWatch {
    /// Watches ReplicaSets, ReplicationControllers and Jobs in all namespaces, which is all that
    /// [`Chain::workload`](crate::owners::Chain::workload) needs.
    pub fn new(client: Client) -> Self {
        let mut watch = Self {
            source: Source::new(client),
            kinds: BTreeMap::new(),
            retention: Retention::default(),
            on_change: Vec::new(),
        };
        for kind in intermediate_kinds() {
            watch = watch.kind::<DynamicObject>(&kind);
        }
        watch
    }

    /// Watches owners of kind `K` too, so that chains go on above them.
    ///
    /// A `DynamicObject` does not say whether it is namespaced, and is taken to be.
    pub fn kind<K: Resource + 'static>(self, dyntype: &K::DynamicType) -> Self {
        self.add::<K>(dyntype, false)
    }

    /// As [`kind`](Self::kind), for a kind that may be [missing](super::Watch::optional).
    pub fn optional_kind<K: Resource + 'static>(self, dyntype: &K::DynamicType) -> Self {
        self.add::<K>(dyntype, true)
    }

    fn add<K: Resource + 'static>(mut self, dyntype: &K::DynamicType, is_optional: bool) -> Self {
        let resource = ApiResource::erase::<K>(dyntype);
        let is_cluster_scoped = is_cluster_scoped::<K>();
        let key = (resource.group.clone(), resource.kind.clone());
        self.kinds.insert(key, Kind { resource, is_cluster_scoped, is_optional });
        self
    }

    /// Watches only these namespaces, instead of all. A cluster-scoped kind is still watched across
    /// the cluster.
    ///
    /// An empty list watches nothing. That, or an invalid name, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source.add_namespaces(namespaces);
        self
    }

    /// Sets how long deleted owners are remembered.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = retention;
        self
    }

    /// Calls `listener` with each owner whose place in the graph has changed. Its
    /// [`descendants`](OwnerGraph::descendants) are the objects whose chain changed.
    pub fn on_change(mut self, listener: impl Fn(&Owner) + Send + Sync + 'static) -> Self {
        self.on_change.push(Arc::new(listener));
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<OwnerGraph> {
        let graph = OwnerGraph::new(self.retention);
        let listeners = self.on_change;
        let announce = move |owner: Owner| listeners.iter().for_each(|listener| listener(&owner));
        let mut tasks = Vec::new();
        for Kind { resource, is_cluster_scoped, is_optional } in self.kinds.values() {
            let mut source = self.source.clone();
            source.is_optional = *is_optional;
            if *is_cluster_scoped {
                source.namespaces = None;
            }
            for scope in source.feed_scopes() {
                let writer = GraphWriter::new(&graph, scope, resource);
                let decoder = Decoder::for_owner_graph();
                let feed = Reflector::new(&source, resource, decoder, writer, announce.clone());
                tasks.push(Box::new(feed).run());
            }
        }
        let expiring = graph.clone();
        let expire = async move {
            loop {
                tokio::time::sleep(EXPIRY_INTERVAL).await;
                for owner in expiring.forget_expired() {
                    announce(owner);
                }
            }
        };
        tasks.push(Box::pin(expire));
        let supervisor = supervise(Arc::clone(&graph.feeds), tasks);
        Running::spawn(graph, vec![Box::pin(supervisor)])
    }
}

/// The kinds that stand between pods and their workloads.
pub(crate) fn intermediate_kinds() -> [ApiResource; 3] {
    [
        ApiResource::erase::<ReplicaSet>(&()),
        ApiResource::erase::<ReplicationController>(&()),
        ApiResource::erase::<Job>(&()),
    ]
}

/// Writes one kind's watch to an owner graph.
pub(crate) struct GraphWriter(Writer<Bare>);

impl GraphWriter {
    pub fn new(graph: &OwnerGraph, scope: Scope<'_>, kind: &ApiResource) -> Self {
        Self(graph.writer(scope, kind.clone()).expect("the kinds and namespaces are distinct"))
    }
}

impl Sink<Decoded<Bare>> for GraphWriter {
    type Change = Owner;
    type Staged = Listed;

    fn feed(&self) -> &Feed {
        &self.0.feed
    }

    fn apply(&mut self, owner: Decoded<Bare>) -> Result<Vec<Owner>, WriteError> {
        self.0.apply(&bare(&owner))
    }

    fn delete(&mut self, owner: &Decoded<Bare>) -> Result<Vec<Owner>, WriteError> {
        self.0.delete(&bare(owner))
    }

    fn stage(&mut self, listed: &mut Listed, owner: Decoded<Bare>) -> Result<(), WriteError> {
        self.0.stage(listed, &bare(&owner))
    }

    fn commit(&mut self, listed: Listed) -> Vec<Owner> {
        self.0.commit(listed)
    }
}

/// Returns the owner's metadata, which is all that the graph reads, even if it did not decode.
fn bare(owner: &Decoded<Bare>) -> Arc<Bare> {
    match owner {
        Decoded::Object(owner) => Arc::clone(owner),
        unread => Arc::new(unread.meta().clone().into_response_partial()),
    }
}

impl fmt::Debug for GraphWatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GraphWatch")
            .field("kinds", &self.kinds.keys())
            .field("namespaces", &self.source.namespaces)
            .finish_non_exhaustive()
    }
}
