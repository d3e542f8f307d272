//! What a change to an owner, a Service, a namespace or a node does to the pods that it concerns.

use std::sync::Arc;

use ahash::AHashMap;

use super::{Wanted, Writer, surroundings::Services, table::Group};
use crate::{
    collections::Id,
    object::{ObjectName, Owner, Scope},
    owners::{Chain, Record},
    runtime::agent::info::{
        KeyValues, OwnedWorkload, PodInfo,
        shared::{Node, SharedFields},
    },
    selector::Selector,
};

impl Writer {
    /// Call it once the graph has the change.
    pub fn owner_changed(&mut self, owner: &Owner) {
        for (id, pod) in self.members(Group::Controller { uid: owner.uid() }) {
            let workload = self.workload(&pod.0.shared);
            self.offer_workload(id, &pod, workload);
        }
    }

    /// Files what the server has under the name of `owner`. Where owners are watched too, the watch may know
    /// better by now, so it is `only_for_pending` pods.
    pub fn owner_read(&mut self, owner: &Owner, found: Option<&Record>, only_for_pending: bool) {
        let workload = match Chain::climb(Some(owner.clone()), |_| found).workload().into() {
            OwnedWorkload::Pending(owner) => OwnedWorkload::Gone(owner),
            workload => workload,
        };
        for (id, pod) in self.members(Group::Controller { uid: owner.uid() }) {
            if pod.controller() == Some(owner) && (pod.0.workload.is_pending() || !only_for_pending)
            {
                self.offer_workload(id, &pod, workload.clone());
            }
        }
    }

    /// Whether a read of `wanted` could change an answer.
    pub fn needs(&self, wanted: &Wanted, only_for_pending: bool) -> bool {
        let table = self.directory.table.read();
        match wanted {
            Wanted::Namespace(name) => {
                table.members(Group::Namespace(name)).any(|(_, pod)| pod.is_live())
            }
            Wanted::Owner(owner) => {
                table.members(Group::Controller { uid: owner.uid() }).any(|(_, pod)| {
                    let may_be_adopted =
                        pod.is_live() && !only_for_pending && !pod.is_workload_gone();
                    pod.controller() == Some(owner)
                        && (pod.0.workload.is_pending() || may_be_adopted)
                })
            }
        }
    }

    fn offer_workload(&mut self, id: Id, pod: &PodInfo, workload: OwnedWorkload) {
        if pod.0.workload.yields_to(&workload, pod.is_live()) {
            self.revise(id, pod.with(|record| record.workload = workload));
        }
    }

    fn members(&self, group: Group<'_>) -> Vec<(Id, PodInfo)> {
        self.directory.table.read().members(group).map(|(id, pod)| (id, pod.clone())).collect()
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

    /// `None` if it is gone. Its pods then keep the labels that they have.
    pub fn put_namespace(&mut self, name: &str, labels: Option<KeyValues>) {
        let Some(labels) = labels else {
            self.surroundings.namespaces.remove(name);
            return;
        };
        if self.surroundings.namespaces.get(name) != Some(&labels) {
            self.surroundings.namespaces.insert(name.to_owned(), labels);
            let affected = self.directory.table.read().live_in(Scope::Namespace(name));
            self.revise_surroundings(affected);
        }
    }

    /// The same for a node.
    pub fn put_node(&mut self, name: &str, labels: Option<KeyValues>) {
        if labels.is_none() {
            self.surroundings.nodes.remove(name);
            return;
        }
        let node = Arc::new(Node { name: name.into(), labels });
        if self.surroundings.nodes.get(name) == Some(&node) {
            return;
        }
        self.surroundings.nodes.insert(name.to_owned(), Arc::clone(&node));
        for (id, pod) in self.members(Group::Node(name)) {
            if pod.is_live() && pod.0.node.as_ref() != Some(&node) {
                self.revise(id, pod.with(|record| record.node = Some(Arc::clone(&node))));
            }
        }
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
