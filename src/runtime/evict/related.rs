//! Reading the objects other than pods that a rule needs.

use std::{mem, sync::Arc};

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
use kube_client::Client;
use kube_runtime::watcher::Config;

use super::send::FIELD_MANAGER;
use crate::{
    index::Objects,
    pod::PodView,
    related::{Kind, Related, RelatedObject},
    restarts::{Plan, Planner},
    runtime::{
        error::{Error, RequestError},
        protocol::decode::{Decoded, Decoder, Watchable},
        requests::{concurrently::concurrently, endpoint::Endpoint},
    },
};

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
            Kind::Node => add::<Node>(client, related).await,
            Kind::Namespace => add::<Namespace>(client, related).await,
            Kind::PodDisruptionBudget => add::<PodDisruptionBudget>(client, related).await,
            Kind::PersistentVolumeClaim => add::<PersistentVolumeClaim>(client, related).await,
            Kind::PriorityClass => add::<PriorityClass>(client, related).await,
            Kind::ReplicaSet => add::<ReplicaSet>(client, related).await,
            Kind::ReplicationController => add::<ReplicationController>(client, related).await,
            Kind::StatefulSet => add::<StatefulSet>(client, related).await,
            Kind::DaemonSet => add::<DaemonSet>(client, related).await,
            Kind::Job => add::<Job>(client, related).await,
            Kind::Pod => add::<Pod>(client, related).await,
        }?;
    }
    Ok(related)
}

/// Reads what the planner's policy [needs](crate::restarts::Policy::needs),
/// and plans over `pods` as the descheduler would. Needs `list` on those kinds.
///
/// For `nodeFit` over slim pods it also reads, whole, the few that pass every other test. One of
/// those that has gone or does not decode is spared.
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
    let server = reader::<Pod>(client);
    let decoder = Decoder::<Pod>::new();
    let mut reads = Vec::new();
    let mut whole = Vec::new();
    for pod in &lacking {
        reads.push(server.read(pod, None, &decoder));
    }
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

/// Lists all objects of kind `K`, and adds them to `related`.
async fn add<K: Watchable<DynamicType = ()> + RelatedObject>(
    client: &Client,
    related: Related,
) -> Result<Related, Error> {
    let mut related = Ok(related.with::<K>([]));
    let add = |object: Decoded<K>| {
        // After an object fails to decode, the rest of the list is ignored.
        if let (Ok(gathered), Some(object)) = (&mut related, object.into_result()) {
            related = object.map(|it| mem::take(gathered).with([Arc::unwrap_or_clone(it)]));
        }
    };
    let listed = reader::<K>(client).list(None, Config::default(), &Decoder::new(), add).await;
    let action = format!("list the objects of kind {}", K::KIND).into();
    let fail = |error| RequestError { action: Some(action), ..RequestError::new(error) };
    listed.map_err(|error| Error::Failed(fail(error)))?;
    Ok(related?)
}

fn reader<K: Watchable<DynamicType = ()>>(client: &Client) -> Endpoint {
    Endpoint::new::<K>(client.clone(), (), &FIELD_MANAGER.into())
}
