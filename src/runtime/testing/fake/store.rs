//! The fake cluster's objects, and the feeds that follow them.

use std::collections::BTreeMap;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube_core::Status;
use serde_json::{Value, json};

use super::request::Target;
use crate::runtime::{
    watch::{follower::FeedTask, protocol::Update},
    write::endpoint::Run,
};

pub(super) type Reply = Result<Value, Box<Status>>;

/// The collection, namespace and name.
type Key = (String, Option<String>, String);

#[derive(Default)]
pub(super) struct Store {
    objects: BTreeMap<Key, Value>,
    version: u64,
    followers: Vec<Follower>,
}

struct Follower {
    target: Target,
    feed: Box<dyn FeedTask>,
}

impl Store {
    pub fn connect(&mut self, mut feed: Box<dyn FeedTask>) {
        let (path, config) = feed.target();
        let mut target = Target::parse(path, "");
        target.labels.clone_from(&config.label_selector);
        for object in self.list(&target) {
            feed.take(Update::Stage(&object), None);
        }
        feed.take(Update::Commit, Some(self.version.to_string()));
        self.followers.push(Follower { target, feed });
    }

    pub fn list(&self, target: &Target) -> Vec<Value> {
        let selected = self.objects.iter().filter(|(key, object)| target.selects(&key.0, object));
        selected.map(|(_, object)| object.clone()).collect()
    }

    pub fn get(&self, target: &Target) -> Reply {
        let key = key(target, target.name.as_deref());
        self.objects.get(&key).cloned().ok_or_else(|| refusal(404, "NotFound", &key.2))
    }

    pub fn create(&mut self, target: &Target, mut object: Value) -> Reply {
        let serial = self.version + 1;
        let meta = object.get_mut("metadata").and_then(Value::as_object_mut);
        let meta = meta.ok_or_else(|| refusal(422, "Invalid", "no metadata"))?;
        if let Some(Value::String(prefix)) = meta.get("generateName").cloned() {
            meta.entry("name").or_insert(json!(format!("{prefix}{serial:05}")));
        }
        let key = key(target, meta.get("name").and_then(Value::as_str));
        if key.2.is_empty() {
            return Err(refusal(422, "Invalid", "no name"));
        } else if self.objects.contains_key(&key) {
            return Err(refusal(409, "AlreadyExists", &key.2));
        }
        meta.extend(key.1.iter().map(|namespace| ("namespace".to_owned(), json!(namespace))));
        meta.entry("uid").or_insert(json!(format!("00000000-0000-0000-0000-{serial:012}")));
        meta.entry("creationTimestamp").or_insert(json!(Time(Timestamp::now())));
        Ok(self.write(key, object, target.run))
    }

    pub fn update(&mut self, target: &Target, change: impl FnOnce(Value) -> Reply) -> Reply {
        let old = self.get(target)?;
        let mut new = change(old.clone())?;
        let meta = new.get_mut("metadata").and_then(Value::as_object_mut);
        let meta = meta.ok_or_else(|| refusal(422, "Invalid", "no metadata"))?;
        for field in ["uid", "resourceVersion"] {
            if *meta.entry(field).or_insert(old["metadata"][field].clone())
                != old["metadata"][field]
            {
                return Err(refusal(409, "Conflict", field));
            }
        }
        // The API server keeps no empty lists or maps here.
        meta.retain(|_, value| *value != json!([]) && *value != json!({}));
        if new == old {
            return Ok(old);
        }
        Ok(self.write(key(target, target.name.as_deref()), new, target.run))
    }

    pub fn delete(&mut self, target: &Target, uid: &Value) -> Reply {
        self.update(target, |mut object| {
            if !uid.is_null() {
                object["metadata"]["uid"] = uid.clone();
            }
            if object["metadata"]["deletionTimestamp"].is_null() {
                object["metadata"]["deletionTimestamp"] = json!(Time(Timestamp::now()));
            }
            Ok(object)
        })
    }

    fn write(&mut self, key: Key, mut object: Value, run: Run) -> Value {
        if run == Run::Dry {
            return object;
        }
        self.version += 1;
        let meta = &mut object["metadata"];
        meta["resourceVersion"] = json!(self.version.to_string());
        let is_gone = !meta["deletionTimestamp"].is_null() && meta["finalizers"][0].is_null();
        let old = if is_gone {
            self.objects.remove(&key)
        } else {
            self.objects.insert(key.clone(), object.clone())
        };
        for follower in &mut self.followers {
            if !is_gone && follower.target.selects(&key.0, &object) {
                follower.feed.take(Update::Apply(&object), Some(self.version.to_string()));
            } else if old.as_ref().is_some_and(|old| follower.target.selects(&key.0, old)) {
                follower.feed.take(Update::Delete(&object), Some(self.version.to_string()));
            }
        }
        object
    }
}

fn key(target: &Target, name: Option<&str>) -> Key {
    (target.collection.clone(), target.namespace.clone(), name.unwrap_or_default().to_owned())
}

pub(super) fn refusal(code: u16, reason: &str, about: &str) -> Box<Status> {
    Status::failure(&format!("the fake cluster refuses {about}: {reason}"), reason)
        .with_code(code)
        .boxed()
}
