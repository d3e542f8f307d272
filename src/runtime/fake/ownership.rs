//! Field ownership in the fake cluster: `managedFields` and server-side apply.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    schema::{Part, Path, Schema},
    store::set,
    target::Target,
    validation::{Answer, conflict},
};
use crate::object::managed_fields::{Owned, owned, tree};

/// The operation of a write, as `managedFields` records it.
pub(super) enum Operation {
    Update,
    /// A server-side apply, with the fields that it sets.
    Apply(Owned),
}

/// Merges `desired` into `old`, and removes the fields that this manager applied before, no longer
/// sets, and shares with no other manager.
pub(super) fn apply(old: &Value, desired: &Value, target: &Target) -> (Value, Operation) {
    let schema = Schema(&target.collection);
    let parts = ownable(desired, target);
    let is_leaf = |path: &Path| {
        let next = parts.range(path.clone()..).nth(1);
        next.is_none_or(|(next, _)| !next.starts_with(path))
    };
    let applied = parts.iter().filter(|(path, part)| **part != Part::Container || is_leaf(path));
    let operation = Operation::Apply(applied.map(|(path, _)| path.clone()).collect());

    let mut before = Owned::new();
    let mut others = Owned::new();
    for entry in entries(old) {
        let fields = if is_own(&entry, target, &operation) { &mut before } else { &mut others };
        fields.extend(owned(&entry));
    }
    let is_dropped = |path: &Path| {
        // A list item is removed whole, even if another manager owns a field inside it.
        let is_item = path.last().is_some_and(|key| key.starts_with("k:"));
        let next = others.range(path.clone()..).next();
        let is_shared =
            next.is_some_and(|next| next == path || (!is_item && next.starts_with(path)));
        before.contains(path) && !parts.contains_key(path) && !is_shared
    };
    (schema.pruned(&[], &schema.merged(&[], old, desired), &is_dropped), operation)
}

/// Updates `managedFields` so that the writer owns each field that differs between `old` and `new`.
/// An unforced apply that changes another manager's field is a conflict.
pub(super) fn record(
    old: &Value,
    new: &mut Value,
    target: &Target,
    operation: &Operation,
) -> Answer<()> {
    // A request may replace `managedFields`. If it leaves them out or empty, the old ones stay.
    let mut entries =
        Some(entries(new)).filter(|entries| !entries.is_empty()).unwrap_or_else(|| entries(old));
    let before = ownable(old, target);
    let after = ownable(new, target);
    let changed: Owned = after
        .iter()
        .filter(|(path, part)| before.get(*path) != Some(part))
        .map(|(path, _)| path.clone())
        .collect();

    // An object that has lost all its entries is tracked again only from its next apply.
    if entries.is_empty() && old.get("metadata").is_some() {
        let Operation::Apply(_) = operation else { return Ok(()) };
        entries.push(ManagedFieldsEntry {
            manager: Some("before-first-apply".to_owned()),
            fields_v1: Some(tree(&before.keys().cloned().collect())),
            ..empty_entry(target, &Operation::Update)
        });
    }
    if !entries.iter().any(|entry| is_own(entry, target, operation)) {
        entries.push(ManagedFieldsEntry {
            api_version: new["apiVersion"].as_str().map(str::to_owned),
            fields_type: Some("FieldsV1".to_owned()),
            ..empty_entry(target, operation)
        });
    }
    let mut kept = Vec::new();
    for mut entry in entries {
        let mut paths = owned(&entry);
        paths.retain(|path| after.contains_key(path) || !before.contains_key(path));
        match (is_own(&entry, target, operation), operation) {
            (true, Operation::Update) => paths.extend(changed.iter().cloned()),
            (true, Operation::Apply(applied)) => paths.clone_from(applied),
            (false, Operation::Apply(_)) if target.parameter("force") != Some("true") => {
                if let Some(path) = paths.intersection(&changed).next() {
                    let manager = entry.manager.unwrap_or_default();
                    return Err(conflict(format_args!("{}, which is {manager}'s", path.join("/"))));
                }
            }
            (false, _) => paths = &paths - &changed,
        }
        if !paths.is_empty() {
            entry.fields_v1 = Some(tree(&paths));
            kept.push(entry);
        }
    }
    set(&mut new["metadata"], "managedFields", json!(Some(kept).filter(|kept| !kept.is_empty())));
    Ok(())
}

/// The parts of `object` that a write to `target` can own.
fn ownable<'a>(object: &'a Value, target: &'a Target) -> BTreeMap<Path, Part<'a>> {
    let mut parts = Schema(&target.collection).parts(object);
    parts.retain(|path, part| {
        let keys: Vec<&str> = path.iter().take(2).map(|key| &key[2..]).collect();
        let is_ownable = match keys[..] {
            ["status", ..] => target.is_status(),
            [] | ["apiVersion" | "kind" | "metadata"] => false,
            ["metadata", field] => {
                let fields =
                    ["labels", "annotations", "finalizers", "ownerReferences", "generateName"];
                !target.is_status() && fields.contains(&field)
            }
            _ => !target.is_status(),
        };
        is_ownable && *part != Part::Whole(&Value::Null)
    });
    parts
}

fn entries(object: &Value) -> Vec<ManagedFieldsEntry> {
    Vec::deserialize(&object["metadata"]["managedFields"]).unwrap_or_default()
}

fn empty_entry(target: &Target, operation: &Operation) -> ManagedFieldsEntry {
    let operation = if let Operation::Update = operation { "Update" } else { "Apply" };
    ManagedFieldsEntry {
        manager: Some(target.parameter("fieldManager").unwrap_or("unknown").to_owned()),
        operation: Some(operation.to_owned()),
        subresource: target.subresource.clone(),
        ..ManagedFieldsEntry::default()
    }
}

fn is_own(entry: &ManagedFieldsEntry, target: &Target, operation: &Operation) -> bool {
    let ManagedFieldsEntry { manager, operation, subresource, .. } = empty_entry(target, operation);
    (&entry.manager, &entry.operation, &entry.subresource) == (&manager, &operation, &subresource)
}
