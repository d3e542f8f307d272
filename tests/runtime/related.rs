//! `Wiring::watches`.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::{
    ResourceExt,
    runtime::{controller::Action, reflector::ObjectRef},
};
use parking_lot::Mutex;
use podindex::{
    Index,
    runtime::{Watch, Wiring},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{server::*, support::*};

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
