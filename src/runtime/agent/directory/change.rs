use std::net::IpAddr;

use crate::runtime::agent::info::PodInfo;

/// A change to the answers of a [`PodDirectory`](super::PodDirectory).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A pod has appeared, or something in its answer has changed. That includes a late workload, and
    /// [its deletion](PodInfo::is_deleted).
    Pod(PodInfo),
    /// A deleted pod is no longer remembered.
    Forgotten(PodInfo),
    /// [`by_ip`](super::PodDirectory::by_ip) has a new answer: another pod, another version of the
    /// same pod, or none.
    #[non_exhaustive]
    Address {
        /// The address.
        address: IpAddr,
        /// Who answers for it now.
        pod: Option<PodInfo>,
    },
}
