//! The `runtime` feature, against scripted watch events and a scripted API server.

#[path = "../support/protobuf.rs"]
mod encoding;
#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/database/controller.rs"]
mod database_example;
#[path = "../support/database.rs"]
mod database_support;
#[path = "../../examples/replicas/controller.rs"]
mod replicas_example;
#[path = "../support/tenant.rs"]
mod tenant_support;

mod adoption;
mod agent;
mod applies;
mod children;
mod claims;
mod database;
mod errors;
mod evictions;
mod fake;
mod feed;
mod fixture;
mod graph;
mod growth;
mod leaders;
mod loans;
mod log;
mod operators;
mod optional;
mod owners;
mod packed;
mod records;
mod related;
mod run;
mod scaling;
mod scripted;
mod secrets;
mod server;
mod sets;
mod shutdown;
mod strangers;
mod tenant;
mod ties;
mod wake;
mod watch;
