//! The core of a controller: its watches, its owners (the objects that it reconciles), which owners
//! each change wakes, and leader election.

mod builder;
mod candidate;
mod election;
pub(crate) mod kind;
mod leadership;
pub(crate) mod owner_store;
pub(crate) mod owners;
mod readiness;
mod references;
pub(crate) mod role;
pub(crate) mod run;
pub(crate) mod siblings;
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
