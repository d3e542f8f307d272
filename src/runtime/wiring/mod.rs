//! The core of a controller: its watches, its owners (the objects that it reconciles), which owners
//! each change wakes, and leader election.

mod builder;
mod campaign;
mod candidate;
mod election;
mod kind;
mod leadership;
mod owner_checks;
mod owner_store;
mod owners;
mod readiness;
mod references;
mod role;
pub(crate) mod run;
mod siblings;
mod tenure;
mod triggers;

pub use self::{
    builder::{Monitor, Wiring},
    election::{Election, InvalidTimings},
    leadership::Leadership,
    owners::Owners,
    references::{Referenced, References},
    triggers::Triggers,
};
pub(crate) use self::{
    kind::WatchedKind,
    owner_checks::{OwnerKind, OwnerState, check_live, may_reconcile},
    owner_store::OwnerEvent,
    role::{Affected, Interest, Role, Versions},
    siblings::{RoleMatch, Siblings},
};
