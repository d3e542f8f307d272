//! What an agent's lookups and churn allocate.

use std::{collections::VecDeque, convert::Infallible, net::IpAddr, time::Duration};

use allocation_counter::measure;
use axum::http::{Request, Response};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, client::Body};
use podindex::{
    Retention,
    runtime::{Resolver, Running, agent::PodDirectory},
};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};

fn address(number: u32) -> IpAddr {
    IpAddr::from((0x0a00_0000 + number).to_be_bytes())
}

fn pod(number: u32, owner: u32) -> Value {
    let owner = format!("set-{owner}");
    let labels = json!({"app.kubernetes.io/name": owner, "pod-template-hash": "5cfd77dd9b"});
    json!({
        "metadata": {
            "namespace": "a",
            "name": format!("pod-{number}"),
            "uid": format!("{number:036}"),
            "labels": labels,
            "annotations": {"checksum/config": format!("{owner:>64}"), "example.com/ip": address(number)},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "uid": owner, "controller": true}],
        },
        "spec": {"nodeName": "node", "containers": [{"name": "app", "image": format!("registry.example.com/{owner}:1")}]},
        "status": {"startTime": "2026-01-05T08:00:00Z", "podIP": address(number), "containerStatuses": [{"name": "app", "containerID": format!("cri-o://{number:064}")}]},
    })
}

/// A resolver that has read each of `lists` in turn, and has forgotten what they lacked.
fn after(lists: Vec<Vec<Value>>) -> (Runtime, Running<PodDirectory>) {
    let mut lists = VecDeque::from(lists);
    let server = tower::service_fn(move |request: Request<Body>| {
        let is_pods = request.uri().path().ends_with("/pods");
        let reply = if !request.uri().query().unwrap().contains("watch=true") {
            let items = if is_pods { lists.pop_front().unwrap() } else { Vec::new() };
            Some((200, json!({"metadata": {"resourceVersion": "1"}, "items": items})))
        } else {
            (is_pods && !lists.is_empty()).then(|| (410, json!({"code": 410})))
        };
        async move {
            let Some((code, body)) = reply else { return std::future::pending().await };
            let body = Body::from(body.to_string().into_bytes());
            Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
        }
    });
    let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let pods = runtime.block_on(async {
        let retention = Retention::new(10_000, Duration::from_secs(5));
        let pods = Resolver::new(Client::new(server, "a")).retention(retention).spawn();
        tokio::time::sleep(Duration::from_secs(25)).await;
        pods
    });
    (runtime, pods)
}

fn bytes_after(lists: impl FnOnce() -> Vec<Vec<Value>>, pods: usize) -> i64 {
    let mut kept = None;
    let bytes = measure(|| kept = Some(after(lists()))).bytes_current;
    let health = kept.unwrap().1.health();
    assert_eq!((health.objects, health.deleted), (pods, 0));
    bytes
}

#[test]
fn no_lookup_allocates() {
    let (_runtime, pods) = after(vec![vec![pod(7, 0)]]);
    let (uid, id) = (format!("{:036}", 7), format!("cri-o://{:064}", 7));
    // A thread's first lookup gives it a place to note what it has borrowed.
    pods.with_ip(address(7), |_| {});
    let counted = measure(|| {
        assert_eq!(pods.with_ip(address(7), |pod| pod.name() == "pod-7"), Some(true));
        let pod = pods.by_ip(address(7)).unwrap();
        assert_eq!(pod.labels().get("app.kubernetes.io/name"), Some("set-0"));
        assert_eq!(pods.by_ip_at(address(7), Timestamp::MAX).as_ref(), Some(&pod));
        assert_eq!(pods.by_uid(&uid).as_ref(), Some(&pod));
        assert_eq!(pods.by_name("a", "pod-7").as_ref(), Some(&pod));
        assert_eq!(pods.by_container_id(&id).unwrap().pod(), &pod);
    });
    assert_eq!(counted.count_total, 0);
}

#[test]
fn siblings_share_what_they_have_in_common() {
    let bytes = |siblings: u32| {
        bytes_after(|| vec![(0..3000).map(|it| pod(it, it / siblings)).collect()], 3000) / 3000
    };
    let (together, alone) = (bytes(30), bytes(1));
    assert!(together < 750 && alone > together + 400, "{together} and {alone}");
}

#[test]
fn memory_returns_after_churn() {
    let list = |numbers: std::ops::Range<u32>| numbers.map(|it| pod(it, it / 30)).collect();
    let fresh = bytes_after(|| vec![list(0..300)], 300);
    let churned = bytes_after(|| vec![list(1000..6000), list(6000..9000), list(0..300)], 300);
    assert!(churned < fresh * 3 / 2, "{churned} against {fresh}");
}
