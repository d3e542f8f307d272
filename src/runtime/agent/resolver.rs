use std::{fmt, panic, sync::Arc, time::Duration};

use ahash::AHashMap;
use futures::{
    FutureExt, StreamExt,
    channel::mpsc,
    future::{BoxFuture, join_all},
};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod, Service};
use kube_client::Client;
use kube_core::{ApiResource, Resource};
use kube_runtime::watcher;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::{
    directory::{Change, PodDirectory, Settings, Wanted, Writer},
    info::KeptKeys,
    reads::{Message, Mode, Reader},
    sinks::{Each, NodeParts, Owners, Pods, Services, Target, now},
};
use crate::{
    collections::Retention,
    health::{feeds::Feed, registry::FeedKey},
    object::{ObjectName, Scope},
    owners::{OwnerGraph, is_intermediate},
    runtime::{
        protocol::decode::{Bare, Decoded, Decoder, Watchable},
        watch::{
            Running,
            backlog::Backlog,
            follower::{FeedTask, Follower, Sink, with_upkeep},
            graph::{GraphWriter, intermediate_kinds},
            source::Source,
        },
    },
};

/// Which pods to keep in a [`PodDirectory`](super::PodDirectory), and what to know of them.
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
/// Jobs, and on each kind that a `with_` method adds. If one of those fails, the directory
/// becomes ready without it, shows it as failing in its health, and keeps trying. Meanwhile only the
/// answers that need that kind are pending or `None`.
#[must_use = "nothing is watched until this is spawned"]
pub struct Resolver {
    pub(super) source: Source,
    pub(super) node: Option<String>,
    pub(super) has_services: bool,
    pub(super) has_namespace_labels: bool,
    pub(super) has_node_labels: bool,
    pub(super) has_node_addresses: bool,
    pub(super) kept: KeptKeys,
    pub(super) retention: Retention,
    pub(super) listeners: Vec<Listener>,
}

impl Resolver {
    /// Every pod, with its workload and all its labels and annotations.
    pub fn new(client: Client) -> Self {
        Self {
            source: Source::new(client),
            node: None,
            has_services: false,
            has_namespace_labels: false,
            has_node_labels: false,
            has_node_addresses: false,
            kept: KeptKeys::default(),
            retention: Retention::default(),
            listeners: Vec::new(),
        }
    }

    /// Watches only the pods of one node. Their owners and namespaces are then not watched, but read by name:
    /// when a new pod names one, and every 20 to 40 minutes. So a change to those shows within that time.
    ///
    /// A name that no node can have, as from an unset variable, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn on_node(mut self, name: impl Into<String>) -> Self {
        self.node = Some(name.into());
        self
    }

    /// Watches only these namespaces, so that a Role in each is enough, unless you ask for nodes or for the
    /// labels of namespaces. Without this call it watches all.
    ///
    /// An empty list watches nothing. That, or an invalid name, shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.source.add_namespaces(namespaces);
        self
    }

    /// As for [`Watch::config`](crate::runtime::Watch::config). Its selectors are only for the pods, and one
    /// that stops matching them counts as deleted.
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

    /// Watches all nodes, even with [`on_node`](Self::on_node), for [`identify`](super::PodDirectory::identify).
    pub fn with_node_addresses(mut self) -> Self {
        self.has_node_addresses = true;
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

    /// Calls `listener` with each change once it is readable, those of the first list included. Calls
    /// come one at a time and in order, so applying each keeps a map of your own in step.
    ///
    /// It runs on Tokio's threads for blocking work, so it may block. It may look pods up, and gets answers at
    /// least as new as the change. While it is over 1,024 changes behind, the watches pause.
    pub fn on_change(mut self, listener: impl FnMut(&Change) + Send + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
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

const BATCH: usize = 256;

pub(super) type Listener = Box<dyn FnMut(&Change) + Send>;

/// What queues a change, and the task that delivers it on a thread where a slow listener blocks no task.
pub(super) fn queue_for_listeners(
    mut listeners: Vec<Listener>,
    backlog: &Arc<Backlog>,
) -> (impl FnMut(Change) + Send + use<>, impl Future<Output = ()> + Send + use<>) {
    let (sender, receiver) = mpsc::unbounded::<Change>();
    let counted = Arc::clone(backlog);
    let push = move |change| {
        counted.note_queued();
        // It fails only after a listener's panic, which health reports.
        _ = sender.unbounded_send(change);
    };

    let backlog = Arc::clone(backlog);
    let deliver = async move {
        let mut batches = receiver.ready_chunks(BATCH);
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
    };
    (push, deliver)
}

/// How late a deleted pod may be forgotten. Lookups read no clock.
const EXPIRY_INTERVAL: Duration = Duration::from_secs(1);

const READS_AT_ONCE: usize = 8;

/// By kind, and by the namespace of their scope.
type Readers = AHashMap<(String, Option<String>), mpsc::UnboundedSender<Message>>;

impl Resolver {
    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(mut self) -> Running<PodDirectory> {
        let graph = OwnerGraph::default();
        let settings = Settings {
            watches_services: self.has_services,
            retention: self.retention,
            ..Settings::default()
        };
        let writer = Writer::new(graph.clone(), settings);
        let directory = writer.directory.clone();
        let target = Target {
            writer: Arc::new(Mutex::new(writer)),
            directory: directory.clone(),
            kept: self.kept.clone(),
        };
        let listeners = std::mem::take(&mut self.listeners);
        let mut watches = Watches {
            others: self.source.clone().without_selectors(),
            resolver: &self,
            target: target.clone(),
            graph: graph.clone(),
            feeds: Vec::new(),
            upkeep: vec![expire(target.clone(), graph).boxed()],
            readers: Readers::new(),
            read_feeds: Vec::new(),
            permits: Arc::new(Semaphore::new(READS_AT_ONCE)),
        };
        for scope in self.source.feed_scopes() {
            watches.add_scope(scope);
        }
        watches.add_cluster_scoped();

        let Watches { feeds, mut upkeep, readers, read_feeds, .. } = watches;
        let mut writer = target.writer.lock();
        writer.settings.on_wanted =
            Some(Box::new(move |(wanted, is_unknown)| route(&readers, wanted, is_unknown)));
        if !listeners.is_empty() {
            let (push, deliver) = queue_for_listeners(listeners, &directory.backlog);
            writer.settings.on_change = Some(Box::new(push));
            upkeep.push(deliver.boxed());
        }
        drop(writer);
        let mut tasks = with_upkeep(feeds, join_all(upkeep).map(drop).boxed());
        // The first feed ends after it has reported a panic, or with all others. Nothing is to end before.
        let closing = Closing(Arc::clone(&directory.backlog));
        let first = tasks.remove(0);
        tasks.push(first.map(move |()| drop((read_feeds, closing))).boxed());
        Running::spawn(directory, tasks)
    }
}

/// Ends the waits for the listeners.
struct Closing(Arc<Backlog>);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

struct Watches<'a> {
    resolver: &'a Resolver,
    /// For the kinds other than pods.
    others: Source,
    target: Target,
    graph: OwnerGraph,
    feeds: Vec<Box<dyn FeedTask>>,
    upkeep: Vec<BoxFuture<'static, ()>>,
    readers: Readers,
    read_feeds: Vec<Arc<Feed>>,
    permits: Arc<Semaphore>,
}

impl Watches<'_> {
    fn add_scope(&mut self, scope: Scope<'_>) {
        let Resolver { source, node, has_services, has_namespace_labels, .. } = self.resolver;
        let others = self.others.clone();
        let mut readers = Vec::new();
        let mut owners_watches = Vec::new();
        for kind in intermediate_kinds() {
            let feed = self.open::<Bare>(scope, &kind);
            let mode = if node.is_some() {
                self.alone(feed)
            } else {
                let mode = Mode::BesideWatch(feed.key.clone());
                let graph = GraphWriter::new(&self.graph, scope, &kind);
                owners_watches
                    .push((Owners { target: self.target.clone(), feed, graph }, kind.clone()));
                mode
            };
            readers.push(self.add_reader(scope, kind, mode));
        }
        if node.is_some() && *has_namespace_labels {
            let mode = self.alone(self.open::<Namespace>(scope, &()));
            readers.push(self.add_reader(scope, ApiResource::erase::<Namespace>(&()), mode));
        }

        // The pods' feed comes first, since that is the one to report a listener's panic.
        let pods =
            Pods { target: self.target.clone(), feed: self.open::<Pod>(scope, &()), readers };
        self.add(pods, &self.on_node(source, "spec.nodeName"), &(), Decoder::new());
        for (owners, kind) in owners_watches {
            self.add(owners, &others, &kind, Decoder::of_lineage());
        }
        if *has_services {
            let services = Services::new(self.target.clone(), self.open::<Service>(scope, &()));
            self.add(services, &others, &(), Decoder::new());
        }
    }

    fn add_cluster_scoped(&mut self) {
        let Resolver { node, has_namespace_labels, has_node_labels, has_node_addresses, .. } =
            self.resolver;
        let mut cluster = self.others.clone();
        cluster.namespaces = None;
        if *has_namespace_labels && node.is_none() {
            let kind = ApiResource::erase::<Namespace>(&());
            self.add_each(&cluster, &kind, |target, name, namespace: Option<&Bare>| {
                let labels = namespace.map(|it| target.labels_of(it.meta()));
                target.writer.lock().put_namespace(name.name(), labels);
            });
        }

        if *has_node_addresses {
            let (has_labels, own) = (*has_node_labels, node.clone());
            self.add_each(&cluster, &(), move |target, name, node: Option<&NodeParts>| {
                match node.map(|it| (it.meta(), it.addresses())) {
                    Some((meta, addresses)) => {
                        target.directory.peers.write().nodes.put(meta, addresses)
                    }
                    None => target.directory.peers.write().nodes.remove(name),
                }
                if has_labels && own.as_ref().is_none_or(|own| own == name.name()) {
                    put_node_labels(target, name, node);
                }
            });
        } else if *has_node_labels {
            let kind = ApiResource::erase::<Node>(&());
            self.add_each(&self.on_node(&cluster, "metadata.name"), &kind, put_node_labels::<Bare>);
        }
    }

    fn alone(&mut self, feed: Feed) -> Mode {
        let feed = Arc::new(feed);
        self.read_feeds.push(Arc::clone(&feed));
        Mode::Alone(feed)
    }

    fn on_node(&self, source: &Source, field: &'static str) -> Source {
        match &self.resolver.node {
            Some(node) => source.clone().on_node(field, node),
            None => source.clone(),
        }
    }

    fn open<K: Resource>(&self, scope: Scope<'_>, kind: &K::DynamicType) -> Feed {
        let key = FeedKey::new(scope).of_kind(&K::group(kind), &K::kind(kind));
        self.target.directory.feeds.open(key).expect("the kinds and namespaces are distinct")
    }

    fn add<K: Watchable>(
        &mut self,
        sink: impl Sink<Decoded<K>, Change = (), Staged: Send> + Send + 'static,
        source: &Source,
        kind: &K::DynamicType,
        decoder: Decoder<K>,
    ) {
        let mut follower = Follower::new(source, kind, decoder, sink, drop);
        follower.is_dispensable = K::kind(kind) != "Pod";
        follower.backlog = Some(Arc::clone(&self.target.directory.backlog));
        self.feeds.push(Box::new(follower));
    }

    fn add_each<K: Watchable>(
        &mut self,
        source: &Source,
        kind: &K::DynamicType,
        put: impl Fn(&Target, &ObjectName, Option<&K>) + Send + 'static,
    ) {
        let sink = Each::new(self.target.clone(), self.open::<K>(Scope::All, kind), put);
        self.add(sink, source, kind, Decoder::new());
    }

    fn add_reader(
        &mut self,
        scope: Scope<'_>,
        kind: ApiResource,
        mode: Mode,
    ) -> mpsc::UnboundedSender<Message> {
        let (sender, messages) = mpsc::unbounded();
        self.readers
            .insert((kind.kind.clone(), scope.namespace().map(str::to_owned)), sender.clone());
        let client = self.others.client.clone();
        let reader = Reader {
            client,
            kind,
            mode,
            target: self.target.clone(),
            permits: Arc::clone(&self.permits),
        };
        self.upkeep.push(reader.run(messages).boxed());
        sender
    }
}

fn put_node_labels<K: Resource>(target: &Target, name: &ObjectName, node: Option<&K>) {
    let labels = node.map(|it| target.labels_of(it.meta()));
    target.writer.lock().put_node(name.name(), labels);
}

fn route(readers: &Readers, wanted: Wanted, is_unknown: bool) {
    let (kind, namespace) = match &wanted {
        Wanted::Owner(owner) if is_intermediate(owner) => (owner.kind(), owner.namespace()),
        Wanted::Owner(_) => return,
        Wanted::Namespace(name) => ("Namespace", Some(name.as_str())),
    };
    let find =
        |namespace: Option<&str>| readers.get(&(kind.to_owned(), namespace.map(str::to_owned)));
    if let Some(reader) = find(None).or_else(|| find(namespace)) {
        // A reader is gone only after a panic, which health reports.
        _ = reader.unbounded_send(Message::Wanted(wanted, is_unknown));
    }
}

/// Writes do this too, but a quiet node may have none.
async fn expire(target: Target, graph: OwnerGraph) {
    loop {
        tokio::time::sleep(EXPIRY_INTERVAL).await;
        target.writer.lock().tidy(now());
        // Their pods keep the workload that they have.
        graph.forget_expired();
    }
}
