//! A controller's watches, its owners, and which of those each change wakes.

mod builder;
mod candidate;
pub(crate) mod kind;
mod leadership;
pub(crate) mod owners;
mod references;
mod registry;
pub(crate) mod role;
mod run;

pub use self::{
    builder::{Monitor, Wiring},
    leadership::Leadership,
    owners::Owners,
    references::{Referenced, References},
    run::Triggers,
};
