//! What the agent of one node costs the API server.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::body::Body;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::Pod,
};
use kube::{
    Client, ResourceExt,
    api::{Patch, PatchParams},
};
use podindex::{
    owners::Workload,
    runtime::{Resolver, agent::PodInfo},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::cluster::{Cluster, eventually, merge, pod_spec};

const NODE: &str = "measured";

/// The bytes are those of the replies' bodies.
#[derive(Default)]
struct Traffic {
    requests: AtomicUsize,
    of_pods: AtomicUsize,
    of_others: AtomicUsize,
}

impl Traffic {
    fn take(&self) -> [usize; 3] {
        [&self.requests, &self.of_pods, &self.of_others].map(|count| count.swap(0, Relaxed))
    }
}

fn metered(client: &Client, traffic: &Arc<Traffic>) -> Client {
    let (client, traffic) = (client.clone(), Arc::clone(traffic));
    let service = tower::service_fn(move |request: axum::http::Request<kube::client::Body>| {
        let (client, traffic) = (client.clone(), Arc::clone(&traffic));
        async move {
            traffic.requests.fetch_add(1, Relaxed);
            let is_of_pods = request.uri().path().ends_with("/pods");
            let count = move |chunk: &axum::body::Bytes| {
                let bytes = if is_of_pods { &traffic.of_pods } else { &traffic.of_others };
                bytes.fetch_add(chunk.len(), Relaxed);
            };
            let reply = client.send(request).await?;
            kube::Result::<_>::Ok(reply.map(|body| {
                Body::from_stream(Body::new(body).into_data_stream().inspect_ok(count))
            }))
        }
    });
    Client::new(service, "default")
}

/// Each has a Deployment of its own, which is the worst case, and a status from its kubelet.
async fn fill_node(cluster: &Cluster, pods: usize) {
    let served: Value =
        serde_json::from_str(include_str!("../../tests/cases/pods/served.json")).unwrap();
    let shapes = served["items"].as_array().unwrap();
    for (number, shape) in shapes.iter().cycle().take(pods).enumerate() {
        let metadata = json!({"labels": shape["metadata"]["labels"], "annotations": shape["metadata"]["annotations"]});
        let mut template = json!({"metadata": metadata, "spec": shape["spec"]});
        template["metadata"]["labels"]["number"] = json!(number.to_string());
        template["spec"]["restartPolicy"] = json!("Always");
        template["spec"]["nodeName"] = json!(NODE);
        let selector = json!({"matchLabels": {"number": number.to_string()}});
        let spec = json!({"replicas": 1, "selector": selector, "template": template});
        cluster
            .create::<Deployment>(
                json!({"metadata": {"name": format!("app-{number}")}, "spec": spec}),
            )
            .await;
    }
    eventually(async || cluster.list::<Pod>().await.len() == pods).await;
    for pod in cluster.list::<Pod>().await {
        let shape = &shapes[pod.labels()["number"].parse::<usize>().unwrap() % shapes.len()];
        let status = Patch::Merge(json!({"status": shape["status"]}));
        cluster
            .api::<Pod>()
            .patch_status(&pod.name_any(), &PatchParams::apply("kubelet"), &status)
            .await
            .unwrap();
    }
}

async fn add_foreign_set(cluster: &Cluster, number: usize) {
    let labels = json!({"foreign": number.to_string()});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    let spec = json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
    cluster
        .create::<ReplicaSet>(
            json!({"metadata": {"name": format!("foreign-{number}")}, "spec": spec}),
        )
        .await;
}

pub async fn agent(pods: usize, elsewhere: [usize; 2], minute: Duration) {
    let cluster = Cluster::new("node").await;
    fill_node(&cluster, pods).await;
    let mut created = 0;
    for sets in elsewhere {
        stream::iter(created..sets)
            .for_each_concurrent(8, |number| add_foreign_set(&cluster, number))
            .await;
        created = sets;

        let traffic = Arc::new(Traffic::default());
        let directory = Resolver::new(metered(&cluster.client, &traffic)).on_node(NODE).spawn();
        directory.wait_until_ready().await.unwrap();
        let is_known = |pod: &&PodInfo| matches!(pod.workload(), Workload::Found(it) if it.kind() == "Deployment");
        assert_eq!(directory.pods().iter().filter(is_known).count(), pods);
        let [requests, of_pods, of_others] = traffic.take();
        let ratio = (of_pods + of_others) as f64 / of_pods as f64;
        let verdict = if ratio <= 1.5 { "met" } else { "MISSED" };
        println!(
            "A node's agent, with {sets} ReplicaSets elsewhere: {requests} requests, {of_pods} B of pods and {of_others} B of owners; {ratio:.2}× the pods alone, so 1.5× is {verdict}"
        );

        for number in 0..20 {
            let note = json!({"metadata": {"annotations": {"written": sets.to_string()}}});
            merge(&cluster.api::<ReplicaSet>(), &format!("foreign-{number}"), note).await;
        }
        sleep(minute).await;
        let [requests, _, of_others] = traffic.take();
        println!(
            "  In the next {minute:?}, with 20 writes to those: {requests} requests, and {of_others} B of owners"
        );
    }
}
