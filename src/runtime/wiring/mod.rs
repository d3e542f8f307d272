//! A controller's watches, its owners, and which of those each change wakes.

pub(crate) mod affected;
mod builder;
mod candidate;
mod election;
pub(crate) mod kind;
mod leadership;
pub(crate) mod owner_store;
pub(crate) mod owners;
mod references;
mod registry;
pub(crate) mod role;
mod run;

pub use self::{
    builder::{Monitor, Wiring},
    leadership::Leadership,
    owners::Owners,
    references::References,
    run::Triggers,
};
