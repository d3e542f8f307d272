//! The `scale` subresource.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{
    ownership::Writer,
    store::Store,
    target::Target,
    update::update,
    validation::{Answer, invalid, refusal, unsupported},
};

pub(super) fn read_scale(store: &Store, target: &Target) -> Answer {
    match (&*target.collection.group, &*target.collection.plural) {
        ("apps", "deployments" | "replicasets" | "statefulsets")
        | ("", "replicationcontrollers") => {}
        _ if target.collection.is_custom() => {
            return Err(unsupported("the scale of a custom resource"));
        }
        _ => return Err(refusal(404, "NotFound", "the scale of this kind")),
    }
    let object = store.get(&target.key())?;
    let mut scale = json!({
        "apiVersion": "autoscaling/v1",
        "kind": "Scale",
        "spec": {},
        "status": {"replicas": object["status"]["replicas"].as_i64().unwrap_or(0)},
    });
    for field in ["name", "namespace", "uid", "resourceVersion", "creationTimestamp"] {
        scale["metadata"][field] = object["metadata"][field].clone();
    }
    // The server defaults it to one, and leaves out a zero.
    let replicas = object["spec"]["replicas"].as_i64().unwrap_or(1);
    if replicas != 0 {
        scale["spec"]["replicas"] = json!(replicas);
    }
    Ok(scale)
}

pub(super) fn write_scale(store: &mut Store, target: &Target, scale: &Value) -> Answer {
    read_scale(store, target)?;
    let replicas = scale["spec"]["replicas"].as_i64().unwrap_or(0);
    if replicas < 0 {
        return Err(invalid("a negative number of replicas"));
    }
    let mut object = Arc::unwrap_or_clone(store.get(&target.key())?);
    json_patch::merge(&mut object, &json!({"spec": {"replicas": replicas}}));
    if let Some(version) = scale["metadata"].get("resourceVersion") {
        object["metadata"]["resourceVersion"] = version.clone();
    }
    update(store, target, object, &Writer::Update)?;
    read_scale(store, target)
}
