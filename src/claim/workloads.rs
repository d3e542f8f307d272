//! The claim rules of Kubernetes' ReplicaSet, DaemonSet, StatefulSet and Job controllers.

use k8s_openapi::{
    api::{
        apps::v1::{
            DaemonSet, DaemonSetSpec, ReplicaSet, ReplicaSetSpec, StatefulSet, StatefulSetSpec,
        },
        batch::v1::{Job, JobSpec},
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube_core::Resource;
use serde_json::json;

use super::{Rules, claimant::OwnerError, rules::Filter};
use crate::{
    object::{MetaExt, Owner, meta::optional},
    pod::{PodView, view::is_finished},
    selector::Selector,
};

const JOB_TRACKING_FINALIZER: &str = "batch.kubernetes.io/job-tracking";
const BUILT_IN_JOB_CONTROLLER: &str = "kubernetes.io/job-controller";

/// A `ReplicaSet`, `DaemonSet`, `StatefulSet` or `Job`, for [`Rules::of_workload`].
pub trait Workload: sealed::Claims {}

#[expect(unnameable_types, reason = "these four are all that there are")]
mod sealed {
    pub trait Claims {
        fn rules<P: super::PodView>(&self) -> Result<super::Rules<P>, super::OwnerError>;
    }
}

impl<P: PodView> Rules<P> {
    /// The rules by which Kubernetes' own controller claims whole or slim pods for `workload`.
    ///
    /// | Kind | Beyond its selector |
    /// |---|---|
    /// | ReplicaSet | It [ignores inactive pods](Self::ignore_inactive). |
    /// | DaemonSet | It claims pods in every phase. |
    /// | StatefulSet | A pod's name must be the set's name, a hyphen and digits. |
    /// | Job | Adoption adds its tracking finalizer, and release removes it. Its plans are empty once it is complete or has failed, or if `spec.managedBy` names another controller. |
    ///
    /// # Errors
    /// If the workload's identity is incomplete, or its selector is absent, invalid or empty.
    pub fn of_workload(workload: &impl Workload) -> Result<Self, OwnerError> {
        workload.rules()
    }

    /// Leaves pods that have succeeded, have failed or are terminating out of plans, as a
    /// ReplicaSet does, so that they do not count as replicas.
    #[must_use]
    pub fn ignore_inactive(self) -> Self {
        let is_inactive = |pod: &P| is_finished(pod) || pod.meta().is_terminating();
        let filter =
            Filter::reading(is_inactive, |pod| vec![("/status/phase", json!(pod.phase()))]);
        self.with(|settings| {
            settings.ignored.push(filter);
            settings.finished = Some(|pod| is_finished(pod));
        })
    }

    fn selecting<O: Resource<DynamicType = ()> + 'static>(
        owner: &O,
        selector: Option<&LabelSelector>,
    ) -> Result<Self, OwnerError> {
        match selector.map(Selector::try_from) {
            Some(Ok(selector)) => Self::new(owner, &(), selector),
            Some(Err(invalid)) => Err(OwnerError::InvalidSelector(Owner::of(owner, &())?, invalid)),
            None => Err(OwnerError::NoSelector(Owner::of(owner, &())?)),
        }
    }
}

impl Workload for ReplicaSet {}
impl Workload for DaemonSet {}
impl Workload for StatefulSet {}
impl Workload for Job {}

impl sealed::Claims for ReplicaSet {
    fn rules<P: PodView>(&self) -> Result<Rules<P>, OwnerError> {
        let selector = optional::<ReplicaSetSpec>(&self.spec).map(|spec| &spec.selector);
        Ok(Rules::selecting(self, selector)?.ignore_inactive())
    }
}

impl sealed::Claims for DaemonSet {
    fn rules<P: PodView>(&self) -> Result<Rules<P>, OwnerError> {
        Rules::selecting(self, optional::<DaemonSetSpec>(&self.spec).map(|spec| &spec.selector))
    }
}

impl sealed::Claims for StatefulSet {
    fn rules<P: PodView>(&self) -> Result<Rules<P>, OwnerError> {
        let selector = optional::<StatefulSetSpec>(&self.spec).map(|spec| &spec.selector);
        let rules = Rules::selecting(self, selector)?;
        let set = rules.owner().clone();
        let is_member = move |pod: &P| {
            let name = pod.meta().name().and_then(|name| name.rsplit_once('-'));
            name.is_some_and(|(parent, ordinal)| parent == set.name() && is_digits(ordinal))
        };
        Ok(rules.with(|settings| settings.required.push(Filter::reading(is_member, |_| vec![]))))
    }
}

impl sealed::Claims for Job {
    fn rules<P: PodView>(&self) -> Result<Rules<P>, OwnerError> {
        let spec = optional::<JobSpec>(&self.spec);
        let rules = Rules::selecting(self, spec.and_then(|spec| spec.selector.as_ref()))?
            .finalizer(JOB_TRACKING_FINALIZER);
        let manager = spec.and_then(|spec| spec.managed_by.as_deref());
        let is_foreign = manager.is_some_and(|manager| manager != BUILT_IN_JOB_CONTROLLER);
        Ok(if is_foreign || has_finished(self) { rules.ignore(|_| true) } else { rules })
    }
}

fn has_finished(job: &Job) -> bool {
    let conditions = job.status.iter().flat_map(|status| &status.conditions).flatten();
    let mut true_ones = conditions.filter(|condition| condition.status == "True");
    true_ones.any(|condition| matches!(&*condition.type_, "Complete" | "Failed"))
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
