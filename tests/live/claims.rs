use std::time::Duration;

use futures::future;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Client, CustomResource, Resource, ResourceExt, api::Patch};
use podindex::{
    Scope,
    claim::{Rules, StaleOwner},
    runtime::{self, Executor, Failure},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{cluster::*, faults::*, support::*};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "claims.example.com", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {}

async fn parent(cluster: &Cluster, name: &str) -> ConfigMap {
    cluster.create(json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}})).await
}

fn rules<K: Resource>(parent: &ConfigMap) -> Rules<K> {
    Rules::new(parent, &(), selector("app")).unwrap()
}

async fn orphan(cluster: &Cluster, name: &str) -> Pod {
    cluster.create_pod(json!({"name": name, "labels": {"app": ""}})).await
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn racing_owners_leave_each_orphan_with_one_controller() {
    let cluster = Cluster::new("race").await;
    let (one, other) = (parent(&cluster, "one").await, parent(&cluster, "other").await);
    for n in 0..20 {
        orphan(&cluster, &format!("p{n}")).await;
    }
    let (stale, owners, pods) =
        (cluster.snapshot::<Pod>().await, cluster.api::<ConfigMap>(), cluster.api());
    let claim = |parent| runtime::claim(&owners, &pods, stale.claim(&rules(parent)));

    let results: [_; 2] = tokio::join!(claim(&one), claim(&other)).into();

    let settled = cluster.snapshot::<Pod>().await;
    assert!(settled.list(Scope::All).iter().all(|pod| pod.owner_references().len() == 1));
    for (parent, result) in [one, other].iter().zip(results) {
        let lost = result.map_or_else(|failures| failures.len(), |_| 0);
        assert_eq!(settled.owned_by(&owner(parent)).len() + lost, 20);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_old_plan_does_not_touch_a_recreated_pod() {
    let cluster = Cluster::new("recreated").await;
    let (parent, pods) = (parent(&cluster, "parent").await, cluster.api::<Pod>());
    let owned = json!({"name": "release", "ownerReferences": [parent.controller_owner_ref(&())]});
    let create =
        async || [orphan(&cluster, "adopt").await, cluster.create_pod(owned.clone()).await];
    create().await;
    let plan = cluster.snapshot().await.claim(&rules(&parent));
    pods.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    let successors = create().await;

    let failures = runtime::claim(&cluster.api::<ConfigMap>(), &pods, plan).await.unwrap_err();

    assert!(matches!(&failures[..], [Failure::Request { object, .. }] if object.name() == "adopt"));
    assert_eq!(cluster.list::<Pod>().await, successors);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn custom_resources_are_adopted_and_released_with_finalizers() {
    let cluster = Cluster::new("custom").await;
    cluster.install::<Widget>().await;
    let (bystander, parent) =
        (parent(&cluster, "bystander").await, parent(&cluster, "parent").await);
    let metadata = json!({
        "name": "w",
        "labels": {"app": ""},
        "finalizers": ["example.com/other"],
        "ownerReferences": [bystander.owner_ref(&())],
    });
    let before: Widget = cluster.create(json!({"metadata": metadata, "spec": {}})).await;
    let (rules, widgets) = (rules(&parent).finalizer("example.com/ours"), cluster.api::<Widget>());
    let owners = cluster.api::<ConfigMap>();

    let adopted =
        runtime::claim(&owners, &widgets, cluster.snapshot().await.claim(&rules)).await.unwrap();
    assert!(owner(&parent).controls(&*adopted[0]));
    assert_eq!(adopted[0].finalizers(), ["example.com/other", "example.com/ours"]);

    merge(&widgets, "w", json!({"metadata": {"labels": null}})).await;
    let stale = cluster.snapshot().await.claim(&rules);
    merge(&widgets, "w", json!({"metadata": {"annotations": {"k": "v"}}})).await;
    runtime::claim(&owners, &widgets, stale).await.unwrap();
    let after = widgets.get("w").await.unwrap();
    assert_eq!(after.owner_references(), before.owner_references());
    assert_eq!(after.finalizers(), before.finalizers());
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn children_that_are_let_go_outlive_their_owner() {
    let cluster = Cluster::new("let-go").await;
    let (owners, pods) = (cluster.api::<ConfigMap>(), cluster.api::<Pod>());
    let rules = rules::<Pod>(&parent(&cluster, "parent").await);
    orphan(&cluster, "freed").await;
    orphan(&cluster, "doomed").await;
    runtime::claim(&owners, &pods, cluster.snapshot().await.claim(&rules)).await.unwrap();
    owners.delete("parent", &Default::default()).await.unwrap();

    let plan = async || {
        let children = cluster.snapshot::<Pod>().await.owned_by(rules.owner());
        rules.let_go(children.iter().filter(|pod| pod.name_any() == "freed"))
    };
    runtime::let_go(&pods, plan().await).await.unwrap();
    assert!(plan().await.may_remove_finalizer());

    // These rules still come from the live owner, as a lagging cache's would.
    let retaken = runtime::claim(&owners, &pods, cluster.snapshot().await.claim(&rules)).await;
    assert!(matches!(retaken.unwrap_err()[..], [Failure::StaleOwner(StaleOwner::Terminating(_))]));

    merge(&owners, "parent", json!({"metadata": {"finalizers": null}})).await;
    eventually(async || pods.get_opt("doomed").await.unwrap().is_none()).await;
    assert_eq!(pods.get("freed").await.unwrap().owner_references(), []);
}

async fn set_status(cluster: &Cluster, pod: &str, status: serde_json::Value) {
    let patch = Patch::Merge(json!({"status": status}));
    cluster.api::<Pod>().patch_status(pod, &Default::default(), &patch).await.unwrap();
}

/// Only what the documentation of `runtime::claim` asks for, and then also `more` on pods.
async fn least_privileged(cluster: &Cluster, more: &[&str]) -> Client {
    let verbs = [&["patch"], more].concat();
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": verbs},
    ]);
    Client::try_from(cluster.config_with(rules).await).unwrap()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn one_pass_adopts_pods_whose_status_changes_during_every_patch() {
    for more in [&[][..], &["list"]] {
        let cluster = Cluster::new("starved").await;
        let rules = rules::<Pod>(&parent(&cluster, "parent").await).ignore_inactive();
        for n in 0..24 {
            orphan(&cluster, &format!("p{n}")).await;
        }
        let (admin, load) = (cluster.api::<Pod>(), Gauge::default());
        let client = through(least_privileged(&cluster, more).await, {
            let load = load.clone();
            move |request, client| {
                let (admin, load) = (admin.clone(), load.clone());
                async move {
                    let _under_way = load.enter();
                    if request.method() == "PATCH" {
                        let name = request.uri().path().rsplit('/').next().unwrap();
                        let status = json!({"status": {"message": fastrand::u64(..).to_string()}});
                        admin
                            .patch_status(name, &Default::default(), &Patch::Merge(status))
                            .await?;
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    client.send(request).await
                }
            }
        });

        let plan = cluster.snapshot().await.claim(&rules);
        let (owners, pods) = (Api::<ConfigMap>::all(client.clone()), Api::all(client));
        let claimed = Executor::new("tester").claim(&owners, &pods, plan).await.unwrap();

        assert_eq!((claimed.len(), load.peak()), (24, 16));
        assert!(claimed.iter().all(|pod| managers(&**pod).contains(&"tester")));
        assert_eq!(cluster.snapshot::<Pod>().await.owned_by(rules.owner()).len(), 24);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_change_that_bears_on_the_decision_stops_an_adoption_at_any_moment() {
    // Before the planned patch arrives, or before the one that is sent in its place.
    for patch_number in [1, 2] {
        let cluster = Cluster::new("overtaken").await;
        let (owner, rival) = (parent(&cluster, "parent").await, parent(&cluster, "rival").await);
        let names = ["failed", "relabelled", "taken", "terminating"];
        for name in names {
            let metadata =
                json!({"name": name, "labels": {"app": ""}, "finalizers": ["example.com/x"]});
            cluster.create_pod(metadata).await;
        }
        let rules = rules::<Pod>(&owner).ignore_inactive();
        let plan = cluster.snapshot().await.claim(&rules);
        future::join_all(names.map(|name| set_status(&cluster, name, json!({"message": "m"}))))
            .await;

        let (gate, client) =
            Gate::before(cluster.client.clone(), |request| request.method() == "PATCH");
        let (owners, pods) = (cluster.api::<ConfigMap>(), Api::all(client));
        let meddle = async {
            if patch_number == 2 {
                gate.holding(4).await;
                gate.pass_those_held();
            }
            gate.holding(4).await;
            let admin = cluster.api::<Pod>();
            set_status(&cluster, "failed", json!({"phase": "Failed"})).await;
            merge(&admin, "relabelled", json!({"metadata": {"labels": null}})).await;
            let taken = json!({"metadata": {"ownerReferences": [rival.controller_owner_ref(&())]}});
            merge(&admin, "taken", taken).await;
            admin.delete("terminating", &Default::default()).await.unwrap();
            gate.open();
        };
        let (result, ()) = tokio::join!(runtime::claim(&owners, &pods, plan), meddle);

        assert_eq!(result.unwrap_err().len(), 4);
        assert!(cluster.snapshot::<Pod>().await.owned_by(rules.owner()).is_empty());
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_adoption_is_not_sent_again_for_an_owner_that_has_been_deleted_meanwhile() {
    let cluster = Cluster::new("deleted").await;
    let rules = rules::<Pod>(&parent(&cluster, "parent").await);
    orphan(&cluster, "p").await;
    let plan = cluster.snapshot().await.claim(&rules);
    set_status(&cluster, "p", json!({"message": "m"})).await;

    let (gate, client) =
        Gate::before(cluster.client.clone(), |request| request.method() == "PATCH");
    let (owners, pods) = (cluster.api::<ConfigMap>(), Api::all(client));
    let (result, ()) = tokio::join!(runtime::claim(&owners, &pods, plan), async {
        gate.holding(1).await;
        owners.delete("parent", &Default::default()).await.unwrap();
        gate.open();
    });

    assert!(matches!(result.unwrap_err()[..], [Failure::StaleOwner(StaleOwner::Terminating(_))]));
    assert_eq!(cluster.list::<Pod>().await[0].owner_references(), []);
}
