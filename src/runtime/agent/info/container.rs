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

/// Beyond those in the status, for all of a pod's containers together.
const MAX_PAST_RUNS: usize = 32;

impl PodRecord {
    /// Carries on the history of `earlier`, which is a version of the same pod. If the pod has left an
    /// address or a sandbox, this returns what is to answer for that.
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
            // A further network can come or go at any time, and no status says when.
            let period = self.period.closed(now);
            self.period.since = now;
            return Some(
                earlier.with(|past| (past.period, past.presence) = (period, Presence::Moved)),
            );
        }
        let period = before.closed(self.period.since.saturating_sub(1));
        Some(earlier.with(|past| (past.period, past.presence) = (period, Presence::Moved)))
    }

    /// A run keeps the image that it started with, and its ID for a while after the status has dropped that.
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
                // Its retention begins when the status drops it.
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

    /// Each run that has an ID, once.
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
