use std::sync::Arc;

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use kube::api::ObjectMeta;
use kube::runtime::controller::Action;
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
    let pods = wiring.claims(pods, rules);
    wiring.run(reconcile, Arc::new(pods)).await;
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

fn new_pod(pool: &PodPool) -> Pod {
    let PodTemplateSpec { metadata, spec } = pool.spec.template.clone();
    let ObjectMeta { labels, annotations, .. } = metadata.unwrap_or_default();
    Pod { metadata: ObjectMeta { labels, annotations, ..Default::default() }, spec, status: None }
}
