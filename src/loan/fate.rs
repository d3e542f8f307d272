//! Decides when a loan may discard the saved original of an overridden field.
//!
//! An original may go only if it is back in the object, or if someone else has set that same field.
//! A missing override proves neither, because the override may have moved, alone or with its list
//! item.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use super::{
    field::{Field, at, is_same},
    record::LoanRecord,
};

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
        // Side effects matter only while an override remains, and a removal leaves nothing to
        // trace.
        let side_effects =
            self.side_effects.iter().filter(|it| !traced.is_empty() && !it.r#override.is_null());
        overrides.chain(side_effects.filter(is_lost)).map(|field| field.path.clone()).collect()
    }

    /// Records, for each override within a list, how many other places have that value by chance.
    pub(super) fn count_alike(&mut self, object: &Value) {
        let traced = self.traced_in(object);
        for field in &mut self.fields {
            let is_in_list = !field.names.is_empty() || !field.items.is_empty();
            if is_in_list
                && !field.r#override.is_null()
                && field.locate(object).is_some_and(|it| it.is_intact(object))
            {
                field.alike = Some(strays(field, object, &traced).len());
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
    if !field.is_change() || located.as_ref().is_some_and(|it| it.is_intact(object)) {
        return true;
    }
    let strays = || strays(field, object, traced);
    if located.is_some_and(|it| !at(object, &it.path).is_null()) {
        // An extra copy of the override may be the borrowed item, renamed while another took its
        // name.
        return field.is_back(object) || field.alike.is_none_or(|alike| strays().len() <= alike);
    }
    if field.original.value().is_null() {
        // There is no original to lose, and tools often prune a field that a loan has added.
        return strays().iter().all(|path| path.last() != field.path.last());
    }
    // The field is back, or was deleted. If the override is a removal, a move would look the same.
    field.is_back(object) || (!field.r#override.is_null() && strays().is_empty())
}

/// Whether someone has changed a part of an overridden list or map, and left another as the loan set it.
fn is_partly_left(field: &Field, object: &Value) -> bool {
    fn remains(r#override: &Value, original: &Value, current: &Value) -> bool {
        let has = |list: &Value, item| {
            list.as_array().is_some_and(|it| it.iter().any(|it| is_same(it, item)))
        };
        match r#override {
            Value::Null => false,
            Value::Object(members) => {
                members.iter().any(|(key, it)| remains(it, &original[key], &current[key]))
            }
            Value::Array(items) => {
                items.iter().any(|item| has(current, item) && !has(original, item))
            }
            _ => is_same(r#override, current) && !is_same(r#override, original),
        }
    }
    let changed = field.locate(object).filter(|it| !it.is_intact(object));
    changed.is_some_and(|it| remains(&it.r#override, it.original.value(), at(object, &it.path)))
}

/// Returns the paths that hold the override value of `field`, other than the `traced` ones.
fn strays(field: &Field, object: &Value, traced: &BTreeSet<PointerBuf>) -> Vec<PointerBuf> {
    let mut found = Vec::new();
    find_override(field, object, &mut PointerBuf::new(), &mut found);
    found.retain(|path| !traced.contains(path));
    found
}

fn located_intact<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Value) -> Vec<Field> {
    let located = fields.into_iter().filter_map(|field| field.locate(object));
    located.filter(|field| field.is_intact(object)).collect()
}

/// Adds each path within `value` that holds the override of `field`.
fn find_override(field: &Field, value: &Value, path: &mut PointerBuf, found: &mut Vec<PointerBuf>) {
    if ["/status", "/metadata/managedFields", "/metadata/generation"].contains(&path.as_str()) {
        return;
    }
    if field.is_override(value) {
        found.push(path.clone());
    }
    let members = value.as_object().into_iter().flatten().map(|(key, it)| (key.clone(), it));
    let items =
        value.as_array().into_iter().flatten().enumerate().map(|(n, it)| (n.to_string(), it));
    for (key, inner) in members.chain(items) {
        path.push_back(key);
        find_override(field, inner, path, found);
        path.pop_back();
    }
}
