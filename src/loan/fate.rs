//! The rule by which an original may be let go.
//!
//! That is so only if it is seen to be back, or someone else is seen to have set that very field. A
//! path that lacks the override proves neither: the override may have moved, with its item or alone.

use std::collections::BTreeSet;

use json_patch::jsonptr::PointerBuf;
use serde_json::Value;

use super::{
    field::{Field, at},
    record::LoanRecord,
};

impl LoanRecord {
    /// The fields that have their override in place of their original, where they are now.
    pub(super) fn overridden_in(&self, object: &Value) -> Vec<Field> {
        located_intact(self.fields.iter().filter(|field| field.is_change()), object)
    }

    /// The fields that can be neither restored nor let go. `object` is at the record's API version.
    pub(super) fn untraceable_in(&self, object: &Value) -> Vec<PointerBuf> {
        let mut traced = located_intact(&self.fields, object);
        // Side effects go with the overrides that caused them.
        let side_effects = if traced.is_empty() { &[][..] } else { &self.side_effects };
        traced.extend(located_intact(side_effects, object));
        let traced: BTreeSet<PointerBuf> = traced.into_iter().map(|field| field.path).collect();

        let overrides =
            self.fields.iter().filter(|field| !is_accounted_for(field, object, &traced));
        // What the server cleared of an item has gone with that item.
        let side_effects = side_effects
            .iter()
            .filter(|it| !it.r#override.is_null() && !is_accounted_for(it, object, &traced));
        overrides.chain(side_effects).map(|field| field.path.clone()).collect()
    }
}

fn is_accounted_for(field: &Field, object: &Value, traced: &BTreeSet<PointerBuf>) -> bool {
    let is_there = |it: Field| it.is_intact(object) || !at(object, &it.path).is_null();
    if !field.is_change() || field.locate(object).is_some_and(is_there) {
        return true;
    }
    let mut strays = Vec::new();
    find_override(field, object, &mut PointerBuf::new(), &mut strays);
    strays.retain(|path| !traced.contains(path));
    if field.original.value().is_null() {
        // There is no value to lose, and pruning what a loan has added is common.
        return strays.iter().all(|path| path.last() != field.path.last());
    }
    // Unless it is back, someone has deleted it. A removal that has moved would look the same.
    field.is_back(object) || (strays.is_empty() && !field.r#override.is_null())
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
