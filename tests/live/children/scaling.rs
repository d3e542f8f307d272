//! Scaling down keeps the same pods as a ReplicaSet does.

use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::Pod},
    jiff::{SignedDuration, Timestamp},
};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    harness::cluster::*,
    replicas_example::{self, PodPool},
};

const PODS: usize = 14;

/// The times at which they became ready lie far apart, so that no tie falls to the UIDs.
async fn add_pods(cluster: &Cluster, app: &str, seed: u64, now: Timestamp) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut hours = Vec::from_iter((0..PODS as u32).map(|power| 3_i64.pow(power)));
    random.shuffle(&mut hours);
    for (number, hours) in hours.into_iter().enumerate() {
        let cost = ["0", "0", "0", "-3", "8"][random.usize(..5)];
        let annotations = json!({"controller.kubernetes.io/pod-deletion-cost": cost});
        let mut pod = json!({"metadata": {"name": format!("{app}-{number}"), "labels": {"app": app}, "annotations": annotations}, "spec": pod_spec()});
        pod["spec"]["nodeName"] = json!((number > 0).then(|| format!("node-{}", random.u8(..4))));
        let name = cluster.create::<Pod>(pod).await.name_any();
        let since = now - SignedDuration::from_mins(10 * hours);
        let is_ready = if random.u8(..3) > 0 { "True" } else { "False" };
        let ready = json!({"type": "Ready", "status": is_ready, "lastTransitionTime": since});
        let container = json!({"name": "app", "image": "", "imageID": "", "ready": false, "restartCount": number});
        let phase = ["Running", "Running", "Running", "Pending", "Unknown"][random.usize(..5)];
        let status = json!({"status": {"phase": phase, "conditions": [ready], "containerStatuses": [container]}});
        cluster
            .api::<Pod>()
            .patch_status(&name, &Default::default(), &Patch::Merge(status))
            .await
            .unwrap();
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_same_pods_survive_as_under_a_replica_set() {
    for seed in 0..3 {
        let (cluster, now) = (Cluster::new("scaling").await, Timestamp::now());
        cluster.install::<PodPool>().await;
        for app in ["set", "pool"] {
            add_pods(&cluster, app, seed, now).await;
        }
        // A ReplicaSet spreads its deletions over nodes only if it has a controller.
        let above: k8s_openapi::api::core::v1::ConfigMap =
            cluster.create(json!({"metadata": {"name": "above"}})).await;
        let template = |app| json!({"metadata": {"labels": {"app": app}}, "spec": pod_spec()});
        let metadata = json!({"name": "it", "ownerReferences": [kube::Resource::controller_owner_ref(&above, &())]});
        let spec = json!({"replicas": PODS, "selector": {"matchLabels": {"app": "set"}}, "template": template("set")});
        cluster.create::<ReplicaSet>(json!({"metadata": metadata, "spec": spec})).await;
        let spec = json!({"replicas": PODS, "selector": "app=pool", "template": template("pool")});
        cluster.create::<PodPool>(json!({"metadata": metadata, "spec": spec})).await;

        let survivors = async |app: &str| {
            let mut pods = cluster.list::<Pod>().await;
            pods.retain(|pod| {
                pod.metadata.deletion_timestamp.is_none() && !pod.owner_references().is_empty()
            });
            Vec::from_iter(
                pods.iter().filter_map(|pod| pod.name_any().strip_prefix(app).map(str::to_owned)),
            )
        };
        let controller =
            replicas_example::run(cluster.watch(&cluster.client), cluster.watch(&cluster.client));
        beside(controller, async {
            for replicas in [PODS, 12, 9, 8, 5, 3, 1] {
                let patch: Value = json!({"spec": {"replicas": replicas}});
                merge(&cluster.api::<ReplicaSet>(), "it", patch.clone()).await;
                merge(&cluster.api::<PodPool>(), "it", patch).await;
                for app in ["set", "pool"] {
                    eventually(async || survivors(app).await.len() == replicas).await;
                }
                assert_eq!(survivors("pool").await, survivors("set").await, "seed {seed}");
            }
        })
        .await;
    }
}
