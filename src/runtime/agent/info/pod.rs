//! [`PodInfo`], the result of an agent's lookups, and [`PodRecord`], the compact data behind it.

use std::{fmt, net::IpAddr, sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use ref_cast::{RefCastCustom, ref_cast_custom};
use serde::{Serialize, Serializer, ser::SerializeStruct};
use smallvec::SmallVec;

use super::{
    ContainerInfo,
    address_period::{AddressPeriod, Second},
    container::{ContainerKind, ContainerRecord, container},
    networks::{address, secondary_addresses},
    shared::{KeyValues, Node, SharedFields, Span},
};
use crate::{
    object::{
        MetaExt, Owner,
        meta::{MIRROR, non_empty},
        owner::are_identical,
    },
    owners::Workload,
    pod::{container::ByName, parts::PodParts},
};

/// A snapshot of one pod. It never changes, so look the pod up again for a later state. Clones are
/// cheap, and no method locks or allocates.
///
/// Displays as `namespace/name`.
#[derive(Clone, PartialEq, Eq, RefCastCustom)]
#[repr(transparent)]
pub struct PodInfo(pub(crate) Arc<PodRecord>);

impl PodInfo {
    /// The pod's namespace.
    #[inline]
    pub fn namespace(&self) -> &str {
        &self.0.shared.namespace
    }

    /// The pod's name.
    #[inline]
    pub fn name(&self) -> &str {
        self.0.get(self.0.name)
    }

    /// The pod's UID on the API server.
    pub fn uid(&self) -> &str {
        self.0.get(self.0.uid)
    }

    /// The UID in the node's log folders and cgroups. That is [`uid`](Self::uid), except for a
    /// static pod, where it is a hash of the manifest.
    pub fn uid_on_node(&self) -> &str {
        non_empty(Some(self.0.get(self.0.static_uid))).unwrap_or(self.uid())
    }

    /// The pod's Deployment, CronJob or similar, as
    /// [`Chain::workload`](crate::owners::Chain::workload) finds it. [`Workload::Pending`] means
    /// that it is not known yet.
    #[inline]
    pub fn workload(&self) -> Workload<'_> {
        self.0.workload.as_workload()
    }

    /// Whether the pod's ReplicaSet, ReplicationController or Job was deleted before it could be
    /// read. That controller is then given as the [`workload`](Self::workload).
    pub fn is_workload_gone(&self) -> bool {
        matches!(self.0.workload, OwnedWorkload::Gone(_))
    }

    /// The pod's direct controller, such as its ReplicaSet.
    pub fn controller(&self) -> Option<&Owner> {
        self.0.shared.controller.as_ref()
    }

    /// The pod's node, once it is scheduled.
    pub fn node_name(&self) -> Option<&str> {
        self.0.node.as_ref().map(|node| &*node.name)
    }

    /// `status.startTime`, when the kubelet accepted the pod.
    pub fn start_time(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.0.start_time).ok()
    }

    /// The pod's IP addresses, the primary one first. With `hostNetwork` they are the node's.
    #[inline]
    pub fn ips(&self) -> &[IpAddr] {
        &self.0.ips[..self.0.primary_ips.into()]
    }

    /// The pod's addresses on secondary networks. Empty without
    /// [`with_secondary_ips`](crate::runtime::Resolver::with_secondary_ips).
    pub fn secondary_ips(&self) -> &[IpAddr] {
        &self.0.ips[self.0.primary_ips.into()..]
    }

    /// Whether the pod still has its [`ips`](Self::ips). This is false once it has finished, been
    /// deleted, lost its sandbox or moved to other addresses, and always with `hostNetwork`.
    pub fn holds_ips(&self) -> bool {
        self.0.period.is_open() && !self.own_ips().is_empty()
    }

    /// `spec.hostNetwork`. No lookup by address finds such a pod.
    pub fn uses_host_network(&self) -> bool {
        self.0.uses_host_network
    }

    /// Whether the pod has succeeded or failed. Its addresses are then free for other pods.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished
    }

    /// Whether the pod has been deleted from the API server, and is only remembered.
    pub fn is_deleted(&self) -> bool {
        self.0.presence == Presence::Deleted
    }

    /// The pod's labels that pass [`keep_labels`](crate::runtime::Resolver::keep_labels).
    pub fn labels(&self) -> &KeyValues {
        &self.0.shared.labels
    }

    /// The pod's annotations that pass `keep_annotations`, never including kubectl's last-applied.
    pub fn annotations(&self) -> &KeyValues {
        &self.0.annotations
    }

    /// The sorted names of the Services that select the pod, ready or not. `None` unless Services
    /// are watched and have been listed.
    pub fn services(&self) -> Option<impl ExactSizeIterator<Item = &str>> {
        Some(self.0.shared.services.as_ref()?.iter().map(|name| &**name))
    }

    /// The labels of the pod's namespace. `None` until that has been read, and without
    /// [`with_namespace_labels`](crate::runtime::Resolver::with_namespace_labels).
    pub fn namespace_labels(&self) -> Option<&KeyValues> {
        self.0.shared.namespace_labels.as_ref()
    }

    /// The labels of the pod's node. `None` until that has been seen, and without
    /// [`with_node_labels`](crate::runtime::Resolver::with_node_labels).
    pub fn node_labels(&self) -> Option<&KeyValues> {
        self.0.node.as_ref()?.labels.as_ref()
    }

    /// The pod's init, app and debug containers, in that order.
    pub fn containers(&self) -> impl ExactSizeIterator<Item = ContainerInfo> {
        let count = self.0.containers.partition_point(|run| run.ended.is_none());
        (0..count).map(|position| ContainerInfo { pod: self.clone(), position })
    }

    pub(crate) fn container_by_id(self, id: &str) -> Option<ContainerInfo> {
        let find = |span: fn(&ContainerRecord) -> Span| {
            self.0.containers.iter().position(|run| self.0.get(span(run)) == id)
        };
        let position = find(|run| run.id).or_else(|| find(|run| run.previous_id))?;
        Some(ContainerInfo { pod: self, position })
    }

    #[ref_cast_custom]
    pub(crate) fn from_ref(record: &Arc<PodRecord>) -> &Self;

    pub(crate) fn is_live(&self) -> bool {
        self.0.presence == Presence::Live
    }

    /// The addresses by which lookups can find this pod.
    pub(crate) fn own_ips(&self) -> &[IpAddr] {
        if self.uses_host_network() { &[] } else { &self.0.ips }
    }

    pub(crate) fn container_ids(&self) -> impl Iterator<Item = &str> {
        let spans = self.0.containers.iter().flat_map(|run| [run.id, run.previous_id]);
        spans.map(|span| self.0.get(span)).filter(|id| !id.is_empty())
    }

    /// A copy with `change` made to it.
    pub(crate) fn with(&self, change: impl FnOnce(&mut PodRecord)) -> Self {
        let mut record = PodRecord::clone(&self.0);
        change(&mut record);
        Self(Arc::new(record))
    }
}

/// Gives the pod's controller, for [`OwnerGraph::chain_from`](crate::OwnerGraph::chain_from).
impl<'a> From<&'a PodInfo> for Option<&'a Owner> {
    fn from(pod: &'a PodInfo) -> Self {
        pod.controller()
    }
}

impl fmt::Display for PodInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace(), self.name())
    }
}

/// Each field is named after the method that gives it, in camel case. A pending workload is `null`.
impl Serialize for PodInfo {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let workload =
            if let Workload::Found(owner) = self.workload() { Some(owner) } else { None };
        let mut pod = serializer.serialize_struct("PodInfo", 18)?;
        pod.serialize_field("namespace", self.namespace())?;
        pod.serialize_field("name", self.name())?;
        pod.serialize_field("uid", self.uid())?;
        pod.serialize_field("workload", &workload)?;
        pod.serialize_field("controller", &self.controller())?;
        pod.serialize_field("nodeName", &self.node_name())?;
        pod.serialize_field("startTime", &self.start_time().map(Time))?;
        pod.serialize_field("ips", self.ips())?;
        pod.serialize_field("secondaryIps", self.secondary_ips())?;
        pod.serialize_field("holdsIps", &self.holds_ips())?;
        pod.serialize_field("usesHostNetwork", &self.uses_host_network())?;
        pod.serialize_field("isFinished", &self.is_finished())?;
        pod.serialize_field("isDeleted", &self.is_deleted())?;
        pod.serialize_field("labels", self.labels())?;
        pod.serialize_field("annotations", self.annotations())?;
        pod.serialize_field("services", &self.0.shared.services)?;
        pod.serialize_field("namespaceLabels", &self.namespace_labels())?;
        pod.serialize_field("nodeLabels", &self.node_labels())?;
        pod.end()
    }
}

impl fmt::Debug for PodInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PodInfo")
            .field("namespace", &self.namespace())
            .field("name", &self.name())
            .field("uid", &self.uid())
            .field("ips", &self.ips())
            .field("workload", &self.workload())
            .field("is_deleted", &self.is_deleted())
            .finish_non_exhaustive()
    }
}

type KeyFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Which labels, annotations and addresses the caller wants.
#[derive(Clone)]
pub(crate) struct Kept {
    pub labels: KeyFilter,
    pub annotations: KeyFilter,
    pub secondary_ips: bool,
}

impl Default for Kept {
    fn default() -> Self {
        Self { labels: Arc::new(|_| true), annotations: Arc::new(|_| true), secondary_ips: false }
    }
}

/// The `start_time` of a pod that has not started. It is outside the range of a `Timestamp`.
const NOT_STARTED: i64 = i64::MIN;

/// The data of one pod. `repr(C)` keeps the fields that most callers read together at the front.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct PodRecord {
    /// The pod's own strings, packed into one allocation. Each `Span` is a range of it.
    pub(super) text: Box<str>,
    pub(super) name: Span,
    pub workload: OwnedWorkload,

    /// The addresses in the pod's status, followed by those on secondary networks.
    pub(super) ips: SmallVec<[IpAddr; 1]>,
    pub shared: Arc<SharedFields>,
    pub node: Option<Arc<Node>>,
    pub period: AddressPeriod,
    uid: Span,
    /// The kubelet's UID for a mirror pod, and otherwise empty.
    static_uid: Span,
    pub(super) annotations: KeyValues,
    /// The containers in the pod's spec, followed by their remembered earlier runs.
    pub(super) containers: Box<[ContainerRecord]>,
    /// The start time in Unix seconds, or [`NOT_STARTED`].
    pub(super) start_time: i64,
    /// How many of `ips` are from the pod's status.
    primary_ips: u8,
    pub presence: Presence,
    pub is_terminating: bool,
    uses_host_network: bool,
    pub(super) is_finished: bool,
}

impl PodRecord {
    /// Builds a record from the pod alone. The writer adds the workload and related objects later.
    pub fn of(pod: &PodParts, kept: &Kept, presence: Presence, now: Second) -> Self {
        let PodParts { metadata, spec, status } = pod;
        let mut text = String::new();
        let name = Span::push(&mut text, metadata.name().unwrap_or_default());
        let uid = Span::push(&mut text, metadata.uid().unwrap_or_default());
        let static_uid = Span::push(&mut text, metadata.annotation(MIRROR).unwrap_or_default());

        let mut containers = Vec::new();
        for (kind, specs, statuses) in [
            (ContainerKind::Init, &spec.init_containers, &status.init_container_statuses),
            (ContainerKind::App, &spec.containers, &status.container_statuses),
            (
                ContainerKind::Ephemeral,
                &spec.ephemeral_containers,
                &status.ephemeral_container_statuses,
            ),
        ] {
            let by_name = ByName::new(statuses.iter().map(|status| &*status.name));
            for spec in specs {
                let status = by_name.find(&spec.name).map(|position| &statuses[position]);
                containers.push(container(kind, spec, status, &mut text));
            }
        }

        let shared = SharedFields {
            namespace: metadata.namespace().unwrap_or_default().into(),
            controller: Owner::controller_in(metadata),
            labels: KeyValues::of(metadata.labels.as_ref(), &*kept.labels),
            all_labels: None,
            services: None,
            namespace_labels: None,
        };
        let node =
            non_empty(Some(&spec.node_name)).map(|name| Node { name: name.into(), labels: None });
        let is_finished = matches!(&*status.phase, "Succeeded" | "Failed");
        let start_time = status.start_time.map_or(NOT_STARTED, |time| time.0.as_second());
        let mut period = AddressPeriod::of(status, is_finished);
        if is_finished || presence == Presence::Deleted {
            period = period.closed(now);
        }
        // The API server allows one address of each IP family.
        let mut ips: SmallVec<[_; 1]> = status.ips().filter_map(address).take(2).collect();
        ips.dedup();
        let primary_ips = ips.len() as u8;
        // With no address in the status there is no sandbox, so a network annotation may be stale.
        if kept.secondary_ips && !spec.host_network && primary_ips > 0 {
            let mut secondary = secondary_addresses(metadata);
            secondary.retain(|ip| !ips.contains(ip));
            ips.extend(secondary);
        }
        Self {
            workload: OwnedWorkload::None,
            shared: Arc::new(shared),
            node: node.map(Arc::new),
            period,
            presence,
            is_terminating: metadata.is_terminating(),
            // Copy the string, because shrinking it in place would fragment the heap.
            text: text.as_str().into(),
            name,
            uid,
            static_uid,
            ips,
            primary_ips,
            annotations: KeyValues::of(metadata.annotations.as_ref(), &*kept.annotations),
            containers: containers.as_slice().into(),
            start_time,
            uses_host_network: spec.host_network,
            is_finished,
        }
    }

    /// Reuses the allocations of `model` for all equal fields, except the node.
    pub fn share_with(&mut self, model: &Self) {
        if self.shared == model.shared {
            self.shared = Arc::clone(&model.shared);
        } else {
            Arc::make_mut(&mut self.shared).share_with(&model.shared);
        }
        self.annotations.share_with(&model.annotations);
        for (container, alike) in self.containers.iter_mut().zip(&model.containers) {
            if container.profile == alike.profile {
                container.profile = Arc::clone(&alike.profile);
            }
        }
    }

    /// Carries over the history of `earlier`, the previous version of this pod. If the pod has left
    /// an address or a sandbox, returns a `PastAddress` record that answers lookups for that past
    /// period.
    pub fn inherit_from(
        &mut self,
        earlier: &PodInfo,
        now: Second,
        retention: Duration,
    ) -> Option<PodInfo> {
        self.keep_runs(&earlier.0, now, retention);
        if earlier.own_ips().is_empty() {
            return None;
        }

        let before = earlier.0.period;
        let moved = |period| {
            Some(
                earlier.with(|past| (past.period, past.presence) = (period, Presence::PastAddress)),
            )
        };
        if self.primary_ips > 0 && earlier.ips().iter().any(|ip| !self.ips.contains(ip)) {
            self.period = self.period.replacing(before, now);
            return moved(before.closed(self.period.since.saturating_sub(1)));
        }
        if self.period.is_in_new_sandbox(&before) {
            return moved(before.closed(self.period.since.saturating_sub(1)));
        }
        self.period = self.period.continuing(before);
        if self.ips == earlier.0.ips {
            return None;
        }
        // A secondary network has come or gone. No status says when, so the change is dated now.
        let period = self.period.closed(now);
        self.period.since = now;
        moved(period)
    }

    /// Returns one of the strings that are packed into `text`.
    #[inline]
    pub(super) fn get(&self, span: Span) -> &str {
        &self.text[span.start as usize..span.end as usize]
    }
}

/// Whether a record describes a pod that the API server still has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Live,
    Deleted,
    /// An earlier version of a pod, kept only for the addresses that it had.
    PastAddress,
}

/// An owned form of [`Workload`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OwnedWorkload {
    Found(Owner),
    Pending(Owner),
    /// This owner was deleted before its own controller could be read.
    Gone(Owner),
    None,
}

impl OwnedWorkload {
    /// Whether `update` should replace this workload. Only a live pod follows an adoption.
    pub fn yields_to(&self, update: &Self, is_live: bool) -> bool {
        match (self, update) {
            // A known workload is kept even after its owner is deleted or forgotten.
            (_, Self::Pending(_)) => false,
            (Self::Pending(_), _) => true,
            (_, Self::Gone(_)) => false,
            (Self::Gone(_), _) => true,
            (Self::Found(old), Self::Found(new)) => is_live && !are_identical(Some(old), Some(new)),
            (old, new) => is_live && old != new,
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending(_))
    }

    #[inline]
    pub fn as_workload(&self) -> Workload<'_> {
        match self {
            Self::Found(owner) | Self::Gone(owner) => Workload::Found(owner),
            Self::Pending(owner) => Workload::Pending(owner),
            Self::None => Workload::None,
        }
    }
}

impl From<Workload<'_>> for OwnedWorkload {
    fn from(workload: Workload<'_>) -> Self {
        match workload {
            Workload::Found(owner) => Self::Found(owner.clone()),
            Workload::Pending(owner) => Self::Pending(owner.clone()),
            Workload::None => Self::None,
        }
    }
}
