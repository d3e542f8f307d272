//! Reads and writes `metadata.managedFields`, where the API server records who owns each field.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::{Value, json};

/// A set of field paths. Each path is its `fieldsV1` keys, such as `["f:spec", "f:replicas"]`.
pub(crate) type Owned = BTreeSet<Vec<String>>;

/// Returns the paths that `entry` owns: each `fieldsV1` node with no children or with a `.` child.
pub(crate) fn owned(entry: &ManagedFieldsEntry) -> Owned {
    let mut pending: Vec<_> = entry.fields_v1.iter().map(|tree| (Vec::new(), &tree.0)).collect();
    let mut paths = Owned::new();
    while let Some((path, node)) = pending.pop() {
        let children = node.as_object().into_iter().flatten();
        for (key, child) in children.filter(|(key, _)| *key != ".") {
            pending.push(([&path[..], std::slice::from_ref(key)].concat(), child));
        }
        if !path.is_empty() && (*node == json!({}) || node.get(".").is_some()) {
            paths.insert(path);
        }
    }
    paths
}

/// Encodes `paths` as a `fieldsV1` tree. This is the inverse of [`owned`].
pub(crate) fn tree(paths: &Owned) -> FieldsV1 {
    let mut root = Value::Null;
    // Reverse order visits children first, so a parent can see that it needs a `.` entry.
    for path in paths.iter().rev() {
        let node = path.iter().fold(&mut root, |node, key| &mut node[key]);
        if node.is_null() { *node = json!({}) } else { node["."] = json!({}) }
    }
    FieldsV1(root)
}

/// Returns the value that a `fieldsV1` path points to in `object`.
pub(crate) fn value_at<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |parent, step| match step.split_once(':')? {
        ("f", name) => parent.get(name),
        (_, key) => {
            let key: Value = serde_json::from_str(key).ok()?;
            parent.as_array()?.iter().find(|item| match key.as_object() {
                // A desired list item may omit a defaulted part of its key, such as `protocol`.
                Some(members) => members
                    .iter()
                    .all(|(name, value)| item.get(name).is_none_or(|actual| actual == value)),
                None => **item == key,
            })
        }
    })
}

/// Returns the field names on `path`, without the keys of list items.
pub(crate) fn field_names(path: &[String]) -> Vec<&str> {
    path.iter().filter_map(|step| step.strip_prefix("f:")).collect()
}

/// Whether `entry` is of this `manager` and `operation`, and is not for a subresource.
pub(crate) fn is_of(entry: &ManagedFieldsEntry, manager: &str, operation: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
        && entry.operation.as_deref() == Some(operation)
        && entry.subresource.is_none()
}
