//! Parses IP addresses, and reads those that Multus gives a pod on secondary networks.

use std::{fmt::Display, net::IpAddr};

use kube_core::ObjectMeta;
use serde::Deserialize;

use crate::object::{MetaExt, ObjectName};

/// The annotation in which Multus and similar CNI plugins list a pod's networks.
const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

/// Anyone who can edit a pod can write the annotation, so its addresses are capped.
const MAX_SECONDARY: usize = 256;

/// One network in the annotation.
#[derive(Deserialize)]
struct Attachment {
    ips: Option<Vec<String>>,
    default: Option<bool>,
    interface: Option<String>,
}

impl Attachment {
    /// Whether this is `eth0`, whose addresses are fresher in `status.podIPs`. `default` alone does
    /// not tell, since under OVN-Kubernetes the default network can be on another interface.
    fn is_in_pod_ips(&self) -> bool {
        self.default == Some(true) && matches!(self.interface.as_deref(), None | Some("" | "eth0"))
    }
}

/// Returns a pod's secondary addresses, sorted and deduplicated. An invalid address is logged and
/// skipped, and so is the whole annotation if it is malformed.
pub(super) fn secondary_addresses(pod: &ObjectMeta) -> Vec<IpAddr> {
    let Some(text) = pod.annotation(NETWORK_STATUS).filter(|text| !text.is_empty()) else {
        return Vec::new();
    };
    let warn = |problem: &dyn Display| {
        tracing::warn!("in {NETWORK_STATUS} of {}: {problem}", ObjectName::of_metadata(pod));
    };
    let attachments =
        serde_json::from_str::<Option<Vec<Attachment>>>(text).inspect_err(|error| warn(error));
    let others =
        attachments.into_iter().flatten().flatten().filter(|network| !network.is_in_pod_ips());
    let texts = Vec::from_iter(others.flat_map(|network| network.ips).flatten());
    let without_prefix_len = texts.iter().filter_map(|text| text.split('/').next());
    let mut addresses = Vec::from_iter(without_prefix_len.filter_map(address).take(MAX_SECONDARY));
    if addresses.len() < texts.len() {
        let ignored = texts.len() - addresses.len();
        warn(&format_args!(
            "ignoring {ignored} addresses that are invalid or beyond {MAX_SECONDARY}"
        ));
    }
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}

/// Parses an IP address, and unmaps an IPv4 one from IPv6. Like the API server, it reads IPv4
/// octets with leading zeros as decimal.
pub(crate) fn address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
    <[u8; 4]>::try_from(octets?).ok().map(IpAddr::from)
}
