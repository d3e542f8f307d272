//! Learning from a dry run what else the server changes along with the overrides.

use std::collections::BTreeSet;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde_json::Value;

use super::{
    ErrorKind,
    document::original,
    draft::Draft,
    field::{Field, ancestors, at, is_same},
};
use crate::object::secret::is_secret;

impl Draft {
    /// Saves the side effects that `preview`, the result of a dry run, shows.
    pub(super) fn learn_side_effects(&mut self, preview: &Value) -> Result<(), ErrorKind> {
        let is_secret = is_secret(&self.restored);
        let mut overridden = BTreeSet::new();
        let mut ours = Vec::new();
        for field in &mut self.record.fields {
            let Some(Field { path, .. }) = field.locate(&self.document.json) else { continue };
            overridden.insert(path.clone());
            if self.changed_by_others.binary_search(&field.path).is_ok() {
                continue;
            }
            let stored = at(preview, &path);
            field.filled.clear();
            if !fills_in(&field.r#override, stored, &mut PointerBuf::new(), &mut field.filled) {
                let field = field.path.clone();
                return Err(if is_secret {
                    ErrorKind::SecretData(field)
                } else {
                    ErrorKind::NotStoredAsWritten { field, stored: Box::new(stored.clone()) }
                });
            }
            ours.push((field, path));
        }

        let above = overridden.iter().flat_map(|path| ancestors(path)).collect();
        let mut comparison = Comparison { overridden: &overridden, above, differences: Vec::new() };
        // What a webhook does to a Secret's data is not the loan's to save.
        if !is_secret {
            comparison.visit(&mut PointerBuf::new(), &self.document.json, preview);
        }
        let changed = overridden.iter().chain(&comparison.differences).cloned().collect();
        for (field, path) in ours {
            *field = field.moved_to(&path).described_in(preview, &changed).moved_to(&field.path);
        }
        self.record.side_effects.clear();
        for path in comparison.differences {
            let original = original(&self.restored, &path)?;
            let stored = at(preview, &path).clone();
            self.record
                .side_effects
                .push(Field::new(path, original, stored).described_in(preview, &changed));
        }
        self.record.count_alike(preview);
        Ok(())
    }
}

/// Whether `stored` is `written` with at most some members added, whose paths go into `filled`.
fn fills_in(
    written: &Value,
    stored: &Value,
    path: &mut PointerBuf,
    filled: &mut Vec<PointerBuf>,
) -> bool {
    if !has_same_shape(written, stored) {
        return is_same(written, stored);
    }
    members(written, stored).into_iter().all(|(key, inner, stored)| {
        let is_added = written.is_object() && written.get(&key).is_none();
        path.push_back(key);
        if is_added {
            filled.push(path.clone());
        }
        let fits = is_added || fills_in(inner, stored, path, filled);
        path.pop_back();
        fits
    })
}

struct Comparison<'a> {
    overridden: &'a BTreeSet<PointerBuf>,
    /// The overridden paths and their ancestors.
    above: BTreeSet<&'a Pointer>,
    differences: Vec<PointerBuf>,
}

impl Comparison<'_> {
    fn visit(&mut self, path: &mut PointerBuf, expected: &Value, stored: &Value) {
        // Webhooks stamp the metadata on every update, and none of it belongs to a loan.
        let is_reserved = ["/apiVersion", "/kind", "/metadata", "/status"].contains(&path.as_str());
        if expected == stored || is_reserved || self.overridden.contains(path) {
            return;
        }
        if !has_same_shape(expected, stored) && !self.above.contains(path.as_ptr()) {
            return self.differences.push(path.clone());
        }
        for (key, expected, stored) in members(expected, stored) {
            path.push_back(key);
            self.visit(path, expected, stored);
            path.pop_back();
        }
    }
}

fn has_same_shape(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => one.len() == other.len(),
        _ => one.is_object() && other.is_object(),
    }
}

/// Each position that two lists share, or each key that either of two objects has, with the values
/// on both sides. An absent object counts as an empty one.
fn members<'a>(one: &'a Value, other: &'a Value) -> Vec<(String, &'a Value, &'a Value)> {
    if let (Value::Array(one), Value::Array(other)) = (one, other) {
        let items = one.iter().zip(other).enumerate();
        return items.map(|(position, (one, other))| (position.to_string(), one, other)).collect();
    }
    let keys = [one, other].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys());
    BTreeSet::from_iter(keys).into_iter().map(|key| (key.clone(), &one[key], &other[key])).collect()
}
