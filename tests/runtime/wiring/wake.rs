//! Which owners a change to a pod wakes.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use futures::StreamExt;
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Namespace, Pod},
};
use kube::{Api, Resource, ResourceExt};
use podindex::{
    claim::Rules,
    runtime::{Error, Triggers, Watch, Watchable, Wiring},
};

use crate::{
    harness::server::{Server, pass},
    support::*,
};

/// Each owner selects the pods labelled with its name.
fn rules<O: Resource<DynamicType = ()> + 'static>(owner: &O) -> Result<Rules<Pod>, Error> {
    Ok(Rules::new(owner, &(), selector(&format!("app={}", owner.name_any())))?)
}

fn set(path: &str) -> ReplicaSet {
    object(path)
}

/// With the first lists behind it.
async fn start<O: Watchable<DynamicType = ()>>(server: &Server) -> Triggers<O> {
    let mut wiring = Wiring::new("test", Watch::<O>::new(server.client()));
    wiring.claims(Watch::new(server.client()), rules);
    let mut triggers = wiring.start().1;
    woken_paths(&mut triggers).await;
    triggers
}

/// The `namespace/name` of each owner that has been woken since the last call, once and in order.
async fn woken_paths<O: Watchable>(triggers: &mut Triggers<O>) -> Vec<String> {
    let woken = triggers.take_until(Box::pin(pass(5)));
    let paths = woken.map(|Ok(it)| format!("{}/{}", it.namespace.unwrap_or_default(), it.name));
    let mut paths: Vec<_> = paths.collect().await;
    paths.sort();
    paths.dedup();
    paths
}

/// The ReplicaSets that are woken when the pod `a/p` goes from `old` to `new`.
async fn woken_by(old: Option<Pod>, new: Option<Pod>) -> String {
    let server = Server::new();
    for path in ["a/web", "a/db", "b/web"] {
        server.cluster.add(set(path)).unwrap();
    }
    let old = old.map(|pod| server.cluster.add(pod).unwrap());
    let mut triggers = start::<ReplicaSet>(&server).await;

    let pods = Api::<Pod>::namespaced(server.cluster.client(), "a");
    match (old, new) {
        (Some(old), Some(mut new)) => {
            new.metadata.resource_version = old.metadata.resource_version;
            pods.replace("p", &Default::default(), &new).await.unwrap();
        }
        (Some(_), None) => drop(pods.delete("p", &Default::default()).await.unwrap()),
        (None, new) => drop(server.cluster.add(new.unwrap()).unwrap()),
    }
    woken_paths(&mut triggers).await.join(" ")
}

#[tokio::test(start_paused = true)]
async fn old_new_and_would_be_owners_wake() {
    let labelled = |app| pod("a/p").with_label("app", app);
    let under = |path| labelled("db").controlled_by(&set(path));
    let edited = |pod: Pod| pod.with_annotation("k", "v");
    let cases = [
        (None, Some(under("a/web")), "a/web"),
        (Some(under("a/web")), Some(edited(under("a/web"))), "a/web"),
        (Some(under("a/web")), None, "a/web"),
        (Some(under("a/web")), Some(under("a/db")), "a/db a/web"),
        (Some(under("a/web")), Some(labelled("db")), "a/db a/web"),
        (None, Some(labelled("web")), "a/web"),
        (Some(labelled("web")), Some(labelled("db")), "a/db"),
        (Some(labelled("web")), Some(edited(labelled("web"))), "a/web"),
        (Some(labelled("other")), Some(edited(labelled("other"))), ""),
        (Some(labelled("web")), None, ""),
        (None, Some(labelled("web").controlled_by(&set("a/web").with_uid("predecessor"))), ""),
    ];
    for (row, (old, new, expected)) in cases.into_iter().enumerate() {
        assert_eq!(woken_by(old, new).await, expected, "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_cluster_scoped_owner_wakes_without_a_namespace() {
    let server = Server::new();
    let tenant = server.cluster.add(object::<Namespace>("n")).unwrap();
    let mut triggers = start::<Namespace>(&server).await;
    for pod in [pod("a/p").controlled_by(&tenant), pod("b/p").with_label("app", "n")] {
        server.cluster.add(pod).unwrap();
        assert_eq!(woken_paths(&mut triggers).await, ["/n"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_first_list_asks_each_owner_for_its_rules_once() {
    let (server, size) = (Server::new(), 200);
    for n in 0..size {
        server.cluster.add(set(&format!("a/s{n}"))).unwrap();
        server.cluster.add(pod(&format!("a/p{n}")).with_label("app", &format!("s{n}"))).unwrap();
    }
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&asked);
    let mut wiring = Wiring::new("test", Watch::<ReplicaSet>::new(server.client()));
    wiring.claims(Watch::new(server.client()), move |owner| {
        counter.fetch_add(1, Relaxed);
        rules(owner)
    });

    let woken = woken_paths(&mut wiring.start().1).await;
    assert_eq!((woken.len(), asked.load(Relaxed)), (size, size));
}
