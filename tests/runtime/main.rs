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

mod agent;
mod children;
mod error;
mod evict;
mod examples;
mod fake;
mod harness;
mod loans;
mod secrets;
mod watch;
mod wiring;
