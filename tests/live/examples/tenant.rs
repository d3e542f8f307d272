//! `examples/tenant`, with its documented roles.

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, ResourceExt};
use podindex::{
    claim::Rules,
    runtime::{Watch, Wiring},
};
use serde_json::json;

use crate::{
    harness::cluster::*,
    support::*,
    tenant_support::{
        manifests::{LABEL, PodMonitor, Tenant},
        *,
    },
};

async fn names<K: Object<Scope = kube::core::NamespaceResourceScope>>(
    cluster: &Cluster,
) -> Vec<String> {
    let listed = cluster.api::<K>().list(&kube::api::ListParams::default().labels(LABEL)).await;
    listed.map_or(Vec::new(), |list| list.iter().map(K::name_any).collect())
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_tenant_is_kept_while_its_optional_kind_comes_and_goes() {
    let mut cluster = Cluster::new("tenant").await;
    cluster.install::<Tenant>().await;
    let (wiring, context) = controller::wire(
        cluster.client_for(include_str!("../../../examples/tenant/main.rs")).await,
    );
    let health = wiring.monitor();
    let (name, tenants) = (cluster.namespace.clone(), cluster.all::<Tenant>());
    cluster.namespace = create(&tenants, tenant(&name)).await.home_name();
    beside(wiring.run(controller::reconcile, context), async {
        eventually(async || names::<Job>(&cluster).await == ["setup-1"]).await;
        assert!(health.is_healthy());
        let app = async || cluster.list::<Deployment>().await.pop().and_then(|it| it.uid());
        let first = app().await;
        merge(&tenants, &name, json!({"spec": {"tier": "paid", "configs": {"one": null}}})).await;
        eventually(async || names::<Job>(&cluster).await == ["setup-2"]).await;
        assert_eq!(names::<ConfigMap>(&cluster).await, ["two"]);
        assert!(app().await.is_some() && app().await != first);

        for round in ["three", "four"] {
            cluster.install::<PodMonitor>().await;
            eventually(async || names::<PodMonitor>(&cluster).await == ["app"]).await;
            cluster
                .all::<CustomResourceDefinition>()
                .delete(MONITORS, &Default::default())
                .await
                .unwrap();
            merge(&tenants, &name, json!({"spec": {"configs": {round: {}}}})).await;
            eventually(async || names::<ConfigMap>(&cluster).await.contains(&round.to_owned()))
                .await;
            let is_absent =
                || health.snapshots().iter().any(|(_, it)| it.feeds[0].state.name() == "absent");
            eventually(async || is_absent() && health.is_healthy()).await;
        }

        tenants.delete(&name, &Default::default()).await.unwrap();
        let homes = cluster.all::<Namespace>();
        eventually(async || {
            homes
                .get_opt(&cluster.namespace)
                .await
                .unwrap()
                .is_none_or(|it| it.metadata.deletion_timestamp.is_some())
        })
        .await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_apply_removes_the_fields_of_a_former_manager_and_of_no_other() {
    let cluster = Cluster::new("former").await;
    let parent: Namespace = cluster.all().get(&cluster.namespace).await.unwrap();
    let maps: Api<ConfigMap> = cluster.api();
    let mut old = object::<ConfigMap>(&format!("{}/it", cluster.namespace)).controlled_by(&parent);
    old.finalizers_mut().push("example.com/anothers".into());
    old.metadata.resource_version = None;
    old.data = Some(parse(json!({"kept": "1", "dropped": "1"})));
    assert_eq!(managers(&maps.create(&Default::default(), &old).await.unwrap()), ["unknown"]);
    let earlier = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"kept": "1"}});
    maps.patch("it", &kube::api::PatchParams::apply("new"), &kube::api::Patch::Apply(earlier))
        .await
        .unwrap();
    let editor = kube::api::PatchParams::apply("editor");
    maps.patch("it", &editor, &kube::api::Patch::Merge(json!({"data": {"theirs": "1"}})))
        .await
        .unwrap();

    let mut wiring = Wiring::new("new", Watch::<Namespace>::new(cluster.client.clone()))
        .namespaces([&cluster.namespace]);
    let children = wiring.claims(wiring.watch::<ConfigMap>(), |it| Ok(Rules::named(it, &())?));
    wiring.former_field_manager("unknown");
    let _running = wiring.start();
    eventually(async || matches!(children.sync(&parent).await, Ok(Some(_)))).await;
    let desired: ConfigMap = parse(
        json!({"metadata": {"namespace": cluster.namespace, "name": "it"}, "data": {"kept": "1"}}),
    );
    let applied =
        children.sync(&parent).await.unwrap().unwrap().apply(&desired).await.unwrap().unwrap();
    assert_eq!(json!(applied.data), json!({"kept": "1", "theirs": "1"}));
    assert_eq!(applied.finalizers(), ["example.com/anothers"]);
}
