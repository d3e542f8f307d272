//! Lists that shift, fields that move, and API versions that change.

use k8s_openapi::{
    api::autoscaling::{v1, v2},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::CustomResource;
use podindex::loan::Terms;
use serde::{Deserialize, Serialize};
use serde_json::Map;

use super::{lender::*, *};
use crate::shuffle::{Edit, overrides, spec};

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Gadget",
    root = "Older",
    namespaced,
    schema = "disabled"
)]
struct OlderSpec {
    #[serde(flatten)]
    anything: Map<String, Value>,
}

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(
    group = "example.com",
    version = "v2",
    kind = "Gadget",
    root = "Newer",
    namespaced,
    schema = "disabled"
)]
struct NewerSpec {
    #[serde(flatten)]
    anything: Map<String, Value>,
}

async fn install_gadgets(cluster: &Cluster) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = ["v1", "v2"]
        .map(|it| json!({"name": it, "served": true, "storage": it == "v1", "schema": schema}));
    let names = json!({"kind": "Gadget", "plural": "gadgets"});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    create::<CustomResourceDefinition>(
        &cluster.all(),
        json!({"metadata": {"name": "gadgets.example.com"}, "spec": spec}),
    )
    .await;
    eventually(async || cluster.all::<Newer>().list(&Default::default()).await.is_ok()).await;
}

async fn play(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let lender = Lender::new("moves").await;
    let (mut twin, is_harmless) = (spec(), seed.is_multiple_of(2));
    lender.create::<Older>(json!({"spec": twin})).await;
    let terms = |terms: Terms| Ok(overrides(terms, "field")?);
    lender.open(lender.watch::<Older>(), terms).await.unwrap();
    for _ in 0..random.usize(1..5) {
        let edit = Edit::random(&mut random, is_harmless);
        let mut spec = lender.get::<Older>().await["spec"].take();
        edit.apply(&mut spec);
        edit.apply(&mut twin);
        lender.edit::<Older>(json!({"op": "replace", "path": "/spec", "value": spec})).await;
        let outcome = match random.u8(..3) {
            0 => lender.open(lender.watch::<Older>(), terms).await,
            1 => lender.open(lender.watch::<Newer>(), terms).await,
            _ => Ok(()),
        };
        assert!(outcome.is_ok() || !is_harmless, "seed {seed}: {outcome:?}");
    }
    let outcome = lender.close(lender.watch::<Newer>()).await;
    let copies = lender.cluster.list::<ControllerRevision>().await.len();
    match outcome {
        Ok(()) => {
            assert_eq!((&lender.get::<Older>().await["spec"], copies), (&twin, 0), "seed {seed}")
        }
        Err(error) => assert!(
            !is_harmless && copies == 1 && error.to_string().contains("/it: cannot find"),
            "seed {seed}: {error}"
        ),
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_object_ends_as_its_twin_or_keeps_its_copy_and_is_named_in_an_error() {
    let lender = Lender::new("versions").await;
    install_gadgets(&lender.cluster).await;
    for seed in 0..std::env::var("SEEDS").map_or(12, |it| it.parse().unwrap()) {
        play(seed).await;
    }

    lender.create::<Newer>(json!({"spec": {"a": 1}})).await;
    lender.borrow::<Newer>("spec.a", json!(0)).await.unwrap();
    let unserve = Patch::<()>::Json(crate::support::parse(
        json!([{"op": "replace", "path": "/spec/versions/1/served", "value": false}]),
    ));
    lender
        .cluster
        .all::<CustomResourceDefinition>()
        .patch("gadgets.example.com", &Default::default(), &unserve)
        .await
        .unwrap();
    eventually(async || lender.cluster.all::<Newer>().list(&Default::default()).await.is_err())
        .await;
    lender.close(lender.watch::<Older>()).await.unwrap_err();
    assert_eq!(lender.cluster.list::<ControllerRevision>().await.len(), 1);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_autoscaler_borrowed_at_v1_comes_back_under_a_controller_on_v2() {
    for is_version_2 in [false, true] {
        let lender = Lender::new("autoscaler").await;
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"});
        let spec = json!({"maxReplicas": 5, "scaleTargetRef": target, "targetCPUUtilizationPercentage": 50});
        lender.create::<v1::HorizontalPodAutoscaler>(json!({"spec": spec})).await;
        lender
            .borrow::<v1::HorizontalPodAutoscaler>("spec.targetCPUUtilizationPercentage", json!(95))
            .await
            .unwrap();
        if is_version_2 {
            // As 0.3.0 wrote it, without the API version.
            let text = lender.get::<v1::HorizontalPodAutoscaler>().await["metadata"]["annotations"]
                [RECORD_KEY]
                .take();
            let mut record: Value = serde_json::from_str(text.as_str().unwrap()).unwrap();
            json_patch::merge(&mut record, &json!({"version": 2, "apiVersion": null}));
            let edit = json!({"op": "add", "path": "/metadata/annotations/podindex~1loan", "value": record.to_string()});
            lender.edit::<v1::HorizontalPodAutoscaler>(edit).await;
            lender
                .cluster
                .api::<ControllerRevision>()
                .delete_collection(&Default::default(), &Default::default())
                .await
                .unwrap();
        }

        let path = "spec.metrics.0.resource.target.averageUtilization";
        lender.borrow::<v2::HorizontalPodAutoscaler>(path, json!(95)).await.unwrap();
        lender.give_back::<v2::HorizontalPodAutoscaler>().await;
        assert_eq!(
            lender.get::<v1::HorizontalPodAutoscaler>().await["spec"]["targetCPUUtilizationPercentage"],
            50
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_autoscaler_borrowed_at_v2_comes_back_whole_under_a_controller_on_v1() {
    let lender = Lender::new("carried").await;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "none"});
    let memory = json!({"type": "Resource", "resource": {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 70}}});
    let spec = json!({"maxReplicas": 5, "scaleTargetRef": target, "metrics": [memory]});
    let before = lender.create::<v2::HorizontalPodAutoscaler>(json!({"spec": spec})).await;
    lender.borrow::<v2::HorizontalPodAutoscaler>("spec.maxReplicas", json!(1)).await.unwrap();
    lender.borrow::<v1::HorizontalPodAutoscaler>("spec.maxReplicas", json!(1)).await.unwrap();
    lender.give_back::<v1::HorizontalPodAutoscaler>().await;
    assert_eq!(lender.get::<v2::HorizontalPodAutoscaler>().await["spec"], before["spec"]);
}
