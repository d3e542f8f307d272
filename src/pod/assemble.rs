//! From a pod's decoded parts to a `SlimPod`.

use serde::{Deserialize, Deserializer};

use super::{
    Container, SlimPod, Termination,
    by_name::ByName,
    requests::{Init, Requests},
    shapes::{ContainerSpec, ContainerStatus, PodParts, Spec, VolumeSpec},
    slim::{stored_ips, stored_scheduler},
    stored::{Role, StoredContainer},
    view::{
        is_completing_policy, is_sidecar_policy,
        sealed::{LocalStorage, Volume},
    },
};

impl<'de> Deserialize<'de> for SlimPod {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        PodParts::deserialize(deserializer).map(Self::assemble)
    }
}

impl SlimPod {
    pub(crate) fn assemble(PodParts { metadata, spec, status }: PodParts) -> Self {
        let holds =
            |kind| status.conditions.iter().find(|it| it.r#type == kind && it.status == "True");
        let mut containers = Vec::with_capacity(spec.containers.len() + spec.init_containers.len());
        store(&mut containers, &spec.containers, &status.container_statuses, Role::App);
        store(&mut containers, &spec.init_containers, &status.init_container_statuses, Role::Init);
        Self {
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

impl Spec {
    fn requests(&self) -> Option<Requests> {
        let of = |spec: &ContainerSpec| spec.resources.requests.0.clone();
        let init = self
            .init_containers
            .iter()
            .map(|spec| of(spec).map(if spec.is_sidecar() { Init::Sidecar } else { Init::Step }));
        let pod_level = self.resources.requests.0.clone();
        Requests::of_pod(self.containers.iter().map(of), init, pod_level, self.overhead.0.clone())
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
    let specs_by_name = ByName::new(specs.iter().map(|it| &*it.name));
    let statuses_by_name = ByName::new(statuses.iter().map(|it| &*it.name));
    let role_of = |spec: Option<&ContainerSpec>| {
        if role == Role::Init && spec.is_some_and(ContainerSpec::is_sidecar) {
            Role::Sidecar
        } else {
            role
        }
    };
    for (position, status) in statuses.iter().enumerate() {
        let ContainerStatus { name, restart_count, ready, started, state, last_state, .. } = status;
        let spec = specs_by_name.find(name).map(|position| &specs[position]);
        // Only once, or many statuses of one name would each take a copy of it.
        let is_first = statuses_by_name.find(name) == Some(position);
        let container = Container {
            name,
            image: spec.filter(|_| is_first).map_or("", |spec| &spec.image),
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
        stored.push(StoredContainer::new(container, role_of(spec)));
    }
    for spec in specs.iter().filter(|spec| statuses_by_name.find(&spec.name).is_none()) {
        let container = Container::unreported(&spec.name, &spec.image);
        stored.push(StoredContainer::new(container, role_of(Some(spec))));
    }
}
