//! The tenant example's reconciler, called by hand.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{ConfigMap, Namespace},
};
use kube::{Api, CustomResourceExt, Resource, ResourceExt, api::Patch};
use podindex::runtime::FakeCluster;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    support::*,
    tenant_support::{
        controller::{Context, reconcile, wire},
        manifests::{PodMonitor, Tenant},
        *,
    },
};

struct Fixture(FakeCluster, Arc<Context>);

impl Fixture {
    async fn new() -> Self {
        let cluster = FakeCluster::strict();
        cluster.uninstall(MONITORS).unwrap();
        cluster.add::<Tenant>(parse(tenant("shop"))).unwrap();
        let (wiring, context) = wire(cluster.client());
        let monitor = wiring.monitor();
        cluster.start(wiring);
        assert!(monitor.is_healthy());
        let fixture = Self(cluster, context);
        fixture.reconcile().await;
        fixture
    }

    async fn reconcile(&self) {
        reconcile(Arc::new(self.0.list().unwrap().remove(0)), Arc::clone(&self.1)).await.unwrap();
    }

    async fn edit(&self, spec: Value) {
        let tenants = Api::<Tenant>::all(self.0.client());
        tenants
            .patch("shop", &Default::default(), &Patch::Merge(json!({"spec": spec})))
            .await
            .unwrap();
        self.reconcile().await;
    }

    fn names<K: Resource<DynamicType = ()> + DeserializeOwned>(&self) -> Vec<String> {
        self.0.list::<K>().unwrap().iter().map(K::name_any).collect()
    }
}

#[tokio::test]
async fn a_tenant_has_the_config_maps_that_it_names_and_takes_all_with_it() {
    let it = Fixture::new().await;
    assert_eq!(it.names::<Namespace>(), ["tenant-shop"]);
    it.edit(json!({"configs": {"one": null, "three": {}}})).await;
    assert_eq!(it.names::<ConfigMap>(), ["three", "two"]);

    it.0.add(object::<ConfigMap>("tenant-shop/by-hand")).unwrap();
    Api::<Tenant>::all(it.0.client()).delete("shop", &Default::default()).await.unwrap();
    assert_eq!([it.names::<Namespace>(), it.names::<ConfigMap>()], [[""; 0]; 2]);
}

#[tokio::test]
async fn a_job_runs_once_for_each_generation() {
    let it = Fixture::new().await;
    it.edit(json!({"image": "app:2"})).await;
    assert_eq!(it.names::<Job>(), ["setup-2"]);

    let jobs = Api::<Job>::namespaced(it.0.client(), "tenant-shop");
    let done = Patch::Merge(json!({"status": {"succeeded": 1}}));
    jobs.patch_status("setup-2", &Default::default(), &done).await.unwrap();
    it.reconcile().await;
    jobs.delete("setup-2", &Default::default()).await.unwrap();
    it.reconcile().await;
    assert_eq!(it.names::<Job>(), [""; 0]);
}

#[tokio::test]
async fn a_deployment_is_made_again_only_for_a_new_selector() {
    let it = Fixture::new().await;
    let uid = || it.0.list::<Deployment>().unwrap()[0].uid();
    let first = uid();
    it.edit(json!({"image": "app:2"})).await;
    assert_eq!(uid(), first);
    it.edit(json!({"tier": "paid"})).await;
    assert_ne!(uid(), first);
}

#[tokio::test]
async fn a_monitor_comes_with_its_kind() {
    let it = Fixture::new().await;
    assert_eq!(it.names::<PodMonitor>(), [""; 0]);
    it.0.add(PodMonitor::crd()).unwrap();
    it.reconcile().await;
    assert_eq!(it.names::<PodMonitor>(), ["app"]);
    it.0.uninstall(MONITORS).unwrap();
    it.reconcile().await;
    assert_eq!(it.names::<PodMonitor>(), [""; 0]);
    it.0.add(PodMonitor::crd()).unwrap();
}
