//! Evicting pods that restart too often: the descheduler's `RemovePodsHavingTooManyRestarts` and
//! `DefaultEvictor`, as a library.
//!
//! ```
//! # use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
//! use podindex::{Index, Related, Scope, restarts::{Outcome, Planner, Policy}};
//!
//! # let (pods, now) = (Index::<Pod>::new(), Timestamp::UNIX_EPOCH);
//! # let nodes = Vec::<k8s_openapi::api::core::v1::Node>::new();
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
//! let related = Related::new().with(&nodes); // each kind that `policy.needs()`
//! let mut plan = Planner::with_policy(&policy).plan_with(&related, &pods.list(Scope::All), now)?;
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
//! With a cluster at hand, `runtime::plan_restarts` reads the other objects, and `runtime::evict`
//! carries the plan out.
//!
//! Under a total or namespace limit, the pods with the most restarts in the cluster go first, where
//! the descheduler goes node by node. `docs/differences.md` lists all the differences.

mod fit;
mod plan;
mod planner;
mod policy;
mod profile;

pub use self::{
    fit::Misfits,
    plan::{Candidate, Eviction, Outcome, Plan, Reason, Report, Spared},
    planner::{PlanError, Planner},
    policy::{
        EvictorArgs, Limits, Namespaces, NoEvictionPolicy, PodProtections, Policy, PolicyError,
        PriorityThreshold, Protection, RestartArgs, State,
    },
};
