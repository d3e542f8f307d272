//! The baseline: client-go's indexer, in Rust.
//!
//! It is given every advantage that its design allows: shared name strings, borrowed index keys, no
//! work for a key that did not change, and the bare UID as the controller key, although Kubernetes
//! now builds a longer one.

use std::{borrow::Cow, sync::Arc};

use ahash::{AHashMap, AHashSet};
use k8s_openapi::api::core::v1::Pod;
use parking_lot::RwLock;
use podindex::{Owner, Selector};

#[derive(Clone, Copy)]
pub enum OrphanKey {
    /// One key for the whole cluster.
    Flat,
    PerNamespace,
}

pub struct Port {
    orphans: OrphanKey,
    state: RwLock<State>,
}

#[derive(Default)]
struct State {
    items: AHashMap<Arc<str>, Arc<Pod>>,
    by_controller: Names,
    by_node: Names,
}

#[derive(Default)]
struct Names(AHashMap<String, AHashSet<Arc<str>>>);

impl Port {
    pub fn new(orphans: OrphanKey) -> Self {
        Self { orphans, state: RwLock::default() }
    }

    /// Stores the pod and hands back the one that it displaced.
    pub fn update(&self, pod: Arc<Pod>) -> Option<Arc<Pod>> {
        let key = [namespace(&pod), "/", pod.metadata.name.as_deref().unwrap_or_default()].concat();
        let State { items, by_controller, by_node } = &mut *self.state.write();
        let Some(stored) = items.get_mut(&*key) else {
            let key = Arc::from(key);
            by_controller.add(&self.controller_key(&pod), &key);
            by_node.add(node(&pod), &key);
            return items.insert(key, pod);
        };
        by_controller.refile(&self.controller_key(stored), &self.controller_key(&pod), &key);
        by_node.refile(node(stored), node(&pod), &key);
        Some(std::mem::replace(stored, pod))
    }

    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<Pod>> {
        self.state.read().items.get(&*[namespace, "/", name].concat()).cloned()
    }

    pub fn owned_by(&self, owner: &Owner) -> Vec<Arc<Pod>> {
        self.by_controller(owner.uid())
    }

    /// Filters after unlocking, as client-go's callers do.
    pub fn candidates(&self, owner: &Owner, selector: &Selector) -> Vec<Arc<Pod>> {
        let (mut pods, wanted) = (self.owned_by(owner), owner.namespace().unwrap_or_default());
        pods.extend(self.orphans(wanted).into_iter().filter(|pod| {
            (matches!(self.orphans, OrphanKey::PerNamespace) || namespace(pod) == wanted)
                && selector.matches(&**pod)
        }));
        pods
    }

    /// All that are under the namespace's orphan key.
    pub fn orphans(&self, namespace: &str) -> Vec<Arc<Pod>> {
        self.by_controller(&self.orphan_key(namespace))
    }

    fn by_controller(&self, key: &str) -> Vec<Arc<Pod>> {
        let state = self.state.read();
        let names = state.by_controller.0.get(key);
        names.map_or_else(Vec::new, |it| {
            it.iter().map(|name| Arc::clone(&state.items[name])).collect()
        })
    }

    fn controller_key<'a>(&self, pod: &'a Pod) -> Cow<'a, str> {
        controller_uid(pod).map_or_else(|| self.orphan_key(namespace(pod)), Cow::Borrowed)
    }

    fn orphan_key(&self, namespace: &str) -> Cow<'static, str> {
        match self.orphans {
            OrphanKey::Flat => "orphans".into(),
            OrphanKey::PerNamespace => ["orphans/", namespace].concat().into(),
        }
    }
}

impl Names {
    fn add(&mut self, key: &str, name: &Arc<str>) {
        match self.0.get_mut(key) {
            Some(names) => drop(names.insert(Arc::clone(name))),
            None => drop(self.0.insert(key.to_owned(), [Arc::clone(name)].into())),
        }
    }

    fn refile(&mut self, old: &str, new: &str, name: &str) {
        if old != new {
            let names = self.0.get_mut(old).unwrap();
            let name = names.take(name).unwrap();
            if names.is_empty() {
                self.0.remove(old);
            }
            self.add(new, &name);
        }
    }
}

pub fn controller_uid(pod: &Pod) -> Option<&str> {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.find(|owner| owner.controller == Some(true)).map(|owner| &*owner.uid)
}

pub fn namespace(pod: &Pod) -> &str {
    pod.metadata.namespace.as_deref().unwrap_or_default()
}

fn node(pod: &Pod) -> &str {
    pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref()).unwrap_or_default()
}
