//! `Wiring::watches`.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Node, Secret};
use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject},
    runtime::{controller::Action, reflector::ObjectRef},
};
use parking_lot::Mutex;
use podindex::{
    Index,
    runtime::{Watch, Wiring},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    harness::{log::Log, server::*},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn nobody_is_reconciled_until_a_related_kind_has_listed_in_this_term() {
    let (server, slow) = (Server::new(), Server::new());
    server.cluster.add(object::<ConfigMap>("a/it")).unwrap();
    slow.cluster.add(object::<Namespace>("one")).unwrap();
    (*slow.latency.lock(), *slow.lag.lock()) = (Duration::from_secs(2), Duration::from_secs(600));
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let namespaces = wiring.watches(Watch::<Namespace>::new(slow.client()), |_| None);
    let leadership = wiring.stand_by();
    let context = Arc::new((namespaces, Mutex::new(Vec::new())));
    let count = async |_, context: Arc<(Index<Namespace>, Mutex<Vec<usize>>)>| {
        context.1.lock().push(context.0.len());
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(wiring.run(count, Arc::clone(&context)));
    for (namespaces, next) in [(1, "two"), (2, "three")] {
        leadership.lead_until(Instant::now() + Duration::from_secs(10));
        pass(20).await;
        let mut seen = context.1.lock().split_off(0);
        seen.dedup();
        assert_eq!(seen, [namespaces]);
        slow.cluster.add(object::<Namespace>(next)).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_wakes_the_owners_of_the_old_version_and_of_the_new() {
    let server = Server::new();
    for name in ["a/one", "a/two", "a/three"] {
        server.cluster.add(object::<ConfigMap>(name)).unwrap();
    }
    let slow = Server { cluster: server.cluster.clone(), ..Server::new() };
    *slow.latency.lock() = Duration::from_secs(7);
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let owner = |secret: &Secret| secret.labels().get("for").map(|name| ObjectRef::new(name));
    let _secrets = wiring.watches(Watch::new(slow.client()), owner);
    let mut triggers = wiring.start().1;
    // Once for their own list, and once for that of the Secrets.
    for _ in 0..2 {
        assert_eq!(woken(&mut triggers).await.len(), 3);
    }

    server.cluster.add(object::<Secret>("a/s").with_label("for", "one")).unwrap();
    let first = futures::StreamExt::next(&mut triggers).await;
    assert_eq!(first, Some(Ok(ObjectRef::new("one").within("a"))));
    server.edit::<Secret>("s", json!({"metadata": {"labels": {"for": "two"}}})).await;
    assert_eq!(woken(&mut triggers).await, ["one", "two"]);
}

#[tokio::test(start_paused = true)]
async fn a_dynamic_owner_without_a_namespace_has_one_reconcile_at_a_time() {
    let server = Server::new();
    server.cluster.add(object::<Node>("n")).unwrap();
    let nodes = ApiResource::erase::<Node>(&());
    let mut wiring =
        Wiring::new("test", Watch::<DynamicObject>::new_with(server.client(), nodes.clone()));
    let _secrets = wiring.watches(Watch::<Secret>::new(server.client()), move |_| {
        Some(ObjectRef::new_with("n", nodes.clone()))
    });
    let counts = Arc::new([0, 0].map(AtomicUsize::new));
    let slow = async |_, counts: Arc<[AtomicUsize; 2]>| {
        counts[1].fetch_max(counts[0].fetch_add(1, SeqCst) + 1, SeqCst);
        pass(5).await;
        counts[0].fetch_sub(1, SeqCst);
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(wiring.run(slow, counts.clone()));
    pass(30).await;
    for name in ["a/s", "b/s", "c/s"] {
        server.cluster.add(object::<Secret>(name)).unwrap();
    }
    pass(30).await;
    assert_eq!(counts[1].load(SeqCst), 1);
}

#[tokio::test(start_paused = true)]
async fn waking_a_namespaced_owner_without_a_namespace_is_logged() {
    let log = Log::capture();
    let wiring = Wiring::<ConfigMap>::new("test", Watch::new(Server::new().client()));
    wiring.owners().wake(&ObjectRef::new("it"));
    assert!(log.take().contains("the reference has no namespace"));
}
