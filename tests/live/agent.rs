//! A resolver on real pods. The test writes their statuses, as a kubelet would.

use std::net::IpAddr;

use k8s_openapi::{
    api::{
        apps::v1::Deployment,
        core::v1::{Node, Pod, Service},
    },
    jiff::Timestamp,
};
use kube::{
    Client, Resource, ResourceExt,
    api::{DeleteParams, Patch},
};
use podindex::{
    health::FeedState,
    owners::Workload,
    runtime::{Resolver, agent::ContainerKind},
};
use serde_json::{Value, json};

use crate::{
    examples::workloads::start_cron_job,
    harness::cluster::*,
    support::*,
    watch::formats::{json_only, protobuf_only},
};

const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 7));

fn at(minute: i64) -> Timestamp {
    Timestamp::from_second(1_767_600_000 + 60 * minute).unwrap()
}

async fn pod_of(cluster: &Cluster, workload: &str) -> String {
    let find = async || {
        let names = cluster.list::<Pod>().await.into_iter().map(|pod| pod.name_any());
        Vec::from_iter(names.filter(|name| name.starts_with(workload))).pop()
    };
    eventually(async || find().await.is_some()).await;
    find().await.unwrap()
}

async fn report(cluster: &Cluster, pod: &str, status: Value) {
    let patch = Patch::Merge(json!({"status": status}));
    cluster.api::<Pod>().patch_status(pod, &Default::default(), &patch).await.unwrap();
}

fn container(name: &str, id: &str, state: Value) -> Value {
    let id = format!("containerd://{id}");
    json!({"name": name, "image": "sha256:1f", "imageID": "app@sha256:1f", "ready": false, "restartCount": 0, "containerID": id, "state": state})
}

fn running(id: &str, minute: i64) -> Value {
    let app = container("app", id, json!({"running": {"startedAt": at(minute)}}));
    json!({"phase": "Running", "startTime": at(minute), "podIP": ADDRESS, "podIPs": [{"ip": ADDRESS}], "containerStatuses": [app]})
}

async fn resolves_through(test: &str, format: fn(&Client) -> Client) {
    let cluster = Cluster::new(test).await;
    let namespace = &cluster.namespace;
    let resolver = Resolver::new(format(&cluster.client)).namespaces([namespace]);
    let pods = resolver.with_namespace_labels().with_node_labels().spawn();
    pods.wait_until_ready().await.unwrap();
    let holder = async |name: &str| {
        eventually(async || pods.by_ip(ADDRESS).is_some_and(|pod| pod.name() == name)).await;
        pods.by_ip(ADDRESS).unwrap()
    };

    let cron_job = start_cron_job(&cluster, "sync").await;
    let job_pod = pod_of(&cluster, "sync").await;
    report(&cluster, &job_pod, running("job", 0)).await;
    holder(&job_pod).await;
    let exited =
        container("app", "job", json!({"terminated": {"exitCode": 0, "finishedAt": at(5)}}));
    report(&cluster, &job_pod, json!({"phase": "Succeeded", "containerStatuses": [exited]})).await;

    let web: Deployment = cluster.create(deployment("web", "web", 1)).await;
    let web_pod = pod_of(&cluster, "web").await;
    report(&cluster, &web_pod, running("first", 10)).await;
    eventually(async || holder(&web_pod).await.workload() == Workload::Found(&owner(&web))).await;
    let earlier = pods.by_ip_at(ADDRESS, at(5)).unwrap();
    assert_eq!(earlier.workload(), Workload::Found(&owner(&cron_job)));
    assert_eq!((earlier.start_time(), pods.by_ip_at(ADDRESS, at(6))), (Some(at(0)), None));
    assert_eq!(
        earlier.namespace_labels().unwrap().get("kubernetes.io/metadata.name"),
        Some(&**namespace)
    );

    // The node restarts, so the pod has another address, and someone debugs it.
    let debugger =
        json!({"spec": {"ephemeralContainers": [{"name": "debug", "image": "busybox"}]}});
    let api = cluster.api::<Pod>();
    api.patch_subresource(
        "ephemeralcontainers",
        &web_pod,
        &Default::default(),
        &Patch::Strategic(debugger),
    )
    .await
    .unwrap();
    let mut restarted = container("app", "second", json!({"running": {"startedAt": at(20)}}));
    restarted["restartCount"] = json!(1);
    restarted["lastState"] =
        json!({"terminated": {"exitCode": 255, "containerID": "containerd://first"}});
    let debugging = container("debug", "third", json!({"running": {"startedAt": at(21)}}));
    let moved: IpAddr = "fd00::8".parse().unwrap();
    let status = json!({"podIP": moved, "podIPs": [{"ip": moved}], "containerStatuses": [restarted], "ephemeralContainerStatuses": [debugging]});
    report(&cluster, &web_pod, status).await;
    eventually(async || pods.by_container_id("third").is_some()).await;
    let app = pods.by_container_id("containerd://first").unwrap();
    assert_eq!(
        (app.id(), app.image(), app.image_id(), app.restarts()),
        (Some("second"), "app", Some("app@sha256:1f"), 1)
    );
    let debug = pods.by_container_id("third").unwrap();
    assert_eq!(
        (debug.kind(), debug.image(), debug.pod()),
        (ContainerKind::Ephemeral, "busybox", app.pod())
    );
    let had = |address, minute| pods.by_ip_at(address, at(minute)).map(|pod| pod.name().to_owned());
    assert_eq!(
        [had(ADDRESS, 19), had(moved, 19), had(moved, 20)],
        [Some(web_pod.clone()), None, Some(web_pod.clone())]
    );

    cluster.api::<Deployment>().delete("web", &DeleteParams::background()).await.unwrap();
    eventually(async || pods.by_ip(moved).unwrap().is_deleted()).await;
    assert_eq!(
        pods.by_name(namespace, &web_pod).unwrap().workload(),
        Workload::Found(&owner(&web))
    );

    let node = json!({"metadata": {"name": namespace, "labels": {"zone": "east"}}});
    let node: Node = create(&cluster.all(), node).await;
    let mut spec = pod_spec();
    (spec["nodeName"], spec["hostNetwork"]) = (json!(namespace), json!(true));
    let mirror = json!({"kubernetes.io/config.mirror": "8f2a61c0"});
    let metadata = json!({"name": "etcd", "annotations": mirror, "ownerReferences": [node.controller_owner_ref(&())]});
    cluster.create::<Pod>(json!({"metadata": metadata, "spec": spec})).await;
    report(&cluster, "etcd", running("static", 30)).await;
    eventually(async || {
        pods.by_container_id("static").is_some_and(|it| it.pod().node_labels().is_some())
    })
    .await;
    let etcd = pods.by_uid("8f2a61c0").unwrap();
    assert_eq!(
        (etcd.workload(), etcd.node_labels().unwrap().get("zone")),
        (Workload::None, Some("east"))
    );
    assert_eq!((etcd.ips(), pods.by_ip(ADDRESS).unwrap().name()), (&[ADDRESS][..], &*web_pod));
    assert!(pods.health().is_healthy());

    let on_node =
        |name| Resolver::new(cluster.client.clone()).on_node(name).with_node_labels().spawn();
    let pods = on_node(namespace.clone());
    pods.wait_until_ready().await.unwrap();
    assert_eq!(pods.health().objects, 1);
    on_node(format!("{namespace},metadata.name=etcd")).wait_until_ready().await.unwrap_err();
    cluster.all::<Node>().delete(namespace, &Default::default()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_resolve_through_a_restart_and_a_deletion_in_protobuf() {
    resolves_through("agent-protobuf", protobuf_only).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_resolve_through_a_restart_and_a_deletion_in_json() {
    resolves_through("agent-json", json_only).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_role_for_pods_and_services_alone_gives_their_answers() {
    let cluster = Cluster::new("agent-role").await;
    let spec = json!({"selector": {"deployment": "web"}, "clusterIP": "None"});
    cluster.create::<Service>(json!({"metadata": {"name": "front"}, "spec": spec})).await;
    cluster.create::<Deployment>(deployment("web", "web", 1)).await;
    let name = pod_of(&cluster, "web").await;

    let rules =
        json!([{"apiGroups": [""], "resources": ["pods", "services"], "verbs": ["list", "watch"]}]);
    let client = Client::try_from(cluster.config_with(rules).await).unwrap();
    let pods = Resolver::new(client)
        .namespaces([&cluster.namespace])
        .with_services()
        .with_node_labels()
        .spawn();
    eventually(async || pods.is_ready()).await;
    let pod = pods.by_name(&cluster.namespace, &name).unwrap();
    assert_eq!(Vec::from_iter(pod.services().unwrap()), ["front"]);
    assert!(matches!(pod.workload(), Workload::Pending(set) if set.kind() == "ReplicaSet"));
    let failing =
        pods.health().feeds.into_iter().filter(|it| matches!(it.state, FeedState::Failing { .. }));
    assert_eq!(Vec::from_iter(failing.flat_map(|it| it.kind)), ["Node", "ReplicaSet"]);
}
