//! The kinds whose lists are timed: how to make their objects, and how to change them.

use futures::{StreamExt, stream};
use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::Deployment,
        core::v1::{Node, Pod, Secret},
    },
};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::pods::{self, hex};
use crate::{cluster::Cluster, replicas::PodPool, support::parse};

/// The label that [`Kind::change`] sets.
pub const CHANGED: &str = "changed";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Pods,
    Deployments,
    Nodes,
    Secrets,
    /// The `replicas` example's, which has a pod template.
    Custom,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Name {
    pub namespace: Option<String>,
    pub name: String,
}

impl Kind {
    pub async fn load(self, cluster: &Cluster, size: usize) -> Vec<Name> {
        let make = match self {
            Self::Pods => return pods::load(cluster, size).await,
            Self::Deployments => deployment,
            Self::Nodes => node,
            Self::Secrets => secret,
            Self::Custom => {
                cluster.install::<PodPool>().await;
                pool
            }
        };
        let served: Value =
            serde_json::from_str(include_str!("../../../tests/cases/pods/served.json")).unwrap();
        let pods = served["items"].as_array().unwrap();
        let namespace = Some(cluster.namespace.clone()).filter(|_| self != Self::Nodes);
        let (api, resource) = (self.api(cluster, namespace.as_deref()), self.resource());
        let create = async |number: usize| {
            let pod = &pods[number % pods.len()];
            let mut object = make(pod);
            object["metadata"] =
                json!({"generateName": "listed-", "labels": pod["metadata"]["labels"]});
            (object["apiVersion"], object["kind"]) =
                (json!(resource.api_version), json!(resource.kind));
            let name = api.create(&Default::default(), &parse(object)).await.unwrap().name_any();
            Name { namespace: namespace.clone(), name }
        };
        stream::iter(0..size).map(create).buffered(8).collect().await
    }

    /// With an old etcd, the server reads later pages from its cache only if the latest write was to
    /// this kind. With a current one it always does.
    pub async fn touch(self, cluster: &Cluster, object: &Name) {
        self.patch(cluster, object, json!({"annotations": {"touched": hex(8)}})).await;
    }

    /// One event for each of `objects`, of which the last comes last.
    pub async fn change(self, cluster: &Cluster, objects: &[Name]) {
        let change = |object| self.patch(cluster, object, json!({"labels": {CHANGED: ""}}));
        let (last, others) = objects.split_last().unwrap();
        stream::iter(others).for_each_concurrent(8, change).await;
        change(last).await;
    }

    async fn patch(self, cluster: &Cluster, object: &Name, metadata: Value) {
        let api = self.api(cluster, object.namespace.as_deref());
        let patch = Patch::Merge(json!({"metadata": metadata}));
        api.patch_metadata(&object.name, &Default::default(), &patch).await.unwrap();
    }

    fn api(self, cluster: &Cluster, namespace: Option<&str>) -> Api<DynamicObject> {
        match namespace {
            Some(namespace) => {
                Api::namespaced_with(cluster.client.clone(), namespace, &self.resource())
            }
            None => Api::all_with(cluster.client.clone(), &self.resource()),
        }
    }

    fn resource(self) -> ApiResource {
        match self {
            Self::Pods => ApiResource::erase::<Pod>(&()),
            Self::Deployments => ApiResource::erase::<Deployment>(&()),
            Self::Nodes => ApiResource::erase::<Node>(&()),
            Self::Secrets => ApiResource::erase::<Secret>(&()),
            Self::Custom => ApiResource::erase::<PodPool>(&()),
        }
    }
}

fn template(pod: &Value) -> Value {
    json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]})
}

/// Paused, so that it gets no ReplicaSet.
fn deployment(pod: &Value) -> Value {
    let selector = json!({"matchLabels": pod["metadata"]["labels"]});
    let mut template = template(pod);
    template["spec"]["restartPolicy"] = json!("Always");
    json!({"spec": {"paused": true, "selector": selector, "template": template}})
}

fn pool(pod: &Value) -> Value {
    json!({"spec": {"replicas": 0, "selector": "app", "template": template(pod)}})
}

/// With 30 images, where a kubelet reports up to 50.
fn node(_: &Value) -> Value {
    let image = |_| {
        let name = format!("registry.example.com/{}/{}", hex(6), hex(10));
        json!({"names": [format!("{name}@sha256:{}", hex(64)), format!("{name}:v1")], "sizeBytes": 1 << 27})
    };
    let time = "2026-01-05T08:00:00Z";
    let condition = |r#type| json!({"type": r#type, "status": "False", "reason": "Kubelet", "lastHeartbeatTime": time, "lastTransitionTime": time});
    let capacity =
        json!({"cpu": "16", "memory": "64Gi", "pods": "110", "ephemeral-storage": "100Gi"});
    json!({"status": {
        "capacity": capacity,
        "conditions": (["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(condition)),
        "images": Vec::from_iter((0..30).map(image)),
    }})
}

/// Of the size of a certificate with its key.
fn secret(_: &Value) -> Value {
    json!({"data": {"tls.crt": ByteString(hex(3600).into()), "tls.key": ByteString(hex(1700).into())}})
}
