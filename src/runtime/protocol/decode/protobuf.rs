//! From protobuf messages to the very values that the same objects' JSON gives.

use std::{borrow::Cow, collections::BTreeMap};

use bytes::Bytes;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    FieldsV1, ManagedFieldsEntry, OwnerReference, Time,
};
use kube_core::ObjectMeta;
use prost::Message;
use serde::de::IgnoredAny;

use super::{
    json::Identity,
    limit::{METADATA, POD, TooManyItems, check_protobuf},
    messages,
};
use crate::{
    object::{meta::LAST_APPLIED, time::AnyTime},
    pod::{
        SlimPod,
        shapes::{self, PodParts},
    },
};

pub(super) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Message(#[from] prost::DecodeError),
    #[error(transparent)]
    TooManyItems(#[from] TooManyItems),
    #[error("metadata.managedFields: {0}")]
    ManagedFields(#[from] serde_json::Error),
}

pub(super) fn identity(object: Bytes) -> Result<messages::Identity> {
    Ok(messages::Identified::decode(object)?.metadata)
}

pub(super) fn bare_identity(object: Bytes) -> Result<ObjectMeta> {
    Ok(identity(object)?.as_text().unwrap_or_default().into())
}

/// The identity and the owners.
pub(super) fn lineage(object: Bytes) -> Result<ObjectMeta> {
    check_protobuf(&object, &METADATA)?;
    let identity = messages::Descended::decode(object)?.metadata;
    let owners = identity.owner_references.into_iter().map(messages::OwnerReference::decode);
    Ok(ObjectMeta {
        name: present(&identity.name),
        namespace: present(&identity.namespace),
        uid: present(&identity.uid),
        resource_version: present(&identity.resource_version),
        owner_references: list(&owners.collect::<std::result::Result<Vec<_>, _>>()?, owner),
        ..ObjectMeta::default()
    })
}

pub(super) fn metadata(object: Bytes, with_managed_fields: bool) -> Result<ObjectMeta> {
    check_protobuf(&object, &METADATA)?;
    let mut message = messages::Described::decode(object)?.metadata;
    if !with_managed_fields {
        message.managed_fields.clear();
    }
    let managed: Vec<_> = message.managed_fields.iter().map(managed).collect::<Result<_>>()?;
    Ok(ObjectMeta {
        self_link: present(&message.self_link),
        managed_fields: Some(managed).filter(|managed| !managed.is_empty()),
        ..unmanaged(&message)
    })
}

/// What is left to know of an object that does not decode.
pub(super) fn salvage(object: Bytes) -> Result<ObjectMeta> {
    if check_protobuf(&object, &METADATA).is_err() {
        return bare_identity(object);
    }
    match messages::Described::decode(object.clone()) {
        Ok(described) => Ok(unmanaged(&described.metadata)),
        Err(_) => lineage(object),
    }
}

pub(super) fn slim_pod(pod: Bytes) -> Result<SlimPod> {
    pod_parts(pod).map(SlimPod::assemble)
}

pub(super) fn pod_parts(pod: Bytes) -> Result<PodParts> {
    check_protobuf(&pod, &POD)?;
    let mut pod = messages::Pod::decode(pod)?;
    let annotations = &mut pod.metadata.annotations;
    let hidden = annotations.extract_if(.., |entry| entry.key == LAST_APPLIED).count();
    let mut metadata = unmanaged(&pod.metadata);
    if hidden > 0 {
        metadata.annotations.get_or_insert_default();
    }
    Ok(PodParts { metadata, spec: spec(&pod.spec), status: status(&pod.status) })
}

impl messages::Identity {
    pub(super) fn as_text(&self) -> Option<Identity<'_>> {
        let text = |bytes| str::from_utf8(bytes).ok().map(Cow::Borrowed);
        Some(Identity {
            namespace: text(&self.namespace)?,
            name: text(&self.name)?,
            uid: text(&self.uid)?,
            resource_version: text(&self.resource_version)?,
        })
    }
}

fn unmanaged(message: &messages::Metadata) -> ObjectMeta {
    ObjectMeta {
        name: present(&message.name),
        generate_name: present(&message.generate_name),
        namespace: present(&message.namespace),
        uid: present(&message.uid),
        resource_version: present(&message.resource_version),
        generation: Some(message.generation).filter(|&generation| generation != 0),
        creation_timestamp: time(&message.creation_timestamp),
        deletion_timestamp: time(&message.deletion_timestamp),
        deletion_grace_period_seconds: message.deletion_grace_period_seconds,
        labels: map(&message.labels),
        annotations: map(&message.annotations),
        owner_references: list(&message.owner_references, owner),
        finalizers: list(&message.finalizers, |finalizer| text(finalizer).into()),
        ..ObjectMeta::default()
    }
}

fn owner(message: &messages::OwnerReference) -> OwnerReference {
    OwnerReference {
        api_version: text(&message.api_version).into(),
        kind: text(&message.kind).into(),
        name: text(&message.name).into(),
        uid: text(&message.uid).into(),
        controller: message.controller,
        block_owner_deletion: message.block_owner_deletion,
    }
}

fn managed(entry: &Bytes) -> Result<ManagedFieldsEntry> {
    let message = messages::ManagedFields::decode(entry.clone())?;
    let fields = match &message.fields_v1.text[..] {
        b"" => None,
        json => Some(FieldsV1(serde_json::from_str(&text(json))?)),
    };
    Ok(ManagedFieldsEntry {
        manager: present(&message.manager),
        operation: present(&message.operation),
        api_version: present(&message.api_version),
        time: time(&message.time),
        fields_type: present(&message.fields_type),
        fields_v1: fields,
        subresource: present(&message.subresource),
    })
}

fn spec(message: &messages::Spec) -> shapes::Spec {
    shapes::Spec {
        node_name: text(&message.node_name).into(),
        scheduler_name: text(&message.scheduler_name).into(),
        restart_policy: text(&message.restart_policy).into(),
        priority: message.priority,
        termination_grace_period_seconds: message.termination_grace_period_seconds,
        host_network: message.host_network,
        containers: message.containers.iter().map(container).collect(),
        init_containers: message.init_containers.iter().map(container).collect(),
        ephemeral_containers: (message.ephemeral_containers.iter())
            .map(|it| container(&it.common))
            .collect(),
        volumes: message.volumes.iter().map(volume).collect(),
        resource_claims: vec![IgnoredAny; message.resource_claims.len()],
        resources: shapes::Resources { requests: quantities(&message.resources.requests) },
        overhead: quantities(&message.overhead),
    }
}

fn container(message: &messages::Container) -> shapes::ContainerSpec {
    shapes::ContainerSpec {
        name: text(&message.name).into(),
        image: text(&message.image).into(),
        restart_policy: text(&message.restart_policy).into(),
        resources: shapes::Resources { requests: quantities(&message.resources.requests) },
    }
}

fn quantities(entries: &[messages::Quantity]) -> shapes::Quantities {
    // The server validates both, so they are ASCII.
    let ascii = |bytes| str::from_utf8(bytes).unwrap_or_default();
    shapes::Quantities::parse(
        entries.iter().map(|it| (ascii(&it.resource), ascii(&it.amount.text))),
    )
}

fn volume(message: &messages::Volume) -> shapes::VolumeSpec {
    let messages::VolumeSource { host_path, empty_dir, persistent_volume_claim } = &message.source;
    shapes::VolumeSpec {
        name: text(&message.name).into(),
        host_path: host_path.map(|()| IgnoredAny),
        empty_dir: empty_dir.as_ref().map(|it| shapes::EmptyDir { medium: text(&it.text).into() }),
        persistent_volume_claim: (persistent_volume_claim.as_ref())
            .map(|it| shapes::Claim { claim_name: text(&it.text).into() }),
    }
}

fn status(message: &messages::Status) -> shapes::Status {
    let address = |ip: &messages::First| shapes::Address { ip: text(&ip.text).into() };
    let condition = |condition: &messages::Condition| shapes::Condition {
        r#type: text(&condition.r#type).into(),
        status: text(&condition.status).into(),
        last_transition_time: any_time(&condition.last_transition_time),
    };
    let statuses = |list: &[_]| list.iter().map(container_status).collect();
    shapes::Status {
        phase: text(&message.phase).into(),
        nominated_node_name: text(&message.nominated_node_name).into(),
        start_time: any_time(&message.start_time),
        host_ip: text(&message.host_ip).into(),
        pod_ip: text(&message.pod_ip).into(),
        pod_ips: message.pod_ips.iter().map(address).collect(),
        conditions: message.conditions.iter().map(condition).collect(),
        container_statuses: statuses(&message.container_statuses),
        init_container_statuses: statuses(&message.init_container_statuses),
        ephemeral_container_statuses: statuses(&message.ephemeral_container_statuses),
    }
}

fn container_status(message: &messages::ContainerStatus) -> shapes::ContainerStatus {
    shapes::ContainerStatus {
        name: text(&message.name).into(),
        restart_count: message.restart_count,
        ready: message.ready,
        started: message.started,
        state: state(&message.state),
        last_state: state(&message.last_state),
        image_id: text(&message.image_id).into(),
        container_id: text(&message.container_id).into(),
    }
}

fn state(message: &messages::State) -> shapes::State {
    shapes::State {
        running: message
            .running
            .as_ref()
            .map(|run| shapes::Run { started_at: any_time(&run.started_at) }),
        waiting: message.waiting.as_ref().map(|waiting| shapes::Stop {
            reason: text(&waiting.text).into(),
            ..shapes::Stop::default()
        }),
        terminated: message.terminated.as_ref().map(|end| shapes::Stop {
            reason: text(&end.reason).into(),
            exit_code: end.exit_code,
            started_at: any_time(&end.started_at),
            finished_at: any_time(&end.finished_at),
            container_id: text(&end.container_id).into(),
        }),
    }
}

fn any_time(message: &messages::Time) -> Option<AnyTime> {
    message.seconds.map(AnyTime::from_second)
}

fn time(message: &messages::Time) -> Option<Time> {
    any_time(message).map(|time| Time(time.0))
}

fn map(entries: &[messages::Entry]) -> Option<BTreeMap<String, String>> {
    let mut map = BTreeMap::new();
    for entry in entries {
        map.insert(text(&entry.key).into(), text(&entry.value).into());
    }
    Some(map).filter(|map| !map.is_empty())
}

fn list<M, T>(messages: &[M], convert: impl Fn(&M) -> T) -> Option<Vec<T>> {
    if messages.is_empty() { None } else { Some(messages.iter().map(convert).collect()) }
}

fn present(bytes: &[u8]) -> Option<String> {
    if bytes.is_empty() { None } else { Some(text(bytes).into()) }
}

/// The server's JSON has one replacement character for each bad byte, where `from_utf8_lossy` has
/// one for each broken sequence.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut mended = String::new();
    for chunk in bytes.utf8_chunks() {
        mended.push_str(chunk.valid());
        mended.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    Cow::Owned(mended)
}
