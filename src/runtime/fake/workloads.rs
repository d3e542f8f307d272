//! A stand-in for the kubelet and the workload controllers, for use in a simulation.

use std::{error::Error, time::Duration};

use serde_json::{Value, json};

use super::{
    FakeCluster,
    collector::{collect, delete},
    ownership::Operation,
    store::{Store, is_terminating},
    target::{Key, Target},
    update::update,
    validation::Answer,
};

/// A [stand-in](crate::runtime::simulation::Simulation::stand_in) that makes pods ready,
/// Deployments and StatefulSets available, and Jobs complete, and removes terminating pods. It acts
/// within two seconds of each change, updates only statuses, and makes no pods for a workload. A
/// pod or a Job that has failed stays so.
///
/// # Errors
/// If the fake cluster refuses one of its writes. Otherwise it never ends.
pub async fn run_workloads(cluster: FakeCluster) -> Result<(), Box<dyn Error + Send + Sync>> {
    loop {
        let changed = cluster.0.lock().changed.listen();
        tokio::time::sleep(Duration::from_secs(2)).await;
        advance(&mut cluster.0.lock())?;
        changed.await;
    }
}

fn advance(store: &mut Store) -> Answer<()> {
    for (key, object) in store.objects.clone() {
        if key.collection.is_pods()
            && object["metadata"]["deletionGracePeriodSeconds"].as_u64() > Some(0)
        {
            delete(store, &key, &json!({"gracePeriodSeconds": 0}))?;
        } else if let Some(status) =
            ready_status(&key, &object).filter(|_| !is_terminating(&object))
        {
            let mut new = Value::clone(&object);
            json_patch::merge(&mut new, &json!({"status": status}));
            if new != *object {
                let mut target = Target::of(key);
                target.subresource = Some("status".to_owned());
                update(store, &target, new, &Operation::Update)?;
            }
        }
    }
    collect(store)
}

/// The status that `object` would have once it is ready or complete, or `None` to leave it alone.
fn ready_status(key: &Key, object: &Value) -> Option<Value> {
    let spec = &object["spec"];
    let status = &object["status"];
    let only_true = |condition: &str| json!([{"type": condition, "status": "True"}]);
    let replicas = spec["replicas"].as_i64().unwrap_or(1);
    match (&*key.collection.group, &*key.collection.plural) {
        ("", "pods") if !matches!(status["phase"].as_str(), Some("Succeeded" | "Failed")) => {
            Some(json!({"phase": "Running", "conditions": only_true("Ready")}))
        }
        ("apps", "deployments" | "statefulsets") => Some(json!({
            "observedGeneration": object["metadata"]["generation"],
            "replicas": replicas,
            "updatedReplicas": replicas,
            "readyReplicas": replicas,
            "availableReplicas": replicas,
            "conditions": (key.collection.plural == "deployments").then(|| only_true("Available")),
        })),
        ("batch", "jobs") if spec["suspend"] != true && status["conditions"].is_null() => Some(
            json!({"succeeded": spec["completions"].as_i64().unwrap_or(1), "conditions": only_true("Complete")}),
        ),
        _ => None,
    }
}
