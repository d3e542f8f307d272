//! Adoptions and releases that race with other writers.

use std::time::Duration;

use futures::{StreamExt, future};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Client, CustomResource, Resource, ResourceExt, api::Patch, core::NamespaceResourceScope,
};
use podindex::{
    Scope,
    claim::{Rules, StaleOwner},
    runtime::{Children, Error, Watchable, Wiring},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{
    harness::{cluster::*, faults::*},
    support::*,
};

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "claims.example.com", version = "v1", kind = "Widget", namespaced)]
struct WidgetSpec {}

async fn parent(cluster: &Cluster, name: &str) -> ConfigMap {
    cluster.create(json!({"metadata": {"name": name, "finalizers": ["example.com/hold"]}})).await
}

/// The children labelled `app`, from caches that never learn of a later change.
pub async fn as_of_now<K: Watchable<DynamicType = (), Scope = NamespaceResourceScope>>(
    cluster: &Cluster,
    client: &Client,
    refine: fn(Rules<K>) -> Rules<K>,
) -> Children<ConfigMap, K> {
    let client = intercepted(client.clone(), |request| (!is_watch(&request)).then_some(request));
    let mut wiring = Wiring::new("tester", cluster.watch::<ConfigMap>(&client));
    let children = wiring.claims(cluster.watch(&client), move |parent| {
        Ok(refine(Rules::new(parent, &(), selector("app"))?))
    });
    let (parents, triggers) = wiring.start();
    tokio::spawn(triggers.count());
    parents.wait_until_ready().await.unwrap();
    children.index().wait_until_ready().await.unwrap();
    children
}

#[track_caller]
fn failures<T>(result: Result<T, Error>) -> Vec<Error> {
    match result {
        Err(Error::Several(errors)) => errors.into_iter().collect(),
        Err(only) => vec![only],
        Ok(_) => panic!("nothing failed"),
    }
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
    let pods = as_of_now::<Pod>(&cluster, &cluster.client, |rules| rules).await;

    let results: [_; 2] = tokio::join!(pods.sync(&one), pods.sync(&other)).into();

    let settled = cluster.snapshot::<Pod>().await;
    assert!(settled.list(Scope::All).iter().all(|pod| pod.owner_references().len() == 1));
    for (parent, result) in [one, other].iter().zip(results) {
        let lost = if result.is_ok() { 0 } else { failures(result).len() };
        assert_eq!(settled.owned_by(&owner(parent)).len() + lost, 20);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_old_cache_does_not_touch_a_recreated_pod() {
    let cluster = Cluster::new("recreated").await;
    let (parent, pods) = (parent(&cluster, "parent").await, cluster.api::<Pod>());
    let owned = json!({"name": "release", "ownerReferences": [parent.controller_owner_ref(&())]});
    let create =
        async || [orphan(&cluster, "adopt").await, cluster.create_pod(owned.clone()).await];
    create().await;
    let stale = as_of_now::<Pod>(&cluster, &cluster.client, |rules| rules).await;
    pods.delete_collection(&Default::default(), &Default::default()).await.unwrap();
    let successors = create().await;

    let failures = failures(stale.sync(&parent).await);

    assert!(
        matches!(&failures[..], [Error::Failed(failed)] if failed.object().unwrap().name() == "adopt")
    );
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
    let (client, widgets) = (&cluster.client, cluster.api::<Widget>());
    let finalized = |rules: Rules<Widget>| rules.finalizer("example.com/ours");

    let children = as_of_now(&cluster, client, finalized).await;
    let adopted = children.sync(&parent).await.unwrap().unwrap();
    assert!(owner(&parent).controls(&*adopted[0]));
    assert_eq!(adopted[0].finalizers(), ["example.com/other", "example.com/ours"]);

    merge(&widgets, "w", json!({"metadata": {"labels": null}})).await;
    let stale = as_of_now(&cluster, client, finalized).await;
    merge(&widgets, "w", json!({"metadata": {"annotations": {"k": "v"}}})).await;
    assert!(stale.sync(&parent).await.unwrap().unwrap().is_empty());
    let after = widgets.get("w").await.unwrap();
    assert_eq!(after.owner_references(), before.owner_references());
    assert_eq!(after.finalizers(), before.finalizers());
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn children_that_are_let_go_outlive_their_owner() {
    let cluster = Cluster::new("let-go").await;
    let (owners, pods) = (cluster.api::<ConfigMap>(), cluster.api::<Pod>());
    let parent = parent(&cluster, "parent").await;
    orphan(&cluster, "freed").await;
    let lagging = as_of_now::<Pod>(&cluster, &cluster.client, |rules| rules).await;
    let children = as_of_now::<Pod>(&cluster, &cluster.client, |rules| rules).await;
    assert_eq!(children.sync(&parent).await.unwrap().unwrap().len(), 1);
    owners.delete("parent", &Default::default()).await.unwrap();

    children.let_go(&parent).await.unwrap();

    // This cache still has an orphan, and an owner that is live.
    let retaken = failures(lagging.sync(&parent).await);
    assert!(matches!(retaken[..], [Error::StaleOwner(StaleOwner::Terminating(_))]));

    // When this one is gone, the garbage collector has dealt with the owner.
    let doomed = json!({"name": "doomed", "ownerReferences": [parent.controller_owner_ref(&())]});
    cluster.create_pod(doomed).await;
    merge(&owners, "parent", json!({"metadata": {"finalizers": null}})).await;
    eventually(async || pods.get_opt("doomed").await.unwrap().is_none()).await;
    assert_eq!(pods.get("freed").await.unwrap().owner_references(), []);
}

async fn set_status(cluster: &Cluster, pod: &str, status: serde_json::Value) {
    let patch = Patch::Merge(json!({"status": status}));
    cluster.api::<Pod>().patch_status(pod, &Default::default(), &patch).await.unwrap();
}

/// Only what the documentation of `Children` asks for.
async fn least_privileged(cluster: &Cluster) -> Client {
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list", "watch"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch", "patch", "delete"]},
        {"apiGroups": [""], "resources": ["configmaps/finalizers"], "verbs": ["update"]},
    ]);
    Client::try_from(cluster.config_with(rules).await).unwrap()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn one_pass_adopts_pods_whose_status_changes_during_every_patch() {
    let cluster = Cluster::new("starved").await;
    let parent = parent(&cluster, "parent").await;
    for n in 0..24 {
        orphan(&cluster, &format!("p{n}")).await;
    }
    let (admin, load) = (cluster.api::<Pod>(), Gauge::default());
    let client = through(least_privileged(&cluster).await, {
        let load = load.clone();
        move |request, client| {
            let (admin, load) = (admin.clone(), load.clone());
            async move {
                let _under_way = load.enter();
                if request.method() == "PATCH" {
                    let name = request.uri().path().rsplit('/').next().unwrap();
                    let status = json!({"status": {"message": fastrand::u64(..).to_string()}});
                    admin.patch_status(name, &Default::default(), &Patch::Merge(status)).await?;
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
                client.send(request).await
            }
        }
    });

    let pods = as_of_now::<Pod>(&cluster, &client, Rules::ignore_inactive).await;
    let claimed = pods.sync(&parent).await.unwrap().unwrap();

    assert_eq!((claimed.len(), load.peak()), (24, 16));
    assert!(claimed.iter().all(|pod| managers(&**pod).contains(&"tester")));
    assert_eq!(cluster.snapshot::<Pod>().await.owned_by(&owner(&parent)).len(), 24);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_change_that_bears_on_the_decision_stops_an_adoption_at_any_moment() {
    // Before the planned patch arrives, or before the one that is sent in its place.
    for patch_number in [1, 2] {
        let cluster = Cluster::new("overtaken").await;
        let (rival, parent) = (parent(&cluster, "rival").await, parent(&cluster, "parent").await);
        let names = ["failed", "relabelled", "taken", "terminating"];
        for name in names {
            let metadata =
                json!({"name": name, "labels": {"app": ""}, "finalizers": ["example.com/x"]});
            cluster.create_pod(metadata).await;
        }
        let (gate, client) =
            Gate::before(cluster.client.clone(), |request| request.method() == "PATCH");
        let pods = as_of_now::<Pod>(&cluster, &client, Rules::ignore_inactive).await;
        future::join_all(names.map(|name| set_status(&cluster, name, json!({"message": "m"}))))
            .await;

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
        let (result, ()) = tokio::join!(pods.sync(&parent), meddle);

        assert_eq!(failures(result).len(), 4);
        assert!(cluster.snapshot::<Pod>().await.owned_by(&owner(&parent)).is_empty());
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_adoption_is_not_sent_again_for_an_owner_that_has_been_deleted_meanwhile() {
    let cluster = Cluster::new("deleted").await;
    let (parent, owners) = (parent(&cluster, "parent").await, cluster.api::<ConfigMap>());
    orphan(&cluster, "p").await;
    let (gate, client) =
        Gate::before(cluster.client.clone(), |request| request.method() == "PATCH");
    let pods = as_of_now::<Pod>(&cluster, &client, |rules| rules).await;
    set_status(&cluster, "p", json!({"message": "m"})).await;

    let (result, ()) = tokio::join!(pods.sync(&parent), async {
        gate.holding(1).await;
        owners.delete("parent", &Default::default()).await.unwrap();
        gate.open();
    });

    assert!(matches!(failures(result)[..], [Error::StaleOwner(StaleOwner::Terminating(_))]));
    assert_eq!(cluster.list::<Pod>().await[0].owner_references(), []);
}
