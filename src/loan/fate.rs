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

        let is_accounted_for = |field: &&Field| {
            let is_there = |it: Field| it.is_intact(object) || !at(object, &it.path).is_null();
            !field.is_change()
                || field.locate(object).is_some_and(is_there)
                || field.is_back(object)
                // Someone has deleted the field. A removal that has moved would look the same.
                || !(field.r#override.is_null() || lingers(field, object, &mut PointerBuf::new(), &traced))
        };
        let lost = self.fields.iter().chain(side_effects).filter(|field| !is_accounted_for(field));
        lost.map(|field| field.path.clone()).collect()
    }
}

fn located_intact<'a>(fields: impl IntoIterator<Item = &'a Field>, object: &Value) -> Vec<Field> {
    let located = fields.into_iter().filter_map(|field| field.locate(object));
    located.filter(|field| field.is_intact(object)).collect()
}

/// Whether the override of `field` is anywhere within `value`, but where another override is `traced`.
fn lingers(
    field: &Field,
    value: &Value,
    path: &mut PointerBuf,
    traced: &BTreeSet<PointerBuf>,
) -> bool {
    let is_the_servers =
        ["/status", "/metadata/managedFields", "/metadata/generation"].contains(&path.as_str());
    if is_the_servers || traced.contains(path) {
        return false;
    }
    let mut within = |key: String, inner: &Value| {
        path.push_back(key);
        let is_found = lingers(field, inner, path, traced);
        path.pop_back();
        is_found
    };
    field.is_override(value)
        || match value {
            Value::Object(members) => members.iter().any(|(key, it)| within(key.clone(), it)),
            Value::Array(items) => {
                items.iter().enumerate().any(|(n, it)| within(n.to_string(), it))
            }
            _ => false,
        }
}
