use std::{fmt, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Service};
use kube_client::Client;
use kube_core::{ApiResource, Resource};
use parking_lot::Mutex;

use super::{
    Change, PodDirectory,
    directory::{Settings, Writer},
    sinks::{Labelled, Owners, Pods, PutLabels, Services, SharedWriter, Target, now},
};
use crate::{
    collections::Retention,
    health::key::FeedKey,
    object::Scope,
    owners::OwnerGraph,
    runtime::{
        protocol::decode::{Decoded, Decoder, Watchable},
        watch::{
            Running,
            follower::{FeedTask, Follower, with_upkeep},
            graph::{Bare, GraphWriter, intermediate_kinds},
            sink::Sink,
            source::Source,
        },
    },
};

/// How late a deleted pod may be forgotten. Lookups read no clock.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

/// Which pods to keep in a [`PodDirectory`], and what to know of them.
///
/// ```no_run
/// use podindex::runtime::Resolver;
///
/// # async fn agent(client: kube::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let pods = Resolver::new(client).on_node("worker-1").with_services().spawn();
/// pods.wait_until_ready().await?;
///
/// if let Some(pod) = pods.by_ip("10.0.0.7".parse()?) {
///     println!("{pod} of {:?}", pod.workload());
/// }
/// # Ok(()) }
/// ```
///
/// It needs `list` and `watch` on pods. It wants the same on ReplicaSets, ReplicationControllers and
/// Jobs, and on each kind that a `with_` method adds. If one of those is refused, the directory
/// becomes ready without it, shows it as failing in its health, and keeps trying. Meanwhile only the
/// answers that need that kind are pending or `None`.
#[must_use = "nothing is watched until this is spawned"]
pub struct Resolver {
    source: Source,
    node: Option<String>,
    watches_namespaces: bool,
    watches_nodes: bool,
    settings: Settings,
}

impl Resolver {
    /// Every pod, with its workload and all its labels and annotations.
    pub fn new(client: Client) -> Self {
        Self {
            source: Source::new(client),
            node: None,
            watches_namespaces: false,
            watches_nodes: false,
            settings: Settings::default(),
        }
    }

    /// Watches only the pods of one node. Owners have no node, so all are still watched.
    ///
    /// A name that no node can have, as from an unset variable, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn on_node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// Watches only these namespaces, so that a Role in each is enough. Without this call it watches all.
    ///
    /// An empty list watches nothing. That, or an invalid name, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source.add_namespaces(namespaces);
        self
    }

    /// Watches Services, for [`PodInfo::services`](super::PodInfo::services).
    pub fn with_services(mut self) -> Self {
        self.settings.watches_services = true;
        self
    }

    /// Watches namespaces, for [`PodInfo::namespace_labels`](super::PodInfo::namespace_labels).
    pub fn with_namespace_labels(mut self) -> Self {
        self.watches_namespaces = true;
        self
    }

    /// Watches nodes, for [`PodInfo::node_labels`](super::PodInfo::node_labels).
    pub fn with_node_labels(mut self) -> Self {
        self.watches_nodes = true;
        self
    }

    /// Keeps only those labels of pods, namespaces and nodes whose keys pass `keep`. Services still
    /// select by all.
    pub fn keep_labels(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.settings.kept.labels = Arc::new(keep);
        self
    }

    /// Keeps only those annotations whose keys pass `keep`.
    pub fn keep_annotations(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.settings.kept.annotations = Arc::new(keep);
        self
    }

    /// Sets how long deleted pods go on answering.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.settings.retention = retention;
        self
    }

    /// Calls `listener` with each change once it is readable, those of the first list included. Calls
    /// come one at a time and in order, so applying each keeps a map of your own in step.
    ///
    /// It may look pods up. It holds up the watches until it returns, but no reader.
    pub fn on_change(mut self, listener: impl FnMut(&Change) + Send + 'static) -> Self {
        self.settings.listeners.push(Box::new(listener));
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<PodDirectory> {
        let graph = OwnerGraph::default();
        let watches_services = self.settings.watches_services;
        let writer = Writer::new(graph.clone(), self.settings);
        let directory = writer.directory.clone();
        let mut watches = Watches {
            directory: directory.clone(),
            writer: Arc::new(Mutex::new(writer)),
            feeds: Vec::new(),
        };
        let all = &self.source;
        let cluster = Source::new(all.client.clone());
        let on_node = |source: &Source, field| match &self.node {
            Some(node) => source.clone().on_node(field, node),
            None => source.clone(),
        };

        for scope in all.feed_scopes() {
            let pods = Pods(watches.target::<Pod>(scope, &()));
            watches.add(pods, &on_node(all, "spec.nodeName"), &(), Decoder::new());
            for kind in intermediate_kinds() {
                let target = watches.target::<Bare>(scope, &kind).optional();
                let owners = Owners { target, graph: GraphWriter::new(&graph, scope, &kind) };
                watches.add(owners, all, &kind, Decoder::of_lineage());
            }
            if watches_services {
                let services = Services(watches.target::<Service>(scope, &()).optional());
                watches.add(services, all, &(), Decoder::new());
            }
        }
        if self.watches_namespaces {
            watches.add_labelled::<Namespace>(&cluster, Writer::put_namespace);
        }
        if self.watches_nodes {
            watches.add_labelled::<Node>(&on_node(&cluster, "metadata.name"), Writer::put_node);
        }
        let expire = Box::pin(expire(watches.writer, graph));
        Running::spawn(directory, with_upkeep(watches.feeds, expire))
    }
}

struct Watches {
    directory: PodDirectory,
    writer: SharedWriter,
    feeds: Vec<Box<dyn FeedTask>>,
}

impl Watches {
    fn target<K: Resource>(&self, scope: Scope<'_>, kind: &K::DynamicType) -> Target {
        let key = FeedKey::new(scope).of_kind(&K::group(kind), &K::kind(kind));
        let feed = self.directory.feeds.open(key).expect("the kinds and namespaces are distinct");
        Target { writer: Arc::clone(&self.writer), feed }
    }

    fn add<K: Watchable>(
        &mut self,
        sink: impl Sink<Decoded<K>, Change = (), Staged: Send> + Send + 'static,
        source: &Source,
        kind: &K::DynamicType,
        decoder: Decoder<K>,
    ) {
        self.feeds.push(Box::new(Follower::new(source.clone(), kind, decoder, sink, drop)));
    }

    fn add_labelled<K: Resource<DynamicType = ()>>(&mut self, source: &Source, put: PutLabels) {
        let kind = ApiResource::erase::<K>(&());
        let target = self.target::<Bare>(Scope::All, &kind).optional();
        self.add(Labelled::new(target, put), source, &kind, Decoder::new());
    }
}

/// Writes do this too, but a quiet node may have none.
async fn expire(writer: SharedWriter, graph: OwnerGraph) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        writer.lock().tidy(now());
        // Their pods keep the workload that they have.
        graph.forget_expired();
    }
}

impl fmt::Debug for Resolver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resolver")
            .field("node", &self.node)
            .field("namespaces", &self.source.namespaces)
            .finish_non_exhaustive()
    }
}
