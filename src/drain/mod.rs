//! Explains whether a node's pods let the cluster autoscaler remove it, and what blocks it if not.
//!
//! ```
//! # use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
//! use podindex::{Index, Related, Scope, drain::{Judge, Options}};
//!
//! # fn explain(pods: &Index<Pod>, related: Related, now: Timestamp) -> Result<(), podindex::drain::Error> {
//! let (options, pods) = (Options::default(), pods.list(Scope::All));
//! for (node, verdict) in Judge::new(&options, &related, now)?.nodes(&pods) {
//!     for blocker in &verdict.blockers {
//!         for obstacle in &blocker.obstacles {
//!             println!("{node}: {:?}: {obstacle}; {}", blocker.workload, blocker.remedy(obstacle));
//!         }
//!     }
//!     for warning in &verdict.warnings {
//!         println!("{node}: {warning}; {}", warning.remedy());
//!     }
//! }
//! # Ok(()) }
//! ```
//!
//! These are the rules of cluster autoscaler 1.36 about pods. A node that passes them must still be
//! underused, in a group that may shrink, and have its pods fit elsewhere.

mod judge;
mod obstacle;

use std::{collections::BTreeSet, time::Duration};

pub use self::{
    judge::{Blocker, Error, Judge, NodeVerdict},
    obstacle::{Obstacle, Verdict, Warning},
};
use crate::related::Kind;

/// The autoscaler's flags of the same names, with its defaults.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Options {
    /// Whether a recently created `kube-system` pod with no PodDisruptionBudget blocks.
    pub skip_nodes_with_system_pods: bool,
    /// How long after its creation such a pod blocks: `--blocking-system-pod-distruption-timeout`.
    pub blocking_system_pod_timeout: Duration,
    /// Whether local volumes block.
    pub skip_nodes_with_local_storage: bool,
    /// Whether a pod blocks if its controller is of a custom kind, or is missing or too small.
    pub skip_nodes_with_custom_controller_pods: bool,
    /// The fewest replicas that a ReplicaSet or ReplicationController needs for its pods to move.
    pub min_replica_count: i32,
    /// Pods with a lower priority are disregarded.
    pub expendable_pods_priority_cutoff: i32,
    /// If this is not empty, the pods of other schedulers are disregarded.
    pub allowed_scheduler_names: Vec<String>,
}

impl Options {
    /// The kinds that the rules read under these options.
    pub fn needs(&self) -> BTreeSet<Kind> {
        let controllers = [
            Kind::ReplicaSet,
            Kind::ReplicationController,
            Kind::StatefulSet,
            Kind::DaemonSet,
            Kind::Job,
        ];
        let controllers =
            controllers.into_iter().filter(|_| self.skip_nodes_with_custom_controller_pods);
        controllers.chain([Kind::PodDisruptionBudget, Kind::Node]).collect()
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            skip_nodes_with_system_pods: true,
            blocking_system_pod_timeout: Duration::from_secs(3600),
            skip_nodes_with_local_storage: true,
            skip_nodes_with_custom_controller_pods: true,
            min_replica_count: 0,
            expendable_pods_priority_cutoff: -10,
            allowed_scheduler_names: Vec::new(),
        }
    }
}
