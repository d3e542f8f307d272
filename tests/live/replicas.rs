use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, runtime::watcher};
use serde_json::json;

use crate::{
    cluster::*,
    replicas_example::{self, PodPool},
    support::*,
};

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_delayed_watch_causes_no_surplus_create_or_delete() {
    let cluster = Cluster::new("replicas").await;
    cluster.install::<PodPool>().await;
    let requests = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let counters = Arc::clone(&requests);
    let client = cluster.client_for(include_str!("../../examples/replicas/main.rs")).await;
    let client = intercepted(client, move |request| {
        if let Some(counter) =
            ["POST", "DELETE"].iter().position(|method| request.method() == *method)
        {
            counters[counter].fetch_add(1, Ordering::Relaxed);
        }
        Some(request)
    });
    let creates_and_deletes = || requests.each_ref().map(|count| count.load(Ordering::Relaxed));

    let events = watcher(Api::namespaced(client.clone(), &cluster.namespace), Default::default());
    let delayed = events.then(async |event| {
        tokio::time::sleep(Duration::from_millis(400)).await;
        event
    });
    let controller = replicas_example::run(Api::namespaced(client, &cluster.namespace), delayed);

    // Before the controller starts, so that its first list has it.
    cluster.create_pod(json!({"name": "stray", "labels": {"app": "web"}})).await;
    beside(controller, async {
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": pod_spec()});
        let spec = json!({"replicas": 4, "selector": "app=web", "template": template});
        let pool: PodPool =
            cluster.create(json!({"metadata": {"name": "web"}, "spec": spec})).await;
        let (pools, pods) = (cluster.api::<PodPool>(), cluster.api::<Pod>());

        // Each poke is a reconcile that runs while the watch is behind.
        let settle_at = async |replicas: usize| {
            eventually(async || {
                cluster.snapshot::<Pod>().await.owned_by(&owner(&pool)).len() == replicas
            })
            .await;
            for poke in 0..25 {
                merge(
                    &pools,
                    "web",
                    json!({"metadata": {"annotations": {"poke": poke.to_string()}}}),
                )
                .await;
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        settle_at(4).await;
        assert_eq!(creates_and_deletes(), [3, 0]);

        merge(&pods, "stray", json!({"metadata": {"labels": null}})).await;
        eventually(async || pods.get("stray").await.unwrap().owner_references().is_empty()).await;
        settle_at(4).await;
        assert_eq!(creates_and_deletes(), [4, 0]);

        merge(&pools, "web", json!({"spec": {"replicas": 1}})).await;
        settle_at(1).await;
        assert_eq!(creates_and_deletes(), [4, 3]);
    })
    .await;
}
