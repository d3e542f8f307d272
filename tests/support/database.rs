//! What the tests of `examples/database` share, on a fake cluster or a real one.
#![allow(dead_code, reason = "each test binary uses its own part")]

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use podindex::pod::PodView;
use serde_json::{Value, json};

pub fn database(namespace: &str) -> Value {
    let spec = json!({"replicas": 3, "image": "db:1", "config": {"a": "1", "b": "1"}, "secret": "password"});
    json!({"metadata": {"namespace": namespace, "name": "db"}, "spec": spec})
}

pub fn secret(namespace: &str) -> Value {
    json!({"metadata": {"namespace": namespace, "name": "password"}, "data": {"p": "MQ=="}})
}

/// Makes each new pod ready, and ends each terminating one, once in each `interval`.
pub async fn kubelet(pods: Api<Pod>, interval: Duration) {
    let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    loop {
        tokio::time::sleep(interval).await;
        for pod in pods.list(&Default::default()).await.unwrap() {
            // The pod may have gone since the list.
            if pod.metadata.deletion_timestamp.is_some() {
                _ = pods.delete(&pod.name_any(), &DeleteParams::default().grace_period(0)).await;
            } else if pod.phase() == Some("Pending") {
                let patch = json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": ready});
                _ = pods
                    .patch_status(&pod.name_any(), &Default::default(), &Patch::Merge(patch))
                    .await;
            }
        }
    }
}

pub fn is_up(pod: &Pod) -> bool {
    pod.is_ready() && pod.phase() == Some("Running") && pod.metadata.deletion_timestamp.is_none()
}

pub fn image(pod: &Pod) -> Value {
    json!(pod.spec)["containers"][0]["image"].take()
}
