//! Decides whether the original values in a loan record, or in its backup copy, may be discarded. A
//! loan overrides fields for a while, and until it ends only the record has their originals.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use kube_core::DynamicObject;
use serde_json::{Value, json};

use super::{
    ErrorKind,
    document::Document,
    draft::undo,
    field::{Field, at, is_same},
    managers,
    record::{LoanRecord, RECORD_KEY},
};
use crate::object::MetaExt;

/// Whether a holder's backup copy of a record is still needed, when the object's mark does not name
/// it. A copy is saved first, so its loan may never have begun, or its mark may have been removed.
pub(crate) enum CopyStatus {
    /// No field needs the copy's original.
    Obsolete,
    /// The copy's loan is still running.
    Running,
    /// These fields may still need the copy's originals.
    InDoubt(Vec<PointerBuf>),
}

/// Whether the record on an object has a backup copy. A record from an old manifest has none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Backing {
    Copied,
    Uncopied,
}

impl LoanRecord {
    /// Judges this copy by the values in `object` alone.
    pub fn status(&self, object: &DynamicObject) -> CopyStatus {
        let json = json!(object);
        self.status_of(self.overridden_in(&json), &json)
    }

    /// Judges this copy for an `object` with no mark, by its values and by what `manager` owns.
    pub fn status_on_free(&self, object: &DynamicObject, manager: &str) -> CopyStatus {
        if object.metadata.annotation(RECORD_KEY) == Some(&self.text()) {
            return CopyStatus::Running;
        }
        let entries = object.metadata.managed_fields.as_deref().unwrap_or_default();
        let json = json!(object);
        let mut overridden = self.overridden_in(&json);
        let has_gained = managers::has_gained(entries, &self.managers, manager);
        // A removal owns no field in `managedFields`, so the field's absence is its only trace.
        if overridden.iter().any(|field| has_gained || field.r#override.is_null()) {
            return CopyStatus::Running;
        }
        overridden
            .retain(|field| !managers::is_owned_only_by_others(entries, &field.path, manager));
        self.status_of(overridden, &json)
    }

    /// Judges this copy for an `object` that is on loan under another record, `current`.
    pub fn status_beside(
        &self,
        current: &LoanRecord,
        backing: Backing,
        object: &DynamicObject,
    ) -> Result<CopyStatus, ErrorKind> {
        let mut returned = Document::of(object)?;
        undo(&mut returned, current)?;
        let mut overridden = self.overridden_in(&returned.json);
        if overridden.is_empty() && backing == Backing::Uncopied {
            overridden = self.overridden_in(&json!(object));
            overridden
                .retain(|field| !is_same(at(&returned.json, &field.path), field.original.value()));
        }
        Ok(self.status_of(overridden, &returned.json))
    }

    fn status_of(&self, overridden: Vec<Field>, object: &Value) -> CopyStatus {
        let mut fields = self.untraceable_in(object);
        fields.extend(overridden.into_iter().map(|field| field.path));
        if fields.is_empty() { CopyStatus::Obsolete } else { CopyStatus::InDoubt(fields) }
    }
}

/// An original may be discarded only if it is back in the object, or if someone else has set that
/// same field. A missing override proves neither, because the override may have moved, alone or
/// with its list item.
impl LoanRecord {
    /// Returns the fields that still hold an override in `object`, each at its current path.
    pub(super) fn overridden_in(&self, object: &Value) -> Vec<Field> {
        located_intact(self.fields.iter().filter(|field| field.is_change()), object)
    }

    /// Returns the fields that can be neither restored nor safely discarded. `object` must be at
    /// the record's API version.
    pub(super) fn untraceable_in(&self, object: &Value) -> Vec<PointerBuf> {
        let traced = self.traced_in(object);
        let is_lost = |field: &&Field| !is_accounted_for(field, object, &traced);
        let overrides =
            self.fields.iter().filter(|field| is_lost(field) || is_partly_left(field, object));
        // Side effects matter only while an override remains, and a removal leaves no trace.
        let side_effects = if traced.is_empty() { &[][..] } else { &self.side_effects };
        let side_effects = side_effects.iter().filter(|effect| !effect.r#override.is_null());
        overrides.chain(side_effects.filter(is_lost)).map(|field| field.path.clone()).collect()
    }

    /// Records, for each override within a list, how many other places have that value by chance.
    pub(super) fn count_equal_values(&mut self, object: &Value) {
        let traced = self.traced_in(object);
        for field in &mut self.fields {
            let is_in_list = !field.names.is_empty() || !field.items.is_empty();
            if is_in_list && !field.r#override.is_null() && field.locate_intact(object).is_some() {
                field.alike = Some(untraced_copies(field, object, &traced).len());
            }
        }
    }

    /// Returns the current paths of the intact overrides and, if there are any, of side effects.
    fn traced_in(&self, object: &Value) -> BTreeSet<PointerBuf> {
        let mut traced = located_intact(&self.fields, object);
        if !traced.is_empty() {
            traced.extend(located_intact(&self.side_effects, object));
        }
        traced.into_iter().map(|field| field.path).collect()
    }
}

/// Whether `field` is intact, restored, or provably changed by someone else.
fn is_accounted_for(field: &Field, object: &Value, traced: &BTreeSet<PointerBuf>) -> bool {
    let located = field.locate(object);
    if !field.is_change() || located.as_ref().is_some_and(|found| found.is_intact(object)) {
        return true;
    }
    let untraced_copies = || untraced_copies(field, object, traced);
    if located.is_some_and(|found| !at(object, &found.path).is_null()) {
        // A new occurrence of the override may be our item, renamed while another took its name.
        return field.is_back(object)
            || field.alike.is_none_or(|alike| untraced_copies().len() <= alike);
    }
    if field.original.value().is_null() {
        // There is no original to lose, and tools often prune a field that a loan has added.
        return untraced_copies().iter().all(|path| path.last() != field.path.last());
    }
    // The field is back, or was deleted. If the override is a removal, a move would look the same.
    field.is_back(object) || (!field.r#override.is_null() && untraced_copies().is_empty())
}

/// Whether someone has edited an overridden list or map, but left part of the override in it.
fn is_partly_left(field: &Field, object: &Value) -> bool {
    fn remains(r#override: &Value, original: &Value, current: &Value) -> bool {
        let has = |list: &Value, item| {
            list.as_array().is_some_and(|items| items.iter().any(|other| is_same(other, item)))
        };
        match r#override {
            Value::Null => false,
            Value::Object(members) => {
                members.iter().any(|(key, value)| remains(value, &original[key], &current[key]))
            }
            Value::Array(items) => {
                items.iter().any(|item| has(current, item) && !has(original, item))
            }
            _ => is_same(r#override, current) && !is_same(r#override, original),
        }
    }
    let Some(found) = field.locate(object) else { return false };
    !found.is_intact(object)
        && remains(&found.r#override, found.original.value(), at(object, &found.path))
}

/// Returns the paths that hold the override value of `field`, other than the `traced` ones.
fn untraced_copies(
    field: &Field,
    object: &Value,
    traced: &BTreeSet<PointerBuf>,
) -> Vec<PointerBuf> {
    let mut found = Vec::new();
    find_override(field, object, &mut PointerBuf::new(), &mut found);
    found.retain(|path| !traced.contains(path));
    found
}

fn located_intact<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Value) -> Vec<Field> {
    fields.into_iter().filter_map(|field| field.locate_intact(object)).collect()
}

/// Adds each path within `value` that holds the override of `field`.
fn find_override(field: &Field, value: &Value, path: &mut PointerBuf, found: &mut Vec<PointerBuf>) {
    if ["/status", "/metadata/managedFields", "/metadata/generation"].contains(&path.as_str()) {
        return;
    }
    if field.is_override(value) {
        found.push(path.clone());
    }
    let members =
        value.as_object().into_iter().flatten().map(|(key, member)| (key.clone(), member));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(n, item)| (n.to_string(), item));
    for (key, inner) in members.chain(items) {
        path.push_back(key);
        find_override(field, inner, path, found);
        path.pop_back();
    }
}
