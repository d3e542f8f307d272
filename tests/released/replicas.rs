use std::{sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::{
    Api, CustomResource, Resource, ResourceExt,
    api::{DeleteParams, ObjectMeta, PostParams, Preconditions},
    runtime::{
        WatchStreamExt, applier,
        controller::{Action, trigger_self},
        reflector, watcher,
    },
};
use podindex::{
    Index, Owner, Scope, Selector,
    claim::Rules,
    runtime::{self, Expectations, FeedError},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "PodPool", namespaced)]
pub struct PodPoolSpec {
    pub replicas: u16,
    /// A label selector in kubectl's syntax, which the template's labels must match.
    pub selector: String,
    pub template: PodTemplateSpec,
}

struct Context {
    pools: Api<PodPool>,
    pods: Index<Pod>,
    expectations: Expectations,
}

pub async fn run(
    pools: Api<PodPool>,
    pod_events: impl Stream<Item = watcher::Result<watcher::Event<Pod>>>,
) -> Result<()> {
    let (pods, expectations) = (Index::new(), Expectations::default());
    let (store, store_writer) = reflector::store();

    let pool_events = watcher(pools.clone(), Default::default()).default_backoff();
    let changed_pools = trigger_self(pool_events.reflect(store_writer).applied_objects(), ());
    let changes = runtime::feed_index(pods.writer(Scope::All)?, pod_events)
        .inspect_ok(|change| expectations.observe(change));
    let selector_of = |pool: &PodPool| pool.spec.selector.parse().ok();
    let woken_pools = runtime::wake_owners(changes, store.clone(), (), selector_of);

    applier(
        |pool, context| reconcile(pool, context).map(retry_on_error).boxed(),
        |_, never, _| match *never {},
        Arc::new(Context { pools, pods: pods.clone(), expectations: expectations.clone() }),
        store,
        stream::select(changed_pools.map_err(FeedError::from), woken_pools.map_ok(Into::into)),
        Default::default(),
    )
    .for_each(async |result| drop(result.inspect_err(|error| tracing::warn!("{error:?}"))))
    .await;
    Ok(())
}

fn retry_on_error(result: Result<Action>) -> Result<Action, std::convert::Infallible> {
    Ok(result.unwrap_or_else(|error| {
        tracing::warn!("{error:#}");
        Action::requeue(Duration::from_secs(5))
    }))
}

async fn reconcile(pool: Arc<PodPool>, context: Arc<Context>) -> Result<Action> {
    let Context { pools, pods, expectations } = &*context;
    pods.wait_until_ready().await?;
    let owner = Owner::of(&*pool, &())?;
    if let Some(time_left) = expectations.pending(&owner) {
        return Ok(Action::requeue(time_left));
    }

    let selector: Selector = pool.spec.selector.parse()?;
    let template = new_pod(&pool);
    // Or else each new pod would be released and replaced, for ever.
    ensure!(selector.matches(&template), "the template of {owner} does not match its selector");

    let api = Api::namespaced(pools.clone().into_client(), owner.namespace().unwrap_or_default());
    let rules = Rules::new(&*pool, &(), selector)?.ignore(is_finished);
    let mut claimed = runtime::claim(pools, &api, pods.claim(&rules)).await?;
    if pool.meta().deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }

    let wanted = usize::from(pool.spec.replicas);
    for _ in claimed.len()..wanted {
        let pending = expectations.expect_create(&owner);
        let reply = api.create(&PostParams::default(), &template).await;
        pending.answered(&reply);
        reply?;
    }
    claimed.sort_by_key(|pod| (pod.creation_timestamp(), pod.name_any()));
    for newest in claimed.iter().skip(wanted) {
        let this_pod = Preconditions { uid: newest.uid(), resource_version: None };
        let params = DeleteParams::default().preconditions(this_pod);
        let pending = expectations.expect_delete(&owner, &**newest);
        let reply = api.delete(&newest.name_any(), &params).await;
        pending.answered(&reply);
        reply?;
    }
    Ok(Action::requeue(Duration::from_secs(300)))
}

fn is_finished(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    matches!(phase, Some("Succeeded" | "Failed")) || pod.metadata.deletion_timestamp.is_some()
}

fn new_pod(pool: &PodPool) -> Pod {
    let PodTemplateSpec { metadata, spec } = pool.spec.template.clone();
    let ObjectMeta { labels, annotations, .. } = metadata.unwrap_or_default();
    let metadata = ObjectMeta {
        generate_name: Some(pool.name_any() + "-"),
        owner_references: Some(pool.controller_owner_ref(&()).into_iter().collect()),
        labels,
        annotations,
        ..ObjectMeta::default()
    };
    Pod { metadata, spec, status: None }
}
