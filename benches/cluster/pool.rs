//! The `replicas` example: recovering from a webhook's outage, and scaling against a ReplicaSet.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{admission::Webhooks, cluster::*, replicas, support::*};

/// An admission webhook is down for three seconds while a pool of five is created.
pub async fn outage(second: Duration) {
    let (cluster, back) = (Cluster::new("outage").await, Arc::new(OnceLock::new()));
    cluster.install::<replicas::PodPool>().await;
    let admit = post({
        let back = Arc::clone(&back);
        async move |Json(mut review): Json<Value>| {
            review["response"] = json!({"uid": review["request"]["uid"], "allowed": true});
            back.get().map(|_: &Instant| Json(review)).ok_or(StatusCode::BAD_GATEWAY)
        }
    });
    let webhooks = Webhooks::serve(Router::new().route("/admit", admit)).await;
    webhooks.register(&cluster, &["admit"], "CREATE", "pods").await;
    let probe = parse(json!({"metadata": {"name": "probe"}, "spec": pod_spec()}));
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually(async || cluster.api::<Pod>().create(&dry_run, &probe).await.is_err()).await;

    let controller = replicas::run(cluster.watch(&cluster.client), cluster.watch(&cluster.client));
    beside(controller, async {
        let template = json!({"metadata": {"labels": {"app": ""}}, "spec": pod_spec()});
        let spec = json!({"replicas": 5, "selector": "app", "template": template});
        cluster
            .create::<replicas::PodPool>(json!({"metadata": {"name": "web"}, "spec": spec}))
            .await;
        sleep(3 * second).await;
        let back = back.get_or_init(Instant::now);
        eventually(async || cluster.list::<Pod>().await.len() == 5).await;
        println!("A pool of 5 is full {:.1?} after a webhook outage ends", back.elapsed());
    })
    .await;
}

/// From no pods to `size` and back, for a ReplicaSet and for a pool in turn.
pub async fn scaling(size: usize, rounds: usize) {
    let cluster = Cluster::new("scaling").await;
    cluster.install::<replicas::PodPool>().await;
    let template = |app| json!({"metadata": {"labels": {"app": app}}, "spec": pod_spec()});
    let set = json!({"replicas": 0, "selector": {"matchLabels": {"app": "set"}}, "template": template("set")});
    cluster.create::<ReplicaSet>(json!({"metadata": {"name": "it"}, "spec": set})).await;
    let pool = json!({"replicas": 0, "selector": "app=pool", "template": template("pool")});
    cluster.create::<replicas::PodPool>(json!({"metadata": {"name": "it"}, "spec": pool})).await;
    let pods = cluster.watch::<podindex::SlimPod>(&cluster.client).spawn();

    let mut seconds = [Vec::new(), Vec::new()];
    let controller = replicas::run(cluster.watch(&cluster.client), cluster.watch(&cluster.client));
    beside(controller, async {
        for turn in 0..2 * rounds {
            let start = Instant::now();
            for replicas in [size, 0] {
                let patch = json!({"spec": {"replicas": replicas}});
                if turn % 2 == 0 {
                    merge(&cluster.api::<ReplicaSet>(), "it", patch).await;
                } else {
                    merge(&cluster.api::<replicas::PodPool>(), "it", patch).await;
                }
                eventually(async || pods.len() == replicas).await;
            }
            seconds[turn % 2].push(start.elapsed().as_secs_f64());
            sleep(Duration::from_millis(2 * size as u64)).await;
        }
    })
    .await;
    let [set, pool] = seconds.map(|mut seconds| {
        seconds.sort_by(f64::total_cmp);
        seconds[seconds.len() / 2]
    });
    println!(
        "Scaling to {size} pods and back: {pool:.1} s, {:.2}× a ReplicaSet's {set:.1} s",
        pool / set
    );
}
