//! The public API's promises, tested without a cluster.

#[path = "../support/mod.rs"]
mod support;

mod concurrency;
mod index;
mod model;
mod selector;
