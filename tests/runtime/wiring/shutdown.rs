//! Stopping gracefully, alone and beside other wirings of the same process.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, channel::oneshot};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{ResourceExt, api::Patch, runtime::controller::Action};
use parking_lot::Mutex;
use podindex::runtime::{Election, Error, Leadership, Owners, Watch, Wiring};
use serde_json::json;
use tokio::{task::JoinHandle, time::Instant};

use crate::{harness::server::*, support::*};

struct Controller {
    leadership: Leadership,
    context: Arc<Context>,
    stop: oneshot::Sender<()>,
    run: JoinHandle<()>,
}

struct Context {
    owners: Owners<ConfigMap>,
    finished: Mutex<Vec<String>>,
}

/// Takes as many seconds as the owner's label says, and then writes to it.
async fn reconcile(owner: Arc<ConfigMap>, context: Arc<Context>) -> Result<Action, Error> {
    if let Some(seconds) = owner.labels().get("seconds") {
        pass(seconds.parse().unwrap()).await;
        context.owners.patch(&owner, &Patch::Merge(json!({"metadata": {"labels": null}}))).await?;
        context.finished.lock().push(owner.name_any());
    }
    Ok(Action::await_change())
}

impl Controller {
    fn start(server: &Server, field_manager: &str, election: impl Into<Election>) -> Self {
        let mut wiring = Wiring::new(field_manager, Watch::new(server.client())).concurrency(2);
        let leadership = wiring.elect(election);
        let context = Arc::new(Context { owners: wiring.owners(), finished: Mutex::default() });
        let (stop, stopped) = oneshot::channel();
        let run =
            wiring.graceful_shutdown_on(stopped.map(drop)).run(reconcile, Arc::clone(&context));
        Self { leadership, context, stop, run: tokio::spawn(run) }
    }

    /// The seconds until `run` returns, and the owners that it has finished.
    async fn stop(self) -> (u64, Vec<String>) {
        let start = Instant::now();
        drop(self.stop);
        self.run.await.unwrap();
        (start.elapsed().as_secs(), self.context.finished.lock().clone())
    }
}

fn holder(server: &Server) -> String {
    server.cluster.list::<Lease>().unwrap().remove(0).spec.unwrap().holder_identity.unwrap()
}

async fn add_work(server: &Server, name: &str, seconds: u64) {
    let owner = object::<ConfigMap>(&format!("a/{name}"));
    server.cluster.add(owner.with_label("seconds", &seconds.to_string())).unwrap();
    pass(1).await;
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_finishes_what_is_under_way_starts_nothing_and_hands_over() {
    let server = Server::new();
    let leader = Controller::start(&server, "test", "lock");
    pass(15).await;
    let standby = Controller::start(&server, "test", "lock");
    // Longer than a renewal lasts.
    for (name, seconds) in [("one", 15), ("two", 15), ("waiting", 0)] {
        add_work(&server, name, seconds).await;
    }
    assert_eq!(leader.stop().await, (13, vec!["one".into(), "two".into()]));
    pass(3).await;
    assert_eq!(standby.stop().await, (0, vec!["waiting".into()]));
    assert_eq!(holder(&server), "");
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_cancels_a_slow_reconcile_and_releases_only_after_the_margin() {
    let server = Server::new();
    let leader = Controller::start(&server, "test", "lock");
    pass(15).await;
    add_work(&server, "endless", 100).await;
    let context = Arc::clone(&leader.context);
    assert_eq!((leader.stop().await.0, holder(&server)), (25, String::new()));
    pass(200).await;
    assert!(context.finished.lock().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_write_of_unknown_outcome_delays_the_release() {
    for (fate, seconds) in [(504, 4), (403, 0)] {
        let server = Server::new();
        let leader = Controller::start(&server, "test", "lock");
        pass(15).await;
        *server.network.lock() = match fate {
            504 => |it| if it.starts_with("PATCH") { Fate::Answered(504) } else { Fate::Served },
            _ => |it| if it.starts_with("PATCH") { Fate::Answered(403) } else { Fate::Served },
        };
        add_work(&server, "it", 0).await;
        assert_eq!((leader.stop().await.0, holder(&server)), (seconds, String::new()));
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_stops_at_once_and_a_leader_stops_though_the_server_is_silent() {
    let server = Server::new();
    let leader = Controller::start(&server, "test", "lock");
    pass(15).await;
    let standby = Controller::start(&server, "test", "lock");
    pass(5).await;
    assert!(standby.stop().await.0 == 0 && !holder(&server).is_empty());
    *server.network.lock() = |_| Fate::Hung;
    let unlisted = Controller::start(&server, "test", "lock");
    assert_eq!((leader.stop().await.0, unlisted.stop().await.0), (5, 0));
}

#[tokio::test(start_paused = true)]
async fn wirings_of_one_process_lead_together_and_the_last_to_stop_releases() {
    let server = Server::new();
    let [first, second] = ["one", "two"].map(|name| Controller::start(&server, name, "lock"));
    pass(15).await;
    let rival = Controller::start(&server, "three", Election::new("lock").identity("elsewhere"));
    for _ in 0..100 {
        assert!(first.leadership.is_leading() && second.leadership.is_leading());
        pass(1).await;
    }
    first.stop().await;
    for _ in 0..100 {
        assert!(second.leadership.is_leading() && !rival.leadership.is_leading());
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    second.stop().await;
    pass(3).await;
    assert!(rival.leadership.is_leading());
}

#[tokio::test(start_paused = true)]
async fn wirings_that_lead_together_stand_by_together() {
    for position in 0..2 {
        let server = Server::new();
        let ours = ["one", "two"].map(|name| Controller::start(&server, name, "lock"));
        pass(15).await;
        let rival = Controller::start(&server, "one", Election::new("lock").identity("elsewhere"));
        ours[position].leadership.stand_by();
        pass(3).await;
        assert!(rival.leadership.is_leading() && !ours.iter().any(|it| it.leadership.is_leading()));
    }
}

#[tokio::test(start_paused = true)]
async fn wirings_that_have_stood_by_wait_out_a_deleted_lease() {
    let server = Server::new();
    let ours = ["one", "two"].map(|name| Controller::start(&server, name, "lock"));
    pass(20).await;
    let network = Server { cluster: server.cluster.clone(), ..Server::new() };
    let rival = Controller::start(&network, "one", Election::new("lock").identity("elsewhere"));
    ours[0].leadership.stand_by();
    pass(14).await;
    assert!(rival.leadership.is_leading());

    *network.network.lock() = |it| if it.contains("/leases") { Fate::Hung } else { Fate::Served };
    let leases = kube::Api::<Lease>::namespaced(server.cluster.client(), "a");
    leases.delete("lock", &Default::default()).await.unwrap();
    while !ours.iter().any(|it| it.leadership.is_leading()) {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    assert!(!rival.leadership.is_leading());
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_fits_a_pods_grace_period_whatever_the_timings() {
    let server = Server::new();
    let [lease_duration, renew_deadline, retry_period] = [137, 107, 26].map(Duration::from_secs);
    let election = Election::new("lock").timings(lease_duration, renew_deadline, retry_period);
    let leader = Controller::start(&server, "test", election.unwrap());
    pass(150).await;
    add_work(&server, "endless", 1000).await;
    assert_eq!(leader.stop().await.0, 30);
}

#[tokio::test(start_paused = true)]
async fn a_lease_of_the_same_name_in_another_cluster_is_not_shared() {
    let (ours, theirs) = (Server::new(), Server::new());
    let held = json!({"holderIdentity": "me", "leaseDurationSeconds": 3600});
    let held = json!({"metadata": {"namespace": "a", "name": "lock"}, "spec": held});
    theirs.cluster.add::<Lease>(parse(held)).unwrap();
    let election = Election::new("lock").identity("me");
    let [first, second] = [(&ours, "one"), (&theirs, "two")]
        .map(|(server, name)| Controller::start(server, name, election.clone()));
    pass(60).await;
    assert!(first.leadership.is_leading() && !second.leadership.is_leading());
}
