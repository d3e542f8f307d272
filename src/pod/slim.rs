//! [`SlimPod`]: a read-only pod that keeps only the fields that this crate's rules read.

use std::borrow::Cow;

use compact_str::CompactString;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube_core::ObjectMeta;
use serde::{Deserialize, Deserializer};

use super::{
    Container, Termination,
    container::{ByName, Role, StoredContainer},
    parts::{ContainerSpec, ContainerStatus, PodParts, Spec, VolumeSpec},
    requests::{Init, Requests},
    view::{
        DEFAULT_SCHEDULER, PodView, is_sidecar_policy, policy_runs_to_completion,
        sealed::{Details, LocalStorage, Volume},
    },
};
use crate::object::meta::{LAST_APPLIED, inherit_resource, non_empty};

/// A pod in about 3 KB, where a `Pod` takes 30 or more: its metadata, and what [`PodView`] and this
/// crate's rules read. Use it wherever kube takes a `Pod` that you only read.
///
/// ```no_run
/// # use kube::{Api, ResourceExt};
/// use podindex::{SlimPod, pod::PodView};
///
/// # async fn list(client: kube::Client) -> kube::Result<()> {
/// for pod in Api::<SlimPod>::all(client).list(&Default::default()).await? {
///     println!("{} runs on {:?}", pod.name_any(), pod.node_name());
/// }
/// # Ok(()) }
/// ```
///
/// It is decoded straight from the server's reply, and what it does not keep is skipped and never
/// built. Of the metadata, it skips `managedFields` and kubectl's last-applied annotation.
///
/// It cannot be serialized, so that it cannot be written back in place of the whole pod. Patch it,
/// and create pods from a `Pod`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlimPod {
    /// `annotations` is `Some`, though perhaps empty, exactly if the server's pod has annotations.
    metadata: ObjectMeta,
    // In the string fields, an empty string means that the field is absent.
    node: CompactString,
    phase: CompactString,
    host_ip: CompactString,
    /// The pod's IP addresses, separated by commas.
    ips: CompactString,
    nominated_node: Box<str>,
    /// The scheduler's name, or empty for the default scheduler.
    scheduler: Box<str>,
    start_time: Option<Timestamp>,
    ready_since: Option<Timestamp>,
    priority: Option<i32>,
    grace_period_seconds: Option<i64>,
    requests: Option<Requests>,
    containers: Box<[StoredContainer]>,
    volumes: Box<[StoredVolume]>,
    is_ready: bool,
    is_initialized: bool,
    uses_host_network: bool,
    has_resource_claims: bool,
    runs_to_completion: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct StoredVolume {
    name: CompactString,
    storage: Option<LocalStorage>,
    claim: Option<Box<str>>,
}

impl From<Volume<'_>> for StoredVolume {
    fn from(Volume { name, storage, claim }: Volume<'_>) -> Self {
        Self { name: name.into(), storage, claim: claim.map(Box::from) }
    }
}

fn stored_scheduler(name: &str) -> Box<str> {
    if name == DEFAULT_SCHEDULER { Box::default() } else { name.into() }
}

fn stored_ips<'a>(ips: impl Iterator<Item = &'a str>) -> CompactString {
    let mut joined = CompactString::default();
    for ip in ips {
        if !joined.is_empty() {
            joined.push(',');
        }
        joined.push_str(ip);
    }
    joined
}

impl From<&Pod> for SlimPod {
    fn from(pod: &Pod) -> Self {
        let whole = &pod.metadata;
        let annotations = whole.annotations.as_ref().filter(|all| !all.is_empty()).map(|all| {
            let kept = all.iter().filter(|(key, _)| *key != LAST_APPLIED);
            kept.map(|(key, value)| (key.clone(), value.clone())).collect()
        });
        let metadata = ObjectMeta {
            annotations,
            creation_timestamp: whole.creation_timestamp.clone(),
            deletion_grace_period_seconds: whole.deletion_grace_period_seconds,
            deletion_timestamp: whole.deletion_timestamp.clone(),
            finalizers: whole.finalizers.clone(),
            generate_name: whole.generate_name.clone(),
            generation: whole.generation,
            labels: whole.labels.clone(),
            name: whole.name.clone(),
            namespace: whole.namespace.clone(),
            owner_references: whole.owner_references.clone(),
            resource_version: whole.resource_version.clone(),
            uid: whole.uid.clone(),
            ..ObjectMeta::default()
        };

        let app = pod.containers().map(|container| StoredContainer::new(container, Role::App));
        let init = pod.init_containers().map(|container| {
            let role = if pod.is_sidecar(container.name) { Role::Sidecar } else { Role::Init };
            StoredContainer::new(container, role)
        });
        Self {
            metadata,
            node: pod.node_name().unwrap_or_default().into(),
            phase: pod.phase().unwrap_or_default().into(),
            host_ip: pod.host_ip().unwrap_or_default().into(),
            ips: stored_ips(pod.ips()),
            nominated_node: pod.nominated_node().unwrap_or_default().into(),
            scheduler: stored_scheduler(pod.scheduler_name()),
            start_time: pod.start_time(),
            ready_since: pod.ready_since(),
            priority: pod.priority(),
            grace_period_seconds: pod.grace_period_seconds(),
            requests: pod.requests().map(Cow::into_owned),
            containers: app.chain(init).collect(),
            volumes: pod.volumes().map(StoredVolume::from).collect(),
            is_ready: pod.is_ready(),
            is_initialized: pod.is_initialized(),
            uses_host_network: pod.uses_host_network(),
            has_resource_claims: pod.has_resource_claims(),
            runs_to_completion: pod.runs_to_completion(),
        }
    }
}

impl From<Pod> for SlimPod {
    fn from(pod: Pod) -> Self {
        Self::from(&pod)
    }
}

inherit_resource!(SlimPod, Pod, metadata);

impl PodView for SlimPod {
    #[inline]
    fn node_name(&self) -> Option<&str> {
        non_empty(Some(&self.node))
    }

    #[inline]
    fn phase(&self) -> Option<&str> {
        non_empty(Some(&self.phase))
    }

    fn is_ready(&self) -> bool {
        self.is_ready
    }

    fn ips(&self) -> impl Iterator<Item = &str> {
        self.ips.split_terminator(',')
    }

    fn host_ip(&self) -> Option<&str> {
        non_empty(Some(&self.host_ip))
    }

    fn uses_host_network(&self) -> bool {
        self.uses_host_network
    }

    #[inline]
    fn priority(&self) -> Option<i32> {
        self.priority
    }

    fn start_time(&self) -> Option<Timestamp> {
        self.start_time
    }

    fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        self.containers.iter().filter(|stored| stored.role == Role::App).map(StoredContainer::view)
    }

    fn init_containers(&self) -> impl Iterator<Item = Container<'_>> {
        self.containers.iter().filter(|stored| stored.role != Role::App).map(StoredContainer::view)
    }
}

impl Details for SlimPod {
    #[inline]
    fn app_statuses(&self) -> impl Iterator<Item = Container<'_>> {
        let app =
            self.containers.iter().filter(|stored| stored.has_status && stored.role == Role::App);
        app.map(StoredContainer::view)
    }

    #[inline]
    fn init_statuses(&self) -> impl Iterator<Item = Container<'_>> {
        let init =
            self.containers.iter().filter(|stored| stored.has_status && stored.role != Role::App);
        init.map(StoredContainer::view)
    }

    fn is_sidecar(&self, container: &str) -> bool {
        let mut sidecars = self.containers.iter().filter(|stored| stored.role == Role::Sidecar);
        sidecars.any(|sidecar| sidecar.name == container)
    }

    fn ready_since(&self) -> Option<Timestamp> {
        self.ready_since
    }

    fn is_initialized(&self) -> bool {
        self.is_initialized
    }

    #[inline]
    fn volumes(&self) -> impl Iterator<Item = Volume<'_>> {
        self.volumes.iter().map(|StoredVolume { name, storage, claim }| Volume {
            name,
            storage: *storage,
            claim: claim.as_deref(),
        })
    }

    fn has_resource_claims(&self) -> bool {
        self.has_resource_claims
    }

    fn nominated_node(&self) -> Option<&str> {
        non_empty(Some(&self.nominated_node))
    }

    fn scheduler_name(&self) -> &str {
        non_empty(Some(&self.scheduler)).unwrap_or(DEFAULT_SCHEDULER)
    }

    fn runs_to_completion(&self) -> bool {
        self.runs_to_completion
    }

    fn grace_period_seconds(&self) -> Option<i64> {
        self.grace_period_seconds
    }

    fn requests(&self) -> Option<Cow<'_, Requests>> {
        self.requests.as_ref().map(Cow::Borrowed)
    }

    fn as_whole(&self) -> Option<&Pod> {
        None
    }
}

impl<'de> Deserialize<'de> for SlimPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let PodParts { metadata, spec, status } = PodParts::deserialize(deserializer)?;
        let ready = status.condition("Ready", "True");
        let mut containers = Vec::with_capacity(spec.containers.len() + spec.init_containers.len());
        store(&mut containers, &spec.containers, &status.container_statuses, Role::App);
        store(&mut containers, &spec.init_containers, &status.init_container_statuses, Role::Init);
        Ok(Self {
            metadata,
            ips: stored_ips(status.ips()),
            nominated_node: (*status.nominated_node_name).into(),
            scheduler: stored_scheduler(&spec.scheduler_name),
            start_time: status.start_time.map(|time| time.0),
            priority: spec.priority,
            grace_period_seconds: spec.termination_grace_period_seconds,
            requests: spec.requests(),
            containers: containers.into(),
            volumes: spec.volumes.iter().filter_map(VolumeSpec::view).map(Into::into).collect(),
            is_ready: ready.is_some(),
            ready_since: ready.and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)),
            is_initialized: status.condition("Initialized", "True").is_some(),
            uses_host_network: spec.host_network,
            has_resource_claims: !spec.resource_claims.is_empty(),
            runs_to_completion: policy_runs_to_completion(Some(&spec.restart_policy)),
            node: spec.node_name,
            phase: status.phase,
            host_ip: status.host_ip,
        })
    }
}

impl Spec {
    fn requests(&self) -> Option<Requests> {
        let of = |spec: &ContainerSpec| spec.resources.requests.0.clone();
        let init = self
            .init_containers
            .iter()
            .map(|spec| of(spec).map(if is_sidecar(spec) { Init::Sidecar } else { Init::Step }));
        let pod_level = self.resources.requests.0.clone();
        Requests::of_pod(self.containers.iter().map(of), init, pod_level, self.overhead.0.clone())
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

fn is_sidecar(spec: &ContainerSpec) -> bool {
    is_sidecar_policy(Some(&spec.restart_policy))
}

/// Appends one list of containers to `stored`: those that have a status, then the others.
fn store(
    stored: &mut Vec<StoredContainer>,
    specs: &[ContainerSpec],
    statuses: &[ContainerStatus],
    role: Role,
) {
    let specs_by_name = ByName::new(specs.iter().map(|spec| &*spec.name));
    let statuses_by_name = ByName::new(statuses.iter().map(|status| &*status.name));
    let role_of = |spec: Option<&ContainerSpec>| {
        if role == Role::Init && spec.is_some_and(is_sidecar) { Role::Sidecar } else { role }
    };
    for (position, status) in statuses.iter().enumerate() {
        let ContainerStatus { name, restart_count, ready, started, state, last_state, .. } = status;
        let spec = specs_by_name.find(name).map(|position| &specs[position]);
        // Only the first status of a name gets the image, so duplicates cannot multiply its memory.
        let is_first = statuses_by_name.find(name) == Some(position);
        let container = Container {
            name,
            image: spec.filter(|_| is_first).map_or("", |spec| &spec.image),
            has_status: true,
            restarts: *restart_count,
            is_ready: *ready,
            has_started: *started,
            is_running: state.running.is_some(),
            waiting: state.waiting.as_ref().map(|waiting| &*waiting.reason),
            terminated: state.terminated.as_ref().map(|stop| (stop.exit_code, &*stop.reason)),
            last_termination: last_state.terminated.as_ref().map(|stop| Termination {
                exit_code: stop.exit_code,
                reason: &stop.reason,
                finished_at: stop.finished_at.map(|time| time.0),
            }),
        };
        stored.push(StoredContainer::new(container, role_of(spec)));
    }
    for spec in specs.iter().filter(|spec| statuses_by_name.find(&spec.name).is_none()) {
        let container = Container::unreported(&spec.name, &spec.image);
        stored.push(StoredContainer::new(container, role_of(Some(spec))));
    }
}
