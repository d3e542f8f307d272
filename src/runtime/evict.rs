//! Evicts the pods of a restart plan, and reads the objects that plans and drain verdicts need.

use std::{mem, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{
        apps::v1::{DaemonSet, ReplicaSet, StatefulSet},
        batch::v1::Job,
        core::v1::{Namespace, Node, PersistentVolumeClaim, Pod, ReplicationController},
        policy::v1::PodDisruptionBudget,
        scheduling::v1::PriorityClass,
    },
    jiff::Timestamp,
};
use kube_client::{Api, Client};
use kube_core::params::{DeleteParams, Preconditions};
use kube_runtime::watcher::Config;

use crate::{
    index::Objects,
    object::ObjectName,
    pod::PodView,
    related::{Kind, Related, RelatedObject},
    restarts::{Outcome, Plan, Planner},
    runtime::{
        error::{Error, FailureLog, Failures, RequestError},
        protocol::{Decoded, Decoder, Refusal, Watchable, describe, refusal},
        requests::{Endpoint, KindApi, concurrently},
        retry::Backoff,
    },
};

/// The backoff for a throttled eviction. `Retry-After` can raise a wait, up to the longest.
const BACKOFF: Backoff =
    Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(60) };
const RETRIES: u32 = 3;

/// Evicts the plan's pods, most restarts first, and records each outcome in [`Plan::report`]. Needs
/// `create` on `pods/eviction`. With `list` on pods too, a refusal by a budget or a webhook is
/// reported as `Gone` or `Replaced` if the planned pod no longer exists.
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
/// The call bypasses the client's own retries, so it always ends. A request gets 40 seconds, and a
/// throttled one is sent up to four times, with waits of at most a minute. If one gets no answer
/// or is still throttled, the call stops, and the remaining pods stay in the plan.
///
/// # Errors
/// If an eviction ends other than as evicted, gone, replaced or refused by a budget. A pod that two
/// budgets select cannot be evicted at all, which is such an error.
pub async fn evict<P: PodView>(pods: &Api<Pod>, plan: &mut Plan<P>) -> Result<(), Failures> {
    let endpoint = Endpoint::new::<Pod>(pods.clone().into_client(), (), "podindex");
    let mut log = FailureLog::default();
    while let Some(eviction) = plan.next_eviction() {
        let pod = ObjectName::of(&**eviction.pod());
        let uid = eviction.pod().meta().uid.clone();
        let options = DeleteParams {
            grace_period_seconds: eviction.grace_period_seconds(),
            preconditions: Some(Preconditions { uid, resource_version: None }),
            ..DeleteParams::default()
        };
        let reply = send_with_retries(&endpoint, &pod, &options).await;
        let mut outcome = outcome(&reply);
        // The server runs admission and checks budgets before the UID, so those may have refused to
        // evict another pod of this name, or one that is gone.
        if matches!(outcome, Outcome::Budget | Outcome::Failed) {
            match endpoint.api.metadata_by_name(&pod).await {
                Ok(None) => outcome = Outcome::Gone,
                Ok(Some(now)) if now.uid != eviction.pod().meta().uid => {
                    outcome = Outcome::Replaced
                }
                Ok(Some(_)) => {}
                Err(error) => {
                    tracing::warn!("cannot tell whether {pod} was replaced: {}", describe(&error))
                }
            }
        }
        eviction.report(outcome);
        let is_unanswered =
            outcome == Outcome::Unknown && !matches!(reply, Err(kube_client::Error::Api(_)));
        match (reply, outcome) {
            (Err(error), Outcome::Failed | Outcome::Throttled | Outcome::Unknown) => {
                log.fail(Error::request("evict", &pod, error));
            }
            _ => tracing::info!(action = "evict", object = %pod, "{outcome}"),
        }
        if is_unanswered || outcome == Outcome::Throttled {
            break;
        }
    }
    log.close()
}

/// Sends an eviction, and retries it up to `RETRIES` times while the server throttles it.
async fn send_with_retries(
    endpoint: &Endpoint,
    pod: &ObjectName,
    options: &DeleteParams,
) -> kube_client::Result<()> {
    for attempt in 0..RETRIES {
        let reply = endpoint.evict(pod, options).await;
        let (Outcome::Throttled, Err(kube_client::Error::Api(status))) = (outcome(&reply), &reply)
        else {
            return reply;
        };
        let asked = status.details.as_ref().map_or(0, |details| details.retry_after_seconds);
        let wait = Duration::from_secs(asked.into()).clamp(BACKOFF.wait(attempt), BACKOFF.longest);
        tokio::time::sleep(wait).await;
    }
    endpoint.evict(pod, options).await
}

fn outcome(reply: &kube_client::Result<()>) -> Outcome {
    let Err(error) = reply else { return Outcome::Evicted };
    match refusal(error) {
        None => Outcome::Unknown,
        Some(Refusal::NotFound | Refusal::NamespaceTerminating) => Outcome::Gone,
        Some(Refusal::Conflict) => Outcome::Replaced,
        Some(Refusal::Budget) => Outcome::Budget,
        Some(Refusal::Throttled) => Outcome::Throttled,
        Some(_) => Outcome::Failed,
    }
}

/// Lists each of `kinds` in all namespaces, a page at a time, and keeps only what the rules read.
/// Needs `list` on each.
///
/// ```no_run
/// # use podindex::{drain::Options, runtime::{Error, read_related}};
/// # async fn read(client: kube::Client) -> Result<(), Error> {
/// let related = read_related(&client, Options::default().needs()).await?;
/// # Ok(()) }
/// ```
///
/// # Errors
/// If a list fails or an object does not decode, since a rule must not take the object for absent.
pub async fn read_related(
    client: &Client,
    kinds: impl IntoIterator<Item = Kind>,
) -> Result<Related, Error> {
    let mut related = Related::new();
    for kind in Vec::from_iter(kinds) {
        related = match kind {
            Kind::Node => add_kind::<Node>(client, related).await,
            Kind::Namespace => add_kind::<Namespace>(client, related).await,
            Kind::PodDisruptionBudget => add_kind::<PodDisruptionBudget>(client, related).await,
            Kind::PersistentVolumeClaim => add_kind::<PersistentVolumeClaim>(client, related).await,
            Kind::PriorityClass => add_kind::<PriorityClass>(client, related).await,
            Kind::ReplicaSet => add_kind::<ReplicaSet>(client, related).await,
            Kind::ReplicationController => add_kind::<ReplicationController>(client, related).await,
            Kind::StatefulSet => add_kind::<StatefulSet>(client, related).await,
            Kind::DaemonSet => add_kind::<DaemonSet>(client, related).await,
            Kind::Job => add_kind::<Job>(client, related).await,
            Kind::Pod => add_kind::<Pod>(client, related).await,
        }?;
    }
    Ok(related)
}

/// Reads what the planner's policy [needs](crate::restarts::Policy::needs),
/// and plans over `pods` as the descheduler would. Needs `list` on those kinds.
///
/// For `nodeFit` over slim pods, the few pods that pass every other test are read whole. Such a pod
/// is spared if it has gone or does not decode.
///
/// # Errors
/// As for [`read_related`].
pub async fn plan_restarts<P: PodView>(
    client: &Client,
    planner: &Planner<'_, P>,
    pods: &Objects<P>,
    now: Timestamp,
) -> Result<Plan<P>, Error> {
    let mut kinds = planner.policy().needs();
    kinds.remove(&Kind::Pod);
    let related = read_related(client, kinds).await?;
    let (plan, lacking) = planner.plan_sparing(&related, pods, now)?;
    if lacking.is_empty() {
        return Ok(plan);
    }
    let server = KindApi::new::<Pod>(client.clone(), ());
    let decoder = Decoder::<Pod>::new();
    let reads = lacking.iter().map(|pod| server.read(pod, None, &decoder)).collect();
    let mut whole = Vec::new();
    for (name, reply) in lacking.iter().zip(concurrently(reads).await) {
        let read = reply.map_err(|error| Error::request("read", name, error))?;
        match read.and_then(Decoded::into_result) {
            Some(Ok(pod)) => whole.push(Arc::unwrap_or_clone(pod)),
            Some(Err(bad)) => tracing::warn!("{}", Error::from(bad)),
            None => {}
        }
    }
    Ok(planner.plan_sparing(&related.with(whole), pods, now)?.0)
}

/// Lists all objects of kind `K` into `related`. A kind that is not served counts as empty.
async fn add_kind<K: Watchable<DynamicType = ()> + RelatedObject>(
    client: &Client,
    related: Related,
) -> Result<Related, Error> {
    let mut related = Ok(related.with::<K>([]));
    let add = |object: Decoded<K>| {
        // After an object fails to decode, the rest of the list is ignored.
        if let (Ok(gathered), Some(object)) = (&mut related, object.into_result()) {
            related = object.map(|object| mem::take(gathered).with([Arc::unwrap_or_clone(object)]));
        }
    };
    let server = KindApi::new::<K>(client.clone(), ());
    let listed = server.list(None, Config::default(), &Decoder::new(), add).await;
    let action = format!("list the objects of kind {}", K::KIND).into();
    let fail = |error| RequestError { action: Some(action), ..RequestError::new(error) };
    listed.map_err(|error| Error::Failed(fail(error)))?;
    Ok(related?)
}
