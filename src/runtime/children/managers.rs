//! Who owns which fields of a child.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube_core::ObjectMeta;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    loan::MARK_KEY,
    object::managed_fields::{Owned, owned, tree},
};

/// Shared by the roles of a wiring, so that they can be named at any point of its making.
pub(super) type FormerManagers = Arc<Mutex<Vec<String>>>;

/// Apart from `manager`, so that a first apply can take over what a create has set and no more.
pub(super) fn patch_manager(manager: &str) -> String {
    format!("{manager}-patch")
}

/// Apart from `manager`, so that the next apply can take over what a repair has set and no more.
pub(super) fn repair_manager(manager: &str) -> String {
    format!("{manager}-repair")
}

/// The fields that `manager` owns by its applies.
pub(super) fn applied_fields<'a>(meta: &'a ObjectMeta, manager: &str) -> Option<&'a Value> {
    let entry =
        meta.managed_fields.iter().flatten().find(|entry| is_of(entry, manager, "Apply"))?;
    Some(&entry.fields_v1.as_ref()?.0)
}

/// The `managedFields` that the child would have if we had only ever applied it, unless it has those.
/// The server counts our create as another manager's, and would keep each field of it that an apply
/// leaves out.
pub(super) fn as_if_applied(
    meta: &ObjectMeta,
    manager: &str,
    former: &[String],
    is_secret: bool,
) -> Option<Vec<ManagedFieldsEntry>> {
    let repairer = repair_manager(manager);
    let operation = if applied_fields(meta, manager).is_some() { "Apply" } else { "Update" };
    let mut entries = meta.managed_fields.clone()?;
    let is_ours = |entry: &mut _| {
        (is_of(entry, manager, operation) && !is_loan(entry)) || is_of(entry, &repairer, "Update")
    };
    let mut ours: Vec<ManagedFieldsEntry> = entries.extract_if(.., is_ours).collect();
    let is_former = |entry: &ManagedFieldsEntry| {
        let wrote = |it: &String| is_of(entry, it, "Update") || is_of(entry, it, "Apply");
        former.iter().any(wrote) && !is_loan(entry)
    };
    let taken = entries.iter_mut().filter(|entry| is_former(entry)).map(take_contents);
    ours.extend(taken.filter(|entry| !owned(entry).is_empty()));
    entries.retain(|entry| !is_former(entry) || !owned(entry).is_empty());
    let first = ours.first()?;

    let mut paths = Owned::new();
    for mut path in ours.iter().flat_map(owned) {
        // The server records `stringData` as such, though it stores only `data`.
        if is_secret && path[0] == "f:stringData" {
            path[0] = "f:data".to_owned();
        }
        paths.insert(path);
    }
    if ours.len() == 1 && is_of(first, manager, "Apply") && paths == owned(first) {
        return None;
    }
    entries.push(ManagedFieldsEntry {
        manager: Some(manager.to_owned()),
        operation: Some("Apply".to_owned()),
        fields_v1: Some(tree(&paths)),
        ..first.clone()
    });
    Some(entries)
}

/// An apply that removed an override and its record would lose the original.
fn is_loan(entry: &ManagedFieldsEntry) -> bool {
    let record = format!("f:{MARK_KEY}");
    entry.operation.as_deref() == Some("Update")
        && owned(entry).iter().any(|path| path[0] == "f:metadata" && path.last() == Some(&record))
}

/// Leaves `entry` its finalizers and owner references, whose loss could delete something or skip a cleanup.
fn take_contents(entry: &mut ManagedFieldsEntry) -> ManagedFieldsEntry {
    let is_left = |path: &Vec<String>| matches!(&path[..], [top, field, ..] if top == "f:metadata" && matches!(&**field, "f:finalizers" | "f:ownerReferences"));
    let (left, taken): (Owned, Owned) = owned(entry).into_iter().partition(is_left);
    entry.fields_v1 = Some(tree(&left));
    ManagedFieldsEntry { fields_v1: Some(tree(&taken)), ..entry.clone() }
}

/// The fields that all others own.
pub(super) fn others_fields(meta: &ObjectMeta, manager: &str) -> Value {
    let others = meta.managed_fields.iter().flatten().filter(|it| !is_of(it, manager, "Apply"));
    tree(&others.flat_map(owned).collect()).0
}

/// Who has taken any of the `fields` that `manager` once applied. Whoever only removes one leaves no trace.
pub(super) fn rival(meta: &ObjectMeta, manager: &str, fields: Value) -> Option<String> {
    let paths = |fields| {
        owned(&ManagedFieldsEntry { fields_v1: Some(FieldsV1(fields)), ..Default::default() })
    };
    let lost = &paths(fields) - &paths(applied_fields(meta, manager).cloned().unwrap_or_default());
    // One who changes the key of an item owns another item of that list.
    let lost_from: Owned = lost.iter().map(|path| up_to_last_list(path).to_vec()).collect();
    let others = || meta.managed_fields.iter().flatten().filter(|it| !is_of(it, manager, "Apply"));
    let taker = others().find(|entry| !owned(entry).is_disjoint(&lost)).or_else(|| {
        others()
            .find(|entry| owned(entry).iter().any(|path| lost_from.contains(up_to_last_list(path))))
    });
    taker?.manager.clone()
}

fn up_to_last_list(path: &[String]) -> &[String] {
    &path[..path.iter().rposition(|key| key.starts_with("k:")).unwrap_or(path.len())]
}

fn is_of(entry: &ManagedFieldsEntry, manager: &str, operation: &str) -> bool {
    entry.manager.as_deref() == Some(manager)
        && entry.operation.as_deref() == Some(operation)
        && entry.subresource.is_none()
}
