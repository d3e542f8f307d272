//! What an event of a pod does to the directory.

use std::sync::Arc;

use kube_core::ObjectMeta;

use super::{
    Now, Wanted, Writer,
    table::{Group, Stamp},
};
use crate::{
    collections::Id,
    object::{MetaExt, Scope},
    runtime::agent::info::{
        KeyValues, PodInfo, PodRecord, Presence,
        shared::{Node, SharedFields},
    },
};

/// How many of a new pod's latest siblings are searched for one whose memory it can share.
const SIBLINGS_TRIED: usize = 4;

impl Writer {
    /// Files an event of a pod, which is live or has just been deleted.
    pub fn put(&mut self, mut record: PodRecord, meta: &ObjectMeta, now: Now) {
        let earlier = self.find(meta, |it| Some(it.uid()) == meta.uid());
        if earlier.is_none()
            && record.presence == Presence::Live
            && let Some((predecessor, _)) = self.find(meta, PodInfo::is_live)
        {
            self.retire(predecessor, now);
        }

        let retention = self.settings.retention.max_age();
        let past = earlier
            .as_ref()
            .and_then(|(_, earlier)| record.succeed(earlier, now.unix_second, retention));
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

    /// The same for a pod that does not decode. Its last version that did stands for it.
    pub fn put_unread(&mut self, pod: &ObjectMeta, presence: Presence, now: Now) {
        match self.find(pod, |it| it.is_live() && Some(it.uid()) == pod.uid()) {
            Some((id, _)) if presence == Presence::Live => self.stamp(id, now),
            Some((id, _)) => self.retire(id, now),
            None => {}
        }
        self.tidy(now);
    }

    /// Listed pods are [`put`](Self::put) as they come, so that no list is ever held twice.
    pub fn begin_list(&self) -> Stamp {
        self.directory.table.read().latest_stamp()
    }

    /// Deletes the pods of `scope` that the list lacked.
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

    /// A pod of the same name as `meta`.
    fn find(&self, meta: &ObjectMeta, wanted: impl Fn(&PodInfo) -> bool) -> Option<(Id, PodInfo)> {
        let table = self.directory.table.read();
        let found = table.named(meta.namespace()?, meta.name()?).find(|(_, pod)| wanted(pod));
        found.map(|(id, pod)| (id, pod.clone()))
    }

    /// Adds what other kinds say of a pod, and shares its memory with the pods that are like it.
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
        // A pod keeps the labels of a namespace or a node that has gone before it.
        shared.namespace_labels = earlier.and_then(|it| it.shared.namespace_labels.clone());
        self.surroundings.describe(shared);
        record.node =
            record.node.map(|node| self.node(&node.name, earlier.and_then(|it| it.node.as_ref())));

        let models = self.models_for(&record.shared);
        let models = || earlier.into_iter().chain(models.iter().map(|pod| &*pod.0));
        let twin = models().find(|model| model.shared == record.shared);
        if let Some(model) = twin.or(models().next()) {
            record.share_with(model);
        }

        // That of a live pod is up to date, and may name an owner that the graph has forgotten.
        let current = earlier.filter(|it| it.presence == Presence::Live);
        record.workload = match current {
            Some(it) if it.shared.controller == record.shared.controller => it.workload.clone(),
            _ => self.workload(&record.shared),
        };
        let is_sibling = |it: &&PodRecord| {
            it.presence == Presence::Live && it.shared.controller == record.shared.controller
        };
        if record.workload.is_pending()
            && let Some(sibling) = models().filter(is_sibling).find(|it| !it.workload.is_pending())
        {
            record.workload = sibling.workload.clone();
        }
        record
    }

    fn note_wanted(&mut self, record: &PodRecord, earlier: Option<&PodRecord>) {
        let Some(on_wanted) = &mut self.settings.on_wanted else { return };
        let earlier = earlier.filter(|it| it.presence == Presence::Live);
        let shared = &record.shared;
        if earlier.is_none() {
            on_wanted((
                Wanted::Namespace(shared.namespace.to_string()),
                shared.namespace_labels.is_none(),
            ));
        }
        if let Some(controller) = &shared.controller
            && earlier.is_none_or(|it| it.shared.controller != shared.controller)
        {
            on_wanted((Wanted::Owner(controller.clone()), record.workload.is_pending()));
        }
    }

    /// The latest siblings, or for the first of its kind any pod of its namespace.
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

    fn node(&self, name: &str, earlier: Option<&Arc<Node>>) -> Arc<Node> {
        if let Some(known) =
            self.surroundings.nodes.get(name).or(earlier.filter(|it| &*it.name == name))
        {
            return Arc::clone(known);
        }
        let table = self.directory.table.read();
        let neighbour = table.members(Group::Node(name)).next_back();
        let shared = neighbour.and_then(|(_, pod)| pod.0.node.clone());
        let unlabelled = shared.filter(|node| node.labels.is_none());
        unlabelled.unwrap_or_else(|| Arc::new(Node { name: name.into(), labels: None }))
    }
}
