//! A pod's addresses, on the cluster's network and on any others.

use std::net::IpAddr;

use kube_core::ObjectMeta;
use serde::Deserialize;

use crate::object::{MetaExt, ObjectName};

/// Multus and its kin write it.
const NETWORK_STATUS: &str = "k8s.v1.cni.cncf.io/network-status";

const MAX_SECONDARY: usize = 256;

#[derive(Deserialize)]
struct Attachment {
    ips: Option<Vec<String>>,
    default: Option<bool>,
}

/// Sorted, and each once. An annotation that is of no use is logged, and gives none.
pub(super) fn secondary_addresses(pod: &ObjectMeta) -> Vec<IpAddr> {
    let Some(text) = pod.annotation(NETWORK_STATUS).filter(|text| !text.is_empty()) else {
        return Vec::new();
    };
    parse(text).unwrap_or_else(|problem| {
        tracing::warn!("ignoring {NETWORK_STATUS} of {}: {problem}", ObjectName::of_metadata(pod));
        Vec::new()
    })
}

fn parse(text: &str) -> Result<Vec<IpAddr>, String> {
    let attachments: Option<Vec<Attachment>> =
        serde_json::from_str(text).map_err(|error| error.to_string())?;
    // The pod's status has those of the default network, and is more up to date.
    let others = attachments.into_iter().flatten().filter(|it| it.default != Some(true));
    let mut addresses = Vec::new();
    for text in others.flat_map(|it| it.ips).flatten() {
        let without_prefix = text.split('/').next().unwrap_or_default();
        addresses.push(address(without_prefix).ok_or_else(|| format!("{text:?} is no address"))?);
    }
    addresses.sort_unstable();
    addresses.dedup();
    if addresses.len() > MAX_SECONDARY {
        return Err(format!(
            "it has {} addresses, and the limit is {MAX_SECONDARY}",
            addresses.len()
        ));
    }
    Ok(addresses)
}

/// The server also takes an IPv4 address with leading zeros, which it reads as decimal.
pub(crate) fn address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
    <[u8; 4]>::try_from(octets?).ok().map(IpAddr::from)
}
