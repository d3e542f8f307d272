//! The `runtime` feature, against scripted watch events and a scripted API server.

#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/database/controller.rs"]
#[expect(dead_code, reason = "the tests call the reconciler themselves")]
mod database_example;
#[path = "../support/database.rs"]
mod database_support;
#[path = "../../examples/replicas/controller.rs"]
mod replicas_example;

mod adoption;
mod agent;
mod applies;
mod children;
mod claims;
mod database;
mod evictions;
mod fake;
mod feed;
mod fixture;
mod graph;
mod growth;
mod leaders;
mod loans;
mod operators;
mod owners;
mod packed;
mod scaling;
mod scripted;
mod secrets;
mod server;
mod strangers;
mod wake;
mod watch;
