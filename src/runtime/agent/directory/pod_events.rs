//! What an event of a pod does to the directory.

use std::sync::Arc;

use kube_core::ObjectMeta;

use super::{
    Now, Writer,
    table::{Group, Stamp},
};
use crate::{
    collections::Id,
    object::{MetaExt, Scope},
    pod::shapes::PodParts,
    runtime::agent::info::{
        Draft, KeyValues, PodInfo, PodRecord, Presence,
        shared::{Node, SharedFields},
    },
};

/// How many of a new pod's latest siblings are searched for one whose memory it can share.
const SIBLINGS_TRIED: usize = 4;

impl Writer {
    /// Files an event of a pod, which is live or has just been deleted.
    pub fn put(&mut self, pod: &PodParts, presence: Presence, now: Now) {
        let earlier = self.find(&pod.metadata, |it| Some(it.uid()) == pod.metadata.uid());
        if earlier.is_none()
            && presence == Presence::Live
            && let Some((predecessor, _)) = self.find(&pod.metadata, PodInfo::is_live)
        {
            self.retire(predecessor, now);
        }

        let mut draft = Draft::of(pod, &self.settings.kept, presence, now.unix_second);
        if let Some((_, earlier)) = &earlier
            && let Some(past) = draft.succeed(earlier, now.unix_second)
        {
            self.insert(past, now);
        }
        let earlier_record = earlier.as_ref().map(|(_, earlier)| &*earlier.0);
        let record = self.complete(draft.record, &pod.metadata, earlier_record);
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
        self.surroundings.describe(shared);
        record.node = record.node.map(|node| self.node(&node.name));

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
        record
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

    fn node(&self, name: &str) -> Arc<Node> {
        if let Some(labelled) = self.surroundings.nodes.get(name) {
            return Arc::clone(labelled);
        }
        let table = self.directory.table.read();
        let neighbour = table.members(Group::Node(name)).next_back();
        let shared = neighbour.and_then(|(_, pod)| pod.0.node.clone());
        let unlabelled = shared.filter(|node| node.labels.is_none());
        unlabelled.unwrap_or_else(|| Arc::new(Node { name: name.into(), labels: None }))
    }
}
