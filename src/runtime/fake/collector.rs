//! The garbage collector and the namespaces' controller. Unlike the real ones, they have finished when a write is answered.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{
    deletion::{FOREGROUND, ORPHAN, delete},
    ownership::Writer,
    status::Answer,
    store::{Store, is_terminating, listed},
    target::{Key, Target},
    update::update,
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
