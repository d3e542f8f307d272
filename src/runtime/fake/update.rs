//! Creates and updates in the fake cluster, with the metadata and checks that the API server adds.

use std::time::Duration;

use kube_core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    ownership::{Operation, record},
    store::{Store, is_terminating, metadata_list, set},
    target::{Key, Target},
    validation::{
        Answer, bad_request, check_change, check_labels, check_name, check_template, conflict,
        invalid, refusal, with_cause,
    },
};
use crate::object::secret::{fold_string_data, is_secret};

/// The metadata that only the server sets.
const SERVER_OWNED: [&str; 5] =
    ["uid", "creationTimestamp", "generation", "deletionTimestamp", "deletionGracePeriodSeconds"];

/// Serves a create request, which cannot set the status or the metadata that the server owns.
pub(super) fn create(
    store: &mut Store,
    target: &Target,
    mut object: Value,
    operation: &Operation,
) -> Answer {
    let meta = checked_metadata(target, &object)?;
    if meta.resource_version.is_some_and(|version| !version.is_empty()) && !target.is_dry_run() {
        return Err(refusal(500, "", "a resourceVersion on an object to be created"));
    }
    for field in SERVER_OWNED {
        set(&mut object["metadata"], field, Value::Null);
    }
    set(&mut object, "status", Value::Null);
    add(store, target, object, operation)
}

/// Stores a new object. Unlike `create`, it keeps a UID and a status that a test has given.
pub(super) fn add(
    store: &mut Store,
    target: &Target,
    mut object: Value,
    operation: &Operation,
) -> Answer {
    let serial = store.lost_versions + store.version + 1;
    let meta = object.get_mut("metadata").and_then(Value::as_object_mut);
    let meta = meta.ok_or_else(|| invalid("no metadata"))?;
    if let Some(Value::String(prefix)) = meta.get("generateName").cloned()
        && !prefix.is_empty()
        && meta.get("name").is_none_or(|name| name == "")
    {
        let prefix = &prefix[..prefix.floor_char_boundary(58)];
        meta.insert("name".to_owned(), json!(format!("{prefix}{serial:05}")));
    }
    let key = target.key_of(meta.get("name").and_then(Value::as_str).unwrap_or_default());
    if key.name.is_empty() {
        return Err(invalid("no name"));
    }
    check_namespace(store, &key)?;
    check_name(&target.collection, &key.name)?;
    if store.objects.contains_key(&key) {
        return Err(refusal(409, "AlreadyExists", &key.name));
    }
    if let Some(namespace) = &key.namespace {
        meta.insert("namespace".to_owned(), json!(namespace));
    }
    meta.entry("uid").or_insert(json!(format!("00000000-0000-0000-0000-{serial:012}")));
    meta.entry("creationTimestamp").or_insert(store.time_in(Duration::ZERO));
    drop_empty_metadata(&mut object);
    drop_empty_data(target, &mut object);
    check_template(&target.collection, &object)?;
    record(&json!({}), &mut object, target, operation)?;
    if is_secret(&object) {
        fold_string_data(&mut object);
    }
    if target.collection.is_namespaces() && object["status"].is_null() {
        object["status"] = json!({"phase": "Active"});
    }
    if target.collection.has_generation(&object) && object["metadata"]["generation"].is_null() {
        object["metadata"]["generation"] = json!(1);
    }
    if target.collection.is_pods() && object["status"].is_null() {
        object["status"] = json!({"phase": "Pending"});
    }
    Ok(if target.is_dry_run() { object } else { save(store, key, object) })
}

pub(super) fn update(
    store: &mut Store,
    target: &Target,
    mut new: Value,
    operation: &Operation,
) -> Answer {
    let old = store.get(&target.key())?;
    let meta = new.get_mut("metadata").and_then(Value::as_object_mut);
    let meta = meta.ok_or_else(|| invalid("no metadata"))?;
    for field in ["resourceVersion", "uid"] {
        let current = &old["metadata"][field];
        // The status subresource of a custom resource keeps the stored UID, whatever a patch says.
        let is_ignored = field == "uid" && target.is_status() && target.collection.is_custom();
        if meta.entry(field).or_insert_with(|| current.clone()) != current && !is_ignored {
            return Err(if field == "uid" { invalid(field) } else { conflict(field) });
        }
    }
    drop_empty_metadata(&mut new);
    new = prepare_for_update(target, &old, new)?;
    record(&old, &mut new, target, operation)?;
    if is_secret(&new) {
        fold_string_data(&mut new);
    }
    check_template(&target.collection, &new)?;
    check_change(&target.collection, &old, &new)?;
    let is_added = |finalizer| !metadata_list(&old, "finalizers").contains(finalizer);
    if is_terminating(&old) && metadata_list(&new, "finalizers").iter().any(is_added) {
        return Err(invalid("a new finalizer on a terminating object"));
    }
    if new == *old || target.is_dry_run() {
        return Ok(new);
    }
    let mut saved = save(store, target.key(), new);
    // An update that removes the object is answered with the version from before it.
    if store.get(&target.key()).is_err() {
        saved["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
    }
    Ok(saved)
}

/// Stores `object`, or removes it if it is terminating and no finalizer or grace period is left.
pub(super) fn save(store: &mut Store, key: Key, mut object: Value) -> Value {
    let is_gone = is_terminating(&object)
        && metadata_list(&object, "finalizers").is_empty()
        && object["metadata"]["deletionGracePeriodSeconds"] == 0
        && !(key.collection.is_namespaces() && store.has_objects_in(&key.name));
    store.commit(key, if is_gone { None } else { Some(object.clone()) });
    object["metadata"]["resourceVersion"] = json!(store.version.to_string());
    object
}

/// Undoes what this request may not change, such as the status in a plain update, and raises the
/// generation if the spec has changed.
fn prepare_for_update(target: &Target, old: &Value, mut new: Value) -> Answer {
    let meta = checked_metadata(target, &new)?;
    if meta.name != target.name {
        return Err(bad_request("another name"));
    }
    if target.is_status() {
        let status = new["status"].take();
        new = old.clone();
        set(&mut new, "status", status);
        return Ok(new);
    }
    set(&mut new, "status", old["status"].clone());
    for field in SERVER_OWNED.into_iter().chain(["namespace"]) {
        set(&mut new["metadata"], field, old["metadata"][field].clone());
    }
    drop_empty_data(target, &mut new);
    if let Some(generation) = old["metadata"]["generation"].as_i64()
        && spec(target, old) != spec(target, &new)
    {
        new["metadata"]["generation"] = json!(generation + 1);
    }
    Ok(new)
}

/// The part of `object` whose changes raise its generation.
fn spec(target: &Target, object: &Value) -> Value {
    let mut spec = object.clone();
    // A Deployment copies its annotations to its ReplicaSets.
    let is_deployment = target.collection.plural == "deployments";
    spec["metadata"] = json!(is_deployment.then(|| &object["metadata"]["annotations"]));
    spec
}

fn checked_metadata(target: &Target, object: &Value) -> Answer<ObjectMeta> {
    let meta = ObjectMeta::deserialize(&object["metadata"]).map_err(bad_request)?;
    let owners = meta.owner_references.iter().flatten();
    if owners.filter(|owner| owner.controller == Some(true)).count() > 1 {
        return Err(invalid("a second controller"));
    }
    if target.namespace.is_some() && meta.namespace.is_some() && meta.namespace != target.namespace
    {
        return Err(bad_request("another namespace"));
    }
    check_labels("metadata", &meta)?;
    Ok(meta)
}

fn check_namespace(store: &Store, key: &Key) -> Answer<()> {
    let Some(name) = &key.namespace else { return Ok(()) };
    match store.namespace(name) {
        Some(namespace) if is_terminating(namespace) => {
            let status = refusal(
                403,
                "Forbidden",
                format_args!("new content in the terminating namespace {name}"),
            );
            Err(with_cause(*status, "NamespaceTerminating", "metadata.namespace"))
        }
        None if store.deleted_namespaces.contains(name) => {
            Err(refusal(404, "NotFound", format_args!("the namespace {name}")))
        }
        _ => Ok(()),
    }
}

fn drop_empty_data(target: &Target, object: &mut Value) {
    if !target.collection.is_custom() && object["data"] == json!({}) {
        set(object, "data", Value::Null);
    }
}

/// Removes empty lists and maps from the metadata, as the API server does.
pub(super) fn drop_empty_metadata(object: &mut Value) {
    if let Some(meta) = object["metadata"].as_object_mut() {
        meta.retain(|_, value| !value.is_null() && *value != json!([]) && *value != json!({}));
    }
}
