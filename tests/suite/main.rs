//! The public API's promises, tested without a cluster.

#[path = "../support/mod.rs"]
mod support;

mod annotations;
mod architecture;
mod claim;
mod drain;
mod index;
mod model;
mod owners;
mod packed;
mod parsers;
mod pod;
mod restarts;
mod selector;
mod traits;
