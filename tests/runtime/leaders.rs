//! No two replicas lead at once, and one that does not lead sends nothing.

use std::time::Duration;

use futures::TryFutureExt;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Pod};
use kube::Api;
use podindex::runtime::{Error, Leadership, Watch, Wiring};
use tokio::time::{Instant, sleep};

use crate::{fixture::*, replicas_example::PodPool, server::*, support::*};

/// With a network of its own.
fn replica(cluster: &Server) -> (Server, Leadership, impl Sized + use<>) {
    let server = Server { cluster: cluster.cluster.clone(), ..Server::new() };
    let mut wiring = Wiring::<PodPool>::new("test", Watch::new(server.client()));
    let leadership = wiring.elect("lock");
    (server, leadership, wiring.start())
}

/// The seconds until `next` leads, in which `last` never leads with it.
async fn handover(last: &Leadership, next: &Leadership) -> u64 {
    let start = Instant::now();
    while !next.is_leading() {
        assert!(start.elapsed() < Duration::from_secs(60));
        sleep(Duration::from_millis(100)).await;
    }
    assert!(!last.is_leading());
    start.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_renewals_hang_stops_before_its_lease_passes() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(1).await;
    let (_, second, running) = replica(&cluster);
    pass(100).await;
    assert!(first.is_leading() && !second.is_leading());

    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    pass(10).await;
    assert!(!first.is_leading() && !second.is_leading());
    assert!(handover(&first, &second).await <= 13);

    *network.network.lock() = |_| Fate::Served;
    pass(60).await;
    drop(running);
    assert!((13..=23).contains(&handover(&second, &first).await));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_makes_no_second_leader() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(1).await;
    let (_, second, _also_running) = replica(&cluster);
    pass(10).await;
    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    Api::<Lease>::namespaced(cluster.cluster.client(), "a")
        .delete("lock", &Default::default())
        .await
        .unwrap();
    assert!(handover(&first, &second).await >= 15);
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_renewals_are_stored_but_not_answered_makes_way() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(1).await;
    let (_, second, _also_running) = replica(&cluster);
    *network.network.lock() =
        |it| if it.starts_with("PATCH") { Fate::StoredAndAnswered(502) } else { Fate::Served };
    pass(300).await;
    assert!(second.is_leading() && !first.is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stands_by_leaves_the_election() {
    let cluster = Server::new();
    let (_, first, _running) = replica(&cluster);
    pass(1).await;
    let (_, second, _also_running) = replica(&cluster);
    first.stand_by();
    handover(&first, &second).await;
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_lease_shows_in_health() {
    let mut fixture = Fixture::new();
    *fixture.server.network.lock() =
        |it| if it.contains("/leases") { Fate::Answered(403) } else { Fate::Served };
    let (leadership, monitor) = (fixture.wiring().elect("lock"), fixture.wiring().monitor());
    let _running = fixture.start().await;
    assert!(!leadership.is_leading() && !monitor.is_healthy());
    *fixture.server.network.lock() = |_| Fate::Served;
    pass(5).await;
    assert!(leadership.is_leading() && monitor.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_lead_drops_the_retries_of_a_throttled_create() {
    let mut fixture = Fixture::new();
    let server = fixture.server.clone();
    let retrying = tower::ServiceBuilder::new()
        .retry(kube::client::retry::RetryPolicy::server_retry())
        .service_fn(move |request| server.clone().answer(request).err_into::<tower::BoxError>());
    let pods = fixture.named::<Pod>(Watch::new(kube::Client::new(retrying, "a")));
    let leadership = fixture.wiring().stand_by();
    let _running = fixture.start().await;
    leadership.lead_until(Instant::now() + Duration::from_secs(2));
    *fixture.server.network.lock() =
        |it| if it.starts_with("POST") { Fate::Answered(429) } else { Fate::Served };

    fixture.sync(&pods).await.create(&Pod::default()).await.unwrap_err();
    assert!(fixture.server.count("POST") > 1 && !leadership.is_leading());
    *fixture.server.network.lock() = |_| Fate::Served;
    pass(100).await;
    assert_eq!(fixture.server.pods(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_forbidden_namespace_holds_up_only_its_own_owners_and_a_renewal_starts_nothing_over() {
    let mut fixture = Fixture::new();
    let mut elsewhere = fixture.pool.clone();
    elsewhere.metadata = object::<Pod>("b/web").metadata;
    let elsewhere = fixture.server.cluster.add(elsewhere).unwrap();
    *fixture.server.network.lock() =
        |it| if it.contains("/b/pods") { Fate::Answered(403) } else { Fate::Served };
    let pods = fixture.named::<Pod>(fixture.watch().namespaces(["a", "b"]));
    let leadership = fixture.wiring().stand_by();
    let _running = fixture.start().await;

    for _ in 0..5 {
        leadership.lead_until(Instant::now() + Duration::from_secs(10));
        pass(1).await;
    }
    assert!(fixture.sync(&pods).await.is_empty() && leadership.is_leading());
    assert!(matches!(pods.sync(&elsewhere).await, Err(Error::WatchDown { .. })));
    assert_eq!(fixture.server.count("/a/pods"), 1);
}
