//! The `maintenance` example: borrowing many Deployments, and giving them back.

use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use kube::{ResourceExt, core::PartialObjectMeta};
use podindex::{Scope, loan::MARK_KEY};
use serde_json::json;
use tokio::time::sleep;

use crate::{cluster::*, maintenance, support::*};

/// The Deployments are paused, so that the figure is not that of starting their pods.
pub async fn window(size: usize) {
    let cluster = Cluster::new("window").await;
    cluster.install::<maintenance::MaintenanceWindow>().await;
    let create = |number| {
        let mut paused = deployment(&format!("d{number}"), "web", 3);
        paused["spec"]["paused"] = json!(true);
        cluster.create::<Deployment>(paused)
    };
    stream::iter(0..size).map(create).buffer_unordered(16).count().await;
    let seen = cluster.watch::<PartialObjectMeta<Deployment>>(&cluster.client).spawn();
    let until_marked = async |wanted: usize| {
        let (start, marked) = (Instant::now(), selector(MARK_KEY));
        while seen.select(Scope::All, &marked).len() != wanted {
            sleep(Duration::from_millis(250)).await;
        }
        start.elapsed()
    };

    let controller =
        maintenance::run(cluster.watch(&cluster.client), cluster.watch(&cluster.client));
    beside(controller, async {
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
        let window: maintenance::MaintenanceWindow =
            cluster.create(json!({"metadata": {"name": "w"}, "spec": spec})).await;
        let opening = until_marked(size).await;
        let windows = cluster.api::<maintenance::MaintenanceWindow>();
        windows.delete(&window.name_any(), &Default::default()).await.unwrap();
        let closing = until_marked(0).await;
        eventually(async || windows.get_opt("w").await.unwrap().is_none()).await;
        assert!(
            cluster.list::<Deployment>().await.iter().all(|it| json!(it)["spec"]["replicas"] == 3)
        );
        println!(
            "A window over {size} Deployments opens in {opening:.1?} and closes in {closing:.1?}"
        );
    })
    .await;
}
