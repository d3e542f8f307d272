//! The addresses of Services and nodes.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ahash::AHashMap;
use k8s_openapi::jiff::Timestamp;
use kube_core::ObjectMeta;

use crate::{object::ObjectName, runtime::agent::info::PodInfo};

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
