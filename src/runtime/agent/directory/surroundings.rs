//! What is known of other kinds: the addresses and selectors of Services, and what nodes and namespaces have.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ahash::AHashMap;
use compact_str::CompactString;
use k8s_openapi::jiff::Timestamp;
use kube_core::ObjectMeta;

use crate::{
    object::{ObjectName, Scope},
    runtime::agent::info::{
        KeyValues, PodInfo,
        shared::{Node, SharedFields},
    },
    selector::SelectorIndex,
};

pub(crate) type Services = SelectorIndex<ObjectName>;

#[derive(Default)]
pub(crate) struct Surroundings {
    /// By the namespace of their watch, once that has listed. `None` is the watch of all.
    services: AHashMap<Option<CompactString>, Services>,
    pub namespaces: AHashMap<String, KeyValues>,
    pub nodes: AHashMap<String, Arc<Node>>,
}

impl Surroundings {
    pub fn services_mut(&mut self, watched: Scope<'_>) -> &mut Services {
        self.services.entry(watched.namespace().map(Into::into)).or_default()
    }

    pub fn describe(&self, shared: &mut SharedFields) {
        if let Some(labels) = self.namespaces.get(&*shared.namespace) {
            shared.namespace_labels = Some(labels.clone());
        }
        shared.services = self.services_of(shared);
    }

    fn services_of(&self, shared: &SharedFields) -> Option<Box<[CompactString]>> {
        let of_namespace = || self.services.get(&Some(shared.namespace.clone()));
        let services = self.services.get(&None).or_else(of_namespace)?;
        let labels = shared.all_labels.as_ref()?.iter();
        let pod = ObjectMeta {
            namespace: Some(shared.namespace.to_string()),
            labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()),
            ..ObjectMeta::default()
        };
        let mut names = Vec::from_iter(services.matching_metadata(&pod).map(|it| it.name().into()));
        names.sort_unstable();
        Some(names.into())
    }
}

/// What an address is.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Peer {
    /// A pod, which may no longer [hold](PodInfo::holds_ips) it.
    Pod(PodInfo),
    /// A Service, by one of its cluster IPs.
    Service(Arc<ObjectName>),
    /// A node, or any of the pods on its host's network.
    Node(Arc<ObjectName>),
}

#[derive(Default)]
pub(crate) struct Peers {
    pub services: AddressBook,
    pub nodes: AddressBook,
}

/// The objects of one kind by address. Where several have one, as a dead node and its successor do, the
/// newest answers.
#[derive(Default)]
pub(crate) struct AddressBook {
    claimants: AHashMap<IpAddr, BTreeSet<Claimant>>,
    by_name: AHashMap<Arc<ObjectName>, (Claimant, Vec<IpAddr>)>,
}

type Claimant = (Option<Timestamp>, Arc<ObjectName>);

impl AddressBook {
    pub fn get(&self, address: IpAddr) -> Option<Arc<ObjectName>> {
        self.claimants.get(&address)?.last().map(|(_, name)| Arc::clone(name))
    }

    pub fn put(&mut self, object: &ObjectMeta, addresses: Vec<IpAddr>) {
        let name = Arc::new(ObjectName::of_metadata(object));
        self.remove(&name);
        let claimant = (object.creation_timestamp.as_ref().map(|time| time.0), Arc::clone(&name));
        for &address in &addresses {
            self.claimants.entry(address).or_default().insert(claimant.clone());
        }
        self.by_name.insert(name, (claimant, addresses));
    }

    pub fn remove(&mut self, name: &ObjectName) {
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
