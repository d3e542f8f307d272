//! Real pods through kube's real watcher, from a loopback server. Each side is a process of its own,
//! so that its memory and CPU are as Linux counts them.

mod client;
mod server;

use std::{env, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

pub use self::client::run_as_client;
use self::{
    client::{Cache, JOB, Job},
    server::Server,
};
use crate::{
    common::{contest::time, scaled},
    rows::{Row, bytes},
};

/// Each for one pod or event.
struct Cost {
    bytes: f64,
    cpu_to_ready: f64,
    event: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn cost(cache: Cache, pods: usize) -> Cost {
    let events = scaled(15_000);
    let server = Server::start(pods, events).await;
    let job = Job { cache, port: server.port, last_changed: server.last_changed.clone() };
    let mut client = Command::new(env::current_exe().unwrap());
    client.env(JOB, serde_json::to_string(&job).unwrap()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut client = client.spawn().unwrap();
    let mut lines = BufReader::new(client.stdout.take().unwrap()).lines();
    let mut figure = async |count: usize| {
        lines.next_line().await.unwrap().unwrap().parse::<f64>().unwrap() / count as f64
    };
    let (bytes, cpu_to_ready) = (figure(pods).await, figure(pods).await);
    server.send_events();
    Cost { bytes, cpu_to_ready, event: figure(events).await }
}

pub fn rows() -> Vec<Row> {
    let [slim, labelled] = [Cache::Slim, Cache::SlimWithLabels].map(|it| cost(it, scaled(150_000)));
    let [whole, store, trimmed] =
        [Cache::Whole, Cache::Store, Cache::TrimmedStore].map(|it| cost(it, scaled(15_000)));
    vec![
        Row::new(27, "Bytes a SlimPod", "limit", [slim.bytes, 3500.0], bytes),
        Row::new(28, "Bytes a SlimPod", "Store", [slim.bytes, store.bytes], bytes),
        Row::new(29, "Bytes a SlimPod", "trimmed Store", [slim.bytes, trimmed.bytes], bytes),
        Row::new(30, "Bytes a whole Pod", "Store", [whole.bytes, store.bytes], bytes),
        Row::new(
            31,
            "CPU a pod until ready",
            "Store",
            [slim.cpu_to_ready, store.cpu_to_ready],
            time,
        ),
        Row::new(32, "A watch event, bytes to readable", "Store", [slim.event, store.event], time),
        Row::new(
            33,
            "Bytes a SlimPod, all labels indexed",
            "without",
            [labelled.bytes, slim.bytes],
            bytes,
        ),
    ]
}
