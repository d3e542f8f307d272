//! When an index or an owner graph counts as ready.

use futures::FutureExt;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use podindex::{
    Index, OwnerGraph,
    Scope::{self, All, Namespace},
    health::FeedState,
    index::pod_node,
};

use crate::support::*;

fn list(index: &Index<Pod>, scope: Scope<'_>) {
    index.writer(scope).unwrap().relist().commit();
}

#[test]
fn only_a_writer_for_all_of_it_makes_up_for_a_scope_that_was_never_listed() {
    let index = Index::<Pod>::new();
    drop(index.writer(All));
    list(&index, Namespace("a"));
    assert!(!index.is_ready() && index.wait_until_ready().now_or_never().unwrap().is_err());
    assert!(index.is_ready_in(Namespace("a")));
    assert!(index.wait_until_ready_in(Namespace("b")).now_or_never().unwrap().is_err());

    drop(index.writer(Namespace("b")));
    list(&index, All);
    assert!(index.is_ready() && index.is_ready_in(Namespace("b")));
}

#[test]
fn a_namespace_is_ready_whatever_the_others_do() {
    let index = Index::<Pod>::new();
    let [mut a, _b] = ["a", "b"].map(|namespace| index.writer(Namespace(namespace)).unwrap());
    let mut waiting = Box::pin(index.wait_until_ready_in(Namespace("a")));
    assert_eq!((&mut waiting).now_or_never(), None);
    a.relist().commit();
    assert_eq!(waiting.now_or_never(), Some(Ok(())));
    let scopes = [Namespace("a"), Namespace("b"), Namespace("unwatched"), All];
    assert_eq!(scopes.map(|scope| index.is_ready_in(scope)), [true, false, false, false]);
}

#[test]
fn an_index_made_from_objects_is_ready() {
    let index = Index::from_objects([pod("a/p")]).unwrap();
    assert!(index.is_ready() && index.is_ready_in(Namespace("a")) && index.len() == 1);
    assert!(Index::from_objects([pod("a/")]).is_err());

    let mut builder = Index::builder();
    let by_node = builder.add_index(pod_node);
    assert!(builder.build_from([on_node(pod("a/p"), "n")]).unwrap().is_ready());
    assert_eq!(names(by_node.get("n")), ["a/p"]);
}

#[test]
fn only_the_latest_writers_that_ended_are_remembered() {
    let index = Index::<Pod>::new();
    (0..1000).for_each(|number| list(&index, Namespace(&format!("n{number:03}"))));
    let health = index.health();
    assert_eq!((health.ready, health.relists, health.feeds.len()), (true, 1000, 128));
    assert_eq!(health.feeds[127].namespace.as_deref(), Some("n999"));
}

#[test]
fn a_graph_reports_its_sizes_and_each_kinds_feed() {
    let graph = OwnerGraph::default();
    let mut sets = graph.writer::<ReplicaSet>(All, ()).unwrap();
    sets.relist().commit();
    for path in ["a/kept", "a/deleted"] {
        sets.apply(&object(path)).unwrap();
    }
    sets.delete(&object("a/deleted")).unwrap();

    let health = graph.health();
    assert_eq!((health.objects, health.deleted, health.changes), (1, 1, 2));
    let feed = &health.feeds[0];
    assert_eq!((feed.kind.as_deref(), &feed.state), (Some("ReplicaSet"), &FeedState::Live));
}
