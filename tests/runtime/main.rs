//! The `runtime` feature, against scripted watch events and a scripted API server.

#[path = "../support/mod.rs"]
mod support;

mod execute;
mod expectations;
mod feed;
mod wake;
