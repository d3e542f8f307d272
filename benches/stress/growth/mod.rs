//! What ten times the size costs, where a scan inside a loop would make that a hundred times.

mod server;

use std::{
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, ResourceExt,
    runtime::{
        applier,
        controller::{Action, Config},
    },
};
use podindex::{
    Selector, SlimPod,
    claim::Rules,
    loan::Terms,
    runtime::{Children, Error, FakeCluster, Resolver, Watch, Wiring},
};
use serde_json::{Value, from_value, json};

use self::server::{Scripted, counting};
use crate::common::{contest::median, is_smoke_test};

pub fn at_ten_times_the_size() {
    println!("\nAt ten times the size; the target is 15 times at most");
    compare("bytes for `let_go` of 50 owners", 50, letting_go);
    compare("bytes to end the loans of 10 holders", 10, ending_loans);
    compare("time for 150 creates and deletes on a fake cluster", 150, writing_to_the_fake);
    compare("memory of a watch of 200 namespaces", 200, watching_namespaces);
    compare("time for `named` of 1,000 children", 1000, naming);
    compare("time for a first reconcile of 1,000 owners", 1000, reconciling);
    compare("time for 500 new Services beside 500 pods", 500, adding_services);
    compare("time to delete 1% of 10,000 pods with one address", 10_000, sharing_an_address);
    compare("memory of a pod with 200 statuses of one container", 200, repeating_a_status);
}

fn compare(name: &str, size: usize, cost: impl AsyncFn(usize) -> f64) {
    let (size, rounds) = if is_smoke_test() { (size.div_ceil(100), 1) } else { (size, 5) };
    let run = |size| {
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        runtime.unwrap().block_on(cost(size))
    };
    let ratios = (0..rounds).map(|_| run(10 * size) / run(size));
    println!("{:6.1}x {name}", median(ratios.collect()));
}

/// The paused clock moves only when no task has anything left to do.
async fn time_to_settle() -> f64 {
    let start = Instant::now();
    tokio::time::sleep(Duration::from_secs(1)).await;
    start.elapsed().as_secs_f64()
}

fn object(name: &str, owner: Option<&str>) -> Value {
    let owner = owner.map(|it| [json!({"apiVersion": "v1", "kind": "ConfigMap", "name": it, "uid": it, "controller": true})]);
    let labels = json!({"all": "", "id": name});
    json!({"metadata": {"namespace": "a", "name": name, "uid": name, "resourceVersion": "1", "labels": labels, "ownerReferences": owner}})
}

fn names(count: usize) -> impl Iterator<Item = String> {
    (0..count).map(|number| format!("n{number}"))
}

async fn letting_go(count: usize) -> f64 {
    let cluster = FakeCluster::strict();
    for name in names(count) {
        cluster.add::<ConfigMap>(from_value(object(&name, None)).unwrap()).unwrap();
        cluster
            .add::<Pod>(from_value(object(&format!("of-{name}"), Some(&name))).unwrap())
            .unwrap();
    }
    let (client, bytes) = counting(cluster.client());
    let mut wiring = Wiring::new("bench", Watch::<ConfigMap>::new(client.clone()));
    let pods = wiring.claims(Watch::<Pod>::new(client), |it| Ok(Rules::named(it, &())?));
    cluster.start(wiring);
    for owner in cluster.list().unwrap() {
        pods.let_go(&owner).await.unwrap();
    }
    bytes.load(Relaxed) as f64
}

async fn writing_to_the_fake(count: usize) -> f64 {
    let cluster = FakeCluster::strict();
    cluster.add::<ConfigMap>(from_value(object("owner", None)).unwrap()).unwrap();
    let pods = kube::Api::<Pod>::namespaced(cluster.client(), "a");
    let start = Instant::now();
    for name in names(count) {
        cluster.add::<Pod>(from_value(object(&name, Some("owner"))).unwrap()).unwrap();
    }
    for name in names(count) {
        pods.delete(&name, &Default::default()).await.unwrap();
    }
    start.elapsed().as_secs_f64()
}

async fn watching_namespaces(count: usize) -> f64 {
    let watch = Watch::<Pod>::new(FakeCluster::strict().client()).namespaces(names(count));
    let mut running = None;
    allocation_counter::measure(|| running = Some(watch.spawn())).bytes_current as f64
}

async fn ending_loans(count: usize) -> f64 {
    let cluster = FakeCluster::strict();
    for name in names(count) {
        cluster.add::<ConfigMap>(from_value(object(&name, None)).unwrap()).unwrap();
        cluster.add::<Secret>(from_value(object(&format!("of-{name}"), None)).unwrap()).unwrap();
    }
    let (client, bytes) = counting(cluster.client());
    let mut wiring = Wiring::new("bench", Watch::<ConfigMap>::new(client.clone()));
    let loans = wiring.loans(Watch::<Secret>::new(client), "example.com/loan", |it| {
        let selector = Selector::from_labels([("id", format!("of-{}", it.name_any()))])?;
        Ok(Terms::new(it, &(), selector)?.set(["metadata", "labels", "lent"], "yes")?)
    });
    cluster.start(wiring);
    for holder in cluster.list().unwrap() {
        loans.sync(&holder).await.unwrap();
    }
    bytes.store(0, Relaxed);
    let holders = Api::<ConfigMap>::namespaced(cluster.client(), "a");
    for name in names(count) {
        holders.delete(&name, &Default::default()).await.unwrap();
        loans.sync(&holders.get(&name).await.unwrap()).await.unwrap();
    }
    assert_eq!(cluster.list::<ConfigMap>().unwrap(), []);
    bytes.load(Relaxed) as f64
}

async fn naming(count: usize) -> f64 {
    let names = Vec::from_iter(names(count));
    let server = Scripted::default()
        .listing("configmaps", [object("owner", None)])
        .listing("pods", names.iter().map(|name| object(name, Some("owner"))));
    let mut wiring = Wiring::new("bench", Watch::<ConfigMap>::new(server.client()));
    let pods =
        wiring.claims(Watch::<SlimPod>::new(server.client()), |it| Ok(Rules::named(it, &())?));
    let _running = wiring.start();
    time_to_settle().await;
    let mine = pods.sync(&from_value(object("owner", None)).unwrap()).await.unwrap().unwrap();
    let start = Instant::now();
    assert!(names.iter().all(|name| black_box(mine.named(name)).is_some()));
    start.elapsed().as_secs_f64()
}

async fn reconciling(count: usize) -> f64 {
    let server = Scripted::default()
        .listing("configmaps", names(count).map(|name| object(&name, None)))
        .listing("pods", names(count).map(|name| object(&name, Some(&name))));
    let mut wiring = Wiring::new("bench", Watch::<ConfigMap>::new(server.client()));
    let pods =
        wiring.claims(Watch::<SlimPod>::new(server.client()), |it| Ok(Rules::named(it, &())?));
    let (store, triggers) = wiring.start();
    let served = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&served);
    let reconciler = move |owner: Arc<ConfigMap>, pods: Arc<Children<ConfigMap, SlimPod>>| {
        let counter = Arc::clone(&counter);
        let reconcile = async move {
            counter.fetch_add(pods.sync(&owner).await?.map_or(0, |mine| mine.len()), Relaxed);
            Ok::<_, Error>(Action::await_change())
        };
        reconcile.boxed()
    };
    let config = Config::default().concurrency(64);
    tokio::spawn(
        applier(
            reconciler,
            |_, error: &Error, _| panic!("{error}"),
            Arc::new(pods),
            store,
            triggers,
            config,
        )
        .count(),
    );
    let seconds = time_to_settle().await;
    assert!(served.load(Relaxed) >= count);
    seconds
}

async fn adding_services(count: usize) -> f64 {
    let server = Scripted::default().listing("pods", names(count).map(|name| object(&name, None)));
    let pods = Resolver::new(server.client()).with_services().spawn();
    time_to_settle().await;
    server.send(
        "services",
        "ADDED",
        names(count).map(|name| {
            let mut service = object(&name, None);
            service["spec"] = json!({"selector": service["metadata"]["labels"]});
            service
        }),
    );
    let seconds = time_to_settle().await;
    assert_eq!(pods.by_uid("n0").unwrap().services().unwrap().count(), 1);
    seconds
}

async fn sharing_an_address(count: usize) -> f64 {
    let pod = |number: usize| {
        let mut pod = object(&format!("n{number:07}"), None);
        pod["status"] = json!({"podIP": "10.0.0.1"});
        pod
    };
    let server = Scripted::default().listing("pods", (0..count).map(pod));
    let pods = Resolver::new(server.client()).spawn();
    time_to_settle().await;
    // Each is the one that answers for the address.
    server.send("pods", "DELETED", (0..count).rev().take(count / 100).map(pod));
    let seconds = time_to_settle().await;
    assert_eq!(pods.health().objects, count - count / 100);
    seconds
}

async fn repeating_a_status(count: usize) -> f64 {
    let containers = [json!({"name": "c", "image": "i".repeat(50 * count)})];
    let pod = json!({"spec": {"containers": containers}, "status": {"containerStatuses": vec![json!({"name": "c"}); count]}});
    let text = pod.to_string();
    allocation_counter::measure(|| drop(serde_json::from_str::<SlimPod>(&text).unwrap())).bytes_max
        as f64
}
