use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Node, Pod},
        policy::v1::PodDisruptionBudget,
    },
    jiff::Timestamp,
};
use kube::{
    Resource, ResourceExt,
    api::{DeleteParams, Patch},
};
use podindex::{
    Scope,
    restarts::{Candidate, EvictorArgs, Limits, Planner, Policy, RestartArgs},
    runtime,
};
use serde_json::json;

use crate::{
    cluster::*,
    evictor_example::{self, Mode},
};

/// A running, ready pod on the node that is named after the test's namespace.
async fn restarting(cluster: &Cluster, parent: &ConfigMap, name: &str, restarts: i32) {
    let mut spec = pod_spec();
    spec["nodeName"] = json!(cluster.namespace);
    let metadata =
        json!({"name": name, "labels": {"pod": name}, "ownerReferences": [parent.owner_ref(&())]});
    cluster.create::<Pod>(json!({"metadata": metadata, "spec": spec})).await;
    let status = json!({"status": {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": "True"}],
        "containerStatuses": [{"name": "app", "restartCount": restarts, "ready": true}],
    }});
    cluster
        .api::<Pod>()
        .patch_status(name, &Default::default(), &Patch::Merge(status))
        .await
        .unwrap();
}

async fn protect(cluster: &Cluster, pod: &str) {
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"pod": pod}}});
    let budget = json!({"metadata": {"generateName": "budget-"}, "spec": spec});
    let (name, budgets) = (
        cluster.create::<PodDisruptionBudget>(budget).await.name_any(),
        cluster.api::<PodDisruptionBudget>(),
    );
    eventually(async || json!(budgets.get(&name).await.unwrap())["status"]["currentHealthy"] == 1)
        .await;
}

fn one_eviction(cluster: &Cluster) -> Policy {
    let (mut args, mut limits) = (RestartArgs::new(5), Limits::default());
    (args.namespaces.include, limits.total) = (vec![cluster.namespace.clone()], Some(1));
    Policy::new(&args, &EvictorArgs::default(), limits).unwrap()
}

fn in_order(pods: &[Candidate]) -> Vec<String> {
    pods.iter().map(|it| it.pod.name_any()).collect()
}

async fn terminating(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list::<Pod>().await.into_iter();
    pods.filter(|pod| pod.metadata.deletion_timestamp.is_some()).map(|pod| pod.name_any()).collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_budgets_refusal_passes_the_slot_to_the_next_pod() {
    let _every_pod_decodes = crate::faults::UNDECODABLE_PODS.lock().await;
    let cluster = Cluster::new("budget").await;
    for name in [cluster.namespace.clone(), format!("{}-spare", cluster.namespace)] {
        create::<Node>(&cluster.all(), json!({"metadata": {"name": name}})).await;
    }
    let parent = cluster.create(json!({"metadata": {"name": "parent"}})).await;
    for (name, restarts) in [("guarded", 9), ("next", 8), ("last", 7)] {
        restarting(&cluster, &parent, name, restarts).await;
    }
    protect(&cluster, "guarded").await;
    let client = cluster.client_for(include_str!("../../examples/evictor/main.rs")).await;
    let cycle = async |mode| {
        evictor_example::run(client.clone(), &one_eviction(&cluster), mode).await.unwrap()
    };

    assert_eq!(in_order(&cycle(Mode::Print).await.0.evicted), ["guarded"]);
    assert!(terminating(&cluster).await.is_empty());

    let (report, result) = cycle(Mode::Evict).await;
    result.unwrap();
    assert_eq!([in_order(&report.failed), in_order(&report.evicted)], [["guarded"], ["next"]]);
    assert_eq!(terminating(&cluster).await, ["next"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn gone_replaced_and_doubly_budgeted_pods_do_not_stop_the_rest() {
    let cluster = Cluster::new("evict").await;
    let (parent, pods) =
        (cluster.create(json!({"metadata": {"name": "parent"}})).await, cluster.api::<Pod>());
    for (name, restarts) in [("gone", 9), ("replaced", 8), ("twice", 7), ("last", 6)] {
        restarting(&cluster, &parent, name, restarts).await;
    }
    protect(&cluster, "twice").await;
    protect(&cluster, "twice").await;
    let snapshot = cluster.snapshot().await.list(Scope::All);
    let mut plan = Planner::new(&one_eviction(&cluster)).plan(&snapshot, Timestamp::now());
    for name in ["gone", "replaced"] {
        pods.delete(name, &DeleteParams::default().grace_period(0)).await.unwrap();
    }
    restarting(&cluster, &parent, "replaced", 0).await;

    let failures = runtime::evict(&pods, &mut plan).await.unwrap_err();

    assert!(failures.len() == 1 && failures.to_string().contains("/twice"), "{failures}");
    assert_eq!(in_order(&plan.report().failed), ["gone", "replaced", "twice"]);
    assert_eq!(terminating(&cluster).await, ["last"]);
}
