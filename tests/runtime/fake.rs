//! What only the fake cluster does. `tests/live/fake` compares the rest with a real server.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, WatchEvent},
    runtime::{WatchStreamExt, watcher},
};
use podindex::{
    Scope, SlimPod,
    runtime::{FakeCluster, Watch},
};
use serde_json::json;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn our_watch_and_kubes_run_on_the_fake_in_every_way_of_listing() {
    let paged = watcher::Config::default().page_size(1).fields("spec.nodeName=n");
    for config in [paged.clone(), paged.clone().streaming_lists()] {
        let cluster = FakeCluster::strict();
        for (path, node) in [("a/p", "n"), ("a/elsewhere", "m"), ("b/q", "n")] {
            cluster.add(on_node(pod(path), node)).unwrap();
        }
        let ours = Watch::<SlimPod>::new(cluster.client()).config(config.clone()).spawn();
        let kubes = watcher(Api::<Pod>::all(cluster.client()), config).applied_objects();
        let kubes =
            tokio::spawn(kubes.map_ok(|pod| pod.name_any()).take(3).try_collect::<Vec<_>>());
        tokio::time::sleep(Duration::from_secs(3600)).await;
        cluster.add(on_node(pod("a/r"), "n")).unwrap();

        assert_eq!(kubes.await.unwrap().unwrap(), ["p", "q", "r"]);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(names(ours.list(Scope::All)), ["a/p", "a/r", "b/q"]);
        assert_eq!((ours.health().relists, ours.health().feeds[0].errors), (1, 0));
    }
}

#[tokio::test]
async fn a_watch_from_before_the_fakes_history_has_expired() {
    let cluster = FakeCluster::strict();
    cluster.add(object::<ConfigMap>("a/c")).unwrap();
    let api = Api::<ConfigMap>::namespaced(cluster.client(), "a");
    for version in 3..=10_003 {
        let patch = Patch::Merge(json!({"data": {"version": version.to_string()}}));
        api.patch("c", &Default::default(), &patch).await.unwrap();
    }
    let first = async |version| {
        api.watch(&Default::default(), version)
            .await
            .unwrap()
            .boxed()
            .next()
            .await
            .unwrap()
            .unwrap()
    };
    assert!(matches!(first("2").await, WatchEvent::Error(status) if status.code == 410));
    let oldest = first("3").await;
    assert!(matches!(oldest, WatchEvent::Modified(it) if json!(it.data)["version"] == "4"));
}

#[tokio::test]
async fn what_the_fake_does_not_implement_is_refused_by_name() {
    let cluster = FakeCluster::strict();
    cluster.add(pod("a/p")).unwrap();
    let pods = Api::<Pod>::namespaced(cluster.client(), "a");
    let directive = Patch::Strategic(json!({"spec": {"$patch": "replace"}}));
    let errors = [
        (pods.list(&ListParams::default().fields("spec.x=1")).await.unwrap_err(), "spec.x=1"),
        (pods.logs("p", &Default::default()).await.unwrap_err(), "/pods/p/log"),
        (pods.patch("p", &Default::default(), &directive).await.unwrap_err(), "directives"),
        (cluster.client().apiserver_version().await.unwrap_err(), "/version"),
    ];
    for (error, named) in errors {
        let kube::Error::Api(status) = error else { panic!("{error}") };
        assert!(status.code == 405 && status.message.contains(named), "{status}");
    }
}
