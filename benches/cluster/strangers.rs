//! What other people's objects cost the database example, and what a packed Deployment takes.

use std::{env, fs, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::{
    ByteString,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Secret},
    },
};
use kube::Client;
use podindex::{Packed, runtime::Watch};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    cluster::Cluster,
    database::{self, Database},
    database_support::{database, secret},
    lists::pods,
};

/// The environment variable that makes a process the operator.
const OPERATOR: &str = "STRANGERS_OPERATOR";

/// Whether this process was the operator. It prints its peak of resident bytes.
pub fn run_as_operator() -> bool {
    env::var(OPERATOR).map(|_| operate()).is_ok()
}

#[tokio::main]
async fn operate() {
    let (wiring, context) = database::wire(Client::try_default().await.unwrap(), &[]);
    let monitor = wiring.monitor();
    tokio::spawn(wiring.run(database::reconcile, context));
    while !monitor.is_healthy() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    // For the reconciles.
    tokio::time::sleep(Duration::from_secs(1)).await;
    println!("{}", memory("VmHWM:"));
}

/// In bytes. `VmHWM:` is the most that this process has had resident.
pub fn memory(field: &str) -> u64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let kibibytes = status.split_once(field).unwrap().1.split_whitespace().next().unwrap();
    1024 * kibibytes.parse::<u64>().unwrap()
}

/// The median of three processes, in MB.
async fn operators_peak() -> f64 {
    let mut peaks: Vec<f64> = Vec::new();
    for _ in 0..3 {
        let output =
            Command::new(env::current_exe().unwrap()).env(OPERATOR, "").output().await.unwrap();
        peaks.push(String::from_utf8(output.stdout).unwrap().trim().parse().unwrap());
    }
    peaks.sort_by(f64::total_cmp);
    peaks[1] / 1e6
}

pub async fn operator(thousand: usize) {
    let cluster = Cluster::new("strangers").await;
    cluster.install::<Database>().await;
    cluster.create::<Secret>(secret(&cluster.namespace)).await;
    for number in 0..3 {
        let mut database = database(&cluster.namespace);
        database["metadata"]["name"] = json!(format!("db{number}"));
        cluster.create::<Database>(database).await;
    }
    let alone = operators_peak().await;

    pods::load(&cluster, 5 * thousand).await;
    let text = |length| String::from_iter((0..length).map(|_| fastrand::alphanumeric()));
    let release = json!({"release": ByteString(text(100_000).into())});
    let settings = json!({"settings": text(20_000)});
    let add = async |number: usize| {
        let labels =
            json!({"name": format!("app-{number}"), "owner": "helm", "status": "deployed"});
        let metadata = json!({"name": format!("app-{number}"), "labels": labels});
        if number < thousand {
            cluster.create::<Secret>(json!({"metadata": metadata, "data": release})).await;
        } else {
            cluster.create::<ConfigMap>(json!({"metadata": metadata, "data": settings})).await;
        }
    };
    stream::iter(0..3 * thousand).for_each_concurrent(8, add).await;
    let beside = operators_peak().await;
    let verdict = if beside - alone <= 10.0 { "met" } else { "MISSED" };
    println!(
        "The database operator peaks at {alone:.1} MB alone, and {beside:.1} MB beside {} strangers; adding at most 10 MB is {verdict}",
        8 * thousand
    );
}

pub async fn packed_deployments(count: usize) {
    let cluster = Cluster::new("packed").await;
    let served: Value =
        serde_json::from_str(include_str!("../../tests/cases/pods/served.json")).unwrap();
    let shapes = served["items"].as_array().unwrap();
    for (number, shape) in shapes.iter().cycle().take(count).enumerate() {
        let metadata = json!({"labels": shape["metadata"]["labels"], "annotations": shape["metadata"]["annotations"]});
        let mut template = json!({"metadata": metadata, "spec": shape["spec"]});
        template["spec"]["restartPolicy"] = json!("Always");
        let labels = &metadata["labels"];
        let spec =
            json!({"replicas": 0, "selector": {"matchLabels": labels}, "template": template});
        cluster.create::<Deployment>(json!({"metadata": {"name": format!("app-{number}"), "labels": labels}, "spec": spec})).await;
    }
    let watch = Watch::<Packed<Deployment>>::new(cluster.client.clone());
    let packed = watch.namespaces([&cluster.namespace]).spawn();
    packed.wait_until_ready().await.unwrap();
    let objects = packed.list(podindex::Scope::All);
    let copy = || podindex::Index::from_objects(objects.iter().map(|it| Packed::clone(it)));
    let bytes =
        allocation_counter::measure(|| std::mem::forget(copy())).bytes_current / count as i64;
    let verdict = if bytes <= 5500 { "met" } else { "MISSED" };
    println!("A packed Deployment in an index takes {bytes} B; at most 5500 B is {verdict}");
}
