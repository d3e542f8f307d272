//! [`Resolver`]: configures an agent's [`PodDirectory`], and starts its background tasks: watches,
//! reads by name, listeners and expiry.

use std::{fmt, panic, sync::Arc, time::Duration};

use ahash::AHashMap;
use futures::{FutureExt, StreamExt, channel::mpsc, future::BoxFuture};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Service};
use kube_client::Client;
use kube_core::{ApiResource, Resource};
use kube_runtime::watcher;
use parking_lot::Mutex;
use tokio::{sync::watch, time::Instant};

use super::{
    directory::{Change, Now, PodDirectory, Settings, Wanted, Writer},
    info::Kept,
    reads::{GRACE, Mode, Reader},
    sinks::{ByName, Pods, Target},
};
use crate::{
    collections::Retention,
    health::{feeds::Feed, registry::FeedKey},
    object::{ObjectName, Scope},
    owners::{OwnerGraph, is_intermediate},
    runtime::{
        protocol::decode::{Bare, Decoded, Decoder, Watchable},
        watch::{
            FeedTask, Running,
            backlog::Backlog,
            graph::{GraphWriter, intermediate_kinds},
            reflector::{Reflector, Sink},
            source::Source,
            supervise,
        },
    },
};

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
/// A resolver needs `list` and `watch` on pods. It also uses them on ReplicaSets,
/// ReplicationControllers, Jobs, and each kind that a `with_` method adds. If one of those kinds
/// fails, the directory becomes ready without it, shows it as failing in its health, and keeps
/// retrying. Meanwhile only the fields that need that kind are pending or `None`.
#[must_use = "nothing is watched until this is spawned"]
pub struct Resolver {
    source: Source,
    node: Option<String>,
    has_services: bool,
    has_namespace_labels: bool,
    has_node_labels: bool,
    has_node_addresses: bool,
    kept: Kept,
    retention: Retention,
    listeners: Vec<Listener>,
}

impl Resolver {
    /// A resolver for every pod, with its workload and all its labels and annotations.
    pub fn new(client: Client) -> Self {
        Self {
            source: Source::new(client),
            node: None,
            has_services: false,
            has_namespace_labels: false,
            has_node_labels: false,
            has_node_addresses: false,
            kept: Kept::default(),
            retention: Retention::default(),
            listeners: Vec::new(),
        }
    }

    /// Watches only the pods of one node. Their owners and namespaces are then not watched, but
    /// read by name: when a new pod names one, and every 20 to 40 minutes. So a change to those
    /// shows within that time.
    ///
    /// The directory is not [healthy](super::PodDirectory::health) while there is no such node.
    /// Without `list` on nodes, the same holds while the node has no pods at all. A name that no
    /// node can have, as from an unset variable, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn on_node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// Watches only these namespaces, so that a Role in each is enough, unless you ask for nodes or
    /// for the labels of namespaces. Without this call it watches all.
    ///
    /// An empty list watches nothing. That, or an invalid name, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source.add_namespaces(namespaces);
        self
    }

    /// Like [`Watch::config`](crate::runtime::Watch::config). The selectors apply only to pods, and
    /// a pod that stops matching them counts as deleted.
    pub fn config(mut self, config: watcher::Config) -> Self {
        self.source.config = config;
        self
    }

    /// Watches all Services, for [`PodInfo::services`](super::PodInfo::services) and
    /// [`identify`](super::PodDirectory::identify).
    pub fn with_services(mut self) -> Self {
        self.has_services = true;
        self
    }

    /// Reads namespaces, for [`PodInfo::namespace_labels`](super::PodInfo::namespace_labels).
    pub fn with_namespace_labels(mut self) -> Self {
        self.has_namespace_labels = true;
        self
    }

    /// Watches nodes, for [`PodInfo::node_labels`](super::PodInfo::node_labels).
    pub fn with_node_labels(mut self) -> Self {
        self.has_node_labels = true;
        self
    }

    /// Watches all nodes, even with `on_node`, for [`identify`](super::PodDirectory::identify).
    pub fn with_node_addresses(mut self) -> Self {
        self.has_node_addresses = true;
        self
    }

    /// Also finds pods by the addresses in their `k8s.v1.cni.cncf.io/network-status` annotation,
    /// which Multus writes. Anyone who can edit a pod can then claim any address that no pod has as
    /// its primary one.
    pub fn with_secondary_ips(mut self) -> Self {
        self.kept.secondary_ips = true;
        self
    }

    /// Keeps only those labels of pods, namespaces and nodes whose keys pass `keep`. Services still
    /// select by all.
    pub fn keep_labels(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.kept.labels = Arc::new(keep);
        self
    }

    /// Keeps only those annotations whose keys pass `keep`.
    pub fn keep_annotations(mut self, keep: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.kept.annotations = Arc::new(keep);
        self
    }

    /// Sets how long lookups still find deleted pods.
    pub fn retention(mut self, retention: Retention) -> Self {
        self.retention = retention;
        self
    }

    /// Calls `listener` with each change once it is readable, those of the first list included.
    /// Calls come one at a time and in order, so applying each keeps a map of your own in step.
    ///
    /// The listener runs on Tokio's blocking threads, so it may block. Its own lookups are at least
    /// as new as the change. While it is over 1,024 changes behind, the watches pause.
    pub fn on_change(mut self, listener: impl FnMut(&Change) + Send + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<PodDirectory> {
        let Self { has_services, retention, .. } = self;
        let graph = OwnerGraph::default();
        let settings =
            Settings { watches_services: has_services, retention, ..Settings::default() };
        let writer = Writer::new(graph.clone(), settings);
        let (directory, writer) = (writer.directory.clone(), Arc::new(Mutex::new(writer)));
        let target = Target { writer, directory: directory.clone(), kept: self.kept.clone() };
        let others = self.source.clone().without_selectors();
        let mut tasks = Tasks { others, target, graph, readers: Readers::new(), all: Vec::new() };
        for scope in self.source.feed_scopes() {
            tasks.add_scope(&self, scope);
        }
        tasks.add_cluster_scoped(&self);

        let Tasks { target, graph, readers, mut all, .. } = tasks;
        all.push(expire(Arc::clone(&target.writer), graph).boxed());
        let settings = &mut target.writer.lock().settings;
        let is_on_node = self.node.is_some();
        settings.on_wanted = Some(Box::new(move |(wanted, is_unknown)| {
            // With `on_node`, reads replace watches. Otherwise a read only backs up a late watch.
            if is_on_node || is_unknown {
                let wait = if is_on_node && is_unknown { Duration::ZERO } else { GRACE };
                route(&readers, wanted, Instant::now() + wait);
            }
        }));
        if !self.listeners.is_empty() {
            let ((sender, changes), backlog) = (mpsc::unbounded(), Arc::clone(&directory.backlog));
            all.push(deliver(changes, self.listeners, Arc::clone(&backlog)).boxed());
            settings.on_change = Some(Box::new(move |change| {
                backlog.note_queued();
                // Sending fails only after a listener has panicked, which health reports.
                _ = sender.unbounded_send(change);
            }));
        }
        let closing = directory.backlog.close_on_drop();
        let supervisor = supervise(Arc::clone(&directory.feeds), all).map(|()| drop(closing));
        Running::spawn(directory, vec![supervisor.boxed()])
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

/// How often expired pods are forgotten. A timer does it, so that lookups need not read a clock.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

type Listener = Box<dyn FnMut(&Change) + Send>;

/// The request queue of each [`Reader`], by kind and by the namespace of its scope.
type Readers = AHashMap<(String, Option<String>), mpsc::UnboundedSender<(Wanted, Instant)>>;

/// Collects the futures that a resolver runs.
struct Tasks {
    /// The source for kinds other than pods. It lacks the user's selectors, which are for pods.
    others: Source,
    target: Target,
    graph: OwnerGraph,
    readers: Readers,
    all: Vec<BoxFuture<'static, ()>>,
}

impl Tasks {
    /// Adds the tasks for one namespace, or for all: pods, their owners, and Services.
    fn add_scope(&mut self, resolver: &Resolver, scope: Scope<'_>) {
        let (others, is_listed) = (self.others.clone(), watch::Sender::new(false));
        let mut pods = resolver.source.clone();
        let mut readers = Vec::new();
        if let Some(node) = &resolver.node {
            pods = pods.on_node("spec.nodeName", node);
            let namespaces =
                resolver.has_namespace_labels.then(|| ApiResource::erase::<Namespace>(&()));
            for kind in intermediate_kinds().into_iter().chain(namespaces) {
                readers.push((Mode::Alone(self.open::<Bare>(scope, &kind)), kind));
            }
            // One reader checks that the node exists, so `open` fails for all scopes but the first.
            let key = FeedKey::new(Scope::All).of_kind("", &format!("Node/{node}"));
            let feed = self.target.directory.feeds.open(key).ok();
            readers.extend(feed.map(|feed| (Mode::Alone(feed), ApiResource::erase::<Node>(&()))));
        } else {
            for kind in intermediate_kinds() {
                let sink = GraphWriter::new(&self.graph, scope, &kind);
                let writer = Arc::clone(&self.target.writer);
                readers.push((Mode::BesideWatch(sink.feed().key.clone()), kind.clone()));
                let pass_on = move |owner| writer.lock().owner_changed(&owner);
                let reflector =
                    Reflector::new(&others, &kind, Decoder::for_owner_graph(), sink, pass_on);
                self.follow(reflector, true);
            }
        }
        for (mode, kind) in readers {
            let (sender, requests) = mpsc::unbounded();
            let is_for_nodes = kind.kind == "Node";
            self.readers.insert((kind.kind.clone(), scope.namespace().map(str::to_owned)), sender);
            let mut reader = Reader::new(resolver.source.clone(), kind, mode, self.target.clone());
            if is_for_nodes && let Some(node) = &resolver.node {
                reader.schedule(Wanted::Node(node.clone()), Instant::now());
            }
            self.all.push(reader.run(requests, is_listed.subscribe()).map(drop).boxed());
        }
        let sink =
            Pods { target: self.target.clone(), feed: self.open::<Pod>(scope, &()), is_listed };
        self.follow(Reflector::new(&pods, &(), Decoder::new(), sink, drop), false);
        if resolver.has_services {
            let on_listed = Writer::services_listed;
            self.watch::<Service>(&others, scope, &(), Target::put_service, on_listed);
        }
    }

    /// Adds the watches of namespaces and nodes.
    fn add_cluster_scoped(&mut self, resolver: &Resolver) {
        let (mut cluster, node) = (self.others.clone(), resolver.node.clone());
        cluster.namespaces = None;
        if resolver.has_namespace_labels && node.is_none() {
            let kind = ApiResource::erase::<Namespace>(&());
            self.watch::<Bare>(&cluster, Scope::All, &kind, Target::put_namespace, |_, _| {});
        }
        let has_labels = resolver.has_node_labels;
        if resolver.has_node_addresses {
            let put = move |target: &Target, name: &ObjectName, parts: Option<&_>| {
                target.put_node_addresses(name, parts);
                if has_labels && node.as_ref().is_none_or(|own| own == name.name()) {
                    target.put_node_labels(name, parts);
                }
            };
            self.watch(&cluster, Scope::All, &(), put, |_, _| {});
        } else if has_labels {
            if let Some(node) = node {
                cluster = cluster.on_node("metadata.name", &node);
            }
            let kind = ApiResource::erase::<Node>(&());
            self.watch::<Bare>(&cluster, Scope::All, &kind, Target::put_node_labels, |_, _| {});
        }
    }

    fn open<K: Resource>(&self, scope: Scope<'_>, kind: &K::DynamicType) -> Feed {
        let key = FeedKey::new(scope).of_kind(&K::group(kind), &K::kind(kind));
        self.target.directory.feeds.open(key).expect("the kinds and namespaces are distinct")
    }

    fn watch<K: Watchable>(
        &mut self,
        source: &Source,
        scope: Scope<'_>,
        kind: &K::DynamicType,
        put: impl Fn(&Target, &ObjectName, Option<&K>) + Send + 'static,
        on_listed: fn(&mut Writer, Scope<'_>),
    ) {
        let (target, feed) = (self.target.clone(), self.open::<K>(scope, kind));
        let sink = ByName { target, feed, put, on_listed, names: Default::default() };
        self.follow(Reflector::new(source, kind, Decoder::<K>::new(), sink, drop), true);
    }

    /// Adds a watch. If `is_dispensable`, the directory can become ready while that watch fails.
    fn follow<K: Watchable, S>(&mut self, mut reflector: Reflector<K, S>, is_dispensable: bool)
    where
        S: Sink<Decoded<K>, Change: Send, Staged: Send> + Send + 'static,
    {
        reflector.is_dispensable = is_dispensable;
        reflector.backlog = Some(Arc::clone(&self.target.directory.backlog));
        self.all.push(Box::new(reflector).run());
    }
}

/// Queues a read of `wanted` with the reader for its kind and namespace, if there is one.
fn route(readers: &Readers, wanted: Wanted, due: Instant) {
    let (kind, namespace) = match &wanted {
        Wanted::Owner(owner) if is_intermediate(owner) => (owner.kind(), owner.namespace()),
        Wanted::Namespace(name) => ("Namespace", Some(name.as_str())),
        _ => return,
    };
    let find =
        |namespace: Option<&str>| readers.get(&(kind.to_owned(), namespace.map(str::to_owned)));
    if let Some(reader) = find(None).or_else(|| find(namespace)) {
        // A reader is gone only after a panic, which health reports.
        _ = reader.unbounded_send((wanted, due));
    }
}

/// Calls the listeners on a blocking thread, so that a slow one stalls no async task.
async fn deliver(
    changes: mpsc::UnboundedReceiver<Change>,
    mut listeners: Vec<Listener>,
    backlog: Arc<Backlog>,
) {
    let mut batches = changes.ready_chunks(256);
    while let Some(batch) = batches.next().await {
        let count = batch.len();
        let call = tokio::task::spawn_blocking(move || {
            for change in &batch {
                listeners.iter_mut().for_each(|listener| listener(change));
            }
            listeners
        });
        listeners = match call.await.map_err(|error| error.try_into_panic()) {
            Ok(listeners) => listeners,
            Err(Ok(payload)) => panic::resume_unwind(payload),
            // The runtime is shutting down.
            Err(Err(_)) => return,
        };
        backlog.note_heard(count);
    }
}

/// Forgets deleted pods and owners. Writes do that too, but a quiet node may have none.
async fn expire(writer: Arc<Mutex<Writer>>, graph: OwnerGraph) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        writer.lock().tidy(Now::read());
        // The pods of a forgotten owner keep the workload that they have.
        graph.forget_expired();
    }
}
