//! serde structs for only the parts of a pod that `SlimPod` and the agent read.

use std::collections::BTreeMap;

use compact_str::CompactString as Text;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::api::resource::Quantity};
use kube_core::ObjectMeta;
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::requests::Requests;
use crate::object::{
    meta::{inherit_resource, or_default},
    slim_meta::slim_meta,
    time::AnyTime,
};

/// Declares structs in which a missing or `null` field gets its default value.
macro_rules! parts {
    ($(struct $name:ident { $($(#[$rename:meta])? $member:ident: $type:ty,)* })*) => {$(
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default, rename_all = "camelCase")]
        pub(crate) struct $name {
            $($(#[$rename])? #[serde(deserialize_with = "or_default")] pub $member: $type,)*
        }
    )*};
}

parts! {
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

/// A partly decoded pod. It can be watched in place of a `Pod`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct PodParts {
    #[serde(deserialize_with = "slim_meta")]
    pub metadata: ObjectMeta,
    #[serde(deserialize_with = "or_default")]
    pub spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: Status,
}

inherit_resource!(PodParts, Pod, metadata);

impl Status {
    /// The pod's IP addresses, the primary one first.
    pub fn ips(&self) -> impl Iterator<Item = &str> {
        let only = self.pod_ips.is_empty().then_some(&*self.pod_ip);
        self.pod_ips.iter().map(|address| &*address.ip).chain(only).filter(|ip| !ip.is_empty())
    }

    /// Returns the condition of type `kind`, if it has this `status`.
    pub fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.conditions.iter().find(|found| found.r#type == kind && found.status == status)
    }

    pub fn containers(&self) -> impl Iterator<Item = &ContainerStatus> {
        let usual = self.init_container_statuses.iter().chain(&self.container_statuses);
        usual.chain(&self.ephemeral_container_statuses)
    }
}

/// A map of resource quantities, such as `requests`. It holds `None` if a quantity is invalid.
#[derive(Clone, Debug)]
pub(crate) struct Quantities(pub(super) Option<Requests>);

impl Default for Quantities {
    fn default() -> Self {
        Self(Some(Requests::default()))
    }
}

impl<'de> Deserialize<'de> for Quantities {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let quantities = BTreeMap::<Text, Quantity>::deserialize(deserializer)?;
        Ok(Self(Requests::parse(quantities.iter().map(|(name, quantity)| (&**name, &*quantity.0)))))
    }
}
