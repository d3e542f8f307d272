//! The core of a controller: its watches, its owners (the objects that it reconciles), which owners
//! each change wakes, and leader election.

mod builder;
mod campaign;
mod candidate;
mod election;
pub(crate) mod kind;
mod leadership;
pub(crate) mod owners;
mod references;
mod registry;
mod related;
pub(crate) mod role;
pub(crate) mod run;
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
