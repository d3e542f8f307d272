//! What a telemetry agent's pod cache knows of Services, namespaces and nodes: their labels,
//! selectors and IP addresses.

use std::{collections::BTreeSet, fmt, net::IpAddr, sync::Arc};

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube_core::ObjectMeta;

use crate::{
    object::ObjectName,
    runtime::agent::info::{
        KeyValues, PodInfo,
        shared::{Node, SharedFields},
    },
    selector::SelectorIndex,
};

/// The data of other kinds that is copied into each pod's `PodInfo`.
#[derive(Default)]
pub(crate) struct Surroundings {
    pub services: SelectorIndex<ObjectName>,
    /// The namespaces whose Services have been listed. `None` stands for all.
    pub services_listed: AHashSet<Option<CompactString>>,
    pub namespaces: AHashMap<String, KeyValues>,
    pub nodes: AHashMap<String, Arc<Node>>,
}

impl Surroundings {
    /// Fills in the namespace labels and the selecting Services, which a pod shares with its
    /// replicas.
    pub fn describe(&self, shared: &mut SharedFields) {
        if let Some(labels) = self.namespaces.get(&*shared.namespace) {
            shared.namespace_labels = Some(labels.clone());
        }
        shared.services = self.services_of(shared);
    }

    fn services_of(&self, shared: &SharedFields) -> Option<Box<[CompactString]>> {
        let scopes = [None, Some(shared.namespace.clone())];
        if !scopes.iter().any(|scope| self.services_listed.contains(scope)) {
            return None;
        }
        let labels = shared.all_labels.as_ref()?.iter();
        let pod = ObjectMeta {
            namespace: Some(shared.namespace.to_string()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()),
            ..ObjectMeta::default()
        };
        let mut names = Vec::from_iter(
            self.services.matching_metadata(&pod).map(|service| service.name().into()),
        );
        names.sort_unstable();
        Some(names.into())
    }
}

/// The object that an IP address belongs to. Displays as `Kind/namespace/name`, or `Node/name`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    /// A pod, which may have [given up](PodInfo::holds_ips) the address, as by finishing.
    Pod(PodInfo),
    /// A Service, by one of its cluster, external or load balancer IPs.
    Service(Arc<ObjectName>),
    /// A node, or any of the pods on its host's network.
    Node(Arc<ObjectName>),
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => write!(f, "Pod/{pod}"),
            Self::Service(name) => write!(f, "Service/{name}"),
            Self::Node(name) => write!(f, "Node/{name}"),
        }
    }
}

/// The addresses of Services and nodes, for `PodDirectory::identify`.
#[derive(Default)]
pub(crate) struct Peers {
    pub cluster_ips: AddressBook,
    pub external_ips: AddressBook,
    pub nodes: AddressBook,
}

/// Maps IP addresses to objects of one kind. If several have the same address, such as a dead node
/// and its replacement, the newest one wins.
#[derive(Default)]
pub(crate) struct AddressBook {
    claimants: AHashMap<IpAddr, BTreeSet<Claimant>>,
    by_name: AHashMap<Arc<ObjectName>, (Claimant, Vec<IpAddr>)>,
}

/// An object's creation time and name, which sort the newest object last.
type Claimant = (Option<Timestamp>, Arc<ObjectName>);

impl AddressBook {
    pub fn get(&self, address: IpAddr) -> Option<Arc<ObjectName>> {
        self.claimants.get(&address)?.last().map(|(_, name)| Arc::clone(name))
    }

    /// Replaces the addresses of the object `name`.
    pub fn put(
        &mut self,
        name: &ObjectName,
        created: Option<&Time>,
        addresses: impl Iterator<Item = IpAddr>,
    ) {
        self.remove(name);
        let claimant = (created.map(|time| time.0), Arc::new(name.clone()));
        let addresses = Vec::from_iter(addresses);
        for &address in &addresses {
            self.claimants.entry(address).or_default().insert(claimant.clone());
        }
        if !addresses.is_empty() {
            self.by_name.insert(Arc::clone(&claimant.1), (claimant, addresses));
        }
    }

    fn remove(&mut self, name: &ObjectName) {
        let Some((claimant, addresses)) = self.by_name.remove(name) else { return };
        for address in addresses {
            let Some(claimants) = self.claimants.get_mut(&address) else { continue };
            claimants.remove(&claimant);
            if claimants.is_empty() {
                self.claimants.remove(&address);
            }
        }
    }
}
