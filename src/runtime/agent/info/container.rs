//! [`ContainerInfo`]: one container of an agent's pod, and the history of its earlier runs.

use std::{cmp::Reverse, fmt, num::NonZero, sync::Arc, time::Duration};

use ahash::AHashSet;

use super::{
    address_period::Second,
    pod::{ContainerKind, ContainerRecord, PodInfo, PodRecord, Presence, Profile},
    shared::{Span, TextBuilder},
};
use crate::{object::meta::non_empty, pod::by_name::ByName};

/// One container of a [`PodInfo`]. Clones are cheap.
///
/// If it was found by the ID of an earlier run that the status no longer lists, or that had another
/// image, it describes that earlier run.
#[derive(Clone, PartialEq, Eq)]
pub struct ContainerInfo {
    pub(super) pod: PodInfo,
    pub(super) position: usize,
}

impl PodInfo {
    /// The pod's init, app and debug containers, in that order.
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
        non_empty(Some(self.pod.0.text.get(self.record().id)))
    }

    /// The ID of the run that ended last, if the container has restarted or is waiting to.
    pub fn previous_id(&self) -> Option<&str> {
        non_empty(Some(self.pod.0.text.get(self.record().previous_id)))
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

/// The most earlier runs that are remembered for one pod, beyond those in its status.
const MAX_PAST_RUNS: usize = 32;

impl PodRecord {
    /// Carries over the history of `earlier`, the previous version of this pod. If the pod has left
    /// an address or a sandbox, returns a `Moved` record that answers lookups for that past period.
    pub fn succeed(
        &mut self,
        earlier: &PodInfo,
        now: Second,
        retention: Duration,
    ) -> Option<PodInfo> {
        self.keep_runs(&earlier.0, now, retention);
        if earlier.own_ips().is_empty() {
            return None;
        }

        let before = earlier.0.period;
        if self.primary_ips > 0 && earlier.ips().iter().any(|ip| !self.ips.contains(ip)) {
            self.period = self.period.replacing(before, now);
        } else if !self.period.is_in_new_sandbox(&before) {
            self.period = self.period.continuing(before);
            if self.ips == earlier.0.ips {
                return None;
            }
            // A secondary network has come or gone. No status says when, so the change is dated
            // now.
            let period = self.period.closed(now);
            self.period.since = now;
            return Some(
                earlier.with(|past| (past.period, past.presence) = (period, Presence::Moved)),
            );
        }
        let period = before.closed(self.period.since.saturating_sub(1));
        Some(earlier.with(|past| (past.period, past.presence) = (period, Presence::Moved)))
    }

    /// Carries over container runs. A run keeps the image that it started with, and its ID is
    /// remembered for `retention` after the status drops it.
    fn keep_runs(&mut self, earlier: &Self, now: Second, retention: Duration) {
        let profiles = Vec::from_iter(self.containers.iter().map(|it| Arc::clone(&it.profile)));
        let by_name = ByName::new(profiles.iter().map(|it| &*it.name));
        let mut past = Vec::new();
        for (id, run) in earlier.runs() {
            let Some(position) = by_name.find(&run.profile.name) else { continue };
            let current = &mut self.containers[position];
            if id == self.text.get(current.id) {
                if run.profile.image != current.profile.image {
                    current.profile = Arc::clone(&run.profile);
                }
            } else if id == self.text.get(current.previous_id) {
                if !is_alike(&run.profile, &current.profile) {
                    past.push((
                        id,
                        ContainerRecord { ended: run.ended.or(NonZero::new(now)), ..run },
                    ));
                }
            } else {
                // A run's retention begins when the status drops it.
                let was_in_status =
                    || earlier.containers.iter().any(|it| earlier.text.get(it.previous_id) == id);
                let ended = run.ended.filter(|_| !was_in_status()).or(NonZero::new(now));
                let age = ended.map(|ended| u64::from(now.saturating_sub(ended.get())));
                if age.is_some_and(|age| age < retention.as_secs()) {
                    past.push((id, ContainerRecord { ended, ..run }));
                }
            }
        }
        if past.is_empty() {
            return;
        }

        let mut text = TextBuilder::continuing(&self.text);
        let mut containers = self.containers.to_vec();
        past.sort_by_key(|(_, run)| Reverse(run.ended));
        for (id, run) in past.into_iter().take(MAX_PAST_RUNS) {
            containers.push(ContainerRecord {
                id: text.push(id),
                previous_id: Span::default(),
                ..run
            });
        }
        self.containers = containers.into();
        self.text = text.finish();
    }

    /// Returns each run that has a container ID, without duplicates.
    fn runs(&self) -> Vec<(&str, ContainerRecord)> {
        let latest = self.containers.iter().map(|it| (self.text.get(it.id), it.clone()));
        let previous = self.containers.iter().map(|it| {
            (
                self.text.get(it.previous_id),
                ContainerRecord { restarts: it.restarts.saturating_sub(1), ..it.clone() },
            )
        });
        let mut seen = AHashSet::from([""]);
        latest.chain(previous).filter(|(id, _)| seen.insert(id)).collect()
    }
}

fn is_alike(one: &Profile, other: &Profile) -> bool {
    one.image == other.image && (one.image_id == other.image_id || one.image_id.is_empty())
}
