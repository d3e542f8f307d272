//! The fake cluster's objects, and the history of their changes.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use event_listener::Event;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    collector::Graph,
    target::{Collection, Key, Target},
    validation::{Answer, refusal},
};
use crate::runtime::{
    protocol::{Fault, Update},
    watch::FeedTask,
};

/// How many changes a watch can go back.
const HISTORY: usize = 10_000;

/// The fake cluster's etcd: the current objects, and recent changes for watches to replay.
#[derive(Default)]
pub(crate) struct Store {
    pub objects: BTreeMap<Key, Arc<Value>>,
    pub graph: Graph,
    pub version: u64,
    /// The total by which `rewind` has lowered `version`. New UIDs add it, so that none repeats.
    pub lost_versions: u64,
    /// The latest changes, oldest first. The last one has the current version.
    history: VecDeque<Change>,
    /// The version and the remaining objects of each paged list, by continue token.
    pages: BTreeMap<String, (u64, Vec<Arc<Value>>)>,
    feeds: Vec<(Target, Box<dyn FeedTask>)>,
    /// The kinds that the cluster does not serve, by the name of their CustomResourceDefinition.
    pub uninstalled: BTreeSet<String>,
    /// The namespaces that refuse new objects. Any other namespace can be used without creating it.
    pub deleted_namespaces: BTreeSet<String>,
    pub changed: Event,
    /// A wall-clock time and the Tokio instant that it belongs to, so that timestamps follow a
    /// paused clock.
    pub epoch: Option<(Timestamp, Instant)>,
}

/// One write. `before` is `None` for a create, and `after` is `None` for a removal.
pub(crate) struct Change {
    pub key: Key,
    pub version: u64,
    pub before: Option<Arc<Value>>,
    pub after: Option<Arc<Value>>,
}

impl Store {
    /// The timestamp, as JSON, of `wait` from now.
    pub fn time_in(&self, wait: Duration) -> Value {
        let now =
            self.epoch.map_or_else(Timestamp::now, |(time, instant)| time + instant.elapsed());
        json!(Time(now.saturating_add(wait).unwrap_or(now)))
    }

    pub fn get(&self, key: &Key) -> Answer<Arc<Value>> {
        self.objects.get(key).cloned().ok_or_else(|| refusal(404, "NotFound", &key.name))
    }

    pub fn check_installed(&self, collection: &Collection) -> Answer<()> {
        let name = collection.full_name();
        if self.uninstalled.contains(&name) {
            Err(refusal(404, "NotFound", format_args!("the kind {name}")))
        } else {
            Ok(())
        }
    }

    /// Stops serving the kind `name`, and removes its CustomResourceDefinition and its objects.
    pub fn uninstall(&mut self, name: &str) {
        let definition =
            self.objects.keys().find(|key| key.collection.is_definitions() && key.name == name);
        match definition.cloned() {
            Some(definition) => drop(self.commit(definition, None)),
            None => self.stop_serving(name),
        }
    }

    fn stop_serving(&mut self, name: &str) {
        let keys = Vec::from_iter(
            self.objects.keys().filter(|key| key.collection.full_name() == name).cloned(),
        );
        for key in keys {
            self.commit(key, None);
        }
        self.uninstalled.insert(name.to_owned());
        self.reconnect(name);
    }

    fn install(&mut self, name: &str) {
        if self.uninstalled.remove(name) {
            self.reconnect(name);
        }
    }

    fn reconnect(&mut self, name: &str) {
        let concerned = Vec::from_iter(
            self.feeds.extract_if(.., |(target, _)| target.collection.full_name() == name),
        );
        for (target, feed) in concerned {
            self.follow(target, feed);
        }
        self.changed.notify(usize::MAX);
    }

    pub fn namespace(&self, name: &str) -> Option<&Arc<Value>> {
        let collection =
            Collection { group: String::new(), version: "v1".into(), plural: "namespaces".into() };
        self.objects.get(&Key { collection, namespace: None, name: name.to_owned() })
    }

    pub fn has_objects_in(&self, namespace: &str) -> bool {
        self.objects.keys().any(|key| key.namespace.as_deref() == Some(namespace))
    }

    pub fn selected(&self, target: &Target) -> Vec<(Key, Arc<Value>)> {
        let selected = self.objects.iter().filter(|(key, object)| target.selects(key, object));
        selected.map(|(key, object)| (key.clone(), Arc::clone(object))).collect()
    }

    pub fn list(&mut self, target: &Target) -> Answer {
        let (version, mut items) = match target.parameter("continue") {
            Some(token) => {
                self.pages.get(token).cloned().ok_or_else(|| refusal(410, "Expired", token))?
            }
            None => (
                self.version,
                self.selected(target).into_iter().map(|(_, object)| object).collect(),
            ),
        };
        let mut metadata = json!({"resourceVersion": version.to_string()});
        let limit = target.parameter("limit").and_then(|limit| limit.parse().ok());
        if let Some(limit) = limit.filter(|&limit| (1..items.len()).contains(&limit)) {
            let token = format!("{version}-{}", self.pages.len());
            self.pages.insert(token.clone(), (version, items.split_off(limit)));
            metadata["continue"] = json!(token);
        }
        let items: Vec<&Value> = items.iter().map(Arc::as_ref).collect();
        Ok(json!({"metadata": metadata, "items": items}))
    }

    /// The changes since `version`, or `None` if the history does not go back that far.
    pub fn changes_after(&self, version: u64) -> Option<impl Iterator<Item = &Change>> {
        let count = usize::try_from(self.version.saturating_sub(version)).ok()?;
        Some(self.history.range(self.history.len().checked_sub(count)?..))
    }

    /// Stores `object` under the next resource version, or with `None` removes the object at `key`.
    /// Connected feeds get the change before this returns.
    pub fn commit(&mut self, key: Key, object: Option<Value>) -> Option<Arc<Value>> {
        self.version += 1;
        let after = object.map(|object| Arc::new(at_version(object, self.version)));
        let before = match &after {
            Some(object) => self.objects.insert(key.clone(), Arc::clone(object)),
            None => self.objects.remove(&key),
        };
        self.graph.note(&key, before.as_deref(), after.as_deref());
        let change = Change { key, version: self.version, before, after: after.clone() };
        for (target, feed) in &mut self.feeds {
            let version = Some(change.version.to_string());
            match change.seen_by(target) {
                Some(("DELETED", object)) => feed.apply_from_fake(Update::Delete(&object), version),
                Some((_, object)) => feed.apply_from_fake(Update::Apply(&object), version),
                None => feed.apply_from_fake(Update::Bookmark, version),
            }
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        let Key { collection, name, .. } = change.key.clone();
        self.history.push_back(change);
        self.changed.notify(usize::MAX);
        match &after {
            Some(_) if collection.is_definitions() => self.install(&name),
            None if collection.is_definitions() => self.stop_serving(&name),
            None if collection.is_namespaces() => drop(self.deleted_namespaces.insert(name)),
            _ => {}
        }
        after
    }

    /// Goes back to the `objects` of an earlier `version`, as when etcd is restored from a backup.
    #[cfg(feature = "simulation")]
    pub fn rewind(&mut self, version: u64, objects: BTreeMap<Key, Arc<Value>>) {
        self.lost_versions += self.version - version;
        self.version = version;
        self.graph = Graph::default();
        objects.iter().for_each(|(key, object)| self.graph.note(key, None, Some(object)));
        self.objects = objects;
        self.history.retain(|change| change.version <= version);
        self.pages.clear();
        self.changed.notify(usize::MAX);
    }

    /// Sends `feed` a full list, and from then on each change before its write is answered.
    pub fn connect(&mut self, feed: Box<dyn FeedTask>) -> Answer<()> {
        let (path, config) = feed.path_and_config();
        let mut target = Target::parse(path, "")?;
        target.select(config.label_selector.as_deref(), config.field_selector.as_deref())?;
        self.follow(target, feed);
        Ok(())
    }

    fn follow(&mut self, target: Target, mut feed: Box<dyn FeedTask>) {
        if let Err(status) = self.check_installed(&target.collection) {
            feed.fail_from_fake(&Fault::Refused(status));
        } else {
            for (_, object) in self.selected(&target) {
                feed.apply_from_fake(Update::Stage(&object), None);
            }
            feed.apply_from_fake(Update::Commit, Some(self.version.to_string()));
        }
        self.feeds.push((target, feed));
    }
}

impl Change {
    /// The type and the object of the event that a watch of `target` gets, if any.
    pub fn seen_by(&self, target: &Target) -> Option<(&'static str, Arc<Value>)> {
        let seen = |object: &Option<Arc<Value>>| {
            object.clone().filter(|object| target.selects(&self.key, object))
        };
        match (seen(&self.before), seen(&self.after)) {
            (None, Some(after)) => Some(("ADDED", after)),
            (Some(_), Some(after)) => Some(("MODIFIED", after)),
            (Some(before), None) => {
                Some(("DELETED", Arc::new(at_version(Value::clone(&before), self.version))))
            }
            (None, None) => None,
        }
    }
}

fn at_version(mut object: Value, version: u64) -> Value {
    object["metadata"]["resourceVersion"] = json!(version.to_string());
    object
}

/// The items of `metadata.<field>`, such as `finalizers` or `ownerReferences`.
pub(super) fn metadata_list<'a>(object: &'a Value, field: &str) -> &'a [Value] {
    object["metadata"][field].as_array().map_or(&[], Vec::as_slice)
}

pub(super) fn is_terminating(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// Sets a member of an object, or removes it for `null`.
pub(super) fn set(parent: &mut Value, member: &str, value: Value) {
    if !value.is_null() {
        parent[member] = value;
    } else if let Some(members) = parent.as_object_mut() {
        members.remove(member);
    }
}
