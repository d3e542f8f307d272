//! The fields of Kubernetes' protobuf messages that we read. prost skips the rest.
//!
//! Text is bytes, because the server stores strings that are not UTF-8, and is empty for absent.

use bytes::Bytes;
use prost::Message;

/// Any object, as far as which version of what it is.
#[derive(Message)]
pub struct Identified {
    #[prost(message, required, tag = 1)]
    pub metadata: Identity,
}

#[derive(Message)]
pub struct Identity {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub resource_version: Bytes,
}

/// Any object, as far as that and its owners.
#[derive(Message)]
pub struct Descended {
    #[prost(message, required, tag = 1)]
    pub metadata: Lineage,
}

#[derive(Message)]
pub struct Lineage {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub resource_version: Bytes,
    #[prost(bytes = "bytes", repeated, tag = 13)]
    pub owner_references: Vec<Bytes>,
}

/// Any object, as far as its metadata.
#[derive(Message)]
pub struct Described {
    #[prost(message, required, tag = 1)]
    pub metadata: Metadata,
}

#[derive(Message)]
pub struct Metadata {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub generate_name: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    pub self_link: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub resource_version: Bytes,
    #[prost(int64, tag = 7)]
    pub generation: i64,
    #[prost(message, required, tag = 8)]
    pub creation_timestamp: Time,
    #[prost(message, required, tag = 9)]
    pub deletion_timestamp: Time,
    #[prost(int64, optional, tag = 10)]
    pub deletion_grace_period_seconds: Option<i64>,
    #[prost(message, repeated, tag = 11)]
    pub labels: Vec<Entry>,
    #[prost(message, repeated, tag = 12)]
    pub annotations: Vec<Entry>,
    #[prost(message, repeated, tag = 13)]
    pub owner_references: Vec<OwnerReference>,
    #[prost(bytes = "bytes", repeated, tag = 14)]
    pub finalizers: Vec<Bytes>,
    /// Each is a [`ManagedFields`], which a slim pod never opens.
    #[prost(bytes = "bytes", repeated, tag = 17)]
    pub managed_fields: Vec<Bytes>,
}

/// It is empty for no time.
#[derive(Message)]
pub struct Time {
    #[prost(int64, optional, tag = 1)]
    pub seconds: Option<i64>,
}

/// One entry of a map.
#[derive(Message)]
pub struct Entry {
    #[prost(bytes = "bytes", tag = 1)]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub value: Bytes,
}

/// A message of which we read only the first field.
#[derive(Message)]
pub struct First {
    #[prost(bytes = "bytes", tag = 1)]
    pub text: Bytes,
}

#[derive(Message)]
pub struct OwnerReference {
    #[prost(bytes = "bytes", tag = 1)]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 4)]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = 5)]
    pub api_version: Bytes,
    #[prost(bool, optional, tag = 6)]
    pub controller: Option<bool>,
    #[prost(bool, optional, tag = 7)]
    pub block_owner_deletion: Option<bool>,
}

#[derive(Message)]
pub struct ManagedFields {
    #[prost(bytes = "bytes", tag = 1)]
    pub manager: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub operation: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub api_version: Bytes,
    #[prost(message, required, tag = 4)]
    pub time: Time,
    #[prost(bytes = "bytes", tag = 6)]
    pub fields_type: Bytes,
    /// It holds JSON.
    #[prost(message, required, tag = 7)]
    pub fields_v1: First,
    #[prost(bytes = "bytes", tag = 8)]
    pub subresource: Bytes,
}

#[derive(Message)]
pub struct Pod {
    #[prost(message, required, tag = 1)]
    pub metadata: Metadata,
    #[prost(message, required, tag = 2)]
    pub spec: Spec,
    #[prost(message, required, tag = 3)]
    pub status: Status,
}

#[derive(Message)]
pub struct Spec {
    #[prost(message, repeated, tag = 1)]
    pub volumes: Vec<Volume>,
    #[prost(message, repeated, tag = 2)]
    pub containers: Vec<Container>,
    #[prost(bytes = "bytes", tag = 3)]
    pub restart_policy: Bytes,
    #[prost(int64, optional, tag = 4)]
    pub termination_grace_period_seconds: Option<i64>,
    #[prost(bytes = "bytes", tag = 10)]
    pub node_name: Bytes,
    #[prost(bool, tag = 11)]
    pub host_network: bool,
    #[prost(bytes = "bytes", tag = 19)]
    pub scheduler_name: Bytes,
    #[prost(message, repeated, tag = 20)]
    pub init_containers: Vec<Container>,
    #[prost(int32, optional, tag = 25)]
    pub priority: Option<i32>,
    #[prost(message, repeated, tag = 32)]
    pub overhead: Vec<Quantity>,
    #[prost(message, repeated, tag = 34)]
    pub ephemeral_containers: Vec<EphemeralContainer>,
    #[prost(message, repeated, tag = 39)]
    pub resource_claims: Vec<()>,
    #[prost(message, required, tag = 40)]
    pub resources: Resources,
}

#[derive(Message)]
pub struct Container {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub image: Bytes,
    #[prost(message, required, tag = 8)]
    pub resources: Resources,
    #[prost(bytes = "bytes", tag = 24)]
    pub restart_policy: Bytes,
}

#[derive(Message)]
pub struct EphemeralContainer {
    #[prost(message, required, tag = 1)]
    pub common: Container,
}

#[derive(Message)]
pub struct Resources {
    #[prost(message, repeated, tag = 2)]
    pub requests: Vec<Quantity>,
}

#[derive(Message)]
pub struct Quantity {
    #[prost(bytes = "bytes", tag = 1)]
    pub resource: Bytes,
    #[prost(message, required, tag = 2)]
    pub amount: First,
}

#[derive(Message)]
pub struct Volume {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(message, required, tag = 2)]
    pub source: VolumeSource,
}

#[derive(Message)]
pub struct VolumeSource {
    #[prost(message, optional, tag = 1)]
    pub host_path: Option<()>,
    /// Its medium.
    #[prost(message, optional, tag = 2)]
    pub empty_dir: Option<First>,
    /// The claim's name.
    #[prost(message, optional, tag = 10)]
    pub persistent_volume_claim: Option<First>,
}

#[derive(Message)]
pub struct Status {
    #[prost(bytes = "bytes", tag = 1)]
    pub phase: Bytes,
    #[prost(message, repeated, tag = 2)]
    pub conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = 5)]
    pub host_ip: Bytes,
    #[prost(bytes = "bytes", tag = 6)]
    pub pod_ip: Bytes,
    #[prost(message, required, tag = 7)]
    pub start_time: Time,
    #[prost(message, repeated, tag = 8)]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = 10)]
    pub init_container_statuses: Vec<ContainerStatus>,
    #[prost(bytes = "bytes", tag = 11)]
    pub nominated_node_name: Bytes,
    #[prost(message, repeated, tag = 12)]
    pub pod_ips: Vec<First>,
    #[prost(message, repeated, tag = 13)]
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message)]
pub struct Condition {
    #[prost(bytes = "bytes", tag = 1)]
    pub r#type: Bytes,
    #[prost(bytes = "bytes", tag = 2)]
    pub status: Bytes,
    #[prost(message, required, tag = 4)]
    pub last_transition_time: Time,
}

#[derive(Message)]
pub struct ContainerStatus {
    #[prost(bytes = "bytes", tag = 1)]
    pub name: Bytes,
    #[prost(message, required, tag = 2)]
    pub state: State,
    #[prost(message, required, tag = 3)]
    pub last_state: State,
    #[prost(bool, tag = 4)]
    pub ready: bool,
    #[prost(int32, tag = 5)]
    pub restart_count: i32,
    #[prost(bytes = "bytes", tag = 7)]
    pub image_id: Bytes,
    #[prost(bytes = "bytes", tag = 8)]
    pub container_id: Bytes,
    #[prost(bool, tag = 9)]
    pub started: bool,
}

#[derive(Message)]
pub struct State {
    /// Its reason.
    #[prost(message, optional, tag = 1)]
    pub waiting: Option<First>,
    #[prost(message, optional, tag = 2)]
    pub running: Option<Running>,
    #[prost(message, optional, tag = 3)]
    pub terminated: Option<Terminated>,
}

#[derive(Message)]
pub struct Running {
    #[prost(message, required, tag = 1)]
    pub started_at: Time,
}

#[derive(Message)]
pub struct Terminated {
    #[prost(int32, tag = 1)]
    pub exit_code: i32,
    #[prost(bytes = "bytes", tag = 3)]
    pub reason: Bytes,
    #[prost(message, required, tag = 5)]
    pub started_at: Time,
    #[prost(message, required, tag = 6)]
    pub finished_at: Time,
    #[prost(bytes = "bytes", tag = 7)]
    pub container_id: Bytes,
}
