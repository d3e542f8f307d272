//! An owner graph that follows a fake cluster.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::Node,
};
use kube::Api;
use parking_lot::Mutex;
use podindex::runtime::GraphWatch;
use serde_json::json;

use crate::{
    harness::server::*,
    support::*,
    tenant_support::{MONITORS, manifests::PodMonitor},
};

#[tokio::test(start_paused = true)]
async fn only_an_owner_whose_place_changed_is_announced() {
    let server = Server::new();
    let set = server.cluster.add(object::<ReplicaSet>("a/s")).unwrap();
    let above = server.cluster.add(object::<Deployment>("a/above")).unwrap();
    let announced = Arc::new(Mutex::new(Vec::new()));
    let listener = Arc::clone(&announced);
    let graph = GraphWatch::new(server.client())
        .on_change(move |owner| listener.lock().push(owner.clone()))
        .spawn();
    let changed = async || {
        pass(1).await;
        std::mem::take(&mut *announced.lock())
    };
    assert_eq!(changed().await, [owner(&set)]);
    assert!(graph.is_ready());

    server.edit::<ReplicaSet>("s", json!({"metadata": {"labels": {"k": "v"}}})).await;
    assert_eq!(changed().await, []);

    let references = set.clone().controlled_by(&above).metadata.owner_references;
    server.edit::<ReplicaSet>("s", json!({"metadata": {"ownerReferences": references}})).await;
    assert_eq!(changed().await, [owner(&set)]);

    // A deleted owner is remembered, so its place is the same.
    let sets = Api::<ReplicaSet>::namespaced(server.cluster.client(), "a");
    sets.delete("s", &Default::default()).await.unwrap();
    assert_eq!(changed().await, []);
    assert_eq!(graph.chain(&pod("a/p").controlled_by(&set)).owners(), [owner(&set), owner(&above)]);
}

#[tokio::test(start_paused = true)]
async fn a_graph_of_some_namespaces_takes_cluster_scoped_and_missing_kinds() {
    let server = Server::new();
    server.cluster.uninstall(MONITORS).unwrap();
    let node = server.cluster.add(object::<Node>("n")).unwrap();
    let set = server.cluster.add(object::<ReplicaSet>("a/s").controlled_by(&node)).unwrap();
    let watch = GraphWatch::new(server.client()).namespaces(["a"]);
    let graph = watch.kind::<Node>(&()).optional_kind::<PodMonitor>(&()).spawn();
    graph.wait_until_ready().await.unwrap();

    let chain = graph.chain_from(&owner(&set));
    assert_eq!(chain.owners(), [owner(&set), owner(&node)]);
    assert_eq!((chain.end(), graph.health().is_healthy()), (podindex::owners::End::Root, true));
}
