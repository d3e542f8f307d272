//! The entry point on kube's `Controller`, beyond what the `replicas` example uses.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, channel::oneshot};
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret};
use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject},
    runtime::{controller::Action, watcher},
};
use podindex::{
    Index,
    claim::Rules,
    runtime::{Children, Error, Watch, Wiring},
};
use serde_json::json;

use crate::{harness::cluster::*, support::*};

type Context = (Children<Namespace, Pod>, Children<Namespace, DynamicObject>);

async fn reconcile(tenant: Arc<Namespace>, context: Arc<Context>) -> Result<Action, Error> {
    let metadata = json!({"namespace": tenant.name_any(), "labels": {"app": "", "shard": "1"}});
    if let Some(pods) = context.0.sync(&tenant).await?.filter(|pods| pods.is_empty()) {
        pods.create(&parse::<Pod>(json!({"metadata": metadata, "spec": pod_spec()}))).await?;
    }
    if let Some(secrets) = context.1.sync(&tenant).await?.filter(|secrets| secrets.is_empty()) {
        secrets.create(&parse::<DynamicObject>(json!({"metadata": metadata}))).await?;
    }
    Ok(Action::await_change())
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_controller_claims_several_kinds_and_keeps_its_own_watches_and_shutdown() {
    let cluster = Cluster::new("wiring").await;
    let (client, name) = (&cluster.client, cluster.namespace.clone());
    cluster.create_pod(json!({"name": "other-shard", "labels": {"app": "", "shard": "2"}})).await;

    let this_one =
        watcher::Config::default().labels(&format!("kubernetes.io/metadata.name={name}"));
    let mut wiring =
        Wiring::new("tenants", Watch::<Namespace>::new(client.clone()).config(this_one));
    let mut indexes = Index::builder();
    let by_shard = indexes.add_index::<str>(|pod: &Pod, emit| emit(&pod.labels()["shard"]));
    let shard = cluster.watch(client).config(watcher::Config::default().labels("shard=1"));
    let secrets = Watch::new_with(client.clone(), ApiResource::erase::<Secret>(&()));
    let context = (
        wiring.claims(shard.indexes(indexes), |it| {
            Ok(Rules::named(it, &())?.adopting(selector("app"))?)
        }),
        wiring.claims(secrets.namespaces([&name]), |it| Ok(Rules::new(it, &(), selector("app"))?)),
    );
    let (monitor, (stop, stopped)) = (wiring.monitor(), oneshot::channel::<()>());
    let (mapped, mut seen) = futures::channel::mpsc::unbounded();
    let controller = wiring
        .into_controller()
        .watches(cluster.api::<ConfigMap>(), Default::default(), move |map| {
            mapped.unbounded_send(map.name_any()).unwrap();
            None
        })
        .graceful_shutdown_on(async { _ = stopped.await })
        .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(1)), Arc::new(context));

    tokio::join!(controller.for_each(async |_| ()), async {
        eventually(async || {
            by_shard.get("1").len() == 1 && cluster.list::<Secret>().await.len() == 1
        })
        .await;
        cluster.create::<ConfigMap>(json!({"metadata": {"name": "mine"}})).await;
        while seen.next().await.unwrap() != "mine" {}
        let kinds: Vec<_> = monitor.snapshots().into_iter().map(|(kind, _)| kind).collect();
        assert_eq!(kinds, ["Namespace", "Pod", "Secret"]);
        assert!(monitor.is_healthy());
        drop(stop);
    });

    eventually(async || !monitor.is_healthy()).await;
    assert_eq!(cluster.api::<Pod>().get("other-shard").await.unwrap().owner_references(), []);
    assert_eq!(cluster.list::<Pod>().await.len(), 2);
}
