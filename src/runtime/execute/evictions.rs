use k8s_openapi::api::core::v1::Pod;
use kube_client::Api;
use kube_core::{
    params::{DeleteParams, Preconditions},
    subresource::EvictParams,
};

use super::{
    Failures,
    endpoint::Endpoint,
    failure::{CONFLICT, Ledger, NOT_FOUND, TOO_MANY_REQUESTS},
};
use crate::rules::restarts::{Outcome, Plan};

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
    let (endpoint, mut ledger) = (Endpoint::of(pods), Ledger::default());
    while let Some(eviction) = plan.next_eviction() {
        let pod: &Pod = eviction.pod();
        let preconditions = Preconditions { uid: pod.metadata.uid.clone(), resource_version: None };
        let options = DeleteParams {
            grace_period_seconds: eviction.grace_period_seconds(),
            preconditions: Some(preconditions),
            ..DeleteParams::default()
        };
        let params = EvictParams { delete_options: Some(options), ..EvictParams::default() };
        let reply = endpoint.evict(pod, &params).await;
        let accepted =
            ledger.settle("evict", pod, &[NOT_FOUND, CONFLICT, TOO_MANY_REQUESTS], reply);
        eviction.report(accepted.map_or(Outcome::Failed, |()| Outcome::Evicted));
    }
    ledger.close()
}
