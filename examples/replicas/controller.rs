use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::ObjectMeta;
use kube::runtime::{
    applier,
    controller::{Action, Config},
};
use podindex::runtime::{Children, Error, Watch, Wiring};
use podindex::{Selector, claim::Rules};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, kube::CustomResource, Deserialize, schemars::JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "PodPool", namespaced)]
pub struct PodPoolSpec {
    pub replicas: u16,
    /// A label selector in kubectl's syntax, which the template's labels must match.
    pub selector: String,
    pub template: PodTemplateSpec,
}

pub async fn run(pools: Watch<PodPool>, pods: Watch<Pod>) {
    let mut wiring = Wiring::new("podpool-controller", pools);
    let pods = Arc::new(wiring.claims(pods, rules));
    let (store, triggers) = wiring.start();
    let reconciler = |pool, pods| reconcile(pool, pods).boxed();
    applier(reconciler, retry, pods, store, triggers, Config::default().concurrency(64))
        .for_each(async |result| {
            if let Err(error) = result {
                tracing::warn!("{error}");
            }
        })
        .await;
}

pub fn rules(pool: &PodPool) -> Result<Rules<Pod>, Error> {
    let selector: Selector = pool.spec.selector.parse()?;
    if !selector.matches(&new_pod(pool)) {
        return Err(Error::other("the template does not match the selector"));
    }
    Ok(Rules::new(pool, &(), selector)?.ignore_inactive())
}

pub type Pods = Arc<Children<PodPool, Pod>>;

pub async fn reconcile(pool: Arc<PodPool>, pods: Pods) -> Result<Action, Error> {
    let Some(mine) = pods.sync(&pool).await? else { return Ok(Action::await_change()) };
    mine.scale_to(pool.spec.replicas.into(), &new_pod(&pool)).await?;
    Ok(Action::await_change())
}

fn retry(_: Arc<PodPool>, error: &Error, _: Pods) -> Action {
    Action::requeue(Duration::from_secs(if error.is_transient() { 2 } else { 10 }))
}

fn new_pod(pool: &PodPool) -> Pod {
    let PodTemplateSpec { metadata, spec } = pool.spec.template.clone();
    let ObjectMeta { labels, annotations, .. } = metadata.unwrap_or_default();
    Pod { metadata: ObjectMeta { labels, annotations, ..Default::default() }, spec, status: None }
}
