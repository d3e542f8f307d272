//! The fake cluster's `scale` and `eviction` subresources.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    collector::delete,
    ownership::Operation,
    store::{Store, is_terminating},
    target::{Key, Target, has_labels},
    update::update,
    validation::{Answer, invalid, refusal, unsupported},
};
use crate::selector::Selector;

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
    // The server defaults `replicas` to 1, and omits it from a `Scale` if it is 0.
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
    update(store, target, object, &Operation::Update)?;
    read_scale(store, target)
}

/// Deletes the pod if its PodDisruptionBudget allows. No controller keeps a budget's status up to
/// date, so a test sets that itself.
pub(super) fn evict(store: &mut Store, target: &Target, eviction: &Value) -> Answer {
    let key = target.key();
    let pod = store.get(&key)?;
    let mut options = eviction["deleteOptions"].as_object().cloned().unwrap_or_default();
    let is_dry_run = target.is_dry_run() || eviction["deleteOptions"]["dryRun"][0].is_string();
    if is_dry_run {
        options.insert("dryRun".to_owned(), json!(["All"]));
    }
    let charged = budget_to_charge(store, &key, &pod)?;
    delete(store, &key, &Value::Object(options))?;
    if !is_dry_run && let Some((key, budget)) = charged {
        store.commit(key, Some(budget));
    }
    Ok(json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}))
}

/// The pod's budget with one disruption fewer, or `None` if no budget applies to this eviction.
fn budget_to_charge(store: &Store, key: &Key, pod: &Value) -> Answer<Option<(Key, Value)>> {
    let phase = pod["status"]["phase"].as_str();
    if is_terminating(pod) || matches!(phase, Some("Pending" | "Succeeded" | "Failed")) {
        return Ok(None);
    }
    let mut budgets = store.objects.iter().filter(|(other, budget)| {
        let selector = LabelSelector::deserialize(&budget["spec"]["selector"]).ok();
        let selector = selector.and_then(|selector| Selector::try_from(&selector).ok());
        other.collection.plural == "poddisruptionbudgets"
            && other.namespace == key.namespace
            && selector.is_some_and(|selector| has_labels(pod, &selector))
    });
    let Some((key, budget)) = budgets.next() else { return Ok(None) };
    if budgets.next().is_some() {
        return Err(Status::failure("This pod has more than one PodDisruptionBudget", "")
            .with_code(500)
            .boxed());
    }

    let count = |field| budget["status"][field].as_i64().unwrap_or_default();
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    let is_ready =
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True");
    let is_met = (1..=count("currentHealthy")).contains(&count("desiredHealthy"));
    if !is_ready && (is_met || budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow") {
        return Ok(None);
    }
    if count("disruptionsAllowed") <= 0 {
        let mut refusal = refusal(429, "TooManyRequests", "an eviction that a budget forbids");
        refusal.details =
            Deserialize::deserialize(json!({"causes": [{"reason": "DisruptionBudget"}]})).ok();
        return Err(refusal);
    }
    let mut charged = Value::clone(budget);
    charged["status"]["disruptionsAllowed"] = json!(count("disruptionsAllowed") - 1);
    Ok(Some((key.clone(), charged)))
}
