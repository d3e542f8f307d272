//! Tracks `managedFields` across a loan (a temporary override of another object's fields). A patch
//! makes its field manager the owner of all that it changes, even back to an old value. Ownership
//! is handed back at the end, or the next server-side apply by the earlier owner would conflict.

use json_patch::jsonptr::{Pointer, PointerBuf};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    MARK_KEY, RECORD_KEY,
    field::{ancestors, at},
};
use crate::object::managed_fields::{Owned, is_of, owned, tree};

/// Whether `kubectl rollout undo` has copied the record of a finished loan back from a ReplicaSet.
/// Records in format version 1 have no other sign of that. They were written under the field
/// manager named `unknown`, so the sign is that it owns nothing and `kubectl` owns the annotation.
pub(super) fn is_revived_by_rollback(meta: &ObjectMeta) -> bool {
    let entries = || meta.managed_fields.iter().flatten();
    entries().any(|entry| {
        is_of(entry, "kubectl", "Update") && owns_metadata(entry, "annotations", RECORD_KEY)
    }) && !entries().any(|entry| is_of(entry, "unknown", "Update"))
}

/// Returns the `managedFields` entry of the patch that made the current loan. That entry owns the
/// loan's label or, for a version 1 loan, which has no label, its annotation.
pub(super) fn borrower(entries: &[ManagedFieldsEntry]) -> Option<&ManagedFieldsEntry> {
    let owner_of = |map, key| entries.iter().find(|entry| owns_metadata(entry, map, key));
    owner_of("labels", MARK_KEY).or_else(|| owner_of("annotations", RECORD_KEY))
}

/// Whether the borrower still owns `path`, or `managedFields` has no borrower to ask about. If it
/// does, no atomic list on the path has been edited, because any edit takes ownership of all of it.
pub(super) fn is_untouched(object: &Value, path: &Pointer) -> bool {
    let entries = Vec::deserialize(&object["metadata"]["managedFields"]).unwrap_or_default();
    let Some(fields) = borrower(&entries).and_then(|entry| entry.fields_v1.as_ref()) else {
        return true;
    };
    let mut node = &fields.0;
    for prefix in Vec::from_iter(ancestors(path)).into_iter().rev() {
        let Some((parent, token)) = prefix.split_back() else { continue };
        let by_name = format!("k:{}", json!({"name": at(object, prefix)["name"]}));
        node = match node.get(by_name) {
            Some(item) => item,
            // A list that is not keyed by name is taken to be atomic, and so owned whole.
            None if at(object, parent).is_array() => break,
            None => &node[format!("f:{}", token.decoded())],
        };
    }
    !node.is_null()
}

fn owns_metadata(entry: &ManagedFieldsEntry, map: &str, key: &str) -> bool {
    let owns =
        |fields: &Value| !fields["f:metadata"][format!("f:{map}")][format!("f:{key}")].is_null();
    entry.fields_v1.as_ref().is_some_and(|fields| owns(&fields.0))
}

/// Adds to `saved` the fields that other managers lose to `manager` between `before` and `after`.
/// `saved` is the loan record's list of who owned what before the loan.
pub(super) fn save_losses(
    saved: &mut Vec<ManagedFieldsEntry>,
    before: &[ManagedFieldsEntry],
    after: &[ManagedFieldsEntry],
    manager: &str,
) {
    for entry in before.iter().filter(|entry| !is_of(entry, manager, "Update")) {
        let kept =
            after.iter().find(|other| is_same_manager(other, entry)).map(owned).unwrap_or_default();
        grant(saved, entry, &owned(entry) - &kept);
    }
}

/// Returns the entries that `manager` already has before a loan, so that it keeps those fields.
pub(super) fn entries_of(entries: &[ManagedFieldsEntry], manager: &str) -> Vec<ManagedFieldsEntry> {
    entries.iter().filter(|entry| is_of(entry, manager, "Update")).cloned().collect()
}

/// Whether `manager` owns anything that it did not own before the loan with these `saved` entries.
pub(super) fn has_gained(
    current: &[ManagedFieldsEntry],
    saved: &[ManagedFieldsEntry],
    manager: &str,
) -> bool {
    !owned_by(current, manager).is_subset(&owned_by(saved, manager))
}

/// Whether `path` is owned, and only by other managers. A field of `before-first-apply` has no
/// known author, because the server invents that manager for fields that have none.
pub(super) fn is_owned_only_by_others(
    current: &[ManagedFieldsEntry],
    path: &Pointer,
    manager: &str,
) -> bool {
    let keys = path.tokens().map(|token| format!("f:{}", token.decoded()));
    let path = PointerBuf::from_tokens(keys);
    let is_leaf = |node: &Value| node.as_object().is_some_and(|node| node.is_empty());
    let owns = |entry: &&ManagedFieldsEntry| {
        entry.fields_v1.as_ref().is_some_and(|tree| path.resolve(&tree.0).is_ok_and(is_leaf))
    };
    let mut owners = current.iter().filter(owns).peekable();
    owners.peek().is_some()
        && !owners.any(|entry| {
            is_of(entry, manager, "Update") || is_of(entry, "before-first-apply", "Update")
        })
}

/// Returns `current` with the fields of `manager` handed back to their owners in `saved`. A field
/// that someone else has taken since stays with them.
pub(super) fn handed_back(
    current: &[ManagedFieldsEntry],
    saved: &[ManagedFieldsEntry],
    manager: &str,
) -> Vec<ManagedFieldsEntry> {
    let ours = owned_by(current, manager);
    let mut entries = current.to_vec();
    entries.retain(|entry| !is_of(entry, manager, "Update"));
    for earlier in saved {
        grant(&mut entries, earlier, &owned(earlier) & &ours);
    }
    entries
}

/// Adds `paths` to the entry of the manager `to`, creating the entry if needed.
fn grant(entries: &mut Vec<ManagedFieldsEntry>, to: &ManagedFieldsEntry, paths: Owned) {
    if paths.is_empty() {
        return;
    }
    match entries.iter_mut().find(|entry| is_same_manager(entry, to)) {
        Some(entry) => entry.fields_v1 = Some(tree(&(&owned(entry) | &paths))),
        None => entries.push(ManagedFieldsEntry { fields_v1: Some(tree(&paths)), ..to.clone() }),
    }
}

/// Compares entries as the API server does: an `Update` has one entry for each API version.
fn is_same_manager(one: &ManagedFieldsEntry, other: &ManagedFieldsEntry) -> bool {
    (&one.manager, &one.operation, &one.subresource)
        == (&other.manager, &other.operation, &other.subresource)
        && (one.operation.as_deref() == Some("Apply") || one.api_version == other.api_version)
}

fn owned_by(entries: &[ManagedFieldsEntry], manager: &str) -> Owned {
    entries.iter().filter(|entry| is_of(entry, manager, "Update")).flat_map(owned).collect()
}
