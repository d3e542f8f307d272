use std::{fmt, net::IpAddr, sync::Arc};

use k8s_openapi::jiff::Timestamp;

use super::table::PodTable;
use crate::{
    collections::ShardedRwLock,
    health::{
        Health,
        feeds::{Feeds, NotReady},
    },
    object::Scope,
    runtime::agent::info::{ContainerInfo, PodInfo, bare_id},
};

/// A cluster's pods, by the keys that log lines, packets and cgroups carry. Clones are cheap and
/// share the contents.
///
/// Every lookup also finds deleted pods for as long as they are remembered, and prefers a live one.
/// None but a thread's first allocates, and none waits for more than the write of one pod, even during a
/// relist.
#[derive(Clone)]
pub struct PodDirectory {
    pub(super) table: Arc<ShardedRwLock<PodTable>>,
    pub(crate) feeds: Arc<Feeds>,
}

impl PodDirectory {
    /// The pod that has `address`, or else the last that had it.
    ///
    /// Finished pods keep their addresses in their status, but one that is still running always wins.
    /// A pod on the host's network never answers. An IPv4 address may be mapped into IPv6.
    #[inline]
    pub fn by_ip(&self, address: IpAddr) -> Option<PodInfo> {
        self.table.read().by_ip(address.to_canonical()).cloned()
    }

    /// Lends `read` the answer of [`by_ip`](Self::by_ip), if there is one. Use it for each packet: it counts
    /// no reference, so threads do not slow each other down even where all read one pod.
    ///
    /// ```
    /// # use podindex::runtime::agent::PodDirectory;
    /// fn append_name(pods: &PodDirectory, address: std::net::IpAddr, line: &mut String) {
    ///     pods.with_ip(address, |pod| line.push_str(pod.name()));
    /// }
    /// ```
    ///
    /// `read` runs with no lock held, so it holds up nobody and may look up other pods.
    #[inline]
    pub fn with_ip<T>(&self, address: IpAddr, read: impl FnOnce(&PodInfo) -> T) -> Option<T> {
        let lent = self.table.read().holder(address.to_canonical())?.lend();
        Some(read(PodInfo::from_ref(&lent)))
    }

    /// The pod that had `address` at `time`, to the second. `None` if no known pod had it then.
    ///
    /// A pod has its address from its start time until its last container exits. Where its status
    /// does not say when that was, as after a forced deletion, the end is when the watch told us.
    /// This costs a step for each known pod that has had the address.
    pub fn by_ip_at(&self, address: IpAddr, time: Timestamp) -> Option<PodInfo> {
        self.table.read().by_ip_at(address.to_canonical(), time.as_second()).cloned()
    }

    /// The pod with this [UID](PodInfo::uid), or this [UID on its node](PodInfo::uid_on_node).
    pub fn by_uid(&self, uid: &str) -> Option<PodInfo> {
        self.table.read().by_uid(uid).cloned()
    }

    /// The pod of this name.
    pub fn by_name(&self, namespace: &str, name: &str) -> Option<PodInfo> {
        self.table.read().by_name(namespace, name).cloned()
    }

    /// The container whose latest or previous run has this whole ID, with or without a prefix such
    /// as `containerd://`.
    pub fn by_container_id(&self, id: &str) -> Option<ContainerInfo> {
        let id = bare_id(id);
        let pod = self.table.read().by_container_id(id).cloned()?;
        pod.containers().find(|it| it.id() == Some(id) || it.previous_id() == Some(id))
    }

    /// Whether the pods have been listed, and every other kind has been listed or refused.
    pub fn is_ready(&self) -> bool {
        self.feeds.is_ready(Scope::All)
    }

    /// Waits until [`is_ready`](Self::is_ready).
    ///
    /// # Errors
    /// As for [`Index::wait_until_ready`](crate::Index::wait_until_ready).
    pub async fn wait_until_ready(&self) -> Result<(), NotReady> {
        self.feeds.wait_until_ready(Scope::All).await
    }

    /// The number of pods, and the state of each watch. A kind that is refused shows as failing.
    pub fn health(&self) -> Health {
        let table = self.table.read();
        let live = table.live();
        let departed = table.departed();
        drop(table);
        self.feeds.health(live, departed)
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
