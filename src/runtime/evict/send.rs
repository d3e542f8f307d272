use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube_client::Api;
use kube_core::{
    ObjectMeta,
    params::{DeleteParams, Preconditions},
};

use crate::{
    object::ObjectName,
    pod::PodView,
    restarts::{Outcome, Plan},
    runtime::{
        error::{Error, FailureLog, Failures},
        protocol::{
            decode::{Bare, Decoder},
            reply::{Refusal, describe, is_timeout, refusal},
        },
        requests::endpoint::Endpoint,
        retry::Backoff,
    },
};

/// The backoff for a throttled eviction. `Retry-After` can raise a wait, up to the longest.
const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
const RETRIES: u32 = 3;

pub(super) const FIELD_MANAGER: &str = "podindex";

/// Evicts the plan's pods, worst first, and tells the plan how each went. Read
/// [`Plan::report`] afterwards. Needs `create` on `pods/eviction`. With `list` on pods, it
/// tells a budget's refusal of the pod from that of a successor.
///
/// ```
/// # use k8s_openapi::jiff::Timestamp;
/// # use podindex::{SlimPod, index::Objects, restarts::{Planner, Policy}, runtime::{evict, plan_restarts}};
/// # async fn cycle(client: kube::Client, policy: &Policy, pods: &Objects<SlimPod>) -> anyhow::Result<()> {
/// let mut plan = plan_restarts(&client, &Planner::with_policy(policy), pods, Timestamp::now()).await?;
/// evict(&kube::Api::all(client), &mut plan).await?;
/// # Ok(()) }
/// ```
///
/// Each request carries the pod's UID, so a newer pod of the same name is never evicted. A definite
/// refusal frees the pod's place under the policy's limits for the next pod. An
/// [unknown](Outcome::Unknown) outcome uses it up, so the limits hold even when replies are lost.
///
/// It bypasses the client's own retries, so it always ends. A request gets 40 seconds, and a
/// throttled one is sent up to four times, with waits of at most a minute. If the server does not
/// answer or is still too busy, this stops, and the remaining pods stay in the plan for another call.
///
/// # Errors
/// If an eviction ends other than as evicted, gone, replaced or refused by a budget, as it does for
/// a pod that two budgets select.
pub async fn evict<P: PodView>(pods: &Api<Pod>, plan: &mut Plan<P>) -> Result<(), Failures> {
    let endpoint = Endpoint::new::<Pod>(pods.clone().into_client(), (), &FIELD_MANAGER.into());
    let mut log = FailureLog::default();
    while let Some(eviction) = plan.next_eviction() {
        let pod = ObjectName::of(&**eviction.pod());
        let uid = eviction.pod().meta().uid.clone();
        let options = DeleteParams {
            grace_period_seconds: eviction.grace_period_seconds(),
            preconditions: Some(Preconditions { uid, resource_version: None }),
            ..DeleteParams::default()
        };
        let reply = send_patiently(&endpoint, &pod, &options).await;
        let mut outcome = outcome(&reply);
        // The server checks the budget before the UID, so the refusal may be about another pod.
        if outcome == Outcome::Budget && is_replaced(&endpoint, &pod, eviction.pod().meta()).await {
            outcome = Outcome::Replaced;
        }
        eviction.report(outcome);
        let is_overloaded = outcome == Outcome::Throttled || reply.as_ref().is_err_and(is_timeout);
        match (reply, outcome) {
            (Err(error), Outcome::Failed | Outcome::Throttled | Outcome::Unknown) => {
                log.fail(Error::request("evict", &pod, error));
            }
            _ => tracing::info!(action = "evict", object = %pod, "{outcome}"),
        }
        if is_overloaded {
            break;
        }
    }
    log.close()
}

/// Sends an eviction, and retries it while the server throttles it.
async fn send_patiently(
    endpoint: &Endpoint,
    pod: &ObjectName,
    options: &DeleteParams,
) -> kube_client::Result<()> {
    let mut waits = (0..RETRIES).map(|earlier| BACKOFF.wait(earlier));
    loop {
        let reply = endpoint.evict(pod, options).await;
        let (Err(kube_client::Error::Api(status)), Outcome::Throttled, Some(least)) =
            (&reply, outcome(&reply), waits.next())
        else {
            return reply;
        };
        let asked = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        tokio::time::sleep(Duration::from_secs(asked.into()).clamp(least, BACKOFF.longest)).await;
    }
}

async fn is_replaced(endpoint: &Endpoint, name: &ObjectName, pod: &ObjectMeta) -> bool {
    let current = endpoint.read(name, None, &Decoder::<Bare>::new()).await;
    let warn =
        |error: &_| tracing::warn!("cannot tell whether {name} was replaced: {}", describe(error));
    current.inspect_err(warn).ok().flatten().is_some_and(|current| current.meta().uid != pod.uid)
}

fn outcome(reply: &kube_client::Result<()>) -> Outcome {
    let Err(error) = reply else { return Outcome::Evicted };
    match refusal(error) {
        None => Outcome::Unknown,
        Some(Refusal::Gone | Refusal::NamespaceTerminating) => Outcome::Gone,
        Some(Refusal::Conflict) => Outcome::Replaced,
        Some(Refusal::Budget) => Outcome::Budget,
        Some(Refusal::Throttled) => Outcome::Throttled,
        Some(_) => Outcome::Failed,
    }
}
