use k8s_openapi::api::core::v1::Pod;
use kube_client::Api;
use kube_core::params::{DeleteParams, Preconditions};

use super::{
    Executor, Failure, Failures,
    failure::{CONFLICT, FailureLog, NOT_FOUND, TOO_MANY_REQUESTS},
};
use crate::{
    data::meta::ObjectName,
    rules::restarts::{Outcome, Plan},
};

/// Evicts the plan's pods, worst first, and tells the plan how each went. Read
/// [`Plan::report`] afterwards. Needs `create` on `pods/eviction`.
///
/// Each request carries the pod's UID, so a successor of the same name is safe. Whatever the
/// failure, the next pod gets the slot.
///
/// **Build the client with `Config::default_retry` off.** Otherwise kube takes a disruption
/// budget's 429 for throttling, and retries each refused pod for minutes.
///
/// # Errors
/// If a request fails for a reason other than that the pod is gone (404), was replaced (409) or is
/// protected by a budget (429). A pod that two budgets select gives a 500, for one.
pub async fn evict(pods: &Api<Pod>, plan: &mut Plan) -> Result<(), Failures> {
    Executor::default().evict(pods, plan).await
}

impl Executor {
    /// [`evict`], under this field manager.
    ///
    /// # Errors
    /// As for that function.
    pub async fn evict(&self, pods: &Api<Pod>, plan: &mut Plan) -> Result<(), Failures> {
        let (endpoint, mut log) = (self.endpoint(pods), FailureLog::default());
        while let Some(eviction) = plan.next_eviction() {
            let pod: &Pod = eviction.pod();
            let this_pod = Preconditions { uid: pod.metadata.uid.clone(), resource_version: None };
            let options = DeleteParams {
                grace_period_seconds: eviction.grace_period_seconds(),
                preconditions: Some(this_pod),
                ..DeleteParams::default()
            };
            let name = ObjectName::of(pod);
            let reply = endpoint.evict(&name, options).await;
            let reply = reply.map_err(|error| Failure::request("evict", &name, error));
            let accepted =
                log.settle("evict", pod, &[NOT_FOUND, CONFLICT, TOO_MANY_REQUESTS], reply);
            eviction.report(accepted.map_or(Outcome::Failed, |()| Outcome::Evicted));
        }
        log.close()
    }
}
