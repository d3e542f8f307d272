//! The parts of a pod that are decoded. serde skips whatever these shapes do not name.

use std::{collections::BTreeMap, fmt};

use compact_str::CompactString as Text;
use k8s_openapi::{
    api::core::v1::Pod,
    apimachinery::pkg::{
        api::resource::Quantity,
        apis::meta::v1::{OwnerReference, Time},
    },
};
use kube_core::{NamespaceResourceScope, ObjectMeta};
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::requests::Requests;
use crate::object::{meta::LAST_APPLIED, time::AnyTime};

/// Declares shapes whose members may each be absent or `null`.
macro_rules! shapes {
    ($(struct $shape:ident { $($(#[$rename:meta])? $member:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $shape {
            $($(#[$rename])? #[serde(deserialize_with = "or_default")] pub $member: $type,)*
        }
    )*};
}

shapes! {
    struct PodShape { metadata: Metadata, spec: Spec, status: Status, }
    struct Metadata {
        name: Option<String>,
        generate_name: Option<String>,
        namespace: Option<String>,
        uid: Option<String>,
        resource_version: Option<String>,
        generation: Option<i64>,
        creation_timestamp: Option<AnyTime>,
        deletion_timestamp: Option<AnyTime>,
        deletion_grace_period_seconds: Option<i64>,
        labels: Option<BTreeMap<String, String>>,
        annotations: Option<Annotations>,
        owner_references: Option<Box<[OwnerReference]>>,
        finalizers: Option<Box<[String]>>,
    }
    struct Spec {
        node_name: Text,
        scheduler_name: Text,
        restart_policy: Text,
        priority: Option<i32>,
        termination_grace_period_seconds: Option<i64>,
        host_network: bool,
        containers: Vec<ContainerSpec>,
        init_containers: Vec<ContainerSpec>,
        ephemeral_containers: Vec<ContainerSpec>,
        volumes: Vec<VolumeSpec>,
        resource_claims: Vec<IgnoredAny>,
        resources: Resources,
        overhead: Quantities,
    }
    struct ContainerSpec { name: Text, image: Text, restart_policy: Text, resources: Resources, }
    struct Resources { requests: Quantities, }
    struct VolumeSpec {
        name: Text,
        host_path: Option<IgnoredAny>,
        empty_dir: Option<EmptyDir>,
        persistent_volume_claim: Option<Claim>,
    }
    struct EmptyDir { medium: Text, }
    struct Claim { claim_name: Text, }
    struct Status {
        phase: Text,
        nominated_node_name: Text,
        start_time: Option<AnyTime>,
        #[serde(rename = "hostIP")] host_ip: Text,
        #[serde(rename = "podIP")] pod_ip: Text,
        #[serde(rename = "podIPs")] pod_ips: Vec<Address>,
        conditions: Vec<Condition>,
        container_statuses: Vec<ContainerStatus>,
        init_container_statuses: Vec<ContainerStatus>,
        ephemeral_container_statuses: Vec<ContainerStatus>,
    }
    struct Address { ip: Text, }
    struct Condition { r#type: Text, status: Text, last_transition_time: Option<AnyTime>, }
    struct ContainerStatus {
        name: Text,
        restart_count: i32,
        ready: bool,
        started: bool,
        state: State,
        last_state: State,
        #[serde(rename = "imageID")] image_id: Text,
        #[serde(rename = "containerID")] container_id: Text,
    }
    struct State { running: Option<Run>, waiting: Option<Stop>, terminated: Option<Stop>, }
    struct Run { started_at: Option<AnyTime>, }
    struct Stop {
        reason: Text,
        exit_code: i32,
        started_at: Option<AnyTime>,
        finished_at: Option<AnyTime>,
        #[serde(rename = "containerID")] container_id: Text,
    }
}

/// A pod as it has been read from JSON or from protobuf.
#[derive(Clone, Debug)]
pub(crate) struct PodParts {
    pub metadata: ObjectMeta,
    pub spec: Spec,
    pub status: Status,
}

impl<'de> Deserialize<'de> for PodParts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let PodShape { metadata, spec, status } = PodShape::deserialize(deserializer)?;
        Ok(Self { metadata: metadata.into(), spec, status })
    }
}

impl k8s_openapi::Resource for PodParts {
    const API_VERSION: &'static str = Pod::API_VERSION;
    const GROUP: &'static str = Pod::GROUP;
    const KIND: &'static str = Pod::KIND;
    const VERSION: &'static str = Pod::VERSION;
    const URL_PATH_SEGMENT: &'static str = Pod::URL_PATH_SEGMENT;
    type Scope = NamespaceResourceScope;
}

impl k8s_openapi::Metadata for PodParts {
    type Ty = ObjectMeta;

    fn metadata(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn metadata_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

impl Status {
    /// The primary one first.
    pub fn ips(&self) -> impl Iterator<Item = &str> {
        let only = self.pod_ips.is_empty().then_some(&*self.pod_ip);
        self.pod_ips.iter().map(|it| &*it.ip).chain(only).filter(|ip| !ip.is_empty())
    }

    #[cfg(feature = "runtime")]
    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let usual = self.init_container_statuses.iter().chain(&self.container_statuses);
        usual.chain(&self.ephemeral_container_statuses)
    }
}

impl From<Metadata> for ObjectMeta {
    fn from(shape: Metadata) -> Self {
        let annotations = shape.annotations.filter(|it| it.had_last_applied || !it.kept.is_empty());
        Self {
            name: shape.name,
            generate_name: shape.generate_name,
            namespace: shape.namespace,
            uid: shape.uid,
            resource_version: shape.resource_version,
            generation: shape.generation,
            creation_timestamp: shape.creation_timestamp.map(|time| Time(time.0)),
            deletion_timestamp: shape.deletion_timestamp.map(|time| Time(time.0)),
            deletion_grace_period_seconds: shape.deletion_grace_period_seconds,
            labels: shape.labels,
            annotations: annotations.map(|annotations| annotations.kept),
            owner_references: shape.owner_references.map(Vec::from),
            finalizers: shape.finalizers.map(Vec::from),
            ..Self::default()
        }
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// `None` if a quantity does not parse.
#[derive(Clone, Debug)]
pub(crate) struct Quantities(pub(super) Option<Requests>);

impl Quantities {
    pub fn parse<'a>(quantities: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self(Requests::parse(quantities))
    }
}

impl Default for Quantities {
    fn default() -> Self {
        Self(Some(Requests::default()))
    }
}

impl<'de> Deserialize<'de> for Quantities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quantities = BTreeMap::<Text, Quantity>::deserialize(deserializer)?;
        Ok(Self::parse(quantities.iter().map(|(name, it)| (&**name, &*it.0))))
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Annotations {
    kept: BTreeMap<String, String>,
    had_last_applied: bool,
}

impl<'de> Deserialize<'de> for Annotations {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for Annotations {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of annotations")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(key) = entries.next_key::<String>()? {
            if key == LAST_APPLIED {
                entries.next_value::<IgnoredAny>()?;
                self.had_last_applied = true;
            } else {
                self.kept.insert(key, entries.next_value()?);
            }
        }
        Ok(self)
    }
}
