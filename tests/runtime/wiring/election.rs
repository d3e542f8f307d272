//! No two replicas lead at once, and one that does not lead sends nothing.

use std::time::Duration;

use futures::TryFutureExt;
use k8s_openapi::{
    api::{
        coordination::v1::{Lease, LeaseSpec},
        core::v1::Pod,
    },
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::Api;
use podindex::runtime::{Election, Error, Leadership, Watch, Wiring};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    harness::{fixture::*, log::Log, server::*},
    replicas_example::PodPool,
    support::*,
};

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
    pass(15).await;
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
    assert!((13..=19).contains(&handover(&second, &first).await));
}

#[tokio::test(start_paused = true)]
async fn a_deleted_lease_makes_no_second_leader() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(15).await;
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
    pass(15).await;
    let (_, second, _also_running) = replica(&cluster);
    *network.network.lock() =
        |it| if it.starts_with("PUT") { Fate::StoredAndAnswered(502) } else { Fate::Served };
    pass(300).await;
    assert!(second.is_leading() && !first.is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_stands_by_releases_its_lease_and_competes_again_later() {
    let cluster = Server::new();
    let (_, first, _running) = replica(&cluster);
    pass(15).await;
    let (_, second, _also_running) = replica(&cluster);
    pass(5).await;
    first.stand_by();
    assert!(handover(&first, &second).await <= 2);
    pass(20).await;
    second.stand_by();
    assert!(handover(&second, &first).await <= 2);
}

fn lease(cluster: &Server) -> LeaseSpec {
    cluster.cluster.list::<Lease>().unwrap().remove(0).spec.unwrap()
}

fn add_lease(cluster: &Server, spec: Value) {
    let metadata = json!({"namespace": "a", "name": "lock", "labels": {"kept": ""}});
    cluster.cluster.add::<Lease>(parse(json!({"metadata": metadata, "spec": spec}))).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_is_taken_at_once_and_one_cleared_by_hand_is_waited_out() {
    for (duration, waits) in [(1, 0..=2), (60, 60..=64)] {
        let cluster = Server::new();
        add_lease(&cluster, json!({"holderIdentity": "go", "leaseDurationSeconds": 60}));
        let (network, standby, _running) = replica(&cluster);
        pass(5).await;
        let cleared = json!({"holderIdentity": "", "leaseDurationSeconds": duration});
        cluster
            .edit::<Lease>("lock", json!({"spec": {"renewTime": "2026-01-05T08:00:00.000000Z"}}))
            .await;
        pass(3).await;
        cluster.edit::<Lease>("lock", json!({"spec": cleared})).await;
        let start = Instant::now();
        while !standby.is_leading() {
            sleep(Duration::from_millis(100)).await;
        }
        assert!(waits.contains(&start.elapsed().as_secs()), "{:?}", start.elapsed());
        assert_eq!((network.count("PATCH"), network.count("PUT")), (0, 1));
        assert!(cluster.cluster.list::<Lease>().unwrap()[0].metadata.labels.is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn each_renewal_differs_in_its_second_even_after_a_clock_step() {
    let cluster = Server::new();
    add_lease(&cluster, json!({"leaseDurationSeconds": 1}));
    let (_, leader, _running) = replica(&cluster);
    pass(1).await;
    assert!(leader.is_leading());
    let ahead = MicroTime(Timestamp::now() + Duration::from_secs(60));
    cluster.edit::<Lease>("lock", json!({"spec": {"renewTime": ahead}})).await;
    let mut last = lease(&cluster).renew_time.unwrap();
    let mut renewals = 0;
    for _ in 0..200 {
        sleep(Duration::from_millis(100)).await;
        let time = lease(&cluster).renew_time.unwrap();
        assert!(time == last || time.0.as_second() != last.0.as_second());
        renewals += usize::from(std::mem::replace(&mut last, time) != last);
    }
    assert!(renewals >= 9 && leader.is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_starts_as_the_lease_is_deleted_waits_for_the_old_leader() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(15).await;
    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    let leases = Api::<Lease>::namespaced(cluster.cluster.client(), "a");
    leases.delete("lock", &Default::default()).await.unwrap();
    let (_, second, _also_running) = replica(&cluster);
    handover(&first, &second).await;
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_starts_as_the_lease_is_emptied_waits_for_the_old_leader() {
    let cluster = Server::new();
    let (network, first, _running) = replica(&cluster);
    pass(15).await;
    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    cluster.edit::<Lease>("lock", json!({"spec": null})).await;
    let (_, second, _also_running) = replica(&cluster);
    handover(&first, &second).await;
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_missing_before_and_after_an_outage_is_waited_for_again() {
    let cut_off =
        |it: &str| if it.contains("/leases") { Fate::Answered(503) } else { Fate::Served };
    let cluster = Server::new();
    let [(first_network, first, _running), (second_network, second, _also_running)] =
        [replica(&cluster), replica(&cluster)];
    pass(1).await;
    *second_network.network.lock() = cut_off;
    pass(60).await;
    assert!(first.is_leading());
    *first_network.network.lock() = cut_off;
    let leases = Api::<Lease>::namespaced(cluster.cluster.client(), "a");
    leases.delete("lock", &Default::default()).await.unwrap();
    *second_network.network.lock() = |_| Fate::Served;
    handover(&first, &second).await;
}

#[tokio::test(start_paused = true)]
async fn one_wiring_or_several_keep_the_lead_though_each_request_is_slow() {
    for (count, millis) in [(1, 2600), (5, 2600), (2, 4600)] {
        let server = Server::new();
        add_lease(&server, json!({"leaseDurationSeconds": 1}));
        *server.latency.lock() = Duration::from_millis(2600);
        let wirings = Vec::from_iter((0..count).map(|number| {
            let mut wiring =
                Wiring::<PodPool>::new(&format!("m{number}"), Watch::new(server.client()));
            (wiring.elect("lock"), wiring.start())
        }));
        pass(20).await;
        *server.latency.lock() = Duration::from_millis(millis);
        for _ in 0..300 {
            assert!(wirings.iter().all(|(leadership, _)| leadership.is_leading()));
            pass(1).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_wiring_that_stands_by_for_its_own_process_warns_once() {
    let (cluster, log) = (Server::new(), Log::capture());
    let _replicas = [replica(&cluster), replica(&cluster)];
    pass(100).await;
    assert_eq!(log.take().matches("standing by for another wiring").count(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_second_election_replaces_the_first() {
    let mut fixture = Fixture::new();
    fixture.wiring().elect("first");
    let (leadership, monitor) = (fixture.wiring().elect("lock"), fixture.wiring().monitor());
    let _running = fixture.start().await;
    pass(15).await;
    assert!(leadership.is_leading() && monitor.is_healthy() && fixture.server.count("first") == 0);
}

#[tokio::test(start_paused = true)]
async fn an_election_has_the_namespace_identity_and_timings_that_it_is_given() {
    let [lease_duration, renew_deadline, retry_period] = [60, 40, 5].map(Duration::from_secs);
    let election = Election::new("lock").namespace("ops").identity("me");
    let error = election.clone().timings(renew_deadline, lease_duration, retry_period).unwrap_err();
    assert!(error.to_string().contains("renew_deadline: 60s"), "{error}");
    let election = election.timings(lease_duration, renew_deadline, retry_period).unwrap();

    let server = Server::new();
    let start = |election: Election| {
        let mut wiring = Wiring::<PodPool>::new("test", Watch::new(server.client()));
        (wiring.elect(election), wiring.monitor(), wiring.start())
    };
    let (twins, misnamed) =
        ([start(election.clone()), start(election)], start(Election::new("a?b")));
    pass(100).await;
    assert!(twins[0].0.is_leading() != twins[1].0.is_leading());
    assert!(!misnamed.0.is_leading() && !misnamed.1.is_healthy() && server.count("a?b") == 0);
    let Lease { metadata, spec } = server.cluster.list().unwrap().remove(0);
    let LeaseSpec { holder_identity, lease_duration_seconds, .. } = spec.unwrap();
    assert_eq!(
        json!([metadata.namespace, holder_identity, lease_duration_seconds]),
        json!(["ops", "me", 60])
    );
    assert!(server.count("PUT") <= 12);
}

#[tokio::test(start_paused = true)]
async fn each_change_of_leader_is_logged_once() {
    let (cluster, log) = (Server::new(), Log::capture());
    add_lease(&cluster, json!({"holderIdentity": "go", "leaseDurationSeconds": 15}));
    let (network, _, _running) = replica(&cluster);
    pass(60).await;
    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    pass(60).await;
    let log = log.take();
    for line in ["go holds the Lease a/lock", "test has taken the lead", "test no longer leads"] {
        assert_eq!(log.matches(line).count(), 1, "{log}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_term_leaves_no_task_behind_though_a_kind_is_forbidden() {
    let mut fixture = Fixture::new();
    *fixture.server.network.lock() =
        |it| if it.contains("/pods") { Fate::Answered(403) } else { Fate::Served };
    let _pods = fixture.named::<Pod>(fixture.watch());
    let leadership = fixture.wiring().stand_by();
    let _running = fixture.start().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    for _ in 0..300 {
        leadership.lead_until(Instant::now() + Duration::from_secs(1));
        pass(2).await;
    }
    assert_eq!(tasks(), before);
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
    pass(15).await;
    assert!(leadership.is_leading() && monitor.is_healthy());
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_lead_drops_the_retries_of_a_throttled_create() {
    let mut fixture = Fixture::new();
    let server = fixture.server.clone();
    let retrying = tower::ServiceBuilder::new()
        .retry(default_retries())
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
