//! Decides which children and fields the crate may remove without being told to.
//!
//! The crate deletes an object or a field only if the caller named it, or if the crate can show
//! that it made it. There are two exceptions, for a refused apply: see `removable_fields`.

use kube_core::{ObjectMeta, params::PropagationPolicy};
use serde_json::Value;

use super::{
    managers::{Managers, invalid_path},
    record::{Author, Record},
};
use crate::{
    object::{
        managed_fields::{Owned, field_names, owned, value_at},
        secret::is_secret,
    },
    runtime::error::NotRecreated,
};

/// The groups and kinds that are never recreated, since their deletion takes data or other objects
/// with it. They are still pruned when the caller no longer wants them.
const HOLDING_DATA: [(&str, &str); 4] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
];

/// Whether `author` may delete `child` once it is no longer desired.
pub(super) fn may_prune(author: &Author, child: &ObjectMeta) -> bool {
    Record::of(child).is_some_and(|record| record.is_applied_by(author))
}

pub(super) fn holds_data(object: &Value) -> bool {
    HOLDING_DATA.contains(&group_and_kind(object))
}

/// Decides whether and how the `existing` child may be deleted to make room for `desired`.
pub(super) fn may_recreate(
    (existing, existing_record): (&Value, Option<Record>),
    (desired, record): (&Value, &Record),
) -> Result<PropagationPolicy, NotRecreated> {
    if holds_data(desired) {
        return Err(NotRecreated::HoldsData);
    }
    let existing_record = existing_record.filter(|existing| existing.is_applied_by(&record.author));
    // The digest leaves out a Secret's data, so compare that directly.
    let has_new_data = is_secret(desired) && desired["data"] != existing["data"];
    if existing_record.ok_or(NotRecreated::NoRecord)?.digest == record.digest && !has_new_data {
        return Err(NotRecreated::Unchanged);
    }
    if group_and_kind(desired) != ("apps", "StatefulSet") {
        Ok(PropagationPolicy::Background)
    } else if desired["spec"]["selector"] == existing["spec"]["selector"] {
        Ok(PropagationPolicy::Orphan)
    } else {
        Err(NotRecreated::NewSelector)
    }
}

/// Returns the fields whose removal would fix an apply that the server refused for the `invalid`
/// fields. These can be a default that no manager owns, or one of our list items whose key was
/// edited by hand. The result is empty unless it accounts for every field in `invalid`.
pub(super) fn removable_fields(
    existing: &Value,
    managers: &Managers<'_>,
    desired: &Value,
    is_desired_unchanged: bool,
    invalid: &[&str],
) -> Owned {
    let mut removable = Owned::new();
    if is_desired_unchanged {
        removable = renumbered_items(existing, managers, desired);
    }
    // For a duplicate node port the server names no field, so all edited items are tried.
    if invalid.is_empty() {
        return removable;
    }
    let is_in =
        |field: &str, list: &Vec<String>| invalid_path(field).starts_with(&field_names(list));
    removable.retain(|item| invalid.iter().any(|field| is_in(field, item)));
    for field in invalid {
        if removable.iter().any(|path| is_in(field, path)) {
            continue;
        }
        let path = Vec::from_iter(field.split('.').map(|name| format!("f:{name}")));
        // A custom resource's defaults come back at once, so a webhook set any unowned field. To be
        // safe, every group with a dot counts as custom.
        let is_default = !group_and_kind(desired).0.contains('.')
            && value_at(existing, &path).is_some()
            && value_at(desired, &path).is_none()
            && managers.is_unowned(&path);
        if !is_default {
            return Owned::new();
        }
        removable.insert(path);
    }
    removable
}

/// Returns the list items that replaced one of ours when someone edited its key, such as a port's
/// number. Such an item is the only one with the name of a desired item, and came from an update.
fn renumbered_items(existing: &Value, managers: &Managers<'_>, desired: &Value) -> Owned {
    let (edits, applies): (Vec<_>, Vec<_>) =
        managers.entries.iter().partition(|entry| entry.operation.as_deref() == Some("Update"));
    let applied: Owned = applies.into_iter().flat_map(owned).collect();
    let mut edited: Owned = edits.into_iter().flat_map(owned).collect();
    edited.retain(|path| !applied.contains(path) && is_renumbered(path, existing, desired));
    edited
}

/// Whether `path` is a list item whose name is in that list exactly once, in both objects.
fn is_renumbered(path: &[String], existing: &Value, desired: &Value) -> bool {
    let (Some((key, list)), Some(item)) = (path.split_last(), value_at(existing, path)) else {
        return false;
    };
    let has_one_of_that_name = |object| {
        let Some(Value::Array(items)) = value_at(object, list) else { return false };
        let count = items.iter().filter(|other| other["name"] == item["name"]).count();
        count == 1 && (item["name"].is_string() || items.len() == 1)
    };
    key.starts_with("k:") && has_one_of_that_name(existing) && has_one_of_that_name(desired)
}

fn group_and_kind(object: &Value) -> (&str, &str) {
    let api_version = object["apiVersion"].as_str().unwrap_or_default();
    let group = api_version.split_once('/').map_or("", |(group, _)| group);
    (group, object["kind"].as_str().unwrap_or_default())
}
