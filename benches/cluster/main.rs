//! What a user waits for on a real control plane:
//!
//! ```sh
//! tests/tools/control-plane cargo bench --features runtime --bench cluster
//! ```
//!
//! After `--`, name any of `lists`, `kinds`, `strangers`, `references`, `node`, `tenants`, `runner`, `adoption`, `outage`, `scaling` and `window` to run only those.
#![allow(dead_code, unused_imports, reason = "the live tests use the rest of their helpers")]

#[path = "../tests/live/harness/admission.rs"]
mod admission;
#[path = "../tests/live/harness/cluster.rs"]
mod cluster;
#[path = "../examples/database/controller.rs"]
mod database;
#[path = "../tests/support/database.rs"]
mod database_support;
#[path = "../tests/live/harness/faults.rs"]
mod faults;
mod lists;
#[path = "../examples/maintenance/controller.rs"]
mod maintenance;
mod node;
mod references;
#[path = "../examples/replicas/controller.rs"]
mod replicas;
mod runner;
mod strangers;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "../tests/support/tenant.rs"]
mod tenant_support;
mod tenants;

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use axum::{Json, Router, http::StatusCode, routing::post};
use futures::{StreamExt, stream};
use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::{ConfigMap, Pod},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PostParams},
    core::PartialObjectMeta,
};
use podindex::{Scope, claim::Rules, loan::MARK_KEY, runtime::Wiring};
use serde_json::{Value, json};
use tokio::time::sleep;

use self::{admission::Webhooks, cluster::*, faults::through, lists::Kind, support::*};

fn main() {
    if !lists::run_as_client() && !strangers::run_as_operator() && !tenants::run_as_operator() {
        run();
    }
}

#[tokio::main]
async fn run() {
    let (flags, named): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    let is_wanted = |name: &str| named.is_empty() || named.iter().any(|it| it == name);
    // `cargo test --benches` does not pass `--bench`, and gets a smoke test.
    let is_smoke_test = !flags.iter().any(|flag| flag == "--bench");
    let shrink = if is_smoke_test { 100 } else { 1 };
    let second = Duration::from_secs(1) / shrink;
    let rounds = if is_smoke_test { 1 } else { 7 };
    if is_wanted("lists") {
        lists::compare(Kind::Pods, 5000 / shrink as usize, rounds).await;
    }
    if is_wanted("kinds") {
        for kind in [Kind::Deployments, Kind::Nodes, Kind::Secrets, Kind::Custom] {
            lists::compare(kind, 2000 / shrink as usize, rounds).await;
        }
    }
    if is_wanted("strangers") {
        strangers::operator(1000 / shrink as usize).await;
        strangers::packed_deployments(500 / shrink as usize).await;
    }
    if is_wanted("references") {
        references::compare(rounds).await;
    }
    if is_wanted("node") {
        let elsewhere = [2000, 20_000].map(|sets| sets / shrink as usize);
        node::agent(110 / shrink as usize, elsewhere, 60 * second).await;
    }
    if is_wanted("tenants") {
        tenants::compare(100 / shrink as usize, second).await;
    }
    if is_wanted("runner") {
        runner::handover(2 * rounds - 1).await;
        runner::compute(1000 / shrink, rounds).await;
    }
    if is_wanted("adoption") {
        adoption(second).await;
    }
    if is_wanted("outage") {
        outage(second).await;
    }
    if is_wanted("scaling") {
        scaling(1000 / shrink as usize, if is_smoke_test { 1 } else { 3 }).await;
    }
    if is_wanted("window") {
        window(5000 / shrink as usize).await;
    }
}

/// Each patch takes a second, and each pod's status changes every five.
async fn adoption(second: Duration) {
    let mut seconds = Vec::new();
    for side in
        ["plain patches, one at a time", "Children::sync", "the same, with a closure as a filter"]
    {
        let cluster = Cluster::new("adoption").await;
        let parent: ConfigMap = cluster.create(json!({"metadata": {"name": "parent"}})).await;
        let names = Vec::from_iter((0..24).map(|number| format!("p{number}")));
        for name in &names {
            cluster.create_pod(json!({"name": name, "labels": {"app": ""}})).await;
        }
        let slow = through(cluster.client.clone(), move |request, client| async move {
            sleep(second * u32::from(request.method() == "PATCH")).await;
            client.send(request).await
        });
        let status_updates = async {
            for (number, name) in names.iter().cycle().enumerate() {
                let status = Patch::Merge(json!({"status": {"message": number.to_string()}}));
                let pods = cluster.api::<Pod>();
                let params = Default::default();
                let (_, sent) =
                    tokio::join!(sleep(5 * second / 24), pods.patch_status(name, &params, &status));
                sent.unwrap();
            }
        };
        let mut wiring = Wiring::new("bench", cluster.watch::<ConfigMap>(&cluster.client));
        let children = wiring.claims(cluster.watch::<Pod>(&slow), move |parent| {
            let rules = Rules::new(parent, &(), selector("app"))?.ignore_inactive();
            Ok(if side.ends_with("filter") { rules.require(|_| true) } else { rules })
        });
        let (parents, _running) = wiring.start();
        parents.wait_until_ready().await.unwrap();
        children.index().wait_until_ready().await.unwrap();

        let (pods, start) = (Api::<Pod>::namespaced(slow, &cluster.namespace), Instant::now());
        let adopt = async {
            if side.starts_with("plain") {
                let patch = Patch::Strategic(
                    json!({"metadata": {"ownerReferences": [parent.controller_owner_ref(&())]}}),
                );
                for name in &names {
                    pods.patch(name, &Default::default(), &patch).await.unwrap();
                }
            } else {
                while !matches!(children.sync(&parent).await, Ok(Some(_))) {
                    sleep(Duration::from_millis(1)).await;
                }
            }
        };
        beside(status_updates, adopt).await;
        seconds.push(start.elapsed().as_secs_f64());
        assert_eq!(cluster.snapshot::<Pod>().await.owned_by(&owner(&parent)).len(), 24);
        let taken = seconds[seconds.len() - 1];
        println!(
            "Adopting 24 orphans, {side}: {taken:.1} s ({:.2}× the first)",
            taken / seconds[0]
        );
    }
}

/// An admission webhook is down for three seconds while a pool of five is created.
async fn outage(second: Duration) {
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
async fn scaling(size: usize, rounds: usize) {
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

/// The Deployments are paused, so that the figure is not that of starting their pods.
async fn window(size: usize) {
    let cluster = Cluster::new("window").await;
    cluster.install::<maintenance::MaintenanceWindow>().await;
    let create = |number| {
        let mut paused = deployment(&format!("d{number}"), "web", 3);
        paused["spec"]["paused"] = json!(true);
        cluster.create::<Deployment>(paused)
    };
    stream::iter(0..size).map(create).buffer_unordered(16).count().await;
    let seen = cluster.watch::<PartialObjectMeta<Deployment>>(&cluster.client).spawn();
    let until_marked = async |wanted: usize| {
        let (start, marked) = (Instant::now(), selector(MARK_KEY));
        while seen.select(Scope::All, &marked).len() != wanted {
            sleep(Duration::from_millis(250)).await;
        }
        start.elapsed()
    };

    let controller =
        maintenance::run(cluster.watch(&cluster.client), cluster.watch(&cluster.client));
    beside(controller, async {
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
        let window: maintenance::MaintenanceWindow =
            cluster.create(json!({"metadata": {"name": "w"}, "spec": spec})).await;
        let opening = until_marked(size).await;
        let windows = cluster.api::<maintenance::MaintenanceWindow>();
        windows.delete(&window.name_any(), &Default::default()).await.unwrap();
        let closing = until_marked(0).await;
        eventually(async || windows.get_opt("w").await.unwrap().is_none()).await;
        assert!(
            cluster.list::<Deployment>().await.iter().all(|it| json!(it)["spec"]["replicas"] == 3)
        );
        println!(
            "A window over {size} Deployments opens in {opening:.1?} and closes in {closing:.1?}"
        );
    })
    .await;
}
