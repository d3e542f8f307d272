//! The public API's promises, tested without a cluster.

#[path = "../support/mod.rs"]
mod support;

mod annotations;
mod architecture;
mod claim;
mod concurrency;
mod drain;
mod index;
mod lookups;
mod model;
mod owners;
mod packed;
mod parsers;
mod placement;
mod policy;
mod readiness;
mod restarts;
mod selector;
mod slim;
mod subscriptions;
mod traits;
