//! Deleting objects. Unlike the real ones, the garbage collector and the namespaces' controller have finished
//! when a write is answered.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Value, json};

use super::{
    ownership::Writer,
    store::{Store, is_terminating, listed},
    target::{Key, Target},
    update::{drop_empty_metadata, save, update},
    validation::{Answer, conflict},
};

enum Action {
    /// With this propagation policy.
    Delete(&'static str),
    /// Leave only these items in this list of the metadata.
    Keep(&'static str, Vec<Value>),
    /// It is a terminating namespace that nothing holds any more.
    Remove,
}

pub(super) fn collect(store: &mut Store) -> Answer<()> {
    loop {
        let actions = actions(store);
        if actions.is_empty() {
            break;
        }
        for (key, object, action) in actions {
            // It has gone with its definition.
            if !store.objects.contains_key(&key) {
                continue;
            }
            match action {
                Action::Delete(policy) => {
                    delete(store, &key, &json!({"propagationPolicy": policy}))?;
                }
                Action::Remove => drop(store.commit(key, None)),
                Action::Keep(field, items) => {
                    let mut object = Value::clone(&object);
                    object["metadata"][field] = json!(items);
                    update(store, &Target::of(key), object, &Writer::Update)?;
                }
            }
        }
    }
    Ok(())
}

fn actions(store: &Store) -> Vec<(Key, Arc<Value>, Action)> {
    let graph = Graph::of(store);
    let with_action = |(key, object): (&Key, &Arc<Value>)| {
        let action = graph
            .as_owner(object)
            .or_else(|| graph.as_dependent(object))
            .or_else(|| for_namespace(store, key, object))?;
        Some((key.clone(), Arc::clone(object), action))
    };
    store.objects.iter().filter_map(with_action).collect()
}

fn for_namespace(store: &Store, key: &Key, object: &Value) -> Option<Action> {
    if is_terminating(object) {
        let is_free = key.collection.is_namespaces()
            && listed(object, "finalizers").is_empty()
            && !store.has_objects_in(&key.name);
        return is_free.then_some(Action::Remove);
    }
    is_terminating(store.namespace(key.namespace.as_ref()?)?)
        .then_some(Action::Delete("Background"))
}

struct Graph<'a> {
    by_uid: BTreeMap<&'a str, &'a Value>,
    /// The references to each owner.
    references: BTreeMap<&'a str, Vec<&'a Value>>,
}

impl<'a> Graph<'a> {
    fn of(store: &'a Store) -> Self {
        let mut graph = Self { by_uid: BTreeMap::new(), references: BTreeMap::new() };
        for object in store.objects.values() {
            graph.by_uid.insert(uid(&object["metadata"]), object);
            for reference in listed(object, "ownerReferences") {
                graph.references.entry(uid(reference)).or_default().push(reference);
            }
        }
        graph
    }

    /// A finalizer of the collector's goes once the dependents are dealt with. Those that are being
    /// deleted hold a foreground deletion up only if they say so.
    fn as_owner(&self, object: &Value) -> Option<Action> {
        let references =
            self.references.get(uid(&object["metadata"])).map_or(&[][..], Vec::as_slice);
        let is_blocked = references.iter().any(|it| it["blockOwnerDeletion"] == true);
        let done = if awaits(object, ORPHAN) && references.is_empty() {
            ORPHAN
        } else if awaits(object, FOREGROUND) && !is_blocked {
            FOREGROUND
        } else {
            return None;
        };
        let others = listed(object, "finalizers").iter().filter(|it| *it != done);
        Some(Action::Keep("finalizers", others.cloned().collect()))
    }

    fn as_dependent(&self, object: &Value) -> Option<Action> {
        let references = listed(object, "ownerReferences");
        // The collector gives up at an owner whose kind is not served. Here, all are but these.
        let is_unserved =
            |it: &Value| it["apiVersion"].as_str().is_some_and(|it| it.contains(".invalid/"));
        if references.iter().any(is_unserved) {
            return None;
        }
        let owner = |reference: &Value| self.by_uid.get(uid(reference));
        let owner_awaits =
            |it: &Value, finalizer| owner(it).is_some_and(|it| awaits(it, finalizer));
        let without = |is_dropped: &dyn Fn(&Value) -> bool| {
            let kept: Vec<_> = references.iter().filter(|it| !is_dropped(it)).cloned().collect();
            (kept.len() < references.len()).then_some(kept)
        };
        if let Some(kept) = without(&|it| owner_awaits(it, ORPHAN)) {
            return Some(Action::Keep("ownerReferences", kept));
        }
        if is_terminating(object) {
            return None;
        }
        let kept = without(&|it| owner(it).is_none() || owner_awaits(it, FOREGROUND))?;
        if !kept.is_empty() {
            return Some(Action::Keep("ownerReferences", kept));
        }
        let is_awaited = references.iter().any(|it| owner_awaits(it, FOREGROUND));
        let has_dependents = self.references.contains_key(uid(&object["metadata"]));
        Some(Action::Delete(if is_awaited && has_dependents { "Foreground" } else { "Background" }))
    }
}

fn awaits(object: &Value, finalizer: &str) -> bool {
    is_terminating(object) && listed(object, "finalizers").iter().any(|it| it == finalizer)
}

fn uid(holder: &Value) -> &str {
    holder["uid"].as_str().unwrap_or_default()
}

pub(super) const FOREGROUND: &str = "foregroundDeletion";
pub(super) const ORPHAN: &str = "orphan";

/// `options` are the request's `DeleteOptions`.
pub(super) fn delete(store: &mut Store, key: &Key, options: &Value) -> Answer {
    let old = store.get(key)?;
    for field in ["uid", "resourceVersion"] {
        let wanted = &options["preconditions"][field];
        if !wanted.is_null() && *wanted != old["metadata"][field] {
            return Err(conflict(format_args!("the precondition on {field}")));
        }
    }
    let mut new = Value::clone(&old);
    mark(store, key, &mut new, options);
    if options["dryRun"][0].is_string() {
        return Ok(new);
    }
    Ok(if new == *old { new } else { save(store, key.clone(), new) })
}

fn mark(store: &Store, key: &Key, object: &mut Value, options: &Value) {
    let is_first = !is_terminating(object);
    let asked = options["gracePeriodSeconds"].as_u64();
    let grace = match object["metadata"]["deletionGracePeriodSeconds"].as_u64() {
        Some(earlier) => earlier.min(asked.unwrap_or(earlier)),
        None if key.collection.is_pods() && is_running(object) => {
            asked.or(object["spec"]["terminationGracePeriodSeconds"].as_u64()).unwrap_or(30)
        }
        None => 0,
    };
    let mut finalizers = listed(object, "finalizers").to_vec();
    let default = (is_first && key.collection.orphans_by_default()).then_some("Orphan");
    if let Some(policy) = options["propagationPolicy"].as_str().or(default) {
        finalizers.retain(|it| it != FOREGROUND && it != ORPHAN);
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

/// Whether a kubelet would have to stop it.
fn is_running(pod: &Value) -> bool {
    pod["spec"]["nodeName"].as_str().is_some_and(|node| !node.is_empty())
        && !matches!(pod["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}
