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
