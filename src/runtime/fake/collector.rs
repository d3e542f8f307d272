//! Deletion in the fake cluster, with its garbage collector and namespace controller. Unlike the
//! real ones, both finish before a write is answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    ownership::Operation,
    store::{Store, is_terminating, metadata_list},
    target::{Key, Target},
    update::{drop_empty_metadata, save, update},
    validation::{Answer, conflict},
};

/// What the garbage collector does to one object.
enum Action {
    /// Deletes the object with this propagation policy.
    Delete(&'static str),
    /// Sets this list of the metadata (`finalizers` or `ownerReferences`) to these items.
    SetList(&'static str, Vec<Value>),
    /// Removes a terminating namespace that has no objects or finalizers left.
    Remove,
}

/// Collects garbage until none is left.
pub(super) fn collect(store: &mut Store) -> Answer<()> {
    loop {
        let actions = actions(store);
        if actions.is_empty() {
            break;
        }
        for (key, object, action) in actions {
            // An earlier action may have deleted the object along with its CRD.
            if !store.objects.contains_key(&key) {
                continue;
            }
            match action {
                Action::Delete(policy) => {
                    delete(store, &key, &json!({"propagationPolicy": policy}))?;
                }
                Action::Remove => drop(store.commit(key, None)),
                Action::SetList(field, items) => {
                    let mut object = Value::clone(&object);
                    object["metadata"][field] = json!(items);
                    update(store, &Target::of(key), object, &Operation::Update)?;
                }
            }
        }
    }
    Ok(())
}

/// The next action for each object that a change since the last call could affect.
fn actions(store: &mut Store) -> Vec<(Key, Arc<Value>, Action)> {
    let mut due = mem::take(&mut store.graph.due);
    let is_terminating_namespace =
        |name: &str| store.namespace(name).is_some_and(|namespace| is_terminating(namespace));
    let concerns_namespace = |key: &Key| match &key.namespace {
        Some(namespace) => is_terminating_namespace(namespace),
        None => key.collection.is_namespaces() && is_terminating_namespace(&key.name),
    };
    if due.iter().any(concerns_namespace) {
        due = store.objects.keys().cloned().collect();
    }
    let with_action = |key: Key| {
        let object = store.objects.get(&key)?;
        let action = as_owner(store, object)
            .or_else(|| as_dependent(store, object))
            .or_else(|| for_namespace(store, &key, object))?;
        Some((key, Arc::clone(object), action))
    };
    due.into_iter().filter_map(with_action).collect()
}

/// Deletes the objects of a terminating namespace, and then removes the namespace.
fn for_namespace(store: &Store, key: &Key, object: &Value) -> Option<Action> {
    if is_terminating(object) {
        let is_free = key.collection.is_namespaces()
            && metadata_list(object, "finalizers").is_empty()
            && !store.has_objects_in(&key.name);
        return is_free.then_some(Action::Remove);
    }
    is_terminating(store.namespace(key.namespace.as_ref()?)?)
        .then_some(Action::Delete("Background"))
}

/// The owner references between objects, updated on each write so that the collector need not scan.
#[derive(Default)]
pub(crate) struct Graph {
    by_uid: BTreeMap<String, Key>,
    /// The dependents of each owner, by the owner's UID. No set is empty.
    dependents: BTreeMap<String, BTreeSet<Key>>,
    /// The objects that the collector has to look at again.
    due: BTreeSet<Key>,
}

impl Graph {
    /// Records a write, and marks the object and the relatives that it may affect as `due`.
    pub fn note(&mut self, key: &Key, before: Option<&Value>, after: Option<&Value>) {
        self.due.insert(key.clone());
        if let Some(before) = before {
            self.by_uid.remove(uid(&before["metadata"]));
            if after.is_none_or(is_terminating) {
                let dependents = self.dependents.get(uid(&before["metadata"]));
                self.due.extend(dependents.into_iter().flatten().cloned());
            }
            for owner in metadata_list(before, "ownerReferences").iter().map(uid) {
                self.due.extend(self.by_uid.get(owner).cloned());
                let dependents = self.dependents.entry(owner.to_owned()).or_default();
                dependents.remove(key);
                if dependents.is_empty() {
                    self.dependents.remove(owner);
                }
            }
        }
        let Some(after) = after else { return };
        self.by_uid.insert(uid(&after["metadata"]).to_owned(), key.clone());
        for owner in metadata_list(after, "ownerReferences").iter().map(uid) {
            self.dependents.entry(owner.to_owned()).or_default().insert(key.clone());
        }
    }
}

/// Removes the `orphan` or `foregroundDeletion` finalizer once the dependents are released or gone.
/// Only a dependent with `blockOwnerDeletion` holds up a foreground deletion.
fn as_owner(store: &Store, object: &Value) -> Option<Action> {
    let own = uid(&object["metadata"]);
    let dependents = store.graph.dependents.get(own);
    let blocks = |key: &Key| {
        let references = metadata_list(&store.objects[key], "ownerReferences");
        references
            .iter()
            .any(|reference| uid(reference) == own && reference["blockOwnerDeletion"] == true)
    };
    let done = if awaits(object, ORPHAN) && dependents.is_none() {
        ORPHAN
    } else if awaits(object, FOREGROUND) && !dependents.into_iter().flatten().any(blocks) {
        FOREGROUND
    } else {
        return None;
    };
    let others = metadata_list(object, "finalizers").iter().filter(|name| *name != done);
    Some(Action::SetList("finalizers", others.cloned().collect()))
}

/// Drops references to owners that are gone or are orphaning, and deletes a dependent that has no
/// owner left.
fn as_dependent(store: &Store, object: &Value) -> Option<Action> {
    let references = metadata_list(object, "ownerReferences");
    // The real collector skips an object if an owner's kind is not served. The fake takes only
    // groups that end in `.invalid` to be unserved.
    let is_unserved = |reference: &Value| {
        reference["apiVersion"].as_str().is_some_and(|version| version.contains(".invalid/"))
    };
    if references.iter().any(is_unserved) {
        return None;
    }
    let owner = |reference: &Value| store.objects.get(store.graph.by_uid.get(uid(reference))?);
    let owner_awaits = |reference: &Value, finalizer| {
        owner(reference).is_some_and(|owner| awaits(owner, finalizer))
    };
    let without = |is_dropped: &dyn Fn(&Value) -> bool| {
        let kept: Vec<_> =
            references.iter().filter(|reference| !is_dropped(reference)).cloned().collect();
        (kept.len() < references.len()).then_some(kept)
    };
    if let Some(kept) = without(&|reference| owner_awaits(reference, ORPHAN)) {
        return Some(Action::SetList("ownerReferences", kept));
    }
    if is_terminating(object) {
        return None;
    }
    let kept =
        without(&|reference| owner(reference).is_none() || owner_awaits(reference, FOREGROUND))?;
    if !kept.is_empty() {
        return Some(Action::SetList("ownerReferences", kept));
    }
    let is_awaited = references.iter().any(|reference| owner_awaits(reference, FOREGROUND));
    let has_dependents = store.graph.dependents.contains_key(uid(&object["metadata"]));
    Some(Action::Delete(if is_awaited && has_dependents { "Foreground" } else { "Background" }))
}

fn awaits(object: &Value, finalizer: &str) -> bool {
    is_terminating(object)
        && metadata_list(object, "finalizers").iter().any(|name| name == finalizer)
}

fn uid(holder: &Value) -> &str {
    holder["uid"].as_str().unwrap_or_default()
}

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

/// Serves a delete, where `options` are the request's `DeleteOptions`.
pub(super) fn delete(store: &mut Store, key: &Key, options: &Value) -> Answer {
    let old = store.get(key)?;
    for field in ["uid", "resourceVersion"] {
        let wanted = &options["preconditions"][field];
        if !wanted.is_null() && *wanted != old["metadata"][field] {
            return Err(conflict(format_args!("the precondition on {field}")));
        }
    }
    let mut new = Value::clone(&old);
    mark_terminating(store, key, &mut new, options);
    if options["dryRun"][0].is_string() {
        return Ok(new);
    }
    Ok(if new == *old { new } else { save(store, key.clone(), new) })
}

/// Sets the deletion timestamp, the grace period and the propagation policy's finalizer.
fn mark_terminating(store: &Store, key: &Key, object: &mut Value, options: &Value) {
    let is_first = !is_terminating(object);
    let asked = options["gracePeriodSeconds"].as_u64();
    let grace = match object["metadata"]["deletionGracePeriodSeconds"].as_u64() {
        Some(earlier) => earlier.min(asked.unwrap_or(earlier)),
        None if key.collection.is_pods() && is_running(object) => {
            asked.or(object["spec"]["terminationGracePeriodSeconds"].as_u64()).unwrap_or(30)
        }
        None => 0,
    };
    let mut finalizers = metadata_list(object, "finalizers").to_vec();
    let default = (is_first && key.collection.orphans_by_default()).then_some("Orphan");
    if let Some(policy) = options["propagationPolicy"].as_str().or(default) {
        finalizers.retain(|name| name != FOREGROUND && name != ORPHAN);
        match policy {
            "Foreground" => finalizers.push(json!(FOREGROUND)),
            "Orphan" => finalizers.push(json!(ORPHAN)),
            _ => {}
        }
    }

    if key.collection.is_namespaces() {
        object["status"]["phase"] = json!("Terminating");
    }
    let meta = &mut object["metadata"];
    meta["finalizers"] = json!(finalizers);
    if meta["deletionGracePeriodSeconds"] != grace {
        meta["deletionGracePeriodSeconds"] = json!(grace);
        meta["deletionTimestamp"] = store.time_in(Duration::from_secs(grace));
    }
    if is_first && let Some(generation) = meta["generation"].as_i64() {
        meta["generation"] = json!(generation + 1);
    }
    drop_empty_metadata(object);
}

/// Whether a kubelet would have to stop `pod`, which is when a grace period applies.
fn is_running(pod: &Value) -> bool {
    pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty())
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
