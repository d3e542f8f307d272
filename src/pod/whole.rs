//! Implements [`PodView`] for k8s-openapi's `Pod`.

use std::borrow::Cow;

use k8s_openapi::{
    api::core::v1::{self as core, ContainerStatus, Pod, ResourceRequirements},
    jiff::Timestamp,
};

use super::{
    Container, Termination,
    requests::{Init, Requests},
    view::{
        DEFAULT_SCHEDULER, PodView, is_sidecar_policy, policy_runs_to_completion,
        sealed::{Details, LocalStorage, Volume},
    },
};
use crate::object::meta::non_empty;

impl PodView for Pod {
    #[inline]
    fn node_name(&self) -> Option<&str> {
        non_empty(self.spec.as_ref()?.node_name.as_deref())
    }

    #[inline]
    fn phase(&self) -> Option<&str> {
        non_empty(self.status.as_ref()?.phase.as_deref())
    }

    fn is_ready(&self) -> bool {
        true_condition(self, "Ready").is_some()
    }

    fn ips(&self) -> impl Iterator<Item = &str> {
        let status = self.status.as_ref();
        let listed = list(status.map(|status| &status.pod_ips));
        let only = status.and_then(|status| status.pod_ip.as_deref()).filter(|_| listed.is_empty());
        listed.iter().map(|address| &*address.ip).chain(only).filter(|ip| !ip.is_empty())
    }

    fn host_ip(&self) -> Option<&str> {
        non_empty(self.status.as_ref()?.host_ip.as_deref())
    }

    fn uses_host_network(&self) -> bool {
        self.spec.as_ref().is_some_and(|spec| spec.host_network == Some(true))
    }

    #[inline]
    fn priority(&self) -> Option<i32> {
        self.spec.as_ref()?.priority
    }

    fn start_time(&self) -> Option<Timestamp> {
        Some(self.status.as_ref()?.start_time.as_ref()?.0)
    }

    fn containers(&self) -> impl Iterator<Item = Container<'_>> {
        containers(app_specs(self), app_statuses(self))
    }

    fn init_containers(&self) -> impl Iterator<Item = Container<'_>> {
        containers(init_specs(self), init_statuses(self))
    }
}

impl Details for Pod {
    #[inline]
    fn app_statuses(&self) -> impl Iterator<Item = Container<'_>> {
        app_statuses(self).iter().map(container)
    }

    #[inline]
    fn init_statuses(&self) -> impl Iterator<Item = Container<'_>> {
        init_statuses(self).iter().map(container)
    }

    fn is_sidecar(&self, container: &str) -> bool {
        let mut named = init_specs(self).iter().filter(|spec| spec.name == container);
        named.any(|spec| is_sidecar_policy(spec.restart_policy.as_deref()))
    }

    fn ready_since(&self) -> Option<Timestamp> {
        Some(true_condition(self, "Ready")?.last_transition_time.as_ref()?.0)
    }

    fn is_initialized(&self) -> bool {
        true_condition(self, "Initialized").is_some()
    }

    #[inline]
    fn volumes(&self) -> impl Iterator<Item = Volume<'_>> {
        let volumes = list(self.spec.as_ref().map(|spec| &spec.volumes)).iter().map(|volume| {
            let medium = volume.empty_dir.as_ref().map(|dir| dir.medium.as_deref());
            Volume {
                name: &volume.name,
                storage: LocalStorage::of(volume.host_path.as_ref(), medium),
                claim: volume.persistent_volume_claim.as_ref().map(|source| &*source.claim_name),
            }
        });
        volumes.filter(|volume| volume.storage.is_some() || volume.claim.is_some())
    }

    fn has_resource_claims(&self) -> bool {
        !list(self.spec.as_ref().map(|spec| &spec.resource_claims)).is_empty()
    }

    fn nominated_node(&self) -> Option<&str> {
        non_empty(self.status.as_ref()?.nominated_node_name.as_deref())
    }

    fn scheduler_name(&self) -> &str {
        let name = self.spec.as_ref().and_then(|spec| spec.scheduler_name.as_deref());
        non_empty(name).unwrap_or(DEFAULT_SCHEDULER)
    }

    fn runs_to_completion(&self) -> bool {
        policy_runs_to_completion(
            self.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref()),
        )
    }

    fn grace_period_seconds(&self) -> Option<i64> {
        self.spec.as_ref()?.termination_grace_period_seconds
    }

    fn requests(&self) -> Option<Cow<'_, Requests>> {
        let of = |resources: Option<&ResourceRequirements>| {
            Requests::of_map(resources.and_then(|resources| resources.requests.as_ref()))
        };
        let init = init_specs(self).iter().map(|spec| {
            let is_sidecar = is_sidecar_policy(spec.restart_policy.as_deref());
            of(spec.resources.as_ref()).map(if is_sidecar { Init::Sidecar } else { Init::Step })
        });
        let app = app_specs(self).iter().map(|spec| of(spec.resources.as_ref()));
        let spec = self.spec.as_ref();
        let overhead = Requests::of_map(spec.and_then(|spec| spec.overhead.as_ref()));
        Requests::of_pod(app, init, of(spec.and_then(|spec| spec.resources.as_ref())), overhead)
            .map(Cow::Owned)
    }

    fn as_whole(&self) -> Option<&Pod> {
        Some(self)
    }
}

fn list<T>(field: Option<&Option<Vec<T>>>) -> &[T] {
    field.and_then(Option::as_deref).unwrap_or_default()
}

fn app_specs(pod: &Pod) -> &[core::Container] {
    pod.spec.as_ref().map_or(&[], |spec| &spec.containers)
}

fn init_specs(pod: &Pod) -> &[core::Container] {
    list(pod.spec.as_ref().map(|spec| &spec.init_containers))
}

#[inline]
fn app_statuses(pod: &Pod) -> &[ContainerStatus] {
    list(pod.status.as_ref().map(|status| &status.container_statuses))
}

#[inline]
fn init_statuses(pod: &Pod) -> &[ContainerStatus] {
    list(pod.status.as_ref().map(|status| &status.init_container_statuses))
}

/// Pairs statuses with specs: first the containers that have a status, then the others.
fn containers<'a>(
    specs: &'a [core::Container],
    statuses: &'a [ContainerStatus],
) -> impl Iterator<Item = Container<'a>> {
    let reported = statuses.iter().enumerate().map(|(position, status)| {
        // As in a slim pod, only the first status of a name has the image.
        let is_first = statuses[..position].iter().all(|earlier| earlier.name != status.name);
        let spec = specs.iter().find(|spec| is_first && spec.name == status.name);
        Container { image: spec.map_or("", image), ..container(status) }
    });
    let lacking =
        specs.iter().filter(|spec| statuses.iter().all(|status| status.name != spec.name));
    reported.chain(lacking.map(|spec| Container::unreported(&spec.name, image(spec))))
}

fn image(spec: &core::Container) -> &str {
    spec.image.as_deref().unwrap_or_default()
}

#[inline]
fn container(status: &ContainerStatus) -> Container<'_> {
    let state = status.state.as_ref();
    let waiting = state.and_then(|state| state.waiting.as_ref());
    let exit = state.and_then(|state| state.terminated.as_ref());
    let last_exit = status.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    Container {
        name: &status.name,
        image: "",
        has_status: true,
        restarts: status.restart_count,
        is_ready: status.ready,
        has_started: status.started == Some(true),
        is_running: state.is_some_and(|state| state.running.is_some()),
        waiting: waiting.map(|waiting| waiting.reason.as_deref().unwrap_or_default()),
        terminated: exit.map(|exit| (exit.exit_code, exit.reason.as_deref().unwrap_or_default())),
        last_termination: last_exit.map(|exit| Termination {
            exit_code: exit.exit_code,
            reason: exit.reason.as_deref().unwrap_or_default(),
            finished_at: exit.finished_at.as_ref().map(|time| time.0),
        }),
    }
}

fn true_condition<'a>(
    pod: &'a Pod,
    kind: &str,
) -> Option<&'a k8s_openapi::api::core::v1::PodCondition> {
    let conditions = list(pod.status.as_ref().map(|status| &status.conditions));
    conditions.iter().find(|condition| condition.type_ == kind && condition.status == "True")
}
