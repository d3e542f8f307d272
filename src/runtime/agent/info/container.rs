use std::fmt;

use super::{
    pod::PodInfo,
    record::{ContainerKind, ContainerRecord},
    text::Span,
};
use crate::object::meta::non_empty;

/// One container of a [`PodInfo`]. Clones are cheap.
///
/// For an ID that the pod's status no longer has, or that of a run with another image, it describes that run.
#[derive(Clone, PartialEq, Eq)]
pub struct ContainerInfo {
    pub(super) pod: PodInfo,
    pub(super) position: usize,
}

impl PodInfo {
    /// Its init, app and debug containers, in that order.
    pub fn containers(&self) -> impl ExactSizeIterator<Item = ContainerInfo> {
        let count = self.0.containers.partition_point(|it| it.ended.is_none());
        (0..count).map(|position| ContainerInfo { pod: self.clone(), position })
    }

    pub(crate) fn container_by_id(self, id: &str) -> Option<ContainerInfo> {
        let find = |span: fn(&ContainerRecord) -> Span| {
            self.0.containers.iter().position(|it| self.0.text.get(span(it)) == id)
        };
        let position = find(|it| it.id).or_else(|| find(|it| it.previous_id))?;
        Some(ContainerInfo { pod: self, position })
    }
}

impl ContainerInfo {
    /// The pod that it is in.
    pub fn pod(&self) -> &PodInfo {
        &self.pod
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.record().profile.name
    }

    /// Whether it is an app, init or debug container.
    pub fn kind(&self) -> ContainerKind {
        self.record().profile.kind
    }

    /// The image that its spec asked for when the run was first seen.
    pub fn image(&self) -> &str {
        &self.record().profile.image
    }

    /// The image that the node has pulled for it, usually with a digest.
    pub fn image_id(&self) -> Option<&str> {
        non_empty(Some(&self.record().profile.image_id))
    }

    /// The ID of its latest run, without a prefix such as `containerd://`.
    pub fn id(&self) -> Option<&str> {
        non_empty(Some(self.pod.0.text.get(self.record().id)))
    }

    /// The ID of the run that ended last, if it has been restarted or is waiting to be.
    pub fn previous_id(&self) -> Option<&str> {
        non_empty(Some(self.pod.0.text.get(self.record().previous_id)))
    }

    /// How often it has been restarted.
    pub fn restarts(&self) -> u64 {
        self.record().restarts.into()
    }

    fn record(&self) -> &ContainerRecord {
        &self.pod.0.containers[self.position]
    }
}

/// `id` without the name of its runtime.
pub(crate) fn bare_id(id: &str) -> &str {
    id.split_once("://").map_or(id, |(_, bare)| bare)
}

impl fmt::Debug for ContainerInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ContainerInfo")
            .field("name", &self.name())
            .field("image", &self.image())
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
