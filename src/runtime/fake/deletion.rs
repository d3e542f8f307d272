//! Deleting one object: its preconditions, its grace period and its propagation policy.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    status::{Answer, conflict},
    store::{Store, is_terminating, listed},
    target::Key,
    update::{drop_empty_metadata, save},
};

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

/// `options` are the request's `DeleteOptions`.
pub(super) fn delete(store: &mut Store, key: &Key, options: &Value) -> Answer {
    let old = store.get(key)?;
    for field in ["uid", "resourceVersion"] {
        let wanted = &options["preconditions"][field];
        if !wanted.is_null() && *wanted != old["metadata"][field] {
            return Err(conflict(format_args!("the precondition on {field}")));
        }
    }
    let mut new = Value::clone(&old);
    mark(store, key, &mut new, options);
    if options["dryRun"][0].is_string() {
        return Ok(new);
    }
    Ok(if new == *old { new } else { save(store, key.clone(), new) })
}

fn mark(store: &Store, key: &Key, object: &mut Value, options: &Value) {
    let is_first = !is_terminating(object);
    let asked = options["gracePeriodSeconds"].as_u64();
    let grace = match object["metadata"]["deletionGracePeriodSeconds"].as_u64() {
        Some(earlier) => earlier.min(asked.unwrap_or(earlier)),
        None if key.collection.is_pods() && is_running(object) => {
            asked.or(object["spec"]["terminationGracePeriodSeconds"].as_u64()).unwrap_or(30)
        }
        None => 0,
    };
    let mut finalizers = listed(object, "finalizers").to_vec();
    let default = (is_first && key.collection.orphans_by_default()).then_some("Orphan");
    if let Some(policy) = options["propagationPolicy"].as_str().or(default) {
        finalizers.retain(|it| it != FOREGROUND && it != ORPHAN);
        match policy {
            "Foreground" => finalizers.push(json!(FOREGROUND)),
            "Orphan" => finalizers.push(json!(ORPHAN)),
            _ => {}
        }
    }

    if key.collection.is_namespaces() {
        object["status"]["phase"] = json!("Terminating");
    }
    let meta = &mut object["metadata"];
    meta["finalizers"] = json!(finalizers);
    if meta["deletionGracePeriodSeconds"] != grace {
        meta["deletionGracePeriodSeconds"] = json!(grace);
        meta["deletionTimestamp"] = store.time_in(Duration::from_secs(grace));
    }
    if is_first && let Some(generation) = meta["generation"].as_i64() {
        meta["generation"] = json!(generation + 1);
    }
    drop_empty_metadata(object);
}

/// Whether a kubelet would have to stop it.
fn is_running(pod: &Value) -> bool {
    pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty())
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
