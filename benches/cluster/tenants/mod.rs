//! The tenant example against its twin on plain kube.

mod plain;

use std::{
    env,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::batch::v1::Job;
use kube::{Client, ResourceExt, api::ListParams};
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command, time::sleep};

use crate::{
    cluster::{Cluster, create, eventually, merge},
    faults::through,
    strangers::memory,
    tenant_support::{
        manifests::{LABEL, PodMonitor, Tenant},
        operator, tenant,
    },
};

/// The environment variable that makes a process the operator of one side.
const SIDE: &str = "TENANTS_SIDE";

/// Whether this process was an operator. When its input ends, it prints its requests, its peak of bytes, and
/// the bytes of code that it has paged in.
pub fn run_as_operator() -> bool {
    env::var(SIDE).map(|side| operate(&side)).is_ok()
}

#[tokio::main]
async fn operate(side: &str) {
    let requests = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&requests);
    let client = through(Client::try_default().await.unwrap(), move |request, client| {
        counter.fetch_add(1, Relaxed);
        async move { client.send(request).await }
    });
    if side == "podindex" {
        tokio::spawn(operator(client));
    } else {
        tokio::spawn(plain::run(client));
    }
    tokio::task::spawn_blocking(|| std::io::stdin().lines().count()).await.unwrap();
    println!("{} {} {}", requests.load(Relaxed), memory("VmHWM:"), memory("RssFile:"));
}

/// Each tenant is created, and then gets a new tier and loses a ConfigMap.
pub async fn compare(count: usize, second: Duration) {
    let cluster = Cluster::new("tenants").await;
    cluster.install::<Tenant>().await;
    cluster.install::<PodMonitor>().await;
    let (tenants, jobs) = (cluster.all::<Tenant>(), cluster.all::<Job>());
    for (side, source) in [
        ("podindex", include_str!("../../../examples/tenant/controller.rs")),
        ("kube", include_str!("plain.rs")),
    ] {
        let mut command = Command::new(env::current_exe().unwrap());
        let mut process = command
            .env(SIDE, side)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let until_set_up = async |job: &str| {
            let params =
                ListParams::default().labels(LABEL).fields(&format!("metadata.name={job}"));
            let is_ours = |job: &&Job| job.labels()[LABEL].starts_with(side);
            eventually(async || {
                jobs.list(&params).await.unwrap().iter().filter(is_ours).count() == count
            })
            .await;
            sleep(5 * second).await;
        };
        let names = Vec::from_iter((0..count).map(|number| format!("{side}-{number}")));
        for name in &names {
            create(&tenants, tenant(name)).await;
        }
        until_set_up("setup-1").await;
        for name in &names {
            merge(&tenants, name, json!({"spec": {"tier": "paid", "configs": {"one": null}}}))
                .await;
        }
        until_set_up("setup-2").await;

        drop(process.stdin.take());
        let mut figures = String::new();
        process.stdout.take().unwrap().read_to_string(&mut figures).await.unwrap();
        let figures =
            Vec::from_iter(figures.split_whitespace().map(|it| it.parse::<f64>().unwrap()));
        let (requests, peak, code) = (figures[0], figures[1] / 1e6, figures[2] / 1e6);
        let lines = source
            .lines()
            .filter(|line| !line.is_empty() && !line.trim().starts_with("//"))
            .count();
        println!(
            "{count} tenants on {side}: {lines} lines of code, {requests} requests, a peak of {peak:.1} MB, of which {code:.1} are code"
        );

        tenants.delete_collection(&Default::default(), &Default::default()).await.unwrap();
        eventually(async || {
            jobs.list(&ListParams::default().labels(LABEL)).await.unwrap().items.is_empty()
        })
        .await;
    }
}
