//! [`Writer`]: applies watch events of pods and related objects to an agent's `PodDirectory`.
//!
//! The writer builds each `PodInfo` first, takes the write lock only to store that one pod, and
//! then announces the change. There is only one writer, so its own read locks block nobody.

use std::{mem, net::IpAddr, sync::Arc, time::Instant};

use ahash::AHashMap;
use k8s_openapi::jiff::Timestamp;
use kube_core::ObjectMeta;

use super::{
    PodDirectory,
    surroundings::Surroundings,
    table::{Group, Stamp, Written},
};
use crate::{
    collections::{Id, Retention},
    object::{MetaExt, ObjectName, Owner, Scope},
    owners::{Chain, OwnerGraph, Record},
    runtime::agent::info::{
        KeyValues, OwnedWorkload, PodInfo, PodRecord, Presence, Second, second,
        shared::{Node, SharedFields},
    },
    selector::Selector,
};

/// An object that a pod refers to, and that may have to be read by name from the API server.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Wanted {
    Owner(Owner),
    Namespace(String),
    Node(String),
}

/// A callback that runs while the writer is locked, so it must never be user code.
type Hook<T> = Option<Box<dyn FnMut(T) + Send>>;

#[derive(Default)]
pub(crate) struct Settings {
    pub watches_services: bool,
    pub retention: Retention,
    pub on_change: Hook<Change>,
    /// Called with each namespace or owner that a pod newly refers to, and whether it is unknown.
    pub on_wanted: Hook<(Wanted, bool)>,
}

/// The time on two clocks. Pod statuses use the wall clock, and retention uses a monotonic one.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub unix_second: Second,
    pub instant: Instant,
}

impl Now {
    pub fn read() -> Self {
        let instant = tokio::time::Instant::now().into_std();
        Self { unix_second: second(Timestamp::now().as_second()), instant }
    }
}

pub(crate) struct Writer {
    pub directory: PodDirectory,
    graph: OwnerGraph,
    surroundings: Surroundings,
    /// The table's stamp when the latest relist of pods began.
    latest_list: Stamp,
    pub settings: Settings,
}

impl Writer {
    pub fn new(graph: OwnerGraph, settings: Settings) -> Self {
        let directory = PodDirectory {
            table: Arc::default(),
            peers: Arc::default(),
            feeds: Arc::clone(&graph.feeds),
            backlog: Arc::default(),
        };
        let (surroundings, latest_list) = (Surroundings::default(), Stamp::default());
        Self { directory, graph, surroundings, latest_list, settings }
    }

    /// Forgets the deleted pods that are past their retention, and gives back spare memory.
    pub fn tidy(&mut self, now: Now) {
        while let Some(id) = self.next_to_forget(now) {
            // This pod may be the only evidence that a stale `Running` pod has lost an address.
            let pod = self.directory.table.read().get(id).clone();
            for &address in pod.own_ips() {
                let superseded = self.directory.table.read().superseded_by(&pod, address);
                if let Some((id, stale)) = superseded {
                    self.revise(id, stale);
                }
            }
            let written = self.directory.table.write().remove(id);
            let forgotten = written.displaced.clone().filter(PodInfo::is_deleted);
            self.announce(forgotten.map(Change::Forgotten), written);
        }
        if self.directory.table.read().is_sparse() {
            let compacted = self.directory.table.read().compacted();
            let sparse = mem::replace(&mut *self.directory.table.write(), compacted);
            drop(sparse);
        }
    }

    fn next_to_forget(&self, now: Now) -> Option<Id> {
        let table = self.directory.table.read();
        let (id, since) = table.oldest_departure()?;
        let age = now.instant.saturating_duration_since(since);
        self.settings.retention.is_exceeded_by(table.departed(), age).then_some(id)
    }

    fn workload(&self, shared: &SharedFields) -> OwnedWorkload {
        self.graph.chain_from(&shared.controller).workload().into()
    }

    fn insert(&mut self, pod: PodInfo, now: Now) {
        let written = self.directory.table.write().insert(pod.clone(), now.instant);
        self.announce(change_of(pod), written);
    }

    /// Stores the server's new version of a pod.
    fn update(&mut self, id: Id, pod: PodInfo, now: Now) {
        let mut table = self.directory.table.write();
        let written = table.replace(id, pod.clone());
        table.stamp(id, now.instant);
        drop(table);
        self.announce(change_of(pod), written);
    }

    /// Stores a locally derived version of a pod. It is not stamped, as the server did not send it.
    fn revise(&mut self, id: Id, pod: PodInfo) {
        let written = self.directory.table.write().replace(id, pod.clone());
        self.announce(change_of(pod), written);
    }

    fn stamp(&mut self, id: Id, now: Now) {
        self.directory.table.write().stamp(id, now.instant);
    }

    /// Marks a pod as deleted although no delete event was decoded for it.
    fn retire(&mut self, id: Id, now: Now) {
        let pod = self.directory.table.read().get(id).clone();
        let deleted = pod.with(|record| {
            record.presence = Presence::Deleted;
            record.period = record.period.closed(now.unix_second);
        });
        self.update(id, deleted, now);
    }

    fn announce(&mut self, of_pod: Option<Change>, written: Written) {
        self.directory.feeds.count_changes(usize::from(of_pod.is_some()));
        let of_addresses = written.addresses.into_iter();
        let of_addresses = of_addresses.map(|(address, pod)| Change::Address { address, pod });
        if let Some(on_change) = &mut self.settings.on_change {
            of_pod.into_iter().chain(of_addresses).for_each(on_change);
        }
    }
}

/// Returns the change to announce for `pod`. A `PastAddress` record, kept for old addresses, has
/// none.
fn change_of(pod: PodInfo) -> Option<Change> {
    (pod.0.presence != Presence::PastAddress).then_some(Change::Pod(pod))
}

/// How many of a new pod's latest siblings are searched for one whose memory it can share.
const SIBLINGS_TRIED: usize = 4;

impl Writer {
    /// Applies a watch event for a pod, which is live or has just been deleted.
    pub fn put(&mut self, mut record: PodRecord, meta: &ObjectMeta, now: Now) {
        let earlier = self.find(meta, |pod| Some(pod.uid()) == meta.uid());
        // A new UID under a live pod's name means that the old pod's deletion was missed.
        if earlier.is_none()
            && record.presence == Presence::Live
            && let Some((predecessor, _)) = self.find(meta, PodInfo::is_live)
        {
            self.retire(predecessor, now);
        }

        let retention = self.settings.retention.max_age();
        let past = earlier
            .as_ref()
            .and_then(|(_, pod)| record.inherit_from(pod, now.unix_second, retention));
        let earlier_record = earlier.as_ref().map(|(_, earlier)| &*earlier.0);
        let record = self.complete(record, meta, earlier_record);
        self.note_wanted(&record, earlier_record);
        if let Some(past) = past {
            self.insert(past, now);
        }
        match earlier {
            Some((id, earlier)) if *earlier.0 == record => self.stamp(id, now),
            Some((id, _)) => self.update(id, PodInfo(Arc::new(record)), now),
            None => self.insert(PodInfo(Arc::new(record)), now),
        }
        self.tidy(now);
    }

    /// Applies a watch event for a pod that does not decode. Its last decoded version stays in use.
    pub fn put_undecodable(&mut self, pod: &ObjectMeta, presence: Presence, now: Now) {
        match self.find(pod, |known| known.is_live() && Some(known.uid()) == pod.uid()) {
            Some((id, _)) if presence == Presence::Live => self.stamp(id, now),
            Some((id, _)) => self.retire(id, now),
            None => {}
        }
        self.tidy(now);
    }

    /// Starts a relist. Listed pods are [`put`](Self::put) as they arrive, so no list is buffered.
    pub fn begin_list(&mut self) -> Stamp {
        self.latest_list = self.directory.table.read().latest;
        self.latest_list
    }

    /// Ends a relist, and marks as deleted the pods in `scope` that it did not include.
    pub fn end_list(&mut self, scope: Scope<'_>, begun: Stamp, now: Now) {
        let table = self.directory.table.read();
        let mut vanished = table.live_in(scope);
        vanished.retain(|&id| !table.is_stamped_after(id, begun));
        drop(table);
        for id in vanished {
            self.retire(id, now);
        }
        self.tidy(now);
    }

    /// Returns a stored pod that has the name in `meta` and passes `accept`.
    fn find(&self, meta: &ObjectMeta, accept: impl Fn(&PodInfo) -> bool) -> Option<(Id, PodInfo)> {
        let table = self.directory.table.read();
        let found = table.named(meta.namespace()?, meta.name()?).find(|(_, pod)| accept(pod));
        found.map(|(id, pod)| (id, pod.clone()))
    }

    /// Adds a pod's workload, Services and related labels, and shares memory with similar pods.
    fn complete(
        &self,
        mut record: PodRecord,
        meta: &ObjectMeta,
        earlier: Option<&PodRecord>,
    ) -> PodRecord {
        let shared = Arc::make_mut(&mut record.shared);
        if self.settings.watches_services {
            shared.all_labels = Some(KeyValues::of(meta.labels.as_ref(), |_| true));
        }
        // A pod keeps the labels of its namespace and its node even after those are deleted.
        shared.namespace_labels = match earlier {
            Some(earlier) => earlier.shared.namespace_labels.clone(),
            // A namespace outlives its pods, so a live pod there has this namespace's labels.
            None => self
                .live_pod_in(&shared.namespace, self.latest_list)
                .and_then(|neighbour| neighbour.namespace_labels().cloned()),
        };
        self.surroundings.describe(shared);
        record.node = record
            .node
            .map(|node| self.node(&node.name, earlier.and_then(|pod| pod.node.as_ref())));

        let models = self.models_for(&record.shared);
        let models = || earlier.into_iter().chain(models.iter().map(|pod| &*pod.0));
        let twin = models().find(|model| model.shared == record.shared);
        if let Some(model) = twin.or(models().next()) {
            record.share_with(model);
        }

        record.workload = self.workload_for(&record.shared, earlier, models());
        record
    }

    /// Returns the workload of a pod with these `shared` fields. The `earlier` version of the pod,
    /// or a live sibling among `models`, may know an owner that the graph has forgotten.
    fn workload_for<'a>(
        &self,
        shared: &SharedFields,
        earlier: Option<&PodRecord>,
        models: impl Iterator<Item = &'a PodRecord>,
    ) -> OwnedWorkload {
        let is_sibling = |pod: &&PodRecord| {
            pod.presence == Presence::Live && pod.shared.has_controller_of(shared)
        };
        let workload = match earlier.filter(is_sibling) {
            Some(earlier) => earlier.workload.clone(),
            None => self.workload(shared),
        };
        if workload.is_pending()
            && let Some(sibling) = models.filter(is_sibling).find(|pod| !pod.workload.is_pending())
        {
            return sibling.workload.clone();
        }
        workload
    }

    /// Passes the namespace and the controller that a pod newly refers to on to `on_wanted`.
    fn note_wanted(&mut self, record: &PodRecord, earlier: Option<&PodRecord>) {
        let Some(on_wanted) = &mut self.settings.on_wanted else { return };
        let earlier = earlier.filter(|pod| pod.presence == Presence::Live);
        let shared = &record.shared;
        if earlier.is_none() {
            let namespace = Wanted::Namespace(shared.namespace.to_string());
            on_wanted((namespace, shared.namespace_labels.is_none()));
        }
        if let Some(controller) = &shared.controller
            && earlier.is_none_or(|pod| !pod.shared.has_controller_of(shared))
        {
            on_wanted((Wanted::Owner(controller.clone()), record.workload.is_pending()));
        }
    }

    /// Returns pods to share memory with: the newest siblings, or else one pod of the namespace.
    fn models_for(&self, shared: &SharedFields) -> Vec<PodInfo> {
        let table = self.directory.table.read();
        let latest = |group| table.members(group).rev().map(|(_, pod)| pod.clone());
        let mut models = Vec::new();
        if let Some(controller) = &shared.controller {
            models.extend(latest(Group::Controller { uid: controller.uid() }).take(SIBLINGS_TRIED));
        }
        if models.is_empty() {
            models.extend(latest(Group::Namespace(&shared.namespace)).next());
        }
        models
    }

    /// Returns the `Node` for a pod on the node `name`, shared with other pods where possible.
    fn node(&self, name: &str, earlier: Option<&Arc<Node>>) -> Arc<Node> {
        if let Some(known) =
            self.surroundings.nodes.get(name).or(earlier.filter(|node| &*node.name == name))
        {
            return Arc::clone(known);
        }
        let table = self.directory.table.read();
        let neighbour = table.members(Group::Node(name)).next_back();
        let shared = neighbour.and_then(|(_, pod)| pod.0.node.clone());
        let unlabelled = shared.filter(|node| node.labels.is_none());
        unlabelled.unwrap_or_else(|| Arc::new(Node { name: name.into(), labels: None }))
    }

    /// Updates the workload of the pods of `owner`. Call it after the owner graph has the change.
    pub fn owner_changed(&mut self, owner: &Owner) {
        for (id, pod) in self.members(Group::Controller { uid: owner.uid() }) {
            let workload = self.workload(&pod.0.shared);
            self.offer_workload(id, &pod, workload);
        }
    }

    /// Applies the result of reading `owner` by name. If owners are also watched, the watch may be
    /// newer, so `only_for_pending` limits the update to pods whose workload is unknown.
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

    /// Whether reading `wanted` could change the result of a lookup.
    pub fn needs(&self, wanted: &Wanted, only_for_pending: bool) -> bool {
        let table = self.directory.table.read();
        match wanted {
            Wanted::Namespace(name) => {
                table.members(Group::Namespace(name)).any(|(_, pod)| pod.is_live())
            }
            Wanted::Node(_) => true,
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

    /// Stores a Service's selector, which is `None` if the Service is gone or selects nothing.
    pub fn put_service(&mut self, name: ObjectName, selector: Option<Selector>) {
        let (services, scope) = (&mut self.surroundings.services, Scope::of(name.namespace()));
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

    /// Records that the Services of `scope` are listed. Until then, a pod's Services are `None`.
    pub fn services_listed(&mut self, scope: Scope<'_>) {
        if self.surroundings.services_listed.insert(scope.namespace().map(Into::into)) {
            let affected = self.directory.table.read().live_in(scope);
            self.revise_surroundings(affected);
        }
    }

    /// Returns a live pod in `namespace` that was listed or had an event after `stamp`.
    pub fn live_pod_in(&self, namespace: &str, stamp: Stamp) -> Option<PodInfo> {
        let table = self.directory.table.read();
        let mut pods = table.members(Group::Namespace(namespace)).rev();
        let found = pods.find(|(id, pod)| pod.is_live() && table.is_stamped_after(*id, stamp));
        found.map(|(_, pod)| pod.clone())
    }

    /// Stores a namespace's labels. `None` forgets the namespace, but its pods keep their labels.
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

    /// Stores a node's labels. `None` forgets the node, but its pods keep their labels.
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

    /// Recomputes the Services and namespace labels of `pods`, once for each shared `SharedFields`.
    fn revise_surroundings(&mut self, pods: Vec<Id>) {
        // Each entry holds the old `Arc`, so that its pointer, which is the key, cannot be reused.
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

/// A change to what the lookups of a [`PodDirectory`] return.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Change {
    /// A pod has appeared or changed. That includes its workload becoming known, and [its
    /// deletion](PodInfo::is_deleted).
    Pod(PodInfo),
    /// A deleted pod is no longer remembered.
    Forgotten(PodInfo),
    /// [`by_ip`](super::PodDirectory::by_ip) has a new answer: another pod, another version of the
    /// same pod, or none.
    #[non_exhaustive]
    Address {
        /// The address.
        address: IpAddr,
        /// The pod that `by_ip` now returns.
        pod: Option<PodInfo>,
    },
}
