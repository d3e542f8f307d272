//! What is decoded of a node whose addresses are wanted.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Node, NodeAddress};
use kube_core::{ClusterResourceScope, ObjectMeta};
use serde::Deserialize;

use super::info::address;

#[derive(Clone, Debug, Deserialize)]
pub(super) struct NodeParts {
    metadata: ObjectMeta,
    status: Option<Status>,
}

#[derive(Clone, Debug, Deserialize)]
struct Status {
    addresses: Option<Vec<NodeAddress>>,
}

impl NodeParts {
    pub fn addresses(&self) -> Vec<IpAddr> {
        let all = self.status.iter().flat_map(|status| &status.addresses).flatten();
        let numeric = all.filter(|it| matches!(&*it.type_, "InternalIP" | "ExternalIP"));
        numeric.filter_map(|it| address(&it.address)).collect()
    }
}

impl k8s_openapi::Resource for NodeParts {
    const API_VERSION: &'static str = Node::API_VERSION;
    const GROUP: &'static str = Node::GROUP;
    const KIND: &'static str = Node::KIND;
    const VERSION: &'static str = Node::VERSION;
    const URL_PATH_SEGMENT: &'static str = Node::URL_PATH_SEGMENT;
    type Scope = ClusterResourceScope;
}

impl k8s_openapi::Metadata for NodeParts {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
