//! Which maps and lists the fake cluster merges member by member, and which it replaces whole.
//!
//! The API server reads that from each kind's OpenAPI schema. The fake goes by the names of common
//! fields. In a custom resource, outside its metadata, it merges every map and replaces every list.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::target::Collection;

/// The keys that lead to a part, as `managedFields` spells them.
pub(super) type Path = Vec<String>;

/// One node of an object, as field ownership sees it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part<'a> {
    /// A scalar, or a map or list that is replaced whole.
    Whole(&'a Value),
    /// A map or a list whose members are parts.
    Container,
    /// A list's item whose members are parts.
    Item,
}

#[derive(Clone, Copy)]
pub(super) struct Schema<'a>(pub &'a Collection);

impl Schema<'_> {
    pub fn parts(self, object: &Value) -> BTreeMap<Path, Part<'_>> {
        let mut parts = BTreeMap::new();
        let mut pending = vec![(Path::new(), object)];
        while let Some((path, value)) = pending.pop() {
            let Some(members) = self.members(&path, value) else {
                parts.insert(path, Part::Whole(value));
                continue;
            };
            pending.extend(members.into_iter().map(|(key, member)| (within(&path, key), member)));
            let is_item = path.last().is_some_and(|key| key.starts_with("k:"));
            parts.insert(path, if is_item { Part::Item } else { Part::Container });
        }
        parts
    }

    /// `object` with `patch` laid over it. A `null` removes its member.
    pub fn merged(self, path: &[String], object: &Value, patch: &Value) -> Value {
        let Some(patches) = self.members(path, patch) else { return patch.clone() };
        let old = self.members(path, object).unwrap_or_default();
        let mut members: Vec<_> =
            old.into_iter().map(|(key, member)| (key, member.clone())).collect();
        for (key, patch) in patches {
            let place = members.iter().position(|(other, _)| *other == key).unwrap_or_else(|| {
                members.push((key.clone(), Value::Null));
                members.len() - 1
            });
            members[place].1 = self.merged(&within(path, key), &members[place].1, patch);
        }
        assemble(patch, members)
    }

    /// Removes the dropped parts, and the containers that this empties. `null` if nothing is left.
    pub fn pruned(
        self,
        path: &[String],
        object: &Value,
        is_dropped: &dyn Fn(&Path) -> bool,
    ) -> Value {
        let Some(members) = self.members(path, object).filter(|members| !members.is_empty()) else {
            return object.clone();
        };
        let mut kept = Vec::new();
        for (key, member) in members {
            let path = within(path, key.clone());
            if !is_dropped(&path) {
                kept.push((key, self.pruned(&path, member, is_dropped)));
            }
        }
        if kept.iter().all(|(_, member)| member.is_null()) {
            Value::Null
        } else {
            assemble(object, kept)
        }
    }

    /// The members of `value` under their `managedFields` keys, or `None` if it is replaced whole.
    fn members<'v>(self, path: &[String], value: &'v Value) -> Option<Vec<(String, &'v Value)>> {
        let name = path.last().map_or("", |key| &key[2..]);
        let parent = path.len().checked_sub(2).map_or("", |place| &path[place][2..]);
        let is_known = !self.0.is_custom() || path.first().is_some_and(|key| key == "f:metadata");
        let is_whole = is_known
            && (matches!(name, "selector" | "nodeSelector") || parent == "ownerReferences");
        match value {
            Value::Object(members) if !is_whole => {
                Some(members.iter().map(|(key, member)| (format!("f:{key}"), member)).collect())
            }
            Value::Array(items) if is_known => {
                items.iter().map(|item| Some((item_key(name, item)?, item))).collect()
            }
            _ => None,
        }
    }
}

fn item_key(list: &str, item: &Value) -> Option<String> {
    let key = match list {
        "finalizers" => return Some(format!("v:{item}")),
        "ownerReferences" => "uid",
        "conditions" => "type",
        "volumeMounts" => "mountPath",
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => "name",
        "ports" => ["containerPort", "port"].into_iter().find(|key| item.get(key).is_some())?,
        _ => return None,
    };
    let mut keys = json!({key: item.get(key)?});
    if list == "ports" {
        keys["protocol"] = item.get("protocol").cloned().unwrap_or(json!("TCP"));
    }
    Some(format!("k:{keys}"))
}

/// Builds a list from `members` if `like` is a list, and otherwise a map.
fn assemble(like: &Value, members: Vec<(String, Value)>) -> Value {
    let members = members.into_iter().filter(|(_, member)| !member.is_null());
    if like.is_array() {
        members.map(|(_, item)| item).collect()
    } else {
        Value::Object(
            members.map(|(key, member)| (key[2..].to_owned(), member)).collect::<Map<_, _>>(),
        )
    }
}

fn within(path: &[String], key: String) -> Path {
    path.iter().cloned().chain([key]).collect()
}
