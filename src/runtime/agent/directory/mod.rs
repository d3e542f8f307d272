//! [`PodDirectory`]: an agent's pod cache, with lookups by IP address, UID, name or container ID.
//! Any thread can read it, and one [`Writer`] updates it.

mod addresses;
mod surroundings;
mod table;
#[cfg(test)]
mod tests;
mod writer;

use std::{fmt, net::IpAddr, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use smallvec::SmallVec;

pub use self::{surroundings::Peer, writer::Change};
use self::{surroundings::Peers, table::PodTable};
pub(crate) use self::{
    table::Stamp,
    writer::{Now, Settings, Wanted, Writer},
};
use super::info::{ContainerInfo, PodInfo, bare_id, second};
use crate::{
    collections::ShardedRwLock,
    health::{
        FeedHealth, FeedState, Health,
        feeds::{Feeds, NotReady},
    },
    object::Scope,
    runtime::watch::{backlog::Backlog, graph::intermediate_kinds},
};

/// A cluster's pods, by the keys that log lines, packets and cgroups carry. Clones are cheap and
/// share the contents.
///
/// Lookups also find deleted pods for as long as they are remembered. By name, UID or container ID,
/// a live pod comes first. A lookup with a valid key allocates only to set up its thread's state,
/// and none waits for more than the write of one pod, even during a relist.
#[derive(Clone)]
pub struct PodDirectory {
    pub(super) table: Arc<ShardedRwLock<PodTable>>,
    pub(crate) peers: Arc<ShardedRwLock<Peers>>,
    pub(crate) feeds: Arc<Feeds>,
    /// Counts the changes that are still queued for the `on_change` listeners.
    pub(crate) backlog: Arc<Backlog>,
}

impl PodDirectory {
    /// The pod that most recently started a container while it had `address`.
    ///
    /// That pod may have finished: see [`PodInfo::holds_ips`]. A primary address wins over a
    /// [secondary](PodInfo::secondary_ips) one, and a pod on the host's network never answers. An
    /// IPv4 address may be mapped into IPv6.
    #[inline]
    pub fn by_ip(&self, address: IpAddr) -> Option<PodInfo> {
        self.table.read().by_ip(address.to_canonical()).cloned()
    }

    /// Calls `read` with the pod that [`by_ip`](Self::by_ip) would return, if any. Use it for each
    /// packet: it changes no reference count, so threads do not contend even if all read one pod.
    ///
    /// ```
    /// # use podindex::runtime::agent::PodDirectory;
    /// fn append_name(pods: &PodDirectory, address: std::net::IpAddr, line: &mut String) {
    ///     pods.with_ip(address, |pod| line.push_str(pod.name()));
    /// }
    /// ```
    ///
    /// `read` runs with no lock held, so it blocks no writer and may look up other pods.
    pub fn with_ip<T>(&self, address: IpAddr, read: impl FnOnce(&PodInfo) -> T) -> Option<T> {
        // The `ArcSwap` guard keeps the pod alive after the table's lock is released.
        let guard = self.table.read().addresses.holder(address.to_canonical())?.swap.load();
        Some(read(PodInfo::from_ref(&guard)))
    }

    /// Identifies `address` as a pod, a Service or a node. The latter two need
    /// [`with_services`](crate::runtime::Resolver::with_services) and
    /// [`with_node_addresses`](crate::runtime::Resolver::with_node_addresses).
    ///
    /// The order of precedence is: a pod that holds the address as its primary one, a Service's
    /// cluster IP, a node, a Service's external or load balancer IP, and any other pod from
    /// `by_ip`.
    pub fn identify(&self, address: IpAddr) -> Option<Peer> {
        let address = address.to_canonical();
        let pod = self.by_ip(address);
        if pod.as_ref().is_some_and(|pod| pod.holds_ips() && pod.ips().contains(&address)) {
            return pod.map(Peer::Pod);
        }
        let peers = self.peers.read();
        let other = (peers.cluster_ips.get(address).map(Peer::Service))
            .or_else(|| peers.nodes.get(address).map(Peer::Node))
            .or_else(|| peers.external_ips.get(address).map(Peer::Service));
        drop(peers);
        other.or(pod.map(Peer::Pod))
    }

    /// The pod that had `address` at `time`, to the second. `None` if no known pod had it then, or
    /// if the statuses cannot tell which.
    ///
    /// A pod has its address from the creation of its sandbox until the sandbox is lost, its last
    /// container exits, it is deleted, or another pod starts with that address. The cost is
    /// proportional to the number of known pods that have had the address.
    pub fn by_ip_at(&self, address: IpAddr, time: Timestamp) -> Option<PodInfo> {
        let table = self.table.read();
        table.addresses.holder_at(address.to_canonical(), second(time.as_second())).cloned()
    }

    /// The pod with this [UID](PodInfo::uid), or the static pod with this [UID on its
    /// node](PodInfo::uid_on_node). It may have `_` for `-`, as in a systemd cgroup.
    pub fn by_uid(&self, uid: &str) -> Option<PodInfo> {
        let table = self.table.read();
        let with_hyphens = || {
            let bytes: SmallVec<[u8; 64]> =
                uid.bytes().map(|byte| if byte == b'_' { b'-' } else { byte }).collect();
            table.by_uid(str::from_utf8(&bytes).ok()?)
        };
        table.by_uid(uid).or_else(with_hyphens).cloned()
    }

    /// The pod with this namespace and name.
    pub fn by_name(&self, namespace: &str, name: &str) -> Option<PodInfo> {
        self.table.read().by_name(namespace, name).cloned()
    }

    /// The container with this full ID, with or without a prefix such as `containerd://`. A pod's
    /// status has the IDs of the latest two runs. Up to 32 older IDs are remembered for each pod,
    /// for at least as long as a deleted pod is.
    pub fn by_container_id(&self, id: &str) -> Option<ContainerInfo> {
        let id = bare_id(id);
        let pod = self.table.read().by_container_id(id).cloned()?;
        pod.container_by_id(id)
    }

    /// The pods that have not been deleted, in no particular order. Unlike a lookup, it allocates,
    /// and blocks writes for a time in proportion to the number of pods.
    pub fn pods(&self) -> Vec<PodInfo> {
        let table = self.table.read();
        table.live_in(Scope::All).into_iter().map(|id| table.get(id).clone()).collect()
    }

    /// Whether the pods have been listed, and every other kind has been read or has failed.
    pub fn is_ready(&self) -> bool {
        self.feeds.is_announced(Scope::All)
    }

    /// Waits until [`is_ready`](Self::is_ready), and until listeners have got the changes so far.
    ///
    /// # Errors
    /// As for [`Index::wait_until_ready`](crate::Index::wait_until_ready).
    pub async fn wait_until_ready(&self) -> Result<(), NotReady> {
        self.feeds.wait_until_ready(Scope::All).await?;
        self.backlog.flush().await;
        // Check again, because a listener that panicked meanwhile has aborted the feeds.
        self.feeds.wait_until_ready(Scope::All).await
    }

    /// The number of pods, and the state of each watch. A kind that cannot be read shows as
    /// failing, unless it is a kind of owner, such as Job, that controls no live pod.
    pub fn health(&self) -> Health {
        let table = self.table.read();
        let live = table.live();
        let departed = table.departed();
        drop(table);
        let mut health = Health { ready: self.is_ready(), ..self.feeds.health(live, departed) };
        health.feeds.retain(|feed| {
            !matches!(feed.state, FeedState::Failing { .. }) || self.is_relevant(feed)
        });
        health
    }

    fn is_relevant(&self, feed: &FeedHealth) -> bool {
        let kind = feed.kind.as_deref().unwrap_or_default();
        !intermediate_kinds().iter().any(|owner| owner.kind == kind)
            || self.table.read().has_controller_of_kind(kind, Scope::of(feed.namespace.as_deref()))
    }
}

impl fmt::Debug for PodDirectory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pods = self.table.read().live();
        f.debug_struct("PodDirectory")
            .field("pods", &pods)
            .field("ready", &self.is_ready())
            .finish()
    }
}
