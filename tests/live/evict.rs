//! Evictions under real PodDisruptionBudgets.

use k8s_openapi::{
    api::{
        core::v1::{ConfigMap, Namespace, Node, Pod},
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
    restarts::{Candidate, EvictorArgs, Limits, Outcome, Planner, Policy, Reason, RestartArgs},
    runtime,
};
use serde_json::json;

use crate::{
    evictor_example::{self, Mode},
    harness::{cluster::*, faults::through},
    support::parse,
};

/// A running, ready pod on the node that is named after the test's namespace.
pub async fn restarting(cluster: &Cluster, parent: &ConfigMap, name: &str, restarts: i32) {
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

/// With the example's roles, and kube's retry layer, which is on by default after kube 3.
async fn evictor_client(cluster: &Cluster) -> kube::Client {
    let config =
        cluster.config_with(documented_rules(include_str!("../../examples/evictor/main.rs"))).await;
    #[cfg(not(kube_3))]
    let config = {
        let mut config = config;
        config.default_retry = true;
        config
    };
    config.try_into().unwrap()
}

pub fn one_eviction(cluster: &Cluster) -> Policy {
    let (mut args, mut limits) = (RestartArgs::new(5), Limits::default());
    (args.namespaces.include, limits.total) = (vec![cluster.namespace.clone()], Some(1));
    Policy::new(&args, &EvictorArgs::default(), limits).unwrap()
}

fn in_order(pods: &[Candidate<impl Resource>]) -> Vec<String> {
    pods.iter().map(|it| it.pod.name_any()).collect()
}

async fn terminating(cluster: &Cluster) -> Vec<String> {
    let pods = cluster.list::<Pod>().await.into_iter();
    pods.filter(|pod| pod.metadata.deletion_timestamp.is_some()).map(|pod| pod.name_any()).collect()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_budgets_refusal_passes_the_slot_to_the_next_pod() {
    let cluster = Cluster::new("budget").await;
    let parent = two_nodes(&cluster).await;
    for (name, restarts) in [("guarded", 9), ("next", 8), ("last", 7)] {
        restarting(&cluster, &parent, name, restarts).await;
    }
    protect(&cluster, "guarded").await;
    let client = evictor_client(&cluster).await;
    let cycle = async |mode| {
        evictor_example::run(client.clone(), &one_eviction(&cluster), mode).await.unwrap()
    };

    assert_eq!(in_order(&cycle(Mode::Print).await.0.evicted), ["guarded"]);
    assert!(terminating(&cluster).await.is_empty());

    let (report, result) = cycle(Mode::Evict).await;
    result.unwrap();
    assert_eq!([in_order(&report.failed), in_order(&report.evicted)], [["guarded"], ["next"]]);
    assert_eq!(report.failed[0].failure, Some(Outcome::Budget));
    assert_eq!(terminating(&cluster).await, ["next"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn gone_replaced_and_doubly_budgeted_pods_do_not_stop_the_rest() {
    let cluster = Cluster::new("evict").await;
    let (parent, pods) = (two_nodes(&cluster).await, cluster.api::<Pod>());
    for (name, restarts) in [("gone", 9), ("replaced", 8), ("twice", 7), ("last", 6)] {
        restarting(&cluster, &parent, name, restarts).await;
    }
    protect(&cluster, "twice").await;
    protect(&cluster, "twice").await;
    let snapshot = cluster.snapshot::<Pod>().await.list(Scope::All);
    let policy = one_eviction(&cluster);
    let planner = Planner::with_policy(&policy);
    let mut plan = runtime::plan_restarts(&cluster.client, &planner, &snapshot, Timestamp::now())
        .await
        .unwrap();
    for name in ["gone", "replaced"] {
        pods.delete(name, &DeleteParams::default().grace_period(0)).await.unwrap();
    }
    restarting(&cluster, &parent, "replaced", 0).await;

    let failures = runtime::evict(&pods, &mut plan).await.unwrap_err();

    assert!(failures.len() == 1 && failures.to_string().contains("/twice"), "{failures}");
    assert_eq!(in_order(&plan.report().failed), ["gone", "replaced", "twice"]);
    let reasons: Vec<_> = plan.report().failed.iter().flat_map(|it| it.failure).collect();
    assert_eq!(reasons, [Outcome::Gone, Outcome::Replaced, Outcome::Failed]);
    assert_eq!(terminating(&cluster).await, ["last"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_successors_budget_is_not_taken_for_the_pods() {
    let cluster = Cluster::new("successor").await;
    let (parent, pods) = (two_nodes(&cluster).await, cluster.api::<Pod>());
    restarting(&cluster, &parent, "p", 9).await;
    let (snapshot, policy) =
        (cluster.snapshot::<Pod>().await.list(Scope::All), one_eviction(&cluster));
    let planner = Planner::with_policy(&policy);
    let plan = runtime::plan_restarts(&cluster.client, &planner, &snapshot, Timestamp::now());
    let plan = plan.await.unwrap();
    pods.delete("p", &DeleteParams::default().grace_period(0)).await.unwrap();
    restarting(&cluster, &parent, "p", 0).await;
    for budgets in 1..=2 {
        protect(&cluster, "p").await;
        let mut plan = plan.clone();
        runtime::evict(&pods, &mut plan).await.unwrap();
        assert_eq!(plan.report().failed[0].failure, Some(Outcome::Replaced), "{budgets} budgets");
    }
}

/// The test's own node and a spare one, both labelled with the namespace.
pub async fn two_nodes(cluster: &Cluster) -> ConfigMap {
    for name in [cluster.namespace.clone(), format!("{}-spare", cluster.namespace)] {
        let metadata = json!({"name": name, "labels": {"test": cluster.namespace}});
        let status = json!({"allocatable": {"cpu": "1", "pods": "10"}});
        create::<Node>(&cluster.all(), json!({"metadata": metadata, "status": status})).await;
    }
    cluster.create(json!({"metadata": {"name": "parent"}})).await
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn under_node_fit_the_evictor_waits_for_a_place_to_go() {
    let cluster = Cluster::new("fit").await;
    restarting(&cluster, &two_nodes(&cluster).await, "crashing", 9).await;
    let mut policy = json!(one_eviction(&cluster));
    let configs = policy["profiles"][0]["pluginConfig"].as_array_mut().unwrap();
    configs.iter_mut().find(|it| it["name"] == "DefaultEvictor").unwrap()["args"] =
        json!({"nodeFit": true, "nodeSelector": format!("test={}", cluster.namespace)});
    let client = evictor_client(&cluster).await;
    let cycle = async |taints| {
        let spare = format!("{}-spare", cluster.namespace);
        merge(&cluster.all::<Node>(), &spare, json!({"spec": {"taints": taints}})).await;
        evictor_example::run(client.clone(), &parse(policy.clone()), Mode::Evict).await.unwrap().0
    };

    let report = cycle(json!([{"key": "gpu", "effect": "NoSchedule"}])).await;
    let ours = report.spared.iter().find(|it| it.pod.name_any() == "crashing").unwrap();
    assert!(
        matches!(ours.reason, Reason::FitsNowhere(it) if (it.tried, it.tainted) == (1, 1)),
        "{ours:?}"
    );
    assert_eq!(in_order(&cycle(json!([])).await.evicted), ["crashing"]);
    assert_eq!(terminating(&cluster).await, ["crashing"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_limit_holds_when_replies_are_lost() {
    let cluster = Cluster::new("lost").await;
    let parent = two_nodes(&cluster).await;
    for number in 0..6 {
        restarting(&cluster, &parent, &format!("p{number}"), 9).await;
    }
    let lossy = through(cluster.client.clone(), async |request, client| {
        let is_eviction = request.uri().path().ends_with("/eviction");
        let response = client.send(request).await;
        if is_eviction { Err(kube::Error::Service("connection reset".into())) } else { response }
    });

    let (report, result) =
        evictor_example::run(lossy, &one_eviction(&cluster), Mode::Evict).await.unwrap();

    assert!(result.is_err());
    assert_eq!(
        report.failed.iter().map(|it| it.failure).collect::<Vec<_>>(),
        [Some(Outcome::Unknown)]
    );
    assert_eq!(terminating(&cluster).await, ["p0"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_terminating_namespace_does_not_fail_the_run() {
    let cluster = Cluster::new("ending").await;
    restarting(&cluster, &two_nodes(&cluster).await, "p", 9).await;
    let snapshot = cluster.snapshot::<Pod>().await.list(Scope::All);
    let policy = one_eviction(&cluster);
    let planner = Planner::with_policy(&policy);
    let mut plan = runtime::plan_restarts(&cluster.client, &planner, &snapshot, Timestamp::now())
        .await
        .unwrap();
    cluster.all::<Namespace>().delete(&cluster.namespace, &Default::default()).await.unwrap();
    let probe = parse(json!({"metadata": {"generateName": "probe-"}}));
    eventually(async || {
        cluster.api::<ConfigMap>().create(&Default::default(), &probe).await.is_err()
    })
    .await;

    runtime::evict(&cluster.api(), &mut plan).await.unwrap();
    assert_eq!(plan.report().failed[0].failure, Some(Outcome::Gone));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_remedy_for_a_budget_gets_the_pod_evicted() {
    use podindex::drain::{Judge, Options};

    let cluster = Cluster::new("remedies").await;
    let parent: ConfigMap = cluster.create(json!({"metadata": {"name": "parent"}})).await;
    let (pods, budgets) = (cluster.api::<Pod>(), cluster.api::<PodDisruptionBudget>());
    let add_replica = async |name| {
        restarting(&cluster, &parent, name, 0).await;
        let controller = parent.controller_owner_ref(&());
        merge(&pods, name, json!({"metadata": {"ownerReferences": [controller]}})).await;
    };
    let add_budget = async |name, mut spec: serde_json::Value| {
        spec["selector"] = json!({});
        cluster
            .create::<PodDisruptionBudget>(json!({"metadata": {"name": name}, "spec": spec}))
            .await;
    };
    let once = cluster.api::<Pod>();
    let mut options = Options::default();
    options.skip_nodes_with_custom_controller_pods = false;
    let advice = async || {
        let related =
            crate::support::ready_nodes().with(cluster.list::<PodDisruptionBudget>().await);
        let pods = cluster.snapshot::<Pod>().await.list(Scope::All);
        let verdict = Judge::new(&options, &related, Timestamp::now())
            .unwrap()
            .nodes(&pods)
            .remove(&cluster.namespace)
            .unwrap();
        let blocked = verdict.blockers.iter().map(|it| it.remedy(&it.obstacles[0]));
        Vec::from_iter(
            blocked.chain(verdict.warnings.iter().map(|it| format!("{it}: {}", it.remedy()))),
        )
    };
    // The server's answer agrees with the advice, which is none once the eviction would pass.
    let expect = async |wanted: &[&str]| {
        eventually(async || {
            let advice = advice().await;
            advice.len() == wanted.len()
                && advice.iter().zip(wanted).all(|(it, part)| it.contains(part))
        })
        .await;
        let mut params = kube::api::EvictParams::default();
        params.post_options.dry_run = true;
        assert_eq!(once.evict("one", &params).await.is_ok(), wanted.is_empty(), "{wanted:?}");
    };

    add_replica("one").await;
    add_budget("first", json!({"maxUnavailable": "50%"})).await;
    expect(&["a whole number as minAvailable", "fails to sync"]).await;
    merge(&budgets, "first", json!({"spec": {"maxUnavailable": null, "minAvailable": 1}})).await;
    expect(&["add healthy replicas"]).await;
    add_replica("two").await;
    expect(&[]).await;
    add_budget("second", json!({"minAvailable": 1})).await;
    expect(&["all but one of the budgets"; 2]).await;
    budgets.delete("second", &Default::default()).await.unwrap();
    expect(&[]).await;
}
