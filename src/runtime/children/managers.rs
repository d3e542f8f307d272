//! Reads and rewrites a child's `managedFields`, which say which field manager owns each field.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube_core::ObjectMeta;
use serde_json::Value;

use crate::object::managed_fields::{Owned, field_names, is_of, owned, tree, value_at};

/// A child's `managedFields`, as one manager sees them.
pub(super) struct Managers<'a> {
    pub entries: &'a [ManagedFieldsEntry],
    ours: &'a str,
}

/// Fields such as `spec.ports.name`, each with its manager.
pub(super) type Foreign = BTreeSet<(String, String)>;

impl<'a> Managers<'a> {
    pub fn of(child: &'a ObjectMeta, ours: &'a str) -> Self {
        Self { entries: child.managed_fields.as_deref().unwrap_or_default(), ours }
    }

    /// The fields that we own by our applies.
    pub fn applied(&self) -> Option<&'a Value> {
        let entry = self.entries.iter().find(|entry| is_of(entry, self.ours, "Apply"))?;
        Some(&entry.fields_v1.as_ref()?.0)
    }

    /// Whether the server tracks the child's fields, and nobody owns `path` or any part of it.
    pub fn is_unowned(&self, path: &[String]) -> bool {
        !self.entries.is_empty()
            && !self.entries.iter().flat_map(owned).any(|owned| owned.starts_with(path))
    }

    /// Returns the `managedFields` in which our apply owns what we created and what the `former`
    /// managers wrote, or `None` if nothing would change. Otherwise the server would keep each such
    /// field that an apply leaves out.
    pub fn as_if_applied(
        &self,
        former: &[String],
        is_secret: bool,
    ) -> Option<Vec<ManagedFieldsEntry>> {
        let mut entries = self.entries.to_vec();
        let mut ours =
            Vec::from_iter(entries.extract_if(.., |entry| is_of(entry, self.ours, "Apply")));
        let is_first_apply = ours.is_empty();
        let is_former = |entry: &ManagedFieldsEntry| {
            let wrote = |name: &String| is_of(entry, name, "Update") || is_of(entry, name, "Apply");
            let is_our_create = is_first_apply && is_of(entry, self.ours, "Update");
            (is_our_create || former.iter().any(wrote)) && !is_loan(entry)
        };
        let taken = entries.iter_mut().filter(|entry| is_former(entry)).map(take_contents);
        ours.extend(taken.filter(|entry| !owned(entry).is_empty()));
        entries.retain(|entry| !is_former(entry) || !owned(entry).is_empty());
        let first = ours.first()?;

        let mut paths = Owned::new();
        for mut path in ours.iter().flat_map(owned) {
            // The server lists `stringData` in `managedFields`, but stores only `data`.
            if is_secret && path[0] == "f:stringData" {
                path[0] = "f:data".to_owned();
            }
            paths.insert(path);
        }
        if ours.len() == 1 && is_of(first, self.ours, "Apply") && paths == owned(first) {
            return None;
        }
        entries.push(self.apply_entry(first, &paths));
        Some(entries)
    }

    /// Returns `managedFields` in which only we own `taken`, so the next apply removes those paths.
    pub fn taking(&self, taken: &Owned) -> Option<Vec<ManagedFieldsEntry>> {
        let ours = self.entries.iter().find(|entry| is_of(entry, self.ours, "Apply"));
        let paths = taken | &ours.map(owned).unwrap_or_default();
        let mut entries = vec![self.apply_entry(ours.or(self.entries.first())?, &paths)];
        for entry in self.others() {
            let mut left = owned(entry);
            left.retain(|path| !taken.iter().any(|taken| path.starts_with(taken)));
            if !left.is_empty() {
                entries.push(ManagedFieldsEntry { fields_v1: Some(tree(&left)), ..entry.clone() });
            }
        }
        Some(entries)
    }

    /// Returns a manager that has taken any of the `fields` that we applied. A manager that only
    /// removes a field leaves no trace.
    pub fn other_manager(&self, fields: Value) -> Option<String> {
        let lost = &paths_in(Some(&fields)) - &paths_in(self.applied());
        // A manager that changes the key of a list item owns another item of that list.
        let lost_from: Owned = lost.iter().map(|path| up_to_last_list(path).to_vec()).collect();
        let is_near = |path: &Vec<String>| lost_from.contains(up_to_last_list(path));
        let exact = self.others().find(|entry| !owned(entry).is_disjoint(&lost));
        let taker = exact.or_else(|| self.others().find(|entry| owned(entry).iter().any(is_near)));
        taker?.manager.clone()
    }

    /// Returns the fields that others have set, and that recreating from `desired` would lose.
    pub fn foreign(&self, existing: &Value, desired: &Value) -> Foreign {
        let ours = paths_in(self.applied());
        let is_lost = |path: &Vec<String>| match (&field_names(path)[..], value_at(desired, path)) {
            (["metadata", ..], _) if path.len() < 3 => false,
            (["metadata", "finalizers", ..] | ["status", ..], _) => false,
            (_, Some(_)) if ours.contains(path) => false,
            (_, wanted) => value_at(existing, path) != wanted,
        };
        let mut found = Foreign::new();
        for entry in self.others().filter(|entry| entry.subresource.as_deref() != Some("status")) {
            let manager = entry.manager.clone().unwrap_or_default();
            for path in owned(entry).into_iter().filter(is_lost) {
                found.insert((field_names(&path).join("."), manager.clone()));
            }
        }
        found
    }

    /// Returns the numbers in the spec that nobody owns and that differ from the `successor`'s
    /// defaults. A write to the `scale` subresource records no manager if the field had none.
    pub fn scaled(&self, existing: &Value, desired: &Value, successor: &Value) -> Foreign {
        let mut found = Foreign::new();
        for (name, value) in existing["spec"].as_object().into_iter().flatten() {
            if value.is_number()
                && desired["spec"][name].is_null()
                && successor["spec"].get(name).is_some_and(|default| default != value)
                && self.is_unowned(&["f:spec".to_owned(), format!("f:{name}")])
            {
                found.insert((format!("spec.{name}"), "unknown".to_owned()));
            }
        }
        found
    }

    fn others(&self) -> impl Iterator<Item = &'a ManagedFieldsEntry> {
        self.entries.iter().filter(|entry| !is_of(entry, self.ours, "Apply"))
    }

    /// Returns our `Apply` entry for `paths`, at the API version of `model`.
    fn apply_entry(&self, model: &ManagedFieldsEntry, paths: &Owned) -> ManagedFieldsEntry {
        ManagedFieldsEntry {
            manager: Some(self.ours.to_owned()),
            operation: Some("Apply".to_owned()),
            subresource: None,
            fields_v1: Some(tree(paths)),
            ..model.clone()
        }
    }
}

/// Keeps those of `fields` that share the longest path with one that the server found `invalid`.
pub(super) fn nearest(mut fields: Foreign, invalid: &[&str]) -> Foreign {
    let nearness = |(field, _): &(String, String)| {
        let shared_with = |invalid: &&str| {
            let path = invalid_path(invalid);
            let shared = path.iter().zip(field.split('.')).take_while(|(a, b)| *a == b).count();
            (shared > 0 || path.is_empty()).then_some(shared)
        };
        invalid.iter().filter_map(shared_with).max()
    };
    let best = fields.iter().filter_map(nearness).max();
    fields.retain(|field| best.is_some() && nearness(field) == best);
    fields
}

/// Splits a path such as `spec.ports[1].name` into field names. `<nil>` means the whole object.
pub(super) fn invalid_path(field: &str) -> Vec<&str> {
    let names = field.split('.').filter(|name| *name != "<nil>");
    names.map(|name| name.split_once('[').map_or(name, |(list, _)| list)).collect()
}

fn paths_in(fields: Option<&Value>) -> Owned {
    owned(&ManagedFieldsEntry { fields_v1: fields.cloned().map(FieldsV1), ..Default::default() })
}

/// Whether `entry` owns the child's `podindex/loan` label or annotation. An apply that removed a
/// loan's overrides and its record would lose the original values.
fn is_loan(entry: &ManagedFieldsEntry) -> bool {
    let record = "f:podindex/loan".to_owned();
    entry.operation.as_deref() == Some("Update")
        && owned(entry).iter().any(|path| path[0] == "f:metadata" && path.last() == Some(&record))
}

/// Moves the fields out of `entry`, except finalizers and owner references, whose loss could delete
/// an object or skip a cleanup.
fn take_contents(entry: &mut ManagedFieldsEntry) -> ManagedFieldsEntry {
    let is_left = |path: &Vec<String>| {
        matches!(field_names(path)[..], ["metadata", "finalizers" | "ownerReferences", ..])
    };
    let (left, taken): (Owned, Owned) = owned(entry).into_iter().partition(is_left);
    entry.fields_v1 = Some(tree(&left));
    ManagedFieldsEntry { fields_v1: Some(tree(&taken)), ..entry.clone() }
}

fn up_to_last_list(path: &[String]) -> &[String] {
    &path[..path.iter().rposition(|key| key.starts_with("k:")).unwrap_or(path.len())]
}
