//! The library and the examples' own code, against a real control plane:
//!
//! ```sh
//! tests/tools/control-plane cargo test --all-features --test live -- --ignored
//! ```

#[path = "../support/protobuf.rs"]
mod encoding;
#[path = "../support/mod.rs"]
mod support;

#[path = "../../examples/database/controller.rs"]
mod controller;
#[path = "../support/database.rs"]
mod database_support;
#[path = "../../examples/evictor/cycle.rs"]
mod evictor_example;
#[path = "../../examples/maintenance/controller.rs"]
mod maintenance_example;
#[path = "../../examples/monitor/routes.rs"]
mod monitor_example;
#[path = "../../examples/replicas/controller.rs"]
mod replicas_example;
#[path = "../support/shuffle.rs"]
mod shuffle;
#[path = "../support/tenant.rs"]
mod tenant_support;
#[path = "../../examples/webhook/mutate.rs"]
mod webhook_example;
#[path = "../../examples/workloads/watch.rs"]
mod workloads_example;

mod agent;
mod children;
mod evict;
mod examples;
mod fake;
mod harness;
mod loans;
mod permissions;
mod selector;
mod watch;
mod wiring;
