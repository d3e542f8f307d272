use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{CustomResource, Resource, ResourceExt};
use podindex::{
    Scope,
    claim::{Rules, StaleOwner},
    runtime::{self, Failure},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{cluster::*, support::*};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced)]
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
    let conflict = runtime::claim(&owners, &widgets, stale).await.unwrap_err();
    assert!(conflict.to_string().contains("Conflict"), "{conflict}");

    runtime::claim(&owners, &widgets, cluster.snapshot().await.claim(&rules)).await.unwrap();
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
