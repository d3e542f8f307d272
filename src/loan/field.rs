//! One changed field of a borrowed object: what it was, and what it became.

use std::collections::BTreeMap;

use json_patch::jsonptr::{Pointer, PointerBuf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Field {
    pub path: PointerBuf,
    pub original: Original,
    /// `null` if the loan removed the field. Spelled out, so that a missing member is an error.
    #[serde(deserialize_with = "Value::deserialize")]
    pub r#override: Value,
    /// The members that the server added within the override, relative to `path`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<PointerBuf>,
    /// The `name` of each list item on the path, by the path up to that item.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub names: BTreeMap<PointerBuf, String>,
    /// For an item that its name does not identify, the members that the loan leaves alone.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub items: BTreeMap<PointerBuf, Value>,
    /// For a field within a list, how many other places had the value of its override.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub alike: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Original {
    Value(Value),
    /// Nothing, from this point of the path on.
    AbsentFrom(PointerBuf),
    /// Nothing, because this ancestor was `null`.
    NullAt(PointerBuf),
}

impl Original {
    pub fn value(&self) -> &Value {
        match self {
            Self::Value(value) => value,
            _ => &Value::Null,
        }
    }
}

impl Field {
    pub fn new(path: PointerBuf, original: Original, r#override: Value) -> Self {
        Self {
            path,
            original,
            r#override,
            filled: Vec::new(),
            names: BTreeMap::new(),
            items: BTreeMap::new(),
            alike: None,
        }
    }

    /// The same field under `path`, which differs only in positions within lists.
    pub fn moved_to(&self, path: &Pointer) -> Self {
        let cut = |prefix: &PointerBuf| PointerBuf::from_tokens(path.tokens().take(prefix.count()));
        let original = match &self.original {
            Original::AbsentFrom(gap) => Original::AbsentFrom(cut(gap)),
            Original::NullAt(gap) => Original::NullAt(cut(gap)),
            value => value.clone(),
        };
        let names = self.names.iter().map(|(item, name)| (cut(item), name.clone())).collect();
        let items = self.items.iter().map(|(item, members)| (cut(item), members.clone())).collect();
        Self { path: path.to_buf(), original, names, items, ..self.clone() }
    }

    /// Whether the field is still as the loan left it in `object`.
    pub fn is_intact(&self, object: &Value) -> bool {
        self.is_override(at(object, &self.path)) && !self.has_lost_its_place(object)
    }

    /// Whether `value` is the override, with or without what the server has filled in.
    pub fn is_override(&self, value: &Value) -> bool {
        if self.filled.is_empty() {
            return is_same(value, &self.r#override);
        }
        let mut value = value.clone();
        for member in &self.filled {
            member.delete(&mut value);
        }
        is_same(&value, &self.r#override)
    }

    /// Whether the override differs from the original, so that there is something to lose.
    pub fn is_change(&self) -> bool {
        !is_same(&self.r#override, self.original.value())
    }

    /// A field that the loan has removed cannot go back into a parent that someone has deleted. But it
    /// is the server that drops a map of strings once that is empty.
    fn has_lost_its_place(&self, object: &Value) -> bool {
        let Original::Value(original) = &self.original else { return false };
        let levels = if original.is_string() { 2 } else { 1 };
        let mut parents = ancestors(&self.path).skip(1).take(levels);
        self.r#override.is_null() && !parents.any(|parent| at(object, parent).is_object())
    }

    /// Whether the original and the items refer to this field's own path.
    pub fn is_consistent(&self) -> bool {
        let is_on_path = |prefix: &PointerBuf| !prefix.is_root() && self.path.starts_with(prefix);
        self.names.keys().chain(self.items.keys()).all(is_on_path)
            && match &self.original {
                Original::Value(_) => true,
                Original::AbsentFrom(gap) => is_on_path(gap),
                Original::NullAt(gap) => is_on_path(gap) && self.path != *gap,
            }
    }
}

/// What `path` holds, with `null` for absent.
pub(super) fn at<'a>(object: &'a Value, path: &Pointer) -> &'a Value {
    path.resolve(object).unwrap_or(&Value::Null)
}

/// Equality by value: the API server stores `1.0` as `1`.
pub(super) fn is_same(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Array(one), Value::Array(other)) => {
            one.len() == other.len()
                && one.iter().zip(other).all(|(one, other)| is_same(one, other))
        }
        (Value::Object(one), Value::Object(other)) => {
            let is_in_other =
                |(key, it)| other.get::<String>(key).is_some_and(|other| is_same(it, other));
            one.len() == other.len() && one.iter().all(is_in_other)
        }
        (Value::Number(one), Value::Number(other)) if !one.is_i64() || !other.is_i64() => {
            one.as_f64() == other.as_f64()
        }
        _ => one == other,
    }
}

/// `path`, its parent, and so on up to the root.
pub(super) fn ancestors(path: &Pointer) -> impl Iterator<Item = &Pointer> {
    std::iter::successors(Some(path), |path| path.parent())
}
