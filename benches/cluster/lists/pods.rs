//! Production-shaped pods, 30 to an owner and 300 to a namespace, each written by a controller and
//! then by a kubelet.

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::kinds::Name;
use crate::{
    cluster::{Cluster, create},
    support::parse,
};

pub async fn load(cluster: &Cluster, size: usize) -> Vec<Name> {
    let served: Value =
        serde_json::from_str(include_str!("../../../tests/cases/pods/served.json")).unwrap();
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

async fn add(cluster: &Cluster, shape: &Value, owner: &ConfigMap, number: usize) -> Name {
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
    Name { namespace: Some(namespace), name }
}

pub fn hex(digits: usize) -> String {
    (0..digits).map(|_| fastrand::digit(16)).collect()
}
