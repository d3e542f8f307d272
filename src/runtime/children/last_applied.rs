//! Remembers each child's last apply, to skip an apply that would change nothing.
//!
//! A desired object cannot be compared with the existing one, since the server fills in defaults
//! and normalises values. So the desired object is compared with the one applied last, and the
//! existing object with the reply to that apply. Only the fields that our field manager owns in
//! `managedFields` are compared.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use ahash::{AHashMap, AHashSet};
use kube_core::ObjectMeta;
use serde_json::{Map, Value, json};

use super::managers::Managers;
use crate::object::MetaExt;

/// The last apply to each child of one owner, by the child's UID.
#[derive(Default)]
pub(super) struct LastApplied(AHashMap<String, Applied>);

/// What is kept of the reply to an apply.
#[derive(Clone)]
pub(super) struct Applied {
    pub desired_digest: u64,
    /// The term of leadership. Another leader may have applied something else between two terms.
    pub term: u64,
    /// The apply's `fieldsV1` tree, as JSON text, which takes a tenth of a `Value`'s memory.
    pub fields: Arc<str>,
    pub values_digest: u64,
    /// `None` if only the server can tell whether the child still has the applied values.
    pub in_cache: Option<InCache>,
}

/// What a cached child must have to prove that the applied values are unchanged.
#[derive(Clone)]
pub(super) struct InCache {
    /// The cache's count of relists. After a relist, the same version can have other contents.
    pub relists: u64,
    pub version: Option<String>,
    /// `None` unless the generation counts every change to the applied fields outside the metadata.
    pub generation: Option<i64>,
    pub metadata_digest: u64,
}

impl LastApplied {
    pub fn get(&self, child: &ObjectMeta) -> Option<Applied> {
        self.0.get(child.uid()?).cloned()
    }

    pub fn insert(&mut self, child: &ObjectMeta, applied: Applied) {
        self.0.insert(child.uid().unwrap_or_default().to_owned(), applied);
    }

    pub fn forget(&mut self, child: &ObjectMeta) {
        self.0.remove(child.uid().unwrap_or_default());
    }

    /// Call this before any other write to `child`, since the cache will show that only later.
    pub fn distrust_cache(&mut self, child: &ObjectMeta) {
        if let Some(applied) = child.uid().and_then(|uid| self.0.get_mut(uid)) {
            applied.in_cache = None;
        }
    }

    pub fn keep_only<'a>(&mut self, children: impl Iterator<Item = &'a ObjectMeta>) {
        if !self.0.is_empty() {
            let uids: AHashSet<_> = children.filter_map(MetaExt::uid).collect();
            self.0.retain(|uid, _| uids.contains(uid.as_str()));
        }
    }
}

impl Applied {
    pub fn fields(&self) -> Value {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }

    /// Whether the object `stored` on the server still has the applied values.
    pub fn has_values(&self, stored: &Value) -> bool {
        digest(owned_values(&self.fields(), stored)) == self.values_digest
    }

    /// Whether `manager` still owns the applied fields. If not, a field that a later apply leaves
    /// out would stay. A child without `managedFields` passes, since nothing can be told from it.
    pub fn owns_same_fields(&self, child: &ObjectMeta, manager: &str) -> bool {
        child.managed_fields.is_none()
            || Managers::of(child, manager).applied() == Some(&self.fields())
    }

    /// Whether `cached` proves that the applied values are unchanged. `false` means unknown.
    pub fn recognises(&mut self, cached: &ObjectMeta, relists: u64, manager: &str) -> bool {
        let Some(known) = &self.in_cache else { return false };
        let has_values = || {
            known.generation.is_some()
                && known.generation == cached.generation
                && known.metadata_digest == metadata_digest(&self.fields(), cached)
                && self.owns_same_fields(cached, manager)
        };
        let is_same =
            known.relists == relists && (known.version == cached.resource_version || has_values());
        if is_same {
            self.in_cache = Some(InCache { version: cached.resource_version.clone(), ..*known });
        }
        is_same
    }
}

pub(super) fn metadata_digest(fields: &Value, child: &ObjectMeta) -> u64 {
    digest(owned_values(&fields["f:metadata"], &json!(child)))
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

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
        members.map(|(name, value)| (format!("f:{name}"), fields_of(value))).collect();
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
