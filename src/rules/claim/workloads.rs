//! The rules of Kubernetes' own workload controllers.

use k8s_openapi::{
    api::{
        apps::v1::{
            DaemonSet, DaemonSetSpec, ReplicaSet, ReplicaSetSpec, StatefulSet, StatefulSetSpec,
        },
        batch::v1::{Job, JobSpec},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube_core::Resource;
use serde_json::json;

use super::{Rules, filter::Filter};
use crate::{
    data::{meta::MetaExt, owner::Owner, pod::phase, selector::Selector},
    rules::claimant::OwnerError,
};

const JOB_TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const BUILT_IN_JOB_CONTROLLER: &str = "kubernetes.io/job-controller";

impl Rules<Pod> {
    /// Leaves pods that have succeeded, have failed or are terminating out of plans, as a
    /// ReplicaSet does, so that they do not count as replicas.
    #[must_use]
    pub fn ignore_inactive(self) -> Self {
        let is_inactive = |pod: &Pod| {
            matches!(phase(pod), Some("Succeeded" | "Failed")) || pod.metadata.is_terminating()
        };
        let filter = Filter::reading(is_inactive, |pod| vec![("/status/phase", json!(phase(pod)))]);
        self.with(|settings| settings.ignored.push(filter))
    }
}

/// Each of these fails if the owner's identity is incomplete, or its selector is invalid or empty.
impl Rules<Pod> {
    /// A ReplicaSet's rules. It ignores pods that have succeeded, have failed or are terminating.
    pub fn replica_set(set: &ReplicaSet) -> Result<Self, OwnerError> {
        let rules =
            Self::workload(set, spec::<ReplicaSetSpec>(&set.spec).map(|spec| &spec.selector))?;
        Ok(rules.ignore_inactive())
    }

    /// A DaemonSet's rules. It claims pods in every phase.
    pub fn daemon_set(set: &DaemonSet) -> Result<Self, OwnerError> {
        Self::workload(set, spec::<DaemonSetSpec>(&set.spec).map(|spec| &spec.selector))
    }

    /// A StatefulSet's rules. A pod's name must be the set's name, a hyphen and digits.
    pub fn stateful_set(set: &StatefulSet) -> Result<Self, OwnerError> {
        let rules =
            Self::workload(set, spec::<StatefulSetSpec>(&set.spec).map(|spec| &spec.selector))?;
        let set = rules.owner().clone();
        let is_member = move |pod: &Pod| {
            let name = pod.metadata.name().and_then(|name| name.rsplit_once('-'));
            name.is_some_and(|(parent, ordinal)| parent == set.name() && is_digits(ordinal))
        };
        Ok(rules.with(|settings| settings.required.push(Filter::reading(is_member, |_| vec![]))))
    }

    /// A Job's rules. Adoption adds its tracking finalizer, and release removes it.
    ///
    /// As in Kubernetes, a Job claims nothing once it is complete or has failed, or if its
    /// `spec.managedBy` names another controller: its plans are empty.
    pub fn job(job: &Job) -> Result<Self, OwnerError> {
        let spec = spec::<JobSpec>(&job.spec);
        let rules = Self::workload(job, spec.and_then(|spec| spec.selector.as_ref()))?
            .finalizer(JOB_TRACKING_FINALIZER);
        let manager = spec.and_then(|spec| spec.managed_by.as_deref());
        let is_foreign = manager.is_some_and(|manager| manager != BUILT_IN_JOB_CONTROLLER);
        Ok(if is_foreign || is_finished(job) { rules.ignore(|_| true) } else { rules })
    }

    fn workload<O: Resource<DynamicType = ()> + 'static>(
        owner: &O,
        selector: Option<&LabelSelector>,
    ) -> Result<Self, OwnerError> {
        match selector.map(Selector::try_from).transpose() {
            Ok(selector) => Self::new(owner, &(), selector),
            Err(invalid) => Err(OwnerError::InvalidSelector(Owner::of(owner, &())?, invalid)),
        }
    }
}

/// k8s-openapi makes `spec` optional for some Kubernetes versions and required for others.
fn spec<'a, S>(spec: impl Into<Option<&'a S>>) -> Option<&'a S> {
    spec.into()
}

fn is_finished(job: &Job) -> bool {
    let mut conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.any(|it| matches!(&*it.type_, "Complete" | "Failed") && it.status == "True")
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
