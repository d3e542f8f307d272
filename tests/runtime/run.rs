//! `Wiring::run`, and the watches that a wiring makes.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::{Api, ResourceExt, runtime::controller::Action};
use parking_lot::Mutex;
use podindex::runtime::{Watch, Wiring};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    server::{Server, pass},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn retries_grow_for_each_owner_and_start_again_after_a_success_or_with_a_successor() {
    let server = Server::new();
    server.cluster.add(object::<ConfigMap>("a/it")).unwrap();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let reconcile = async |owner: Arc<ConfigMap>, calls: Arc<Mutex<Vec<Instant>>>| {
        calls.lock().push(Instant::now());
        if owner.labels().is_empty() { Err("a plain message") } else { Ok(Action::await_change()) }
    };
    tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(reconcile, Arc::clone(&calls)),
    );
    let check_growth = async || {
        pass(3000).await;
        let calls = std::mem::take(&mut *calls.lock());
        let mut longest = Duration::from_millis(250);
        let mut shares = Vec::new();
        for pair in calls.windows(2) {
            shares.push((pair[1] - pair[0]).div_duration_f64(longest));
            longest = (2 * longest).min(Duration::from_secs(300));
        }
        assert!(
            shares.len() > 15 && shares.iter().all(|it| (0.5..1.01).contains(it)),
            "{shares:?}"
        );
        assert!(shares.iter().any(|it| (it - shares[0]).abs() > 0.05), "{shares:?}");
    };
    check_growth().await;

    server.edit::<ConfigMap>("it", json!({"metadata": {"labels": {"mended": ""}}})).await;
    pass(600).await;
    calls.lock().clear();
    server.edit::<ConfigMap>("it", json!({"metadata": {"labels": null}})).await;
    check_growth().await;

    Api::<ConfigMap>::namespaced(server.cluster.client(), "a")
        .delete("it", &Default::default())
        .await
        .unwrap();
    server.cluster.add(object::<ConfigMap>("a/it").with_uid("successor")).unwrap();
    check_growth().await;
}

#[tokio::test(start_paused = true)]
async fn at_most_64_reconciles_run_at_once() {
    let server = Server::new();
    for number in 0..100 {
        server.cluster.add(object::<ConfigMap>(&format!("a/m{number}"))).unwrap();
    }
    let begun = Arc::new(Mutex::new(0));
    let reconcile = async |_: Arc<ConfigMap>, begun: Arc<Mutex<i32>>| {
        *begun.lock() += 1;
        pass(10).await;
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(reconcile, Arc::clone(&begun)),
    );
    pass(5).await;
    assert_eq!(*begun.lock(), 64);
    pass(10).await;
    assert_eq!(*begun.lock(), 100);
}

#[tokio::test(start_paused = true)]
async fn a_wirings_watch_has_its_namespaces_unless_the_kind_has_none() {
    let client = Server::new().client();
    let namespaces = |health: podindex::health::Health| {
        Vec::from_iter(health.feeds.into_iter().map(|it| it.namespace.unwrap_or_default()))
    };
    let wiring =
        Wiring::new("test", Watch::<ConfigMap>::new(client.clone()).namespaces(["a", "b"]));
    assert_eq!(namespaces(wiring.watch::<Pod>().spawn().health()), ["a", "b"]);
    assert_eq!(namespaces(wiring.watch::<Node>().spawn().health()), [""]);
    let wiring = Wiring::new("test", Watch::<Node>::new(client)).namespaces(["c"]);
    assert_eq!(namespaces(wiring.watch::<Pod>().spawn().health()), ["c"]);
}
