//! The holders' kind goes while the controller is down.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use podindex::{
    loan::Terms,
    runtime::{Loans, Wiring},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Freeze", namespaced)]
struct FreezeSpec {}

fn start(Fixture { cluster, .. }: &Fixture) -> (Loans<Freeze, Deployment>, impl Sized + use<>) {
    let mut wiring = Wiring::new("freezer", cluster.watch::<Freeze>(&cluster.client));
    let loans = wiring.loans(cluster.watch(&cluster.client), "example.com/thaw", |freeze| {
        Ok(Terms::match_everything(freeze, &())?.set(["spec", "replicas"], 0)?)
    });
    (loans, wiring.start())
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn loans_come_back_when_their_holders_kind_is_removed_but_not_when_its_version_moves() {
    let fixture = Fixture::new("removal").await;
    let (freezes, kinds) =
        (fixture.cluster.api::<Freeze>(), fixture.cluster.all::<CustomResourceDefinition>());
    fixture.cluster.install::<Freeze>().await;
    fixture.deploy("web", 3).await;
    fixture.cluster.create::<Freeze>(json!({"metadata": {"name": "it"}, "spec": {}})).await;
    let (loans, running) = start(&fixture);
    eventually(async || {
        let _not_yet = loans.sync(&freezes.get("it").await.unwrap()).await;
        fixture.replicas().await == [0]
    })
    .await;
    drop((loans, running));
    merge(&freezes, "it", json!({"metadata": {"finalizers": null}})).await;

    let [mut old, mut new] = [(); 2].map(|()| Freeze::crd().spec.versions.remove(0));
    (old.served, new.name, new.storage) = (false, "v2".into(), false);
    merge(&kinds, Freeze::crd_name(), json!({"spec": {"versions": [old, new]}})).await;
    eventually(async || freezes.list(&Default::default()).await.is_err()).await;
    let _running = start(&fixture);
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert_eq!(fixture.replicas().await, [0]);

    kinds.delete(Freeze::crd_name(), &Default::default()).await.unwrap();
    fixture.reaches(&[3]).await;
}
