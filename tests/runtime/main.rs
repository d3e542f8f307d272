//! The `runtime` feature, against scripted watch events and a scripted API server.

#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/replicas/controller.rs"]
#[expect(dead_code, reason = "the tests call the reconciler themselves")]
mod replicas_example;

mod children;
mod claims;
mod execute;
mod expectations;
mod fake;
mod feed;
mod loans;
mod wake;
mod watch;
