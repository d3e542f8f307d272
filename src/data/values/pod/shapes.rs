//! The parts of a pod that a `SlimPod` is made from. serde skips whatever these shapes do not name.

use std::{collections::BTreeMap, fmt};

use compact_str::CompactString as Text;
use k8s_openapi::apimachinery::pkg::{
    api::resource::Quantity,
    apis::meta::v1::{OwnerReference, Time},
};
use kube_core::ObjectMeta;
use serde::{
    Deserialize, Deserializer,
    de::{IgnoredAny, MapAccess, Visitor},
};

use super::{
    Container, SlimPod, Termination, is_completing_policy, is_sidecar_policy,
    requests::{Init, Requests},
    sealed::{LocalStorage, Volume},
    slim::{stored_ips, stored_scheduler},
    stored::{Role, StoredContainer},
};
use crate::data::{meta::LAST_APPLIED, time::AnyTime};

/// Declares shapes whose members may each be absent or `null`.
macro_rules! shapes {
    ($(struct $shape:ident { $($(#[$rename:meta])? $member:ident: $type:ty,)* })*) => {$(
        #[derive(Default, Deserialize)]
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
    }
    struct State { running: Option<IgnoredAny>, waiting: Option<Stop>, terminated: Option<Stop>, }
    struct Stop { reason: Text, exit_code: i32, finished_at: Option<AnyTime>, }
}

impl<'de> Deserialize<'de> for SlimPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let PodShape { metadata, spec, status } = PodShape::deserialize(deserializer)?;
        Ok(Self::assemble(metadata.into(), spec, status))
    }
}

impl SlimPod {
    pub(crate) fn assemble(metadata: ObjectMeta, spec: Spec, status: Status) -> Self {
        let holds =
            |kind| status.conditions.iter().find(|it| it.r#type == kind && it.status == "True");
        let only_ip = status.pod_ips.is_empty().then_some(&*status.pod_ip);
        let mut containers = Vec::with_capacity(spec.containers.len() + spec.init_containers.len());
        store(&mut containers, &spec.containers, &status.container_statuses, Role::App);
        store(&mut containers, &spec.init_containers, &status.init_container_statuses, Role::Init);
        Self {
            metadata,
            ips: stored_ips(status.pod_ips.iter().map(|it| &*it.ip).chain(only_ip)),
            nominated_node: (*status.nominated_node_name).into(),
            scheduler: stored_scheduler(&spec.scheduler_name),
            start_time: status.start_time.map(|time| time.0),
            priority: spec.priority,
            grace_period_seconds: spec.termination_grace_period_seconds,
            requests: spec.requests(),
            containers: containers.into(),
            volumes: spec.volumes.iter().filter_map(VolumeSpec::view).map(Into::into).collect(),
            is_ready: holds("Ready").is_some(),
            ready_since: holds("Ready").and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
            is_initialized: holds("Initialized").is_some(),
            uses_host_network: spec.host_network,
            has_resource_claims: !spec.resource_claims.is_empty(),
            runs_to_completion: is_completing_policy(Some(&spec.restart_policy)),
            node: spec.node_name,
            phase: status.phase,
            host_ip: status.host_ip,
        }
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

impl Spec {
    fn requests(&self) -> Option<Requests> {
        let of = |spec: &ContainerSpec| spec.resources.requests.0.clone();
        let init = self
            .init_containers
            .iter()
            .map(|spec| of(spec).map(if spec.is_sidecar() { Init::Sidecar } else { Init::Step }));
        let (pod_level, overhead) = (self.resources.requests.0.clone(), self.overhead.0.clone());
        Requests::of_pod(self.containers.iter().map(of), init, pod_level, overhead)
    }
}

impl ContainerSpec {
    fn is_sidecar(&self) -> bool {
        is_sidecar_policy(Some(&self.restart_policy))
    }
}

impl VolumeSpec {
    fn view(&self) -> Option<Volume<'_>> {
        let medium = self.empty_dir.as_ref().map(|dir| Some(&*dir.medium));
        let storage = LocalStorage::of(self.host_path, medium);
        let claim = self.persistent_volume_claim.as_ref().map(|claim| &*claim.claim_name);
        (storage.is_some() || claim.is_some()).then_some(Volume {
            name: &self.name,
            storage,
            claim,
        })
    }
}

fn store(
    stored: &mut Vec<StoredContainer>,
    specs: &[ContainerSpec],
    statuses: &[ContainerStatus],
    role: Role,
) {
    let role_of = |name: &str| {
        let is_sidecar =
            role == Role::Init && specs.iter().any(|it| it.name == name && it.is_sidecar());
        if is_sidecar { Role::Sidecar } else { role }
    };
    for ContainerStatus { name, restart_count, ready, started, state, last_state, .. } in statuses {
        let spec = specs.iter().find(|spec| spec.name == name);
        let container = Container {
            name,
            image: spec.map_or("", |spec| &spec.image),
            has_status: true,
            restarts: *restart_count,
            is_ready: *ready,
            has_started: *started,
            is_running: state.running.is_some(),
            waiting: state.waiting.as_ref().map(|stop| &*stop.reason),
            terminated: state.terminated.as_ref().map(|stop| (stop.exit_code, &*stop.reason)),
            last_termination: last_state.terminated.as_ref().map(|stop| Termination {
                exit_code: stop.exit_code,
                reason: &stop.reason,
                finished_at: stop.finished_at.map(|time| time.0),
            }),
        };
        stored.push(StoredContainer::new(container, role_of(name)));
    }
    for spec in specs.iter().filter(|spec| statuses.iter().all(|it| it.name != spec.name)) {
        let container = Container::unreported(&spec.name, &spec.image);
        stored.push(StoredContainer::new(container, role_of(&spec.name)));
    }
}

fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    from: D,
) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}

/// `None` if a quantity does not parse.
pub(crate) struct Quantities(Option<Requests>);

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

#[derive(Default)]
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
