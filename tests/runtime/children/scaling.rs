//! `Claimed::scale_to`: batches, backoff and the order of deletion.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Pod, Secret},
    jiff::Timestamp,
};
use kube::ResourceExt;
use podindex::{
    SlimPod,
    claim::sort_for_deletion,
    pod::PodView,
    runtime::{ChildProblem, Error, Watch},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    harness::server::*,
    replicas_example::{PodPool, rules},
    support::*,
};

/// Each number of pods that there is on the way to `wanted`.
async fn steps(server: &Server, wanted: usize) -> Vec<usize> {
    let mut counts = vec![server.pods()];
    while counts.last() != Some(&wanted) {
        sleep(Duration::from_millis(3)).await;
        counts.push(server.cluster.list::<kube::core::PartialObjectMeta<Pod>>().unwrap().len());
    }
    counts.dedup();
    counts
}

#[tokio::test(start_paused = true)]
async fn creates_go_in_growing_batches_and_a_pass_has_a_cap() {
    let server = Server::new();
    server.add_pool(503);
    server.run_pools(rules);
    let counts = steps(&server, 503).await;
    assert_eq!(counts[..9], [0, 1, 3, 7, 15, 31, 63, 127, 191]);
    assert!(counts.ends_with(&[500, 501, 503]), "{counts:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_quota_costs_one_request_and_a_pass_stops_when_the_owner_changes() {
    let server = Server::new();
    *server.admission.lock() = |_, _| Some((403, "exceeded quota"));
    server.run_pools(rules);
    pass(1).await;
    server.add_pool(400);
    pass(1).await;
    assert_eq!(server.count("POST"), 1);

    *server.admission.lock() = |_, _| None;
    steps(&server, 7).await;
    server.edit::<PodPool>("web", json!({"spec": {"replicas": 2}})).await;
    pass(5).await;
    assert!(server.count("POST") <= 16 && server.pods() == 2, "{}", server.count("POST"));
}

#[tokio::test(start_paused = true)]
async fn any_kind_scales_in_an_order_of_the_callers_and_a_terminating_namespace_is_no_error() {
    let server = Server::new();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    let scale = async |count, template: Secret| {
        let mine = secrets.sync(&parent).await.unwrap().unwrap();
        let scaled =
            mine.scale_to_by(count, &template, |it| it.sort_by_key(|it| it.name_any())).await;
        pass(1).await;
        scaled.map(|()| names(secrets.index().owned_by(&owner(&parent))))
    };
    let three = scale(3, Secret::default()).await.unwrap();
    assert_eq!(scale(1, Secret::default()).await.unwrap(), three[2..]);

    let named = scale(2, object("a/named")).await;
    assert!(matches!(named, Err(Error::NotAChild { problem: ChildProblem::Named, .. })));
    *server.admission.lock() = |_, _| Some((403, "NamespaceTerminating"));
    assert_eq!(scale(9, Secret::default()).await.unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn waits_grow_while_new_pods_fail_at_once_and_end_with_a_new_spec() {
    let server = Server::new();
    server.add_pool(1);
    server.run_pools(rules);
    let fail_the_next = async || {
        let start = Instant::now();
        loop {
            let pods = server.cluster.list::<Pod>().unwrap();
            if let Some(pod) = pods.iter().find(|pod| pod.phase() == Some("Pending")) {
                server.edit::<Pod>(&pod.name_any(), json!({"status": {"phase": "Failed"}})).await;
                return start.elapsed().as_secs();
            }
            sleep(Duration::from_millis(400)).await;
        }
    };
    let mut waits = Vec::new();
    for _ in 0..12 {
        waits.push(fail_the_next().await);
    }
    assert_eq!(waits, [0, 1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
    server
        .edit::<PodPool>("web", json!({"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}}))
        .await;
    assert_eq!([fail_the_next().await, fail_the_next().await], [0, 1]);

    pass(100).await;
    assert_eq!(
        [fail_the_next().await, fail_the_next().await],
        [0, 0],
        "that one had run for a while"
    );
}

fn sorted<P: PodView>(pods: impl Iterator<Item = P>) -> Vec<String> {
    let mut pods = Vec::from_iter(pods.map(Arc::new));
    sort_for_deletion(&mut pods, "2026-06-01T00:00:00Z".parse::<Timestamp>().unwrap());
    pods.iter().map(|pod| pod.name_any()).collect()
}

#[test]
fn each_line_of_the_order_decides_when_those_above_it_do_not() {
    let ready = |since: &str| json!({"conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": since}]});
    let restarts = |name, count| json!([{"name": name, "restartCount": count}]);
    let cost = |cost| json!({"annotations": {"controller.kubernetes.io/pod-deletion-cost": cost}});
    let changes = [
        ("unscheduled", json!({"spec": {"nodeName": null}})),
        ("pending", json!({"status": {"phase": "Pending"}})),
        ("unknown", json!({"status": {"phase": "Unknown"}})),
        ("unready", json!({"status": {"conditions": null}})),
        ("cheap", json!({"metadata": cost("-5")})),
        (
            "crowded-new",
            json!({"spec": {"nodeName": "shared"}, "status": ready("2026-05-31T00:00:00Z")}),
        ),
        ("crowded", json!({"spec": {"nodeName": "shared"}})),
        ("no-time", json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}})),
        ("close-a", json!({"status": ready("2026-05-31T00:00:00Z")})),
        ("close-b", json!({"status": ready("2026-05-31T00:00:01Z")})),
        ("restarted", json!({"status": {"containerStatuses": restarts("app", 2)}})),
        ("sidecar", json!({"status": {"initContainerStatuses": restarts("side", 9)}})),
        ("newer", json!({"metadata": {"creationTimestamp": "2026-05-01T00:00:00Z"}})),
        (
            "plain",
            json!({"metadata": cost("+7"), "status": {"initContainerStatuses": restarts("step", 99)}}),
        ),
        ("dear", json!({"metadata": cost("7")})),
    ];
    let build = |(name, change): &(&str, Value)| {
        let init = json!([{"name": "side", "restartPolicy": "Always"}, {"name": "step"}]);
        let mut pod = json!({
            "metadata": {"name": name, "uid": name, "creationTimestamp": "2025-01-01T00:00:00Z"},
            "spec": {"nodeName": name, "containers": [{"name": "app"}], "initContainers": init},
            "status": ready("2026-01-01T00:00:00Z"),
        });
        pod["status"]["phase"] = json!("Running");
        podindex::json_patch::merge(&mut pod, change);
        pod
    };
    let mut pods = Vec::from_iter(changes.iter().map(build));
    for seed in 0..20 {
        fastrand::Rng::with_seed(seed).shuffle(&mut pods);
        let expected = changes.each_ref().map(|(name, _)| *name);
        assert_eq!(sorted(pods.iter().cloned().map(parse::<Pod>)), expected);
        assert_eq!(sorted(pods.iter().cloned().map(parse::<SlimPod>)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_is_no_replica_whatever_the_rules() {
    let server = Server::new();
    let (parent, pods, _running) = server.children(Watch::<SlimPod>::new(server.client())).await;
    for phase in ["Failed", "Succeeded", "Running"] {
        let child = pod(&format!("a/{}", phase.to_lowercase())).controlled_by(&parent);
        server.cluster.add(Pod { status: parse(json!({"phase": phase})), ..child }).unwrap();
    }
    for (count, pods_left) in [(2, 4), (1, 3), (0, 2)] {
        pass(1).await;
        let mine = pods.sync(&parent).await.unwrap().unwrap();
        mine.scale_to(count, &Pod::default()).await.unwrap();
        assert_eq!(server.pods(), pods_left);
    }
    pass(1).await;
    assert_eq!(names(pods.index().owned_by(&owner(&parent))), ["a/failed", "a/succeeded"]);
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_is_no_replica_in_a_trimmed_or_a_dynamic_cache() {
    use kube::core::{ApiResource, DynamicObject};

    async fn pods_after_scaling<K: podindex::runtime::Watchable>(
        watch: fn(kube::Client) -> Watch<K>,
    ) -> usize {
        let server = Server::new();
        let (parent, pods, _running) = server.children(watch(server.client())).await;
        server.cluster.add(pod("a/p").controlled_by(&parent)).unwrap();
        server.edit::<Pod>("p", json!({"status": {"phase": "Failed"}})).await;
        pass(1).await;
        let mine = pods.sync(&parent).await.unwrap().unwrap();
        mine.scale_to_by(1, &Pod::default(), |_| {}).await.unwrap();
        server.pods()
    }
    assert_eq!(
        pods_after_scaling::<Pod>(|it| Watch::new(it).trim(|pod: &mut Pod| pod.status = None))
            .await,
        2
    );
    let dynamic = |it| Watch::new_with(it, ApiResource::erase::<Pod>(&()));
    assert_eq!(pods_after_scaling::<DynamicObject>(dynamic).await, 2);
}
