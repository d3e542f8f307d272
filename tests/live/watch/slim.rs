//! `SlimPod` as the cached type of a controller.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{Controller, controller::Action},
};
use podindex::{SlimPod, annotations::Edit};
use serde_json::json;

use crate::{children::claims::as_of_now, harness::cluster::*};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[tokio::test]
#[ignore = "needs a control plane"]
async fn kubes_controller_runs_on_slim_pods_and_its_patches_lose_nothing() {
    let cluster = Cluster::new("slim").await;
    let whole = cluster.create_pod(json!({"name": "p", "annotations": {LAST_APPLIED: "{}"}})).await;
    let api = Api::<SlimPod>::namespaced(cluster.client.clone(), &cluster.namespace);
    assert_eq!(api.get("p").await.unwrap(), SlimPod::from(&whole));

    let controller = Controller::new(api.clone(), Default::default()).run(
        |pod, api: std::sync::Arc<Api<SlimPod>>| async move {
            let patch = Edit::add_items("seen", ["yes"]).unwrap().patch(&*pod).unwrap();
            api.patch(&pod.name_any(), &Default::default(), &Patch::Json::<()>(patch)).await?;
            Ok::<_, kube::Error>(Action::await_change())
        },
        |_, _, _| Action::await_change(),
        api.into(),
    );
    let annotations = async || json!(cluster.list::<Pod>().await[0].annotations());
    let marked = eventually(async || annotations().await["seen"] == "yes");
    beside(controller.for_each(async |_| {}), marked).await;
    assert_eq!(annotations().await, json!({LAST_APPLIED: "{}", "seen": "yes"}));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn slim_pods_are_adopted_like_whole_ones() {
    let cluster = Cluster::new("slim-claim").await;
    cluster.create_pod(json!({"name": "p", "labels": {"app": "x"}})).await;
    let parent: ConfigMap = cluster.create(json!({"metadata": {"name": "parent"}})).await;
    let pods = as_of_now::<SlimPod>(&cluster, &cluster.client, |rules| rules).await;

    let owned = pods.sync(&parent).await.unwrap().unwrap();

    assert_eq!(owned[0].owner_references()[0].name, "parent");
    assert_eq!(SlimPod::from(&cluster.list::<Pod>().await[0]), *owned[0]);
}
