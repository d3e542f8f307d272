//! What a second reader adds.

use std::{
    hint::black_box,
    net::IpAddr,
    sync::{Arc, Barrier},
    thread,
    time::{Duration, Instant},
};

use ahash::AHashMap;
use kube::{Client, Config, ResourceExt};
use podindex::runtime::Resolver;

use crate::common::{
    contest::median,
    is_smoke_test, scaled,
    server::{Server, Size, address},
    workload::{Body, Orphans, PODS_PER_OWNER, Shape, Workload, load_index},
};

/// A shared machine does not always give two whole cores. A round counts if a bare map gains this much.
const TWO_CORES: f64 = 1.8;

#[tokio::main(flavor = "current_thread")]
pub async fn two_against_one() {
    println!("\nMillions of lookups a second, by one reader and by two");
    for (size, target) in [(scaled(150_000), 1.7), (scaled(5000).max(600), 1.0)] {
        println!("{size} pods");
        // The workload's one large owner is left out.
        let large = scaled(5000);
        let (owned, orphans, namespaces) = (large + size / 3 * 2, size / 3, (size / 300).max(1));
        let workload = Workload::new(Shape {
            owned,
            orphans,
            namespaces,
            layout: Orphans::Spread,
            body: Body::Bare,
        });
        let ordinary = workload.order.iter().filter(|&&number| number >= large);
        let pods = Vec::from_iter(ordinary.map(|&number| Arc::new(workload.pod(number, 1))));
        let clients = workload.clients();
        let (index, _writer) = load_index(&pods);
        let names = Vec::from_iter(pods.iter().map(|pod| (pod.namespace(), pod.name_any())));
        race("get", target, &names, |(namespace, name)| index.get(namespace.as_deref(), name));
        race("owned_by", target, &clients, |it| index.owned_by(&it.owner));
        race("candidates", target, &clients, |it| index.candidates(&it.owner, &it.selector));

        let server = Server::start(Size { pods: size, pods_per_owner: PODS_PER_OWNER }, 1).await;
        let url = format!("http://127.0.0.1:{}", server.port).parse().unwrap();
        let directory = Resolver::new(Client::try_from(Config::new(url)).unwrap()).spawn();
        directory.wait_until_ready().await.unwrap();
        let addresses = Vec::from_iter((0..size).map(|pod| IpAddr::from(address(pod))));
        let lent = |it: &IpAddr| directory.with_ip(*it, |pod| pod.name().len()).unwrap();
        race("by_ip", target, &addresses, |it| directory.by_ip(*it).unwrap().name().len());
        race("with_ip", 1.7, &addresses, lent);
        race("with_ip, one pod", 1.7, &addresses[..1], lent);
    }
}

fn race<I: Sync, O>(name: &str, target: f64, inputs: &[I], lookup: impl Fn(&I) -> O + Sync) {
    let keys = Vec::from_iter(0..5000_u64);
    let map: AHashMap<_, _> = keys.iter().map(|&key| (key, key)).collect();
    let rounds = if is_smoke_test() { 1 } else { 15 };
    let mut counted = Vec::new();
    for _ in 0..rounds {
        let [bare_one, bare_two] = [1, 2].map(|readers| rate(readers, &keys, &|key| map[key]));
        let [one, two] = [1, 2].map(|readers| rate(readers, inputs, &lookup));
        if bare_two >= TWO_CORES * bare_one {
            counted.push([one / 1e6, two / 1e6, two / one]);
        }
    }
    if counted.is_empty() {
        return println!("  {name:<18} no round had two cores");
    }
    let [one, two, gain] =
        [0, 1, 2].map(|column| median(counted.iter().map(|it| it[column]).collect()));
    let verdict = if gain >= target { "met" } else { "MISSED" };
    println!(
        "  {name:<18} {one:>7.1} {two:>7.1} {gain:>6.2}×; {target}× is {verdict}, in {} of {rounds} rounds",
        counted.len()
    );
}

/// Lookups a second in all.
fn rate<I: Sync, O>(readers: usize, inputs: &[I], lookup: &(impl Fn(&I) -> O + Sync)) -> f64 {
    const BATCH: u32 = 1000;
    let length = Duration::from_millis(if is_smoke_test() { 1 } else { 80 });
    let together = Barrier::new(readers);
    let read = || {
        let mut random = fastrand::Rng::new();
        together.wait();
        let (start, mut count) = (Instant::now(), 0);
        while start.elapsed() < length {
            for _ in 0..BATCH {
                black_box(lookup(&inputs[random.usize(..inputs.len())]));
            }
            count += BATCH;
        }
        f64::from(count) / start.elapsed().as_secs_f64()
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..readers).map(|_| scope.spawn(read)));
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}
