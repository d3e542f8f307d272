//! Real pods through our watch or kube's, from a loopback server. Each side is a process of its own,
//! so that its memory and CPU are as Linux counts them.

mod client;
pub mod lookups;

use std::{env, process::Stdio};

use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

pub use self::client::run_as_client;
use self::client::{Cache, JOB, Job};
use crate::{
    common::{
        contest::{median, time},
        is_smoke_test, scaled,
        server::{Server, Size},
        workload::PODS_PER_OWNER,
    },
    rows::{Row, bytes},
};

/// Each for one pod or event.
struct Cost {
    bytes: f64,
    cpu_to_ready: f64,
    event: f64,
}

#[tokio::main(flavor = "current_thread")]
async fn cost(cache: Cache, pods: usize, pods_per_owner: usize) -> Cost {
    let events = scaled(15_000);
    let server = Server::start(Size { pods, pods_per_owner }, events).await;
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

/// The medians of rounds in which the sides take turns.
fn interleaved<const N: usize>(caches: [Cache; N]) -> [Cost; N] {
    let round = |_| caches.map(|cache| cost(cache, scaled(15_000), PODS_PER_OWNER));
    let rounds = Vec::from_iter((0..if is_smoke_test() { 1 } else { 5 }).map(round));
    std::array::from_fn(|side| {
        let of =
            |figure: fn(&Cost) -> f64| median(rounds.iter().map(|it| figure(&it[side])).collect());
        Cost {
            bytes: of(|it| it.bytes),
            cpu_to_ready: of(|it| it.cpu_to_ready),
            event: of(|it| it.event),
        }
    })
}

pub fn cache_rows() -> Vec<Row> {
    let many = |cache| cost(cache, scaled(150_000), PODS_PER_OWNER);
    let few = |cache| cost(cache, scaled(15_000), PODS_PER_OWNER);
    let [slim, labelled, slim_store] =
        [Cache::Slim, Cache::SlimWithLabels, Cache::SlimStore].map(many);
    let packed = few(Cache::Packed);
    let [timed_slim, timed_slim_store, whole, store] =
        interleaved([Cache::Slim, Cache::SlimStore, Cache::Whole, Cache::Store]);
    let memory = |row, measure, name, ours: &Cost, theirs| {
        Row::new(row, measure, name, [ours.bytes, theirs], bytes)
    };
    let ready = |row, measure, name, ours: &Cost, theirs: &Cost| {
        Row::new(row, measure, name, [ours.cpu_to_ready, theirs.cpu_to_ready], time)
    };
    let event = |row, measure, name, ours: &Cost, theirs: &Cost| {
        Row::new(row, measure, name, [ours.event, theirs.event], time)
    };
    vec![
        memory("slim-bytes", "Bytes a SlimPod", "limit", &slim, 3500.0),
        memory("whole-bytes", "Bytes a whole Pod", "limit", &whole, 34_000.0),
        memory(
            "labels-bytes",
            "Bytes a SlimPod, all labels indexed",
            "without",
            &labelled,
            slim.bytes,
        ),
        memory("slim-both-bytes", "Bytes a SlimPod", "Store<SlimPod>", &slim, slim_store.bytes),
        ready(
            "slim-both-ready",
            "CPU a SlimPod until ready",
            "Store<SlimPod>",
            &timed_slim,
            &timed_slim_store,
        ),
        event(
            "slim-both-events",
            "A SlimPod's event, bytes to readable",
            "Store<SlimPod>",
            &timed_slim,
            &timed_slim_store,
        ),
        ready("whole-ready", "CPU a whole Pod until ready", "Store", &whole, &store),
        event("whole-events", "A whole Pod's event, bytes to readable", "Store", &whole, &store),
        memory("whole-store", "Bytes a whole Pod", "Store", &whole, store.bytes),
        memory("packed-bytes", "Bytes a packed Pod", "limit", &packed, 5500.0),
    ]
}

pub fn resolver_rows() -> Vec<Row> {
    let [together, alone] =
        [PODS_PER_OWNER, 1].map(|it| cost(Cache::Resolver, scaled(150_000), it).bytes);
    vec![
        Row::new("agent-bytes", "Bytes a resolved pod", "limit", [together, 1000.0], bytes),
        Row::new(
            "agent-alone",
            "Bytes a resolved pod without siblings",
            "with",
            [alone, together],
            bytes,
        ),
    ]
}
