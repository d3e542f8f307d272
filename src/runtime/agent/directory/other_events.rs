//! What a change to an owner, a Service, a namespace or a node does to the pods that it concerns.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::ObjectMeta;

use super::{Writer, surroundings::Services, table::Group};
use crate::{
    collections::Id,
    object::{ObjectName, Owner, Scope},
    runtime::agent::info::{
        KeyValues, OwnedWorkload,
        shared::{Node, SharedFields},
    },
    selector::Selector,
};

impl Writer {
    /// Call it once the graph has the change.
    pub fn owner_changed(&mut self, owner: &Owner) {
        let table = self.directory.table.read();
        let children = table.members(Group::Controller { uid: owner.uid() });
        let children = Vec::from_iter(children.map(|(id, pod)| (id, pod.clone())));
        drop(table);
        for (id, pod) in children {
            let workload = self.workload(&pod.0.shared);
            let has_changed = match (&pod.0.workload, &workload) {
                // The graph forgets a deleted owner, but a pod that outlives it was still its pod.
                (_, OwnedWorkload::Pending(_)) => false,
                (OwnedWorkload::Pending(_), _) => true,
                (old, new) => pod.is_live() && old != new,
            };
            if has_changed {
                self.revise(id, pod.with(|record| record.workload = workload));
            }
        }
    }

    /// `None` if the Service is gone, or selects nothing.
    pub fn put_service(
        &mut self,
        watched: Scope<'_>,
        name: ObjectName,
        selector: Option<Selector>,
    ) {
        let scope = Scope::of(name.namespace());
        let services = self.surroundings.services_mut(watched);
        let earlier = match &selector {
            Some(selector) => services.insert(name.clone(), scope, selector.clone()),
            None => services.remove(&name),
        };
        if earlier == selector {
            return;
        }
        let table = self.directory.table.read();
        let matching =
            |selector| table.live_matching(name.namespace().unwrap_or_default(), selector);
        let mut affected = Vec::from_iter(earlier.iter().chain(&selector).flat_map(matching));
        drop(table);
        affected.sort_unstable();
        affected.dedup();
        self.revise_surroundings(affected);
    }

    pub fn replace_services(&mut self, watched: Scope<'_>, services: Services) {
        *self.surroundings.services_mut(watched) = services;
        let affected = self.directory.table.read().live_in(watched);
        self.revise_surroundings(affected);
    }

    /// `None` if it is gone.
    pub fn put_namespace(&mut self, name: &str, meta: Option<&ObjectMeta>) {
        let labels = meta.map(|meta| self.kept_labels(meta));
        if self.surroundings.namespaces.get(name) == labels.as_ref() {
            return;
        }
        match labels {
            Some(labels) => self.surroundings.namespaces.insert(name.to_owned(), labels),
            None => self.surroundings.namespaces.remove(name),
        };
        let affected = self.directory.table.read().live_in(Scope::Namespace(name));
        self.revise_surroundings(affected);
    }

    /// `None` if it is gone.
    pub fn put_node(&mut self, name: &str, meta: Option<&ObjectMeta>) {
        let labels = meta.map(|meta| self.kept_labels(meta));
        if self.surroundings.nodes.get(name).and_then(|it| it.labels.as_ref()) == labels.as_ref() {
            return;
        }
        let node = Arc::new(Node { name: name.into(), labels });
        match meta {
            Some(_) => self.surroundings.nodes.insert(name.to_owned(), Arc::clone(&node)),
            None => self.surroundings.nodes.remove(name),
        };
        let table = self.directory.table.read();
        let residents = table.members(Group::Node(name)).filter(|(_, pod)| pod.is_live());
        let residents = Vec::from_iter(residents.map(|(id, pod)| (id, pod.clone())));
        drop(table);
        for (id, pod) in residents {
            self.revise(id, pod.with(|record| record.node = Some(Arc::clone(&node))));
        }
    }

    fn kept_labels(&self, meta: &ObjectMeta) -> KeyValues {
        KeyValues::of(meta.labels.as_ref(), &*self.settings.kept.labels)
    }

    /// Describes each set of shared fields among `pods` once, so that they go on sharing it.
    fn revise_surroundings(&mut self, pods: Vec<Id>) {
        // Holding the old fields keeps their address from being used again.
        let mut revised =
            AHashMap::<*const SharedFields, (Arc<SharedFields>, Option<Arc<SharedFields>>)>::new();
        for id in pods {
            let pod = self.directory.table.read().get(id).clone();
            let old = &pod.0.shared;
            let (_, new) = revised.entry(Arc::as_ptr(old)).or_insert_with(|| {
                let mut new = SharedFields::clone(old);
                self.surroundings.describe(&mut new);
                (Arc::clone(old), (new != **old).then(|| Arc::new(new)))
            });
            if let Some(new) = new {
                self.revise(id, pod.with(|record| record.shared = Arc::clone(new)));
            }
        }
    }
}
