//! Production-shaped pods, 30 to an owner and 300 to a namespace, each written by a controller and
//! then by a kubelet.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, create},
    support::parse,
};

/// The label that [`change`] sets.
pub const CHANGED: &str = "changed";

#[derive(Clone, Serialize, Deserialize)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
}

pub async fn load(cluster: &Cluster, size: usize) -> Vec<PodName> {
    let served: Value =
        serde_json::from_str(include_str!("../../tests/cases/pods/served.json")).unwrap();
    let shapes = served["items"].as_array().unwrap();
    let (mut owners, mut namespace) = (Vec::new(), String::new());
    for group in 0..size.div_ceil(30) {
        if group % 10 == 0 {
            let team = json!({"metadata": {"generateName": "team-"}});
            namespace = create::<Namespace>(&cluster.all(), team).await.name_any();
        }
        // A ConfigMap keeps the garbage collector off its pods, and no controller acts on it.
        let owner = json!({"metadata": {"name": format!("service-{}-{}", hex(6), hex(10))}});
        owners.push(create(&Api::namespaced(cluster.client.clone(), &namespace), owner).await);
    }
    let add = |number| {
        let group = number / 30;
        add(cluster, &shapes[group % shapes.len()], &owners[group], number)
    };
    stream::iter(0..size).map(add).buffered(8).collect().await
}

async fn add(cluster: &Cluster, shape: &Value, owner: &ConfigMap, number: usize) -> PodName {
    let address = format!("10.42.{}.{}", number / 250, number % 250 + 1);
    let text = shape.to_string().replace(shape["status"]["podIP"].as_str().unwrap(), &address);
    let mut pod: Value = serde_json::from_str(&text).unwrap();
    for list in ["containerStatuses", "initContainerStatuses"] {
        let statuses = pod["status"].get_mut(list).and_then(Value::as_array_mut);
        for status in statuses.into_iter().flatten() {
            status["containerID"] = json!(format!("containerd://{}", hex(64)));
        }
    }
    pod["metadata"]["labels"]["app.kubernetes.io/name"] = json!(owner.name_any()[..14]);
    pod["metadata"] = json!({
        "generateName": format!("{}-", owner.name_any()),
        "labels": pod["metadata"]["labels"],
        "annotations": pod["metadata"]["annotations"],
        "ownerReferences": [owner.controller_owner_ref(&())],
    });
    pod["spec"]["nodeName"] = json!(format!("node-{:05}", number * 7919 % 170));
    let status = Patch::Merge(json!({"status": pod["status"].take()}));

    let namespace = owner.namespace().unwrap();
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &namespace);
    let controller =
        PostParams { field_manager: Some("kube-controller-manager".into()), dry_run: false };
    let name = api.create(&controller, &parse(pod)).await.unwrap().name_any();
    api.patch_status(&name, &PatchParams::apply("kubelet"), &status).await.unwrap();
    PodName { namespace, name }
}

/// With an etcd this old, the server reads later pages from its cache only if the latest write was to
/// a pod. With a current one it always does.
pub async fn touch(cluster: &Cluster, pod: &PodName) {
    let note = Patch::Merge(json!({"metadata": {"annotations": {"touched": hex(8)}}}));
    let api = Api::<Pod>::namespaced(cluster.client.clone(), &pod.namespace);
    api.patch_metadata(&pod.name, &Default::default(), &note).await.unwrap();
}

/// One event for each of `pods`, of which the last comes last.
pub async fn change(cluster: &Cluster, pods: &[PodName]) {
    let label = Patch::Merge(json!({"metadata": {"labels": {CHANGED: ""}}}));
    let change = async |pod: &PodName| {
        let api = Api::<Pod>::namespaced(cluster.client.clone(), &pod.namespace);
        api.patch_metadata(&pod.name, &Default::default(), &label).await.unwrap();
    };
    let (last, others) = pods.split_last().unwrap();
    stream::iter(others).for_each_concurrent(8, &change).await;
    change(last).await;
}

fn hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
