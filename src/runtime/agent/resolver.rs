//! [`Resolver`]: configures and starts the watches behind an agent's [`PodDirectory`].

use std::{fmt, sync::Arc};

use kube_client::Client;
use kube_runtime::watcher;

use super::{
    directory::{Change, PodDirectory},
    info::Kept,
    tasks::{self, Listener},
};
use crate::{
    collections::Retention,
    runtime::watch::{Running, source::Source},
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
/// A resolver needs `list` and `watch` on pods. It also uses them on ReplicaSets,
/// ReplicationControllers, Jobs, and each kind that a `with_` method adds. If one of those kinds
/// fails, the directory becomes ready without it, shows it as failing in its health, and keeps
/// retrying. Meanwhile only the fields that need that kind are pending or `None`.
#[must_use = "nothing is watched until this is spawned"]
pub struct Resolver {
    pub(super) source: Source,
    pub(super) node: Option<String>,
    pub(super) has_services: bool,
    pub(super) has_namespace_labels: bool,
    pub(super) has_node_labels: bool,
    pub(super) has_node_addresses: bool,
    pub(super) kept: Kept,
    pub(super) retention: Retention,
    pub(super) listeners: Vec<Listener>,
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

    /// Watches only the pods of one node. Their owners and namespaces are then not watched, but read by name:
    /// when a new pod names one, and every 20 to 40 minutes. So a change to those shows within that time.
    ///
    /// The directory is not [healthy](super::PodDirectory::health) while there is no such node. Without `list`
    /// on nodes, the same holds while the node has no pods at all. A name that no node can have, as from an
    /// unset variable, shows as [`Aborted`](crate::health::FeedState::Aborted).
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

    /// Watches all nodes, even with [`on_node`](Self::on_node), for [`identify`](super::PodDirectory::identify).
    pub fn with_node_addresses(mut self) -> Self {
        self.has_node_addresses = true;
        self
    }

    /// Also finds pods by the addresses in their `k8s.v1.cni.cncf.io/network-status` annotation,
    /// which Multus writes. Anyone who can edit a pod can then claim any non-primary address.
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

    /// Calls `listener` with each change once it is readable, those of the first list included. Calls
    /// come one at a time and in order, so applying each keeps a map of your own in step.
    ///
    /// It runs on Tokio's threads for blocking work, so it may block. It may look pods up, and gets answers at
    /// least as new as the change. While it is over 1,024 changes behind, the watches pause.
    pub fn on_change(mut self, listener: impl FnMut(&Change) + Send + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<PodDirectory> {
        tasks::spawn(self)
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
