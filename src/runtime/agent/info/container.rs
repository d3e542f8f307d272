//! [`ContainerInfo`]: one container of an agent's pod, and the history of its earlier runs.

use std::{cmp::Reverse, fmt, num::NonZero, sync::Arc, time::Duration};

use ahash::AHashSet;

use super::{
    address_period::Second,
    pod::{PodInfo, PodRecord},
    shared::Span,
};
use crate::{
    object::meta::non_empty,
    pod::{
        container::ByName,
        parts::{ContainerSpec, ContainerStatus},
    },
};

/// One container of a [`PodInfo`]. Clones are cheap.
///
/// If it was found by the ID of an earlier run that the status no longer lists, or that had another
/// image, it describes that earlier run.
#[derive(Clone, PartialEq, Eq)]
pub struct ContainerInfo {
    pub(super) pod: PodInfo,
    pub(super) position: usize,
}

impl ContainerInfo {
    /// The pod that the container is in.
    pub fn pod(&self) -> &PodInfo {
        &self.pod
    }

    /// The container's name.
    pub fn name(&self) -> &str {
        &self.record().profile.name
    }

    /// Whether this is an app, init or debug container.
    pub fn kind(&self) -> ContainerKind {
        self.record().profile.kind
    }

    /// The image in the container's spec when this run was first seen.
    pub fn image(&self) -> &str {
        &self.record().profile.image
    }

    /// The image that the node has pulled, usually with a digest.
    pub fn image_id(&self) -> Option<&str> {
        non_empty(Some(&self.record().profile.image_id))
    }

    /// The ID of the container's latest run, without a prefix such as `containerd://`.
    pub fn id(&self) -> Option<&str> {
        non_empty(Some(self.pod.0.get(self.record().id)))
    }

    /// The ID of the run that ended last, if the container has restarted or is waiting to.
    pub fn previous_id(&self) -> Option<&str> {
        non_empty(Some(self.pod.0.get(self.record().previous_id)))
    }

    /// The container's `restartCount`.
    pub fn restarts(&self) -> u64 {
        self.record().restarts.into()
    }

    fn record(&self) -> &ContainerRecord {
        &self.pod.0.containers[self.position]
    }
}

/// Strips the runtime's prefix, such as `containerd://`, from a container ID.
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

/// Which of a pod's lists a container is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ContainerKind {
    /// `initContainers`, which has the sidecars too.
    Init,
    /// `containers`.
    App,
    /// `ephemeralContainers`, as `kubectl debug` adds them.
    Ephemeral,
}

/// The data of one container, or of one earlier run. Its IDs are spans of the pod's text.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ContainerRecord {
    pub profile: Arc<Profile>,
    pub id: Span,
    pub previous_id: Span,
    pub restarts: u32,
    /// For an earlier run, when its retention began. `None` for a container in the spec.
    pub ended: Option<NonZero<Second>>,
}

/// The fields of a container that are the same across replicas, and so can be shared.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Profile {
    pub kind: ContainerKind,
    pub name: Box<str>,
    pub image: Box<str>,
    pub image_id: Box<str>,
}

pub(super) fn container(
    kind: ContainerKind,
    spec: &ContainerSpec,
    status: Option<&ContainerStatus>,
    text: &mut String,
) -> ContainerRecord {
    let unreported = ContainerStatus::default();
    let status = status.unwrap_or(&unreported);
    let previous_id = status.last_state.terminated.as_ref().map_or("", |run| &run.container_id);
    let profile = Profile {
        kind,
        name: spec.name.as_str().into(),
        image: spec.image.as_str().into(),
        image_id: status.image_id.as_str().into(),
    };
    ContainerRecord {
        profile: Arc::new(profile),
        id: Span::push(text, bare_id(&status.container_id)),
        previous_id: Span::push(text, bare_id(previous_id)),
        restarts: status.restart_count.try_into().unwrap_or(0),
        ended: None,
    }
}

/// The most earlier runs that are remembered for one pod, beyond those in its status.
const MAX_PAST_RUNS: usize = 32;

impl PodRecord {
    /// Carries over container runs. A run keeps the image that it started with, and its ID is
    /// remembered for `retention` after the status drops it.
    pub(super) fn keep_runs(&mut self, earlier: &Self, now: Second, retention: Duration) {
        let profiles = Vec::from_iter(self.containers.iter().map(|run| Arc::clone(&run.profile)));
        let by_name = ByName::new(profiles.iter().map(|profile| &*profile.name));
        let mut past = Vec::new();
        for (id, run) in earlier.runs() {
            let Some(position) = by_name.find(&run.profile.name) else { continue };
            let current = &self.containers[position];
            if id == self.get(current.id) {
                if run.profile.image != current.profile.image {
                    self.containers[position].profile = Arc::clone(&run.profile);
                }
            } else if id == self.get(current.previous_id) {
                if !has_same_image(&run.profile, &current.profile) {
                    let ended = run.ended.or(NonZero::new(now));
                    past.push((id, ContainerRecord { ended, ..run }));
                }
            } else {
                // A run's retention begins when the status drops it.
                let was_in_status = || {
                    earlier.containers.iter().any(|current| earlier.get(current.previous_id) == id)
                };
                let ended = match run.ended {
                    Some(ended) if !was_in_status() => Some(ended),
                    _ => NonZero::new(now),
                };
                let age = ended.map(|ended| u64::from(now.saturating_sub(ended.get())));
                if age.is_some_and(|age| age < retention.as_secs()) {
                    past.push((id, ContainerRecord { ended, ..run }));
                }
            }
        }
        if past.is_empty() {
            return;
        }

        let mut text = self.text.to_string();
        let mut containers = self.containers.to_vec();
        past.sort_by_key(|(_, run)| Reverse(run.ended));
        for (id, run) in past.into_iter().take(MAX_PAST_RUNS) {
            let id = Span::push(&mut text, id);
            containers.push(ContainerRecord { id, previous_id: Span::default(), ..run });
        }
        self.containers = containers.into();
        self.text = text.as_str().into();
    }

    /// Returns each run that has a container ID, without duplicates.
    fn runs(&self) -> Vec<(&str, ContainerRecord)> {
        let latest = self.containers.iter().map(|run| (self.get(run.id), run.clone()));
        let previous = self.containers.iter().map(|run| {
            let restarts = run.restarts.saturating_sub(1);
            (self.get(run.previous_id), ContainerRecord { restarts, ..run.clone() })
        });
        let mut seen = AHashSet::from([""]);
        latest.chain(previous).filter(|(id, _)| seen.insert(id)).collect()
    }
}

fn has_same_image(one: &Profile, other: &Profile) -> bool {
    one.image == other.image && (one.image_id == other.image_id || one.image_id.is_empty())
}
