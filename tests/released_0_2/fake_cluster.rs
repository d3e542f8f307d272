//! What a unit test on the `FakeCluster` of 0.2.0 could rely on, even where a real server differs.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use podindex::{
    claim::Rules,
    runtime::{FakeCluster, Watch, Wiring},
};
use serde_json::{from_value, json};

fn scheduled_pod() -> Pod {
    let metadata = json!({"namespace": "a", "name": "p", "uid": "mine", "resourceVersion": "9"});
    let spec = json!({"nodeName": "n", "containers": []});
    from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Running"}})).unwrap()
}

#[tokio::test]
async fn an_object_is_stored_as_it_is_given() -> anyhow::Result<()> {
    let cluster = FakeCluster::new();
    let pods = Api::<Pod>::namespaced(cluster.client(), "a");
    let created = pods.create(&Default::default(), &scheduled_pod()).await?;
    assert_eq!(created.uid().as_deref(), Some("mine"));
    assert_eq!(created.resource_version().as_deref(), Some("1"));
    assert_eq!((created.metadata.generation, created.status), (None, scheduled_pod().status));

    let status = json!({"status": {"phase": "Failed"}});
    let patched = pods.patch("p", &Default::default(), &Patch::Strategic(status)).await?;
    assert_eq!(json!(patched)["status"]["phase"], "Failed");
    for key in ["a", "b"] {
        let labels = Patch::Apply(json!({"metadata": {"labels": {key: ""}}}));
        pods.patch("p", &PatchParams::apply("test"), &labels).await?;
    }
    assert_eq!(pods.get("p").await?.labels().len(), 2);
    Ok(())
}

#[tokio::test]
async fn each_write_shows_at_once_and_nothing_is_collected() -> anyhow::Result<()> {
    let cluster = FakeCluster::new();
    let owner = json!({"metadata": {"namespace": "a", "name": "owner"}});
    let owner: ConfigMap = cluster.add(from_value(owner)?)?;
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let pods = wiring
        .claims(Watch::<Pod>::new(cluster.client()), |it| Ok(Rules::match_everything(it, &())?));
    cluster.start(wiring);
    assert!(pods.index().is_ready());

    cluster.add(scheduled_pod())?;
    assert_eq!(pods.index().len(), 1);
    let mine = pods.sync(&owner).await?.unwrap();
    mine.delete(&mine[0]).await?;
    assert!(pods.index().is_empty());

    mine.create(&Pod::default()).await?;
    assert_eq!(pods.sync(&owner).await?.unwrap().len(), 1);
    Api::<ConfigMap>::namespaced(cluster.client(), "a")
        .delete("owner", &Default::default())
        .await?;
    assert_eq!(pods.index().len(), 1);
    Ok(())
}
