//! What a user waits for on a real control plane:
//!
//! ```sh
//! tests/tools/control-plane cargo bench --features runtime --bench cluster
//! ```
//!
//! After `--`, name any of `lists`, `kinds`, `strangers`, `references`, `node`, `tenants`,
//! `runner`, `adoption`, `outage`, `scaling` and `window` to run only those.
#![allow(dead_code, unused_imports, reason = "the live tests use the rest of their helpers")]

#[path = "../../tests/live/harness/admission.rs"]
mod admission;
mod adoption;
#[path = "../../tests/live/harness/cluster.rs"]
mod cluster;
#[path = "../../examples/database/controller.rs"]
mod database;
#[path = "../../tests/support/database.rs"]
mod database_support;
#[path = "../../tests/live/harness/faults.rs"]
mod faults;
mod lists;
#[path = "../../examples/maintenance/controller.rs"]
mod maintenance;
mod node;
mod pool;
mod references;
#[path = "../../examples/replicas/controller.rs"]
mod replicas;
mod runner;
mod strangers;
#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../../tests/support/tenant.rs"]
mod tenant_support;
mod tenants;
mod window;

use std::time::Duration;

use self::lists::Kind;

fn main() {
    if !lists::run_as_client() && !strangers::run_as_operator() && !tenants::run_as_operator() {
        run();
    }
}

#[tokio::main]
async fn run() {
    let (flags, named): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let is_wanted = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    // `cargo test --benches` does not pass `--bench`, and gets a smoke test.
    let is_smoke_test = !flags.iter().any(|flag| flag == "--bench");
    let shrink = if is_smoke_test { 100 } else { 1 };
    let second = Duration::from_secs(1) / shrink;
    let rounds = if is_smoke_test { 1 } else { 7 };
    if is_wanted("lists") {
        lists::compare(Kind::Pods, 5000 / shrink as usize, rounds).await;
    }
    if is_wanted("kinds") {
        for kind in [Kind::Deployments, Kind::Nodes, Kind::Secrets, Kind::Custom] {
            lists::compare(kind, 2000 / shrink as usize, rounds).await;
        }
    }
    if is_wanted("strangers") {
        strangers::operator(1000 / shrink as usize).await;
        strangers::packed_deployments(500 / shrink as usize).await;
    }
    if is_wanted("references") {
        references::compare(rounds).await;
    }
    if is_wanted("node") {
        let elsewhere = [2000, 20_000].map(|sets| sets / shrink as usize);
        node::agent(110 / shrink as usize, elsewhere, 60 * second).await;
    }
    if is_wanted("tenants") {
        tenants::compare(100 / shrink as usize, second).await;
    }
    if is_wanted("runner") {
        runner::handover(2 * rounds - 1).await;
        runner::compute(1000 / shrink, rounds).await;
    }
    if is_wanted("adoption") {
        adoption::adoption(second).await;
    }
    if is_wanted("outage") {
        pool::outage(second).await;
    }
    if is_wanted("scaling") {
        pool::scaling(1000 / shrink as usize, if is_smoke_test { 1 } else { 3 }).await;
    }
    if is_wanted("window") {
        window::window(5000 / shrink as usize).await;
    }
}
