//! A watch stays equal to a fresh list.

use std::collections::BTreeSet;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, watcher},
};
use parking_lot::Mutex;
use podindex::{Index, Scope, runtime};
use serde_json::json;

use crate::harness::{cluster::*, faults::*};

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_index_survives_churn_a_cut_connection_and_a_relist() {
    let cluster = Cluster::new("watch").await;
    let (line, client) = Line::to(&cluster.config).await;
    let (index, changed, errors) =
        (Index::<Pod>::new(), Mutex::new(BTreeSet::new()), Mutex::new(0));
    let api = Api::namespaced(client, &cluster.namespace);
    let events = watcher(api, watcher::Config::default().page_size(4));
    let changes = runtime::feed_index(index.writer(Scope::All).unwrap(), events.default_backoff());
    let feeding = changes.for_each(async |item| match item {
        Ok(change) => {
            let versions = change.before().into_iter().chain(change.after());
            changed.lock().extend(versions.map(|pod| pod.name_any()));
        }
        Err(_) => *errors.lock() += 1,
    });

    let pods = cluster.api::<Pod>();
    let equals_a_fresh_list = async || {
        let fresh = cluster.list::<Pod>().await;
        let version = |pod: &Pod| (pod.metadata.clone(), pod.spec.clone());
        let stored =
            |pod: &Pod| index.get(Some(&cluster.namespace), &pod.name_any()).map(|it| version(&it));
        index.len() == fresh.len() && fresh.iter().all(|pod| stored(pod) == Some(version(pod)))
    };
    let test = async {
        index.wait_until_ready().await.unwrap();
        for name in ["deleted", "replaced", "untouched"] {
            cluster.create_pod(json!({"name": name})).await;
        }
        for n in 0..30 {
            let name = cluster.create_pod(json!({"generateName": "churn-"})).await.name_any();
            merge(&pods, &name, json!({"metadata": {"labels": {"n": n.to_string()}}})).await;
            if n % 3 == 0 {
                pods.delete(&name, &Default::default()).await.unwrap();
            }
        }
        eventually(equals_a_fresh_list).await;

        line.cut();
        line.forget_history();
        eventually(async || *errors.lock() > 0).await;
        changed.lock().clear();
        for name in ["deleted", "replaced"] {
            pods.delete(name, &Default::default()).await.unwrap();
        }
        cluster.create_pod(json!({"name": "replaced"})).await;
        assert!(index.get(Some(&cluster.namespace), "deleted").is_some());

        line.reconnect();
        eventually(equals_a_fresh_list).await;
        assert_eq!(index.health().relists, 2);
        assert!(["deleted", "replaced"].iter().all(|name| changed.lock().contains(*name)));
    };
    beside(feeding, test).await;
}
