//! From a decoded pod to its record.

use std::{net::IpAddr, sync::Arc};

use super::{
    OwnedWorkload,
    address_period::{AddressPeriod, End},
    container::bare_id,
    key_values::KeyValues,
    pod::PodInfo,
    record::{ContainerKind, ContainerRecord, NOT_STARTED, PodRecord, Presence, Profile},
    shared::{Node, SharedFields},
    text::TextBuilder,
};
use crate::{
    object::{MetaExt, Owner, meta::non_empty},
    pod::{
        by_name::ByName,
        shapes::{ContainerSpec, ContainerStatus, PodParts, Status},
    },
};

/// On a mirror pod, with the UID that the kubelet gives the static pod.
const MIRROR: &str = "kubernetes.io/config.mirror";

type KeyFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Which labels and annotations the caller wants.
#[derive(Clone)]
pub(crate) struct KeptKeys {
    pub labels: KeyFilter,
    pub annotations: KeyFilter,
}

/// A record that has only what the pod itself says, and shares no memory yet.
pub(crate) struct Draft {
    pub record: PodRecord,
    /// When the oldest of its running containers started.
    running_since: Option<i64>,
}

impl Default for KeptKeys {
    fn default() -> Self {
        Self { labels: Arc::new(|_| true), annotations: Arc::new(|_| true) }
    }
}

impl Draft {
    pub fn of(pod: &PodParts, kept: &KeptKeys, presence: Presence, now: i64) -> Self {
        let PodParts { metadata, spec, status } = pod;
        let mut text = TextBuilder::default();
        let name = text.push(metadata.name().unwrap_or_default());
        let uid = text.push(metadata.uid().unwrap_or_default());
        let static_uid = text.push(metadata.annotation(MIRROR).unwrap_or_default());

        let mut containers = Vec::new();
        for (kind, specs, statuses) in [
            (ContainerKind::Init, &spec.init_containers, &status.init_container_statuses),
            (ContainerKind::App, &spec.containers, &status.container_statuses),
            (
                ContainerKind::Ephemeral,
                &spec.ephemeral_containers,
                &status.ephemeral_container_statuses,
            ),
        ] {
            let by_name = ByName::new(statuses.iter().map(|it| &*it.name));
            for spec in specs {
                let status = by_name.find(&spec.name).map(|position| &statuses[position]);
                containers.push(container(kind, spec, status, &mut text));
            }
        }

        let shared = SharedFields {
            namespace: metadata.namespace().unwrap_or_default().into(),
            controller: Owner::controller_in(metadata),
            labels: KeyValues::of(metadata.labels.as_ref(), &*kept.labels),
            all_labels: None,
            services: None,
            namespace_labels: None,
        };
        let node =
            non_empty(Some(&spec.node_name)).map(|it| Node { name: it.into(), labels: None });
        let is_finished = matches!(&*status.phase, "Succeeded" | "Failed");
        let start_time = status.start_time.map_or(NOT_STARTED, |time| time.0.as_second());
        // The creation time is no stand-in: a static pod starts before its mirror is created.
        let mut period = AddressPeriod { since: start_time, end: End::Open };
        if is_finished || presence == Presence::Deleted {
            let exit = last_exit(status).filter(|&exit| is_finished && exit >= period.since);
            period.end = exit.map_or(End::Noticed(now), End::Reported);
        }
        let record = PodRecord {
            workload: OwnedWorkload::None,
            shared: Arc::new(shared),
            node: node.map(Arc::new),
            period,
            presence,
            is_terminating: metadata.is_terminating(),
            text: text.finish(),
            name,
            uid,
            static_uid,
            ips: status.ips().filter_map(address).collect(),
            annotations: KeyValues::of(metadata.annotations.as_ref(), &*kept.annotations),
            containers: containers.as_slice().into(),
            start_time,
            uses_host_network: spec.host_network,
            is_finished,
        };
        let starts = status.containers().filter_map(|it| it.state.running.as_ref()?.started_at);
        Self { record, running_since: starts.map(|time| time.0.as_second()).min() }
    }

    /// Carries on the history of `earlier`, which is a version of the same pod. If the pod has left its
    /// addresses, as after its node's restart, this returns what is to answer for them.
    pub fn succeed(&mut self, earlier: &PodInfo, now: i64) -> Option<PodInfo> {
        let period = &mut self.record.period;
        *period = period.following(earlier.0.period);
        if earlier.own_ips().iter().all(|ip| self.record.ips.contains(ip)) {
            return None;
        }
        let past = AddressPeriod { end: period.end, ..earlier.0.period }.closed(now);
        // A new address comes with a new sandbox, in which every container starts again.
        let restart = self.running_since.filter(|&restart| restart > period.since);
        period.since = restart.unwrap_or(now);
        Some(earlier.with(|record| {
            record.presence = Presence::Moved;
            record.period = past;
        }))
    }
}

impl PodRecord {
    /// Points to the memory of `model` for all that both have in common, the node aside.
    pub fn share_with(&mut self, model: &Self) {
        if self.shared == model.shared {
            self.shared = Arc::clone(&model.shared);
        } else {
            Arc::make_mut(&mut self.shared).share_with(&model.shared);
        }
        self.annotations.share_with(&model.annotations);
        for (container, alike) in self.containers.iter_mut().zip(&model.containers) {
            if container.profile == alike.profile {
                container.profile = Arc::clone(&alike.profile);
            }
        }
    }
}

fn container(
    kind: ContainerKind,
    spec: &ContainerSpec,
    status: Option<&ContainerStatus>,
    text: &mut TextBuilder,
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
        id: text.push(bare_id(&status.container_id)),
        previous_id: text.push(bare_id(previous_id)),
        restarts: status.restart_count.try_into().unwrap_or(0),
    }
}

/// When the last container exited. A pod that fails with its node still says that they are running.
fn last_exit(status: &Status) -> Option<i64> {
    let mut last = None;
    for container in status.containers() {
        if container.state.running.is_some() {
            return None;
        }
        if let Some(exit) = &container.state.terminated {
            last = last.max(Some(exit.finished_at?.0.as_second()));
        }
    }
    last
}

/// The server also takes an IPv4 address with leading zeros, which it reads as decimal.
fn address(text: &str) -> Option<IpAddr> {
    if let Ok(address) = text.parse::<IpAddr>() {
        return Some(address.to_canonical());
    }
    let octets: Option<Vec<u8>> = text.split('.').map(|octet| octet.parse().ok()).collect();
    <[u8; 4]>::try_from(octets?).ok().map(IpAddr::from)
}
