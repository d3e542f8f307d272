//! Evicting pods that restart too often: the descheduler's `RemovePodsHavingTooManyRestarts` and
//! `DefaultEvictor`, as a library.
//!
//! ```
//! # use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
//! use podindex::{Index, Scope, restarts::{Outcome, Planner, Policy}};
//!
//! # let (pods, now) = (Index::<Pod>::new(), Timestamp::UNIX_EPOCH);
//! let policy: Policy = serde_saphyr::from_str("
//!     apiVersion: descheduler/v1alpha2
//!     kind: DeschedulerPolicy
//!     maxNoOfPodsToEvictPerNode: 1
//!     profiles:
//!     - name: default
//!       plugins: {deschedule: {enabled: [RemovePodsHavingTooManyRestarts]}}
//!       pluginConfig:
//!       - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 100}}
//! ")?;
//!
//! let mut plan = Planner::new(&policy).plan(&pods.list(Scope::All), now);
//! while let Some(eviction) = plan.next_eviction() {
//!     // Ask the API server to evict `eviction.pod()`, then:
//!     eviction.report(Outcome::Evicted);
//! }
//! for spared in &plan.report().spared {
//!     println!("{:?}: {}", spared.pod.metadata.name, spared.reason);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Two things differ from the descheduler on purpose. Under a total or namespace limit the worst
//! pods of the whole cluster go first, not those of whichever node it visits first. And nodes are
//! your concern: it skips nodes that are not ready and clusters with fewer than two, whereas a plan
//! covers every node unless you [name some](Planner::on_nodes).

mod count;
mod plan;
mod planner;
mod policy;
mod profile;
mod reason;

pub use self::{
    count::{Containers, kubectl_total, total},
    plan::{Candidate, Eviction, Outcome, Plan, Report, Spared},
    planner::Planner,
    policy::{
        EvictorArgs, Limits, Namespaces, NoEvictionPolicy, PodProtections, Policy, PolicyError,
        PriorityThreshold, Protection, RestartArgs, State,
    },
    reason::Reason,
};
