//! Writes whose replies or watches mislead.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    api::{DeleteParams, Patch},
    runtime::{reflector::ObjectRef, watcher},
};
use podindex::runtime::Error;
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    replicas_example::{self, PodPool},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn a_status_reaches_a_newer_version_but_no_successor() {
    let mut fixture = Fixture::new();
    let pools = fixture.wiring().owners();
    let _running = fixture.start().await;
    *fixture.server.lag.lock() = Duration::from_secs(100);
    let status = Patch::Merge(json!({"status": {"a": 1}}));
    fixture.server.edit::<PodPool>("web", json!({"spec": {"replicas": 1}})).await;
    pools.patch_status(&fixture.pool, &status).await.unwrap();

    fixture.server.delete_pool(DeleteParams::background()).await;
    let successor = fixture.server.add_pool(0);
    pools.patch_status(&fixture.pool, &status).await.unwrap_err();
    assert_eq!(fixture.latest_pool().metadata, successor.metadata);
}

#[tokio::test(start_paused = true)]
async fn a_finalizer_for_an_owner_that_has_been_replaced_is_no_error_and_reaches_no_successor() {
    let mut fixture = Fixture::new();
    let pools = fixture.wiring().owners();
    let _running = fixture.start().await;
    *fixture.server.lag.lock() = Duration::from_secs(100);
    fixture.server.delete_pool(DeleteParams::background()).await;
    let successor = fixture.server.add_pool(0);

    assert!(!pools.ensure_finalizer(&fixture.pool, "example.com/f").await.unwrap());
    assert_eq!(fixture.latest_pool().metadata, successor.metadata);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_lost_its_last_finalizer_is_awaited_until_it_is_gone() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let mut child = object::<ConfigMap>("a/m").controlled_by(&fixture.pool);
    child.metadata.finalizers = Some(vec!["example.com/f".to_owned()]);
    let child = fixture.server.cluster.add(child).unwrap();
    let _running = fixture.start().await;
    fixture.sync(&maps).await.delete(&child).await.unwrap();

    let mine = fixture.sync(&maps).await;
    *fixture.server.lag.lock() = Duration::from_secs(3);
    mine.patch(&mine[0], &Patch::Merge(json!({"metadata": {"finalizers": null}}))).await.unwrap();
    assert!(maps.sync(&fixture.pool).await.unwrap().is_none());
    pass(3).await;
    assert!(fixture.sync(&maps).await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_delete_that_runs_into_its_own_first_attempt_is_done_and_awaited() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<Pod>(fixture.watch());
    fixture.server.cluster.add(on_node(pod("a/p"), "n").controlled_by(&fixture.pool)).unwrap();
    let _running = fixture.start().await;
    let mine = fixture.sync(&pods).await;
    *fixture.server.lag.lock() = Duration::from_secs(3);
    *fixture.server.network.lock() = |_| Fate::SentTwice;
    assert!(mine.delete_if_unchanged(&mine[0]).await.unwrap());
    assert!(pods.sync(&fixture.pool).await.unwrap().is_none());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_created_while_the_watch_is_failing() {
    let server = Server::new();
    server.add_pool(3);
    server.run_pools(replicas_example::rules);
    pass(5).await;
    *server.network.lock() = |it| {
        if it.contains("podpools") && it.contains("watch=") {
            Fate::Answered(403)
        } else {
            Fate::Served
        }
    };
    pass(300).await;
    server.delete_pool(DeleteParams::background()).await;
    pass(10).await;
    assert_eq!((server.count("POST"), server.pods()), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_hung_watch_does_not_cause_repeated_creates() {
    let server = Server::new();
    let hanging = Server { cluster: server.cluster.clone(), ..Server::new() };
    server.add_pool(3);
    tokio::spawn(replicas_example::run(
        podindex::runtime::Watch::new(hanging.client()),
        podindex::runtime::Watch::new(server.client()),
    ));
    pass(100).await;
    *hanging.lag.lock() = Duration::from_secs(200);
    server.delete_pool(DeleteParams::background()).await;
    pass(30).await;
    assert_eq!((server.count("POST"), server.pods()), (3 + 3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_first_list_that_fails_is_transient_unless_it_is_forbidden() {
    let networks: [(Network, bool); 2] = [
        (|it| if it.contains("/pods") { Fate::Answered(503) } else { Fate::Served }, true),
        (|it| if it.contains("/pods") { Fate::Answered(403) } else { Fate::Served }, false),
    ];
    for (network, is_transient) in networks {
        let mut fixture = Fixture::new();
        *fixture.server.network.lock() = network;
        let pods = fixture.named::<Pod>(fixture.watch());
        let _running = fixture.start().await;
        assert_eq!(pods.sync(&fixture.pool).await.unwrap_err().is_transient(), is_transient);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reference_that_a_filter_hides_is_an_error_that_names_the_filter() {
    let mut fixture = Fixture::new();
    let watch = fixture.watch::<Secret>().config(watcher::Config::default().labels("ours"));
    let secrets = fixture.wiring().references(watch, |_| [ObjectRef::new("s")]);
    let _running = fixture.start().await;
    assert!(secrets.read(&fixture.pool).await.unwrap().pop().is_none());
    fixture.server.cluster.add(object::<Secret>("a/s")).unwrap();
    let error = secrets.read(&fixture.pool).await.unwrap_err();
    assert!(matches!(&error, Error::FilteredOut { selector, .. } if selector == "ours"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_reference_that_is_deleted_while_it_is_read_is_missing_and_not_hidden() {
    let mut fixture = Fixture::new();
    let filtered = fixture.watch::<Secret>().config(watcher::Config::default().labels("ours"));
    let secrets = fixture.wiring().references(filtered, |_| [ObjectRef::new("s")]);
    let _running = fixture.start().await;
    let server = &fixture.server;
    *server.lag.lock() = Duration::from_secs(60);
    *server.latency.lock() = Duration::from_secs(2);
    server.cluster.add(object::<Secret>("a/s").with_label("ours", "")).unwrap();

    let delete = async {
        pass(1).await;
        let api = kube::Api::<Secret>::namespaced(server.cluster.client(), "a");
        api.delete("s", &Default::default()).await.unwrap();
    };
    let (read, ()) = tokio::join!(secrets.read(&fixture.pool), delete);
    assert!(read.unwrap().pop().is_none());
}
