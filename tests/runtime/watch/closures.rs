//! What a caller's `trim` and listeners can and cannot do to a watch.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{ResourceExt, core::ObjectMeta};
use podindex::runtime::{FakeCluster, GraphWatch, Watch};

use super::*;
use crate::support::*;

#[tokio::test]
async fn a_trim_drops_no_metadata_that_a_rule_reads() {
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let cost = "controller.kubernetes.io/pod-deletion-cost";
    let mut child = on_node(pod("a/p"), "n").controlled_by(&parent).with_label("app", "web");
    child.finalizers_mut().push("example.com/f".to_owned());
    let mut child =
        cluster.add(child.with_annotation(cost, "1").with_annotation("bulky", "")).unwrap();

    let pods = Watch::<Pod>::new(cluster.client()).trim(|pod| *pod = Pod::default()).spawn();
    pods.wait_until_ready().await.unwrap();
    child.annotations_mut().remove("bulky");
    let metadata = ObjectMeta { managed_fields: None, ..child.metadata };
    assert_eq!(
        *pods.get(Some("a"), "p").unwrap(),
        Pod { metadata, spec: child.spec, status: child.status }
    );
    assert_eq!(pods.owned_by(&owner(&parent)).len(), 1);
}

#[tokio::test]
async fn a_listener_of_a_shared_watch_may_start_another_user_of_it() {
    let cluster = FakeCluster::strict();
    cluster.add(pod("a/first")).unwrap();
    let shared = Watch::<Pod>::new(cluster.client()).shared();
    let (heard, mut hearing) = tokio::sync::mpsc::unbounded_channel();
    let (inner, started) = (shared.clone(), Mutex::new(None));
    let start_another = move |_: &_| {
        let heard = heard.clone();
        let watch = inner.watch().on_change(move |it| heard.send(format!("{it:?}")).unwrap());
        started.lock().get_or_insert_with(|| watch.spawn());
    };
    let _outer = shared.watch().on_change(start_another).spawn();

    assert_eq!(hearing.recv().await.unwrap(), "Added(a/first)");
    cluster.add(pod("a/second")).unwrap();
    assert_eq!(hearing.recv().await.unwrap(), "Added(a/second)");
}

#[tokio::test(start_paused = true)]
async fn a_graph_counts_an_owner_that_does_not_decode() {
    let mut odd = named("odd", 1);
    odd["metadata"]["creationTimestamp"] = json!("yesterday");
    let graph = GraphWatch::new(serve(move |_| list(1, [&odd]), |_| quiet()).0).spawn();
    graph.wait_until_ready().await.unwrap();
    let health = graph.health();
    assert_eq!(Vec::from_iter(health.feeds.iter().map(|it| it.undecodable)), [1; 3]);
    assert_eq!(health.objects, 3);
}
