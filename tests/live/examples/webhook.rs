//! `examples/webhook`, called by the API server.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use axum::{Json, extract::Request, middleware::map_request, routing::post};
use k8s_openapi::{
    api::{apps::v1::Deployment, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{
    ResourceExt,
    api::PostParams,
    core::admission::{AdmissionResponse, AdmissionReview},
};
use podindex::{
    Scope,
    annotations::{Edit, OnConflict, SAFE_TO_EVICT_LOCAL_VOLUMES},
    drain::{Judge, Options},
    pod::PodView,
    runtime::read_related,
};
use serde_json::{Value, json};

use crate::{
    harness::{admission::Webhooks, cluster::*},
    support::*,
    webhook_example,
};

/// A later webhook that changes pods named `again`, which makes the API server reinvoke ours.
async fn meddle(Json(review): Json<AdmissionReview<Pod>>) -> Json<Value> {
    let request = review.request.unwrap();
    let entries = (request.name == "again").then_some(("meddled", "yes"));
    let patch =
        Edit::merge(entries, OnConflict::Refuse).unwrap().patch(request.object.as_ref().unwrap());
    let mut review =
        json!(AdmissionResponse::from(&request).with_patch(patch.unwrap()).unwrap().into_review());
    (review["apiVersion"], review["kind"]) =
        (json!("admission.k8s.io/v1"), json!("AdmissionReview"));
    Json(review)
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_api_server_accepts_the_webhooks_patches() {
    let cluster = Cluster::new("webhook").await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let count = map_request(move |request: Request| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { request }
    });
    let router = webhook_example::router().layer(count).route("/meddle", post(meddle));

    let webhooks = Webhooks::serve(router).await;
    webhooks.register(&cluster, &["mutate", "meddle"], "CREATE", "pods").await;
    let probe = parse(json!({"metadata": {"name": "probe"}, "spec": pod_spec()}));
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually(async || {
        !cluster.api::<Pod>().create(&dry_run, &probe).await.unwrap().annotations().is_empty()
    })
    .await;

    let cache = json!([{"name": "cache", "emptyDir": {}}]);
    let listed = json!({"name": "listed", "annotations": {SAFE_TO_EVICT_LOCAL_VOLUMES: "cache"}});
    let cases = [
        (json!({"generateName": "plain-"}), Value::Null, "injected-scratch", 1),
        (listed, cache, "cache,injected-scratch", 1),
        (json!({"name": "again"}), Value::Null, "injected-scratch", 2),
    ];
    for (metadata, volumes, safe, invocations) in cases {
        let mut spec = pod_spec();
        spec["volumes"] = volumes;
        calls.store(0, Ordering::Relaxed);
        let pod: Pod = cluster.create(json!({"metadata": metadata, "spec": spec})).await;

        assert_eq!(pod.annotations()[SAFE_TO_EVICT_LOCAL_VOLUMES], safe);
        assert_eq!(pod.blocking_volumes(), NONE);
        assert_eq!(pod.spec.unwrap().volumes.unwrap().len(), safe.split(',').count());
        assert_eq!(calls.load(Ordering::Relaxed), invocations);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_drains_once_the_webhook_has_marked_its_volume() {
    let (cluster, options) = (Cluster::new("drain").await, Options::default());
    let mut spec = pod_spec();
    (spec["nodeName"], spec["volumes"]) =
        (json!("n"), json!([{"name": "injected-scratch", "emptyDir": {}}]));
    // Of another group, so that the cluster's own controller leaves the pod alone.
    let owner = reference("example.com/v1", "StatefulSet", "db", "0");
    let pod = json!({"metadata": {"name": "p", "ownerReferences": [owner]}, "spec": spec});
    let obstacles_once_recreated = async || {
        let at_once = kube::api::DeleteParams::default().grace_period(0);
        cluster.api::<Pod>().delete_collection(&at_once, &Default::default()).await.unwrap();
        cluster.create::<Pod>(pod.clone()).await;
        let related = read_related(&cluster.client, options.needs()).await.unwrap();
        let pods = cluster.snapshot::<Pod>().await.list(Scope::All);
        let node = &Judge::new(&options, &related, Timestamp::now()).unwrap().nodes(&pods)["n"];
        assert_eq!(node.blockers.len() + node.to_move.len(), 1);
        node.blockers.iter().flat_map(|it| &it.obstacles).map(|it| it.name()).collect::<Vec<_>>()
    };
    assert_eq!(obstacles_once_recreated().await, ["LocalStorageRequested"]);

    let webhooks = Webhooks::serve(webhook_example::router()).await;
    webhooks.register(&cluster, &["mutate"], "CREATE", "pods").await;
    eventually(async || obstacles_once_recreated().await.is_empty()).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_webhook_lets_an_older_pod_be_updated() {
    let cluster = Cluster::new("updates").await;
    cluster.create::<Pod>(json!({"metadata": {"name": "old"}, "spec": pod_spec()})).await;
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&calls);
    let count = map_request(move |request: Request| {
        counter.fetch_add(1, Ordering::Relaxed);
        async { request }
    });
    let webhooks = Webhooks::serve(webhook_example::router().layer(count)).await;
    webhooks.register(&cluster, &["mutate"], "UPDATE", "pods").await;
    eventually(async || {
        merge(&cluster.api::<Pod>(), "old", json!({"metadata": {"labels": {"k": "v"}}})).await;
        calls.load(Ordering::Relaxed) > 0
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_patch_marks_the_pods_of_a_stored_deployment() {
    let cluster = Cluster::new("template").await;
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    let web: Deployment = cluster.create(json!({"metadata": {"name": "web"}, "spec": spec})).await;
    let patch = Edit::mark_volumes_safe(["scratch"]).unwrap().patch(&web).unwrap();
    let patch = kube::api::Patch::<()>::Json(patch);
    cluster.api::<Deployment>().patch("web", &Default::default(), &patch).await.unwrap();
    let is_marked = |pod: &Pod| pod.annotations().contains_key(SAFE_TO_EVICT_LOCAL_VOLUMES);
    eventually(async || cluster.list::<Pod>().await.iter().any(is_marked)).await;
}
