//! Decides which objects an owner should keep, adopt and release, as Kubernetes'
//! `ControllerRefManager` does.
//!
//! ```
//! # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
//! # use podindex::{Index, claim::Rules};
//! # fn sync(pods: &Index<Pod>, cached: &ReplicaSet, fresh: &ReplicaSet)
//! # -> Result<(), Box<dyn std::error::Error>> {
//! let plan = pods.claim(&Rules::of_workload(cached)?);
//! for release in &plan.release {
//!     // Send `release.patch` to `release.object`.
//! }
//! for adoption in plan.adopt.confirm(fresh)? {
//!     // Send `adoption.patch` to `adoption.object`.
//! }
//! # Ok(()) }
//! ```
//!
//! The patches are JSON Patches, so they work on custom resources too. They keep other owners and
//! finalizers, and fail if the object has changed in any way (409). They get a 422 instead if it
//! has been replaced, or if its owners or finalizers are not as the plan saw them, as in a trimmed
//! cache.

pub(crate) mod claimant;
mod order;
mod patch;
mod plan;
mod rules;
pub(crate) mod tie;
mod workloads;

pub use self::{
    claimant::OwnerError,
    order::sort_for_deletion,
    plan::{Adoption, Adoptions, LetGo, Plan, Release, ReleaseReason, StaleOwner},
    rules::Rules,
    workloads::Workload,
};
pub(crate) use self::{
    patch::{Goal, Replan},
    rules::Decision,
};
