//! `examples/tenant`, and what its tests share.
#![allow(dead_code, reason = "each test binary uses its own part")]

#[path = "../../examples/tenant/controller.rs"]
pub mod controller;
#[path = "../../examples/tenant/manifests.rs"]
pub mod manifests;

use serde_json::{Value, json};

pub const MONITORS: &str = "podmonitors.monitoring.coreos.com";

pub fn tenant(name: &str) -> Value {
    let configs = json!({"one": {"a": "1"}, "two": {"b": "2"}});
    json!({"metadata": {"name": name}, "spec": {"image": "app:1", "replicas": 0, "tier": "free", "configs": configs}})
}

pub async fn operator(client: kube::Client) {
    let (wiring, context) = controller::wire(client);
    wiring.run(controller::reconcile, context).await;
}
