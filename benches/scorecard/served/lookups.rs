//! From an address to the names of its pod and its workload, as an agent does for each packet.

use std::{hint::black_box, net::IpAddr};

use ahash::AHashMap;
use podindex::{
    Index, SlimPod,
    owners::Workload,
    pod::PodView,
    runtime::{GraphWatch, Resolver, Watch},
};

use super::client::connect;
use crate::{
    common::{
        contest::{Contest, on_random, time},
        scaled,
        server::{Server, Size, address},
        workload::PODS_PER_OWNER,
    },
    rows::Row,
};

/// Every side copies both names into a line that it reuses.
fn write(line: &mut String, pod: &str, workload: &str) -> usize {
    line.clear();
    line.extend([pod, workload]);
    black_box(line).len()
}

fn name_of(workload: Workload<'_>) -> &str {
    let Workload::Found(owner) = workload else { panic!("every pod has a workload") };
    owner.name()
}

#[tokio::main(flavor = "current_thread")]
pub async fn rows() -> Vec<Row> {
    let size = Size { pods: scaled(150_000), pods_per_owner: PODS_PER_OWNER };
    let client = connect(Server::start(size, 1).await.port);

    let directory = Resolver::new(client.clone()).spawn();
    directory.wait_until_ready().await.unwrap();

    let mut indexes = Index::<SlimPod>::builder();
    let by_ip = indexes.add_index::<str>(|pod, emit| {
        pod.ips().filter(|_| !pod.uses_host_network()).for_each(emit);
    });
    let (pods, graph) =
        (Watch::new(client.clone()).indexes(indexes).spawn(), GraphWatch::new(client).spawn());
    pods.wait_until_ready().await.unwrap();
    graph.wait_until_ready().await.unwrap();

    let ours = |line: &mut String, address: &IpAddr| {
        let pod = directory.by_ip(*address).unwrap();
        write(line, pod.name(), name_of(pod.workload()))
    };
    let assembled = |line: &mut String, address: &String| {
        let pod = by_ip.get(address).into_iter().next().unwrap();
        let name = kube::Resource::meta(&*pod).name.as_deref().unwrap();
        write(line, name, name_of(graph.chain(&*pod).workload()))
    };
    // The index is keyed by text, and is spared the making of it.
    let addresses = Vec::from_iter((0..size.pods).map(|pod| IpAddr::from(address(pod))));
    let texts = Vec::from_iter(addresses.iter().map(IpAddr::to_string));
    let mut map = AHashMap::new();
    let [mut line, mut other] = [(); 2].map(|()| String::new());
    for (address, text) in addresses.iter().zip(&texts) {
        ours(&mut line, address);
        assembled(&mut other, text);
        assert_eq!(line, other);
        let pod = directory.by_ip(*address).unwrap();
        map.insert(*address, (pod.name().to_owned(), name_of(pod.workload()).to_owned()));
    }

    let bare = || {
        let mut line = String::new();
        let map = &map;
        on_random(&addresses, move |address| {
            let (pod, workload) = &map[address];
            write(&mut line, pod, workload)
        })
    };
    let assembled = on_random(&texts, |address| assembled(&mut other, address));
    let mut rows = Vec::new();
    for (name, baseline) in
        [("agent-parts", ("index and graph", assembled)), ("agent-map", ("bare map", bare()))]
    {
        let mut line = String::new();
        let ours = on_random(&addresses, |address| ours(&mut line, address));
        let mut contest = Contest::new(name, "An address to its pod and workload", ours, baseline);
        rows.push(Row::new(name, contest.measure, contest.baseline_name, contest.run(), time));
    }
    let lent = on_random(&addresses, |address| {
        directory.with_ip(*address, |pod| write(&mut line, pod.name(), name_of(pod.workload())))
    });
    let figures = Contest::new("agent-lent", "", lent, ("", bare())).run();
    rows.push(Row::new("agent-lent", "The same, with the answer lent", "bare map", figures, time));
    rows
}
