//! Applies the watch events of pods, Services, namespaces and nodes to an agent's directory.

use std::sync::Arc;

use ahash::AHashSet;
use k8s_openapi::api::core::v1::{Node, NodeAddress, Service};
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::watch;

use super::{
    directory::{Now, PodDirectory, Stamp, Writer},
    info::{Kept, KeyValues, PodRecord, Presence, address},
};
use crate::{
    health::feeds::Feed,
    index::WriteError,
    object::{ObjectName, Scope, meta::inherit_resource},
    pod::parts::PodParts,
    runtime::{protocol::decode::Decoded, watch::reflector::Sink},
    selector::Selector,
};

/// A sink's changes. The `Vec` is always empty, as the directory's writer announces changes itself.
type Written = Result<Vec<()>, WriteError>;

/// The directory that all watches and readers of one resolver write to.
#[derive(Clone)]
pub(super) struct Target {
    /// The mutex serializes the watches, so that changes are queued in the order they were made.
    pub writer: Arc<Mutex<Writer>>,
    pub directory: PodDirectory,
    /// The user's filters for labels and annotations. They run before the writer is locked.
    pub kept: Kept,
}

impl Target {
    pub fn labels_of(&self, object: &ObjectMeta) -> KeyValues {
        KeyValues::of(object.labels.as_ref(), &*self.kept.labels)
    }

    pub fn put_service(&self, name: &ObjectName, service: Option<&Service>) {
        let spec = service.and_then(|service| service.spec.as_ref());
        let cluster =
            spec.iter().flat_map(|spec| spec.cluster_ips.iter().flatten().chain(&spec.cluster_ip));
        let ingress = service
            .and_then(|service| service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref());
        let balanced = ingress.into_iter().flatten().flat_map(|ingress| &ingress.ip);
        let external =
            spec.iter().flat_map(|spec| spec.external_ips.iter().flatten()).chain(balanced);
        let created = service.and_then(|service| service.metadata.creation_timestamp.as_ref());
        let mut peers = self.directory.peers.write();
        peers.cluster_ips.put(name, created, cluster.filter_map(|text| address(text)));
        peers.external_ips.put(name, created, external.filter_map(|text| address(text)));
        drop(peers);

        // An empty selector selects no pods, and an `ExternalName` ignores its own.
        let spec = spec.filter(|spec| spec.type_.as_deref() != Some("ExternalName"));
        let labels =
            spec.and_then(|spec| spec.selector.as_ref()).filter(|labels| !labels.is_empty());
        let warn = |error: &_| tracing::warn!("ignoring the selector of Service {name}: {error}");
        let selector =
            labels.and_then(|labels| Selector::from_labels(labels).inspect_err(warn).ok());
        self.writer.lock().put_service(name.clone(), selector);
    }

    pub fn put_node_addresses(&self, name: &ObjectName, node: Option<&NodeParts>) {
        let all = node.and_then(|node| node.status.as_ref()?.addresses.as_ref());
        let is_ip = |entry: &&NodeAddress| matches!(&*entry.type_, "InternalIP" | "ExternalIP");
        let ips =
            all.into_iter().flatten().filter(is_ip).filter_map(|entry| address(&entry.address));
        let created = node.and_then(|node| node.metadata.creation_timestamp.as_ref());
        self.directory.peers.write().nodes.put(name, created, ips);
    }

    pub fn put_node_labels<K: Resource>(&self, name: &ObjectName, node: Option<&K>) {
        let labels = node.map(|node| self.labels_of(node.meta()));
        self.writer.lock().put_node(name.name(), labels);
    }

    pub fn put_namespace<K: Resource>(&self, name: &ObjectName, namespace: Option<&K>) {
        let labels = namespace.map(|namespace| self.labels_of(namespace.meta()));
        self.writer.lock().put_namespace(name.name(), labels);
    }
}

pub(super) struct Pods {
    pub target: Target,
    pub feed: Feed,
    pub is_listed: watch::Sender<bool>,
}

impl Pods {
    fn put(&self, pod: &Decoded<PodParts>, presence: Presence) -> Written {
        let now = Now::read();
        match pod {
            Decoded::Object(pod) => {
                let record = PodRecord::of(pod, &self.target.kept, presence, now.unix_second);
                self.target.writer.lock().put(record, &pod.metadata, now);
            }
            unread => self.target.writer.lock().put_undecodable(unread.meta(), presence, now),
        }
        Ok(Vec::new())
    }
}

impl Sink<Decoded<PodParts>> for Pods {
    type Change = ();
    /// The stamp at which the relist began, once it has delivered a pod.
    type Staged = Option<Stamp>;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, pod: Decoded<PodParts>) -> Written {
        self.put(&pod, Presence::Live)
    }

    fn delete(&mut self, pod: &Decoded<PodParts>) -> Written {
        self.put(pod, Presence::Deleted)
    }

    fn stage(
        &mut self,
        begun: &mut Option<Stamp>,
        pod: Decoded<PodParts>,
    ) -> Result<(), WriteError> {
        begun.get_or_insert_with(|| self.target.writer.lock().begin_list());
        self.apply(pod).map(drop)
    }

    fn commit(&mut self, begun: Option<Stamp>) -> Vec<()> {
        let mut writer = self.target.writer.lock();
        let begun = begun.unwrap_or_else(|| writer.begin_list());
        writer.end_list(self.feed.scope(), begun, Now::read());
        self.is_listed.send_replace(true);
        Vec::new()
    }
}

/// The sink of Services, namespaces and nodes. An object that does not decode stays as it was.
pub(super) struct ByName<F> {
    pub target: Target,
    pub feed: Feed,
    /// Called with each object, or with `None` once it is deleted.
    pub put: F,
    pub on_listed: fn(&mut Writer, Scope<'_>),
    /// The names of all stored objects, including those from an interrupted list.
    pub names: AHashSet<ObjectName>,
}

impl<K: Resource, F: Fn(&Target, &ObjectName, Option<&K>)> Sink<Decoded<K>> for ByName<F> {
    type Change = ();
    type Staged = AHashSet<ObjectName>;

    fn feed(&self) -> &Feed {
        &self.feed
    }

    fn apply(&mut self, object: Decoded<K>) -> Written {
        let name = ObjectName::of_metadata(object.meta());
        if let Decoded::Object(object) = object {
            (self.put)(&self.target, &name, Some(&object));
        }
        self.names.insert(name);
        Ok(Vec::new())
    }

    fn delete(&mut self, object: &Decoded<K>) -> Written {
        let name = ObjectName::of_metadata(object.meta());
        self.names.remove(&name);
        (self.put)(&self.target, &name, None);
        Ok(Vec::new())
    }

    fn stage(&mut self, listed: &mut Self::Staged, object: Decoded<K>) -> Result<(), WriteError> {
        listed.insert(ObjectName::of_metadata(object.meta()));
        self.apply(object).map(drop)
    }

    fn commit(&mut self, listed: Self::Staged) -> Vec<()> {
        for vanished in self.names.extract_if(|name| !listed.contains(name)) {
            (self.put)(&self.target, &vanished, None);
        }
        (self.on_listed)(&mut self.target.writer.lock(), self.feed.scope());
        Vec::new()
    }
}

/// The fields of a Node that are decoded to find its addresses.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct NodeParts {
    metadata: ObjectMeta,
    status: Option<NodeStatus>,
}

#[derive(Clone, Debug, Deserialize)]
struct NodeStatus {
    addresses: Option<Vec<NodeAddress>>,
}

inherit_resource!(NodeParts, Node, metadata);
