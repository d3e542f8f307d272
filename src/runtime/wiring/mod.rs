//! A controller's watches, its owners, and which of those each change wakes.

pub(crate) mod affected;
mod builder;
mod candidate;
mod catch_up;
mod election;
pub(crate) mod kind;
mod leadership;
mod monitor;
pub(crate) mod owner_state;
pub(crate) mod owner_store;
mod owners;
mod references;
mod registry;
pub(crate) mod role;
mod run;
mod triggers;

pub use self::{
    builder::Wiring, leadership::Leadership, monitor::Monitor, owners::Owners,
    references::References, triggers::Triggers,
};
