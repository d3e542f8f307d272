//! How a pod is stored.

use std::{net::IpAddr, num::NonZero, sync::Arc};

use smallvec::SmallVec;

use super::{
    OwnedWorkload,
    address_period::{AddressPeriod, Second},
    shared::{KeyValues, Node, SharedFields},
    text::{Span, Text},
};

/// Earlier than any time that a `Timestamp` holds.
pub(super) const NOT_STARTED: i64 = i64::MIN;

/// The names that nearly every caller reads come first, so that they are in few cache lines.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(C)]
pub(crate) struct PodRecord {
    pub(super) text: Text,
    pub(super) name: Span,
    pub workload: OwnedWorkload,

    /// Those of its status, and then those on other networks.
    pub(super) ips: SmallVec<[IpAddr; 1]>,
    pub shared: Arc<SharedFields>,
    pub node: Option<Arc<Node>>,
    pub period: AddressPeriod,
    pub(super) uid: Span,
    /// Empty unless it is a mirror pod.
    pub(super) static_uid: Span,
    pub(super) annotations: KeyValues,
    /// Those of its spec, and then their past runs.
    pub(super) containers: Box<[ContainerRecord]>,
    /// In Unix seconds, or [`NOT_STARTED`].
    pub(super) start_time: i64,
    /// When it last gained one of the other `ips` while it had an address, or zero.
    pub attached_at: Second,
    /// How many of `ips` are from its status.
    pub(super) primary_ips: u8,
    pub presence: Presence,
    pub is_terminating: bool,
    pub(super) uses_host_network: bool,
    pub(super) is_finished: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Presence {
    Live,
    Deleted,
    /// An earlier version of a pod, kept only for the addresses that it had.
    Moved,
}

/// Which of a pod's lists a container is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContainerKind {
    /// `initContainers`, which has the sidecars too.
    Init,
    /// `containers`.
    App,
    /// `ephemeralContainers`, as `kubectl debug` adds them.
    Ephemeral,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ContainerRecord {
    pub profile: Arc<Profile>,
    pub id: Span,
    pub previous_id: Span,
    pub restarts: u32,
    /// For a past run, when it was found to be one.
    pub ended: Option<NonZero<Second>>,
}

/// What siblings' containers have in common.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Profile {
    pub kind: ContainerKind,
    pub name: Box<str>,
    pub image: Box<str>,
    pub image_id: Box<str>,
}
