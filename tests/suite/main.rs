//! The public API's promises, tested without a cluster.

#[path = "../support/mod.rs"]
mod support;

mod annotations;
mod architecture;
mod claim;
mod concurrency;
mod index;
mod loan;
mod model;
mod owners;
mod parsers;
mod policy;
mod readiness;
mod restarts;
mod selector;
