//! Protobuf and JSON give the same values, in lists and in events.

use axum::http::{Request, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ObjectList, Patch},
    client::Body,
    core::PartialObjectMeta,
    runtime::watcher::Config,
};
use podindex::{
    Index, SlimPod,
    runtime::{Running, Watchable},
};
use serde_json::{Value, json};

use crate::{
    encoding::*,
    harness::{cluster::*, faults::*},
    replicas_example::PodPool,
};

/// Fails unless the server answers in protobuf.
pub fn protobuf_only(client: &Client) -> Client {
    through(client.clone(), |request, client| async move {
        let reply = client.send(request).await?;
        assert!(reply.headers()[CONTENT_TYPE].to_str().unwrap().starts_with(PROTOBUF));
        Ok(reply)
    })
}

/// As behind a proxy that knows only JSON.
pub fn json_only(client: &Client) -> Client {
    intercepted(client.clone(), |mut request| {
        let accept = request.headers()["accept"].to_str().unwrap().split(',');
        let accept = Vec::from_iter(accept.filter(|format| !format.starts_with(PROTOBUF)));
        let accept = accept.join(",").parse().unwrap();
        request.headers_mut().insert("accept", accept);
        Some(request)
    })
}

fn watch<K>(cluster: &Cluster, client: Client) -> Running<Index<K>>
where
    K: Watchable<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    cluster.watch(&client).config(Config::default().page_size(3)).spawn()
}

async fn add(cluster: &Cluster, mut pod: Value) {
    let pods = cluster.api::<PartialObjectMeta<Pod>>();
    let status = Patch::Merge(json!({"status": pod["status"].take()}));
    let name = cluster.create::<Pod>(pod).await.name_any();
    pods.patch_status(&name, &Default::default(), &status).await.unwrap();
}

async fn add_served_pods(cluster: &Cluster, owner: &ConfigMap) {
    let served: Value = serde_json::from_str(include_str!("../../cases/pods/served.json")).unwrap();
    for mut pod in served["items"].as_array().unwrap().clone() {
        pod["metadata"] = json!({
            "generateName": "served-",
            "labels": pod["metadata"]["labels"],
            "annotations": pod["metadata"]["annotations"],
            "ownerReferences": [owner.controller_owner_ref(&())],
        });
        add(cluster, pod).await;
    }
}

async fn add_odd_pods(cluster: &Cluster, owner: &ConfigMap) {
    let container =
        |name, requests| json!({"name": name, "image": "i", "resources": {"requests": requests}});
    let status = |name, state| json!({"name": name, "image": "i", "imageID": "", "ready": false, "restartCount": 7, "state": state});
    let mut sidecar = container("sidecar", json!({"cpu": "1e-3"}));
    sidecar["restartPolicy"] = json!("Always");
    let mut crashing = status("app", json!({"waiting": {"reason": "CrashLoopBackOff"}}));
    crashing["lastState"] = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "finishedAt": "2026-01-05T08:00:00Z"}});
    let everything = json!({
        "metadata": {
            "name": "everything",
            "labels": {"empty": ""},
            "annotations": {"text": "é\u{0}😀<&>", "kubectl.kubernetes.io/last-applied-configuration": "{}"},
            "finalizers": ["example.com/a", "example.com/b"],
            "ownerReferences": [owner.owner_ref(&())],
        },
        "spec": {
            "hostNetwork": true,
            "restartPolicy": "OnFailure",
            "schedulerName": "other",
            "terminationGracePeriodSeconds": 0,
            "resources": {"requests": {"cpu": "4"}},
            "resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}],
            "initContainers": [container("step", json!({"memory": "1.5Gi"})), sidecar],
            "containers": [container("app", json!({"ephemeral-storage": "1G"})), container("unreported", json!({}))],
            "volumes": [
                {"name": "host", "hostPath": {"path": "/"}},
                {"name": "disk", "emptyDir": {}},
                {"name": "memory", "emptyDir": {"medium": "Memory"}},
                {"name": "claim", "persistentVolumeClaim": {"claimName": "data"}},
                {"name": "settings", "configMap": {"name": "settings"}},
            ],
        },
        "status": {
            "phase": "Failed",
            "nominatedNodeName": "elsewhere",
            "startTime": "1970-01-01T00:00:00Z",
            "podIPs": [{"ip": "10.0.0.7"}, {"ip": "fd00::7"}],
            "conditions": [{"type": "Initialized", "status": "True"}, {"type": "Ready", "status": "Unknown"}],
            "initContainerStatuses": [
                status("step", json!({"terminated": {"exitCode": -1}})),
                status("sidecar", json!({"running": {}})),
            ],
            "containerStatuses": [crashing],
        },
    });
    add(cluster, everything).await;
    cluster.api::<Pod>().delete("everything", &DeleteParams::default()).await.unwrap();

    let only_hidden = json!({"kubectl.kubernetes.io/last-applied-configuration": "{}"});
    cluster.create_pod(json!({"name": "hidden", "annotations": only_hidden})).await;
    for (name, time) in
        [("late", "9999-12-31T23:59:59-01:00"), ("early", "0000-01-01T00:00:00+01:00")]
    {
        add(
            cluster,
            json!({"metadata": {"name": name}, "spec": pod_spec(), "status": {"startTime": time}}),
        )
        .await;
    }
    add_pod_that_is_not_utf8(cluster).await;
}

/// Only protobuf can say that.
async fn add_pod_that_is_not_utf8(cluster: &Cluster) {
    let annotations = json!({"note": format!("a{NOT_UTF8}b{NOT_UTF8}")});
    let pod =
        json!({"metadata": {"name": "bytes", "annotations": annotations}, "spec": pod_spec()});
    let body = enveloped("v1", "Pod", &encode("v1.Pod", &pod));
    let request = Request::post(Pod::url_path(&(), Some(&cluster.namespace)));
    let request = request.header(CONTENT_TYPE, PROTOBUF).body(Body::from(body)).unwrap();
    assert_eq!(cluster.client.send(request).await.unwrap().status(), 201);
}

/// Waits until each index has every object as kube's own client reads it, but for `managedFields`.
async fn agree<K>(listed: kube::Result<ObjectList<K>>, indexes: &[Running<Index<K>>], count: usize)
where
    K: Watchable<DynamicType = ()>,
{
    let mut expected = listed.unwrap().items;
    expected.iter_mut().for_each(|object| object.meta_mut().managed_fields = None);
    assert_eq!(expected.len(), count);
    for (index, object) in indexes.iter().flat_map(|it| expected.iter().map(move |o| (it, o))) {
        let stored = || index.get(object.meta().namespace.as_deref(), &object.name_any());
        eventually(async || {
            stored().is_some_and(|it| it.resource_version() == object.resource_version())
        })
        .await;
        assert_eq!(format!("{:#?}", stored().unwrap()), format!("{object:#?}"));
        assert_eq!(index.health().feeds[0].errors, 0);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn both_formats_give_the_same_slim_pods_and_the_same_metadata() {
    let cluster = Cluster::new("formats").await;
    let owner: ConfigMap = cluster.create(json!({"metadata": {"name": "owner"}})).await;
    let clients = || [protobuf_only(&cluster.client), json_only(&cluster.client)];
    let mut slim = Vec::from(clients().map(|client| watch::<SlimPod>(&cluster, client)));
    let mut bare = Vec::from(clients().map(|it| watch::<PartialObjectMeta<Pod>>(&cluster, it)));
    eventually(async || slim.iter().all(|it| it.is_ready()) && bare.iter().all(|it| it.is_ready()))
        .await;

    add_served_pods(&cluster, &owner).await;
    add_odd_pods(&cluster, &owner).await;
    slim.extend(clients().map(|client| watch(&cluster, client)));
    bare.extend(clients().map(|client| watch(&cluster, client)));

    let all = Default::default();
    let slim_pods = Api::namespaced(cluster.client.clone(), &cluster.namespace);
    agree(slim_pods.list(&all).await, &slim, 10).await;
    agree(cluster.api::<Pod>().list_metadata(&all).await, &bare, 10).await;
    let whole = cluster.api::<Pod>().get("everything").await.unwrap();
    assert_eq!(*slim[0].get(Some(&cluster.namespace), "everything").unwrap(), SlimPod::from(whole));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_metadata_of_a_custom_resource_is_read_as_protobuf() {
    let cluster = Cluster::new("custom").await;
    cluster.install::<PodPool>().await;
    let spec = json!({"replicas": 0, "selector": "app", "template": {}});
    cluster.create::<PodPool>(json!({"metadata": {"name": "listed"}, "spec": spec})).await;
    let pools = watch::<PartialObjectMeta<PodPool>>(&cluster, protobuf_only(&cluster.client));
    pools.wait_until_ready().await.unwrap();
    cluster.create::<PodPool>(json!({"metadata": {"name": "watched"}, "spec": spec})).await;
    agree(cluster.api::<PodPool>().list_metadata(&Default::default()).await, &[pools], 2).await;
}

/// This control plane's etcd is too old for streaming lists, and a newer one's is not.
#[tokio::test]
#[ignore = "needs a control plane"]
async fn every_way_of_listing_ends_in_a_working_watch() {
    let cluster = Cluster::new("ways").await;
    cluster.create_pod(json!({"name": "listed"})).await;
    let unpaged = Config { page_size: None, ..Config::default() };
    let configs = [
        Config::default().streaming_lists(),
        Config::default().streaming_lists().any_semantic(),
        Config::default().timeout(1).disable_bookmarks(),
        unpaged.clone().any_semantic(),
        unpaged,
    ];
    let spawn = |config| cluster.watch::<SlimPod>(&cluster.client).config(config).spawn();
    let indexes = configs.map(spawn);
    eventually(async || indexes.iter().all(|pods| pods.len() == 1)).await;
    let version = cluster.create_pod(json!({"name": "watched"})).await.resource_version().unwrap();
    for pods in indexes {
        eventually(async || pods.len() == 2 && pods.health().is_healthy()).await;
        let reached = pods.health().feeds[0].resource_version.clone().unwrap();
        assert!(reached.parse::<u64>().unwrap() >= version.parse().unwrap());
    }
}
