//! Evicting a pod. No controller keeps a budget's status, so a test sets that itself.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube_core::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    collector::delete,
    store::{Store, is_terminating},
    target::{Key, Target, has_labels},
    validation::{Answer, refusal},
};
use crate::selector::Selector;

pub(super) fn evict(store: &mut Store, target: &Target, eviction: &Value) -> Answer {
    let key = target.key();
    let pod = store.get(&key)?;
    let mut options = eviction["deleteOptions"].as_object().cloned().unwrap_or_default();
    let is_dry_run = target.is_dry_run() || options.contains_key("dryRun");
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

/// The budget as it is once it has allowed this eviction, if it has a say.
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
    let is_ready = conditions.any(|it| it["type"] == "Ready" && it["status"] == "True");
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
