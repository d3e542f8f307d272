//! What the server makes of an apply, worked out here for when it refuses the result.

use json_patch::jsonptr::PointerBuf;
use serde_json::{Map, Value};

/// A child with an apply merged into it, without its type, metadata and status.
pub(super) struct Merged {
    pub json: Value,
    /// The members and items that are there by a default or by someone else, within what we apply.
    pub foreign: Vec<PointerBuf>,
}

/// Who owns what below one point, as in `managedFields`.
#[derive(Clone, Copy)]
pub(super) struct Owners<'a> {
    pub ours: &'a Value,
    pub others: &'a Value,
}

impl Merged {
    pub fn new(current: &Value, desired: &Value, owners: Owners<'_>) -> Self {
        let mut foreign = Vec::new();
        let json =
            merge(&contents(current), &contents(desired), owners, &PointerBuf::new(), &mut foreign);
        Self { json, foreign }
    }

    pub fn without(&self, parts: &[&PointerBuf]) -> Value {
        let mut parts = parts.to_vec();
        // Later items first, so that the positions of the others hold.
        let order = |part: &&PointerBuf| {
            Vec::from_iter(part.tokens().map(|it| (it.encoded().len(), it.encoded().to_owned())))
        };
        parts.sort_by_cached_key(order);
        let mut json = self.json.clone();
        for part in parts.into_iter().rev() {
            part.delete(&mut json);
        }
        json
    }
}

pub(super) fn contents(object: &Value) -> Value {
    let is_content = |name: &str| !["apiVersion", "kind", "metadata", "status"].contains(&name);
    let members = object.as_object().into_iter().flatten().filter(|(name, _)| is_content(name));
    members.map(|(name, value)| (name, value.clone())).collect()
}

fn merge(
    current: &Value,
    desired: &Value,
    owners: Owners<'_>,
    at: &PointerBuf,
    foreign: &mut Vec<PointerBuf>,
) -> Value {
    match (current, desired) {
        _ if owners.is_atomic() => desired.clone(),
        (Value::Object(current), Value::Object(desired)) => {
            merge_members(current, desired, owners, at, foreign)
        }
        (Value::Array(current), Value::Array(desired)) => {
            merge_items(current, desired, owners, at, foreign)
        }
        _ => desired.clone(),
    }
}

fn merge_members(
    current: &Map<String, Value>,
    desired: &Map<String, Value>,
    owners: Owners<'_>,
    at: &PointerBuf,
    foreign: &mut Vec<PointerBuf>,
) -> Value {
    let mut merged = desired.clone();
    for (name, value) in current {
        let owners = owners.within(&format!("f:{name}"));
        let at = at.with_trailing_token(name);
        // What we no longer set goes, also from within a list or a map that others have added to.
        let emptied = emptied(value).filter(|_| owners.is_shared() && !owners.is_atomic());
        if let Some(wanted) = desired.get(name).or(emptied.as_ref()) {
            merged.insert(name.clone(), merge(value, wanted, owners, &at, foreign));
            // What is left of a probe that we have dropped is no probe.
            if value.is_object() && !desired.contains_key(name) {
                foreign.push(at);
            }
        } else if !owners.is_ours_alone() {
            merged.insert(name.clone(), value.clone());
            foreign.push(at);
        }
    }
    merged.into()
}

fn merge_items(
    current: &[Value],
    desired: &[Value],
    owners: Owners<'_>,
    at: &PointerBuf,
    foreign: &mut Vec<PointerBuf>,
) -> Value {
    let keys = owners.item_keys();
    let Some(model) = keys.first() else { return desired.into() };
    let mut missing: Vec<&Value> = desired.iter().collect();
    let mut merged = Vec::new();
    for item in current {
        // One that nobody owns, as one that a webhook has added, has a key of the same shape.
        let owned = keys.iter().find(|(_, key)| key_of(item, key) == *key);
        let key = key_of(item, &owned.unwrap_or(model).1);
        let owners = owners.within(owned.map_or("", |(text, _)| text));
        let at = at.with_trailing_token(merged.len());
        if let Some(position) =
            missing.iter().position(|it| has_key(it, &key, !owners.ours.is_null()))
        {
            merged.push(merge(item, missing.remove(position), owners, &at, foreign));
        } else if !owners.is_ours_alone() {
            merged.push(item.clone());
            foreign.push(at);
        }
    }
    merged.into_iter().chain(missing.into_iter().cloned()).collect()
}

fn emptied(value: &Value) -> Option<Value> {
    match value {
        Value::Array(_) => Some(Value::Array(Vec::new())),
        Value::Object(_) => Some(Value::Object(Map::new())),
        _ => None,
    }
}

fn key_of(item: &Value, model: &Value) -> Value {
    match model.as_object() {
        Some(model) => model.keys().map(|name| (name, item[name].clone())).collect(),
        None => item.clone(),
    }
}

/// A `desired` item may leave a part of its key to a default, as a port does with its protocol. The
/// default is known only if an apply of ours has got it.
fn has_key(desired: &Value, key: &Value, is_ours: bool) -> bool {
    let Some(key) = key.as_object() else { return desired == key };
    key.iter()
        .all(|(name, value)| desired.get(name).map_or(is_ours || value == "TCP", |it| it == value))
}

impl<'a> Owners<'a> {
    fn within(self, key: &str) -> Self {
        Self { ours: &self.ours[key], others: &self.others[key] }
    }

    fn is_shared(self) -> bool {
        !self.ours.is_null() && !self.others.is_null()
    }

    fn is_ours_alone(self) -> bool {
        !self.ours.is_null() && self.others.is_null()
    }

    /// Whether it is owned, and only as a whole.
    fn is_atomic(self) -> bool {
        let mut owned =
            [self.ours, self.others].into_iter().filter_map(Value::as_object).peekable();
        owned.peek().is_some() && owned.all(Map::is_empty)
    }

    /// Each as `managedFields` has it, and parsed.
    fn item_keys(self) -> Vec<(&'a str, Value)> {
        let texts =
            [self.ours, self.others].into_iter().filter_map(Value::as_object).flat_map(Map::keys);
        let parse = |text: &'a String| {
            Some((text.as_str(), serde_json::from_str(text.split_once(':')?.1).ok()?))
        };
        texts.filter_map(parse).collect()
    }
}
