//! The fields that an entry of `managedFields` owns.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use serde_json::{Value, json};

/// Each path as the keys that lead to it in `fieldsV1`.
pub(crate) type Owned = BTreeSet<Vec<String>>;

/// A node is owned if it has no children, or has the child `.`.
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

pub(crate) fn tree(paths: &Owned) -> FieldsV1 {
    let mut root = Value::Null;
    // In this order, a path comes after those within it.
    for path in paths.iter().rev() {
        let node = path.iter().fold(&mut root, |node, key| &mut node[key]);
        *(if node.is_null() { node } else { &mut node["."] }) = json!({});
    }
    FieldsV1(root)
}

/// What `object` has at `path`.
pub(crate) fn value_at<'a>(object: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter().try_fold(object, |parent, step| match step.split_once(':')? {
        ("f", name) => parent.get(name),
        (_, key) => {
            let key: Value = serde_json::from_str(key).ok()?;
            parent.as_array()?.iter().find(|item| match key.as_object() {
                // A desired item may leave part of its key to a default, as a port does its protocol.
                Some(members) => {
                    members.iter().all(|(name, value)| item.get(name).is_none_or(|it| it == value))
                }
                None => **item == key,
            })
        }
    })
}

/// The names of the fields on `path`, without the keys of list items.
pub(crate) fn field_names(path: &[String]) -> Vec<&str> {
    path.iter().filter_map(|step| step.strip_prefix("f:")).collect()
}

/// Whether `entry` is of this `manager` and `operation`, and is not for a subresource.
pub(crate) fn is_of(entry: &ManagedFieldsEntry, manager: &str, operation: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
        && entry.operation.as_deref() == Some(operation)
        && entry.subresource.is_none()
}
