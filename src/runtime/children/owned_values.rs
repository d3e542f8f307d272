//! The values that an object has in the fields that an apply has set.
//!
//! Fields are given as in `managedFields`, since only the server knows which lists it merges by key.

use ahash::{AHashMap, AHashSet};
use serde_json::{Map, Value, json};

/// Returns the part of `value` that `fields`, a `fieldsV1` tree, names. A missing field is `null`.
pub(super) fn owned_values(fields: &Value, value: &Value) -> Value {
    let children = fields.as_object().into_iter().flatten().filter(|(key, _)| *key != ".");
    let children: Vec<(&String, &Value)> = children.collect();
    match value {
        _ if children.is_empty() => value.clone(),
        Value::Array(items) => owned_items(&children, items).unwrap_or_else(|| value.clone()),
        _ => {
            let members = children.into_iter().filter_map(|(key, fields)| {
                let name = key.strip_prefix("f:")?;
                Some((name, owned_values(fields, &value[name])))
            });
            members.collect()
        }
    }
}

/// Returns the owned `items` in their order, or `None` unless each is found exactly once. A webhook
/// may have changed an item's key.
fn owned_items(children: &[(&String, &Value)], items: &[Value]) -> Option<Value> {
    let mut by_key: AHashMap<Value, &Value> = AHashMap::new();
    let mut key_names: AHashSet<String> = AHashSet::new();
    for (key, fields) in children {
        let (prefix, key) = key.split_once(':')?;
        let key: Value = serde_json::from_str(key).ok()?;
        if prefix == "k" {
            key_names.extend(key.as_object()?.keys().cloned());
        }
        by_key.insert(key, fields);
    }

    let mut found = AHashSet::new();
    let mut owned = Vec::new();
    for item in items {
        let key = if key_names.is_empty() { item.clone() } else { key_of(item, &key_names) };
        if let Some(fields) = by_key.get(&key) {
            owned.push(owned_values(fields, item));
            found.insert(key);
        }
    }
    (found.len() == by_key.len() && owned.len() == by_key.len()).then(|| owned.into())
}

fn key_of(item: &Value, names: &AHashSet<String>) -> Value {
    let members = names.iter().map(|name| (name, item[name].clone()));
    members.filter(|(_, value)| !value.is_null()).collect()
}

/// Returns a `fieldsV1` tree for `desired`, with atomic lists, for a reply without `managedFields`.
pub(super) fn fields_of(desired: &Value) -> Value {
    let members = desired.as_object().into_iter().flatten();
    let fields: Map<_, _> =
        members.map(|(name, it)| (format!("f:{name}"), fields_of(it))).collect();
    json!(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_items_count_and_so_does_their_order() {
        let fields = json!({
            "f:env": {r#"k:{"name":"A"}"#: {".": {}, "f:value": {}}, r#"k:{"name":"B"}"#: {"f:value": {}}},
            "f:finalizers": {r#"v:"ours""#: {}},
        });
        let values =
            |env, finalizers| owned_values(&fields, &json!({"env": env, "finalizers": finalizers}));
        let a = json!({"name": "A", "value": "1"});
        let b = json!({"name": "B", "value": "2"});
        let applied = values(json!([a, b]), json!(["ours"]));

        let with_more = json!([{"name": "C"}, {"name": "A", "value": "1", "more": 1}, b]);
        assert_eq!(values(with_more, json!(["theirs", "ours"])), applied);
        for env in
            [json!([b, a]), json!([a]), json!([a, b, b]), json!([a, {"name": "B"}]), json!(null)]
        {
            assert_ne!(values(env.clone(), json!(["ours"])), applied, "{env}");
        }
        assert_ne!(values(json!([a, b]), json!(["theirs"])), applied);
    }
}
