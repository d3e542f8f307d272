//! From a decoded pod to its record.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    OwnedWorkload,
    address_period::{AddressPeriod, Second},
    container::bare_id,
    key_values::KeyValues,
    networks::{address, secondary_addresses},
    record::{ContainerKind, ContainerRecord, NOT_STARTED, PodRecord, Presence, Profile},
    shared::{Node, SharedFields},
    text::TextBuilder,
};
use crate::{
    object::{MetaExt, Owner, meta::non_empty},
    pod::{
        by_name::ByName,
        shapes::{ContainerSpec, ContainerStatus, PodParts},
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

impl Default for KeptKeys {
    fn default() -> Self {
        Self { labels: Arc::new(|_| true), annotations: Arc::new(|_| true) }
    }
}

impl PodRecord {
    /// It has only what the pod itself says, and shares no memory yet.
    pub fn of(pod: &PodParts, kept: &KeptKeys, presence: Presence, now: Second) -> Self {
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
        let mut period = AddressPeriod::of(status, is_finished);
        if is_finished || presence == Presence::Deleted {
            period = period.closed(now);
        }
        // The server allows one of each family.
        let mut ips: SmallVec<[_; 1]> = status.ips().filter_map(address).take(2).collect();
        let primary_ips = ips.len() as u8;
        // Without an address in its status it has no sandbox, and the annotation may be a copy.
        if !spec.host_network && primary_ips > 0 {
            let mut secondary = secondary_addresses(metadata);
            secondary.retain(|ip| !ips.contains(ip));
            ips.extend(secondary);
        }
        Self {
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
            ips,
            primary_ips,
            attached_at: 0,
            annotations: KeyValues::of(metadata.annotations.as_ref(), &*kept.annotations),
            containers: containers.as_slice().into(),
            start_time,
            uses_host_network: spec.host_network,
            is_finished,
        }
    }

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
        ended: None,
    }
}
