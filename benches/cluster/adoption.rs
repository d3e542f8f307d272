//! Adopting orphans on a slow server, while their statuses keep changing.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Resource, api::Patch};
use podindex::{claim::Rules, runtime::Wiring};
use serde_json::json;
use tokio::time::sleep;

use crate::{cluster::*, faults::through, support::*};

/// Each patch takes a second, and each pod's status changes every five.
pub async fn adoption(second: Duration) {
    let mut seconds = Vec::new();
    for side in
        ["plain patches, one at a time", "Children::sync", "the same, with a closure as a filter"]
    {
        let cluster = Cluster::new("adoption").await;
        let parent: ConfigMap = cluster.create(json!({"metadata": {"name": "parent"}})).await;
        let names = Vec::from_iter((0..24).map(|number| format!("p{number}")));
        for name in &names {
            cluster.create_pod(json!({"name": name, "labels": {"app": ""}})).await;
        }
        let slow = through(cluster.client.clone(), move |request, client| async move {
            sleep(second * u32::from(request.method() == "PATCH")).await;
            client.send(request).await
        });
        let status_updates = async {
            for (number, name) in names.iter().cycle().enumerate() {
                let status = Patch::Merge(json!({"status": {"message": number.to_string()}}));
                let pods = cluster.api::<Pod>();
                let params = Default::default();
                let (_, sent) =
                    tokio::join!(sleep(5 * second / 24), pods.patch_status(name, &params, &status));
                sent.unwrap();
            }
        };
        let mut wiring = Wiring::new("bench", cluster.watch::<ConfigMap>(&cluster.client));
        let children = wiring.claims(cluster.watch::<Pod>(&slow), move |parent| {
            let rules = Rules::new(parent, &(), selector("app"))?.ignore_inactive();
            Ok(if side.ends_with("filter") { rules.require(|_| true) } else { rules })
        });
        let (parents, _running) = wiring.start();
        parents.wait_until_ready().await.unwrap();
        children.index().wait_until_ready().await.unwrap();

        let (pods, start) = (Api::<Pod>::namespaced(slow, &cluster.namespace), Instant::now());
        let adopt = async {
            if side.starts_with("plain") {
                let patch = Patch::Strategic(
                    json!({"metadata": {"ownerReferences": [parent.controller_owner_ref(&())]}}),
                );
                for name in &names {
                    pods.patch(name, &Default::default(), &patch).await.unwrap();
                }
            } else {
                while !matches!(children.sync(&parent).await, Ok(Some(_))) {
                    sleep(Duration::from_millis(1)).await;
                }
            }
        };
        beside(status_updates, adopt).await;
        seconds.push(start.elapsed().as_secs_f64());
        assert_eq!(cluster.snapshot::<Pod>().await.owned_by(&owner(&parent)).len(), 24);
        let taken = seconds[seconds.len() - 1];
        println!(
            "Adopting 24 orphans, {side}: {taken:.1} s ({:.2}× the first)",
            taken / seconds[0]
        );
    }
}
