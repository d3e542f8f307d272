//! `Wiring::run`: how long nobody leads after a clean stop, and reconciles that compute.

use std::{
    hint::black_box,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, channel::oneshot};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, Client,
    runtime::{Controller, controller::Action},
};
use podindex::runtime::{Election, Wiring};
use serde_json::json;
use tokio::{sync::Semaphore, time::sleep};

use crate::cluster::{Cluster, beside};

/// Computes for this many steps, and then adds a permit.
type Work = Arc<(u64, Semaphore)>;

async fn reconcile(_: Arc<Secret>, work: Work) -> kube::Result<Action> {
    black_box((0..work.0).fold(0u64, |sum, step| black_box(sum ^ step)));
    work.1.add_permits(1);
    Ok(Action::await_change())
}

/// From the request to stop until the next leader's first reconcile.
pub async fn handover(rounds: usize) {
    let cluster = Cluster::new("handover").await;
    cluster.create::<Secret>(json!({"metadata": {"name": "owner"}})).await;
    let replica = || {
        let mut wiring = Wiring::new("bench", cluster.watch::<Secret>(&cluster.client));
        wiring.elect(Election::new("bench").namespace(&cluster.namespace));
        let (work, (stop, stopped)) = (Arc::new((0, Semaphore::new(0))), oneshot::channel::<()>());
        tokio::spawn(
            wiring.graceful_shutdown_on(stopped.map(drop)).run(reconcile, Arc::clone(&work)),
        );
        (work, stop)
    };
    let (mut leader, mut seconds) = (replica(), Vec::new());
    drop(leader.0.1.acquire().await);
    for _ in 0..rounds {
        let standby = replica();
        sleep(Duration::from_millis(fastrand::u64(1000..5000))).await;
        let start = Instant::now();
        leader = standby;
        drop(leader.0.1.acquire().await);
        seconds.push(start.elapsed().as_secs_f64());
    }
    let longest = seconds.iter().copied().fold(0.0, f64::max);
    println!(
        "Nobody leads for {:.2} s after a clean stop, and at most {longest:.2} s",
        median(seconds)
    );
}

/// From the start until each owner has been reconciled.
pub async fn compute(owners: u32, rounds: usize) {
    let cluster = Cluster::new("compute").await;
    for number in 0..owners {
        cluster.create::<Secret>(json!({"metadata": {"name": format!("owner-{number}")}})).await;
    }
    for steps in [0, 10_000_000] {
        let mut seconds = [Vec::new(), Vec::new()];
        for turn in 0..2 * rounds {
            // A new connection can wait 40 ms for a delayed ACK, so neither side may inherit one.
            let client =
                Client::try_from(cluster.config.clone()).expect("the cluster's own settings");
            let (work, start) = (Arc::new((steps, Semaphore::new(0))), Instant::now());
            let run = if turn % 2 == 0 {
                Wiring::new("bench", cluster.watch(&client))
                    .run(reconcile, Arc::clone(&work))
                    .boxed()
            } else {
                let controller = Controller::new(
                    Api::namespaced(client, &cluster.namespace),
                    Default::default(),
                );
                controller
                    .run(reconcile, |_, _, _| Action::await_change(), Arc::clone(&work))
                    .count()
                    .map(drop)
                    .boxed()
            };
            drop(beside(run, work.1.acquire_many(owners)).await);
            seconds[turn % 2].push(start.elapsed().as_secs_f64());
        }
        let [ours, kubes] = seconds.map(median);
        println!(
            "{owners} reconciles of {steps} steps: {ours:.3} s, {:.2}× kube's {kubes:.3} s",
            ours / kubes
        );
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
