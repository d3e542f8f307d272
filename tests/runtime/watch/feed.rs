//! `feed_index`, on scripted events of kube's watcher.

use futures::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{
    self,
    Event::{self, Apply, Delete, Init, InitApply, InitDone},
};
use podindex::{
    Index, Scope,
    health::FeedState,
    runtime::{FeedError, feed_index},
};

use crate::support::*;

type Item = watcher::Result<Event<Pod>>;

const ERROR: Item = Err(watcher::Error::NoResourceVersion);

/// What the feed yields, each with the index's contents at that moment.
async fn transcript(events: impl IntoIterator<Item = Item>) -> Vec<String> {
    let index = Index::new();
    let line = |item| {
        let what = match item {
            Ok(change) => format!("{change:?}"),
            Err(FeedError::Watch(_)) => "watch error".to_owned(),
            Err(_) => "write error".to_owned(),
        };
        format!("{what}: {}", names(index.list(Scope::All)).join(" "))
    };
    feed_index(index.writer(Scope::All).unwrap(), stream::iter(events)).map(line).collect().await
}

#[tokio::test]
async fn each_change_is_readable_when_it_is_yielded() {
    let (p, q) = (|| pod("a/p"), || pod("a/q"));
    let events = [Init, InitApply(p()), InitDone, Apply(q()), Apply(q()), Delete(p()), Delete(p())];
    assert_eq!(
        transcript(events.map(Ok)).await,
        ["Added(a/p): a/p", "Added(a/q): a/p a/q", "Updated(a/q): a/p a/q", "Removed(a/p): a/q"]
    );
}

#[tokio::test]
async fn a_relist_reveals_deletions_and_replacements() {
    let before = ["a/gone", "a/p", "a/same"].map(pod).map(Apply);
    let relist = [Init, InitApply(pod("a/p").with_uid("2")), InitApply(pod("a/same")), InitDone];
    assert_eq!(
        transcript(before.into_iter().chain(relist).map(Ok)).await[3..],
        [
            "Removed(a/gone): a/p a/same",
            "Removed(a/p): a/p a/same",
            "Added(a/p): a/p a/same",
            "Updated(a/same): a/p a/same"
        ]
    );
}

#[tokio::test]
async fn a_second_init_drops_the_partial_list_but_an_error_does_not() {
    let listed = |path| Ok(InitApply(pod(path)));
    let events = [
        Ok(Init),
        listed("a/dropped"),
        Ok(Init),
        listed("a/kept"),
        ERROR,
        listed("a/"),
        Ok(InitDone),
    ];
    assert_eq!(
        transcript(events).await,
        ["watch error: ", "write error: ", "Added(a/kept): a/kept"]
    );
}

#[tokio::test]
async fn a_streaming_list_needs_no_init() {
    let events = [Ok(InitApply(pod("a/p"))), Ok(InitDone), ERROR, Ok(InitDone)];
    assert_eq!(transcript(events).await, ["Added(a/p): a/p", "watch error: a/p", "Removed(a/p): "]);
}

#[tokio::test]
async fn objects_are_moved_in_and_not_cloned() {
    let (index, pod) = (Index::new(), pod("a/p"));
    let address = |pod: &Pod| pod.metadata.name.as_ref().unwrap().as_ptr();
    let before = address(&pod);
    feed_index(index.writer(Scope::All).unwrap(), stream::iter([Ok(Apply(pod))])).count().await;
    assert_eq!(address(&index.get(Some("a"), "p").unwrap()), before);
}

#[tokio::test]
async fn namespace_feeds_share_an_index_and_its_readiness() {
    let index = Index::new();
    let [a, b] = ["a", "b"].map(|namespace| {
        let events = [Init, InitApply(pod(&format!("{namespace}/p"))), InitDone];
        feed_index(index.writer(Scope::Namespace(namespace)).unwrap(), stream::iter(events.map(Ok)))
    });
    a.count().await;
    assert!(!index.is_ready());
    b.count().await;
    index.wait_until_ready().await.unwrap();
    assert_eq!(names(index.list(Scope::All)), ["a/p", "b/p"]);
}

#[tokio::test]
async fn readiness_fails_when_the_events_end_first() {
    let index = Index::<Pod>::new();
    let mut feed =
        Box::pin(feed_index(index.writer(Scope::All).unwrap(), stream::iter([Ok(Init)])));
    assert!(index.wait_until_ready().now_or_never().is_none());
    assert!(feed.next().await.is_none());
    assert!(index.wait_until_ready().await.is_err());
}

#[tokio::test]
async fn health_follows_a_feed_from_its_first_list_to_its_end() {
    let (index, (events, script)) = (Index::new(), futures::channel::mpsc::unbounded::<Item>());
    let mut feed = Box::pin(feed_index(index.writer(Scope::All).unwrap(), script));
    let mut after = |event| {
        events.unbounded_send(event).unwrap();
        while feed.next().now_or_never().is_some() {}
        let health = index.health();
        (health.feeds[0].state.clone(), health.is_healthy())
    };
    let expired = kube::core::Status::failure("too old", "Expired").with_code(410).boxed();

    assert_eq!(after(Ok(Init)), (FeedState::Listing, false));
    let failing = after(ERROR);
    assert!(
        failing.0.to_string().starts_with("failing: no metadata.resourceVersion") && !failing.1
    );
    assert_eq!(
        [after(Ok(Init)), after(ERROR)],
        [failing.clone(), failing],
        "one outage, one start"
    );
    assert_eq!(after(Ok(InitDone)), (FeedState::Live, true));
    assert!(!after(ERROR).1);
    assert_eq!(after(Ok(Apply(pod("a/p")))), (FeedState::Live, true));
    assert_eq!(after(Err(watcher::Error::WatchError(expired))), (FeedState::Listing, true));

    drop(feed);
    let health = index.health();
    assert_eq!((health.objects, health.changes, health.relists), (1, 1, 1));
    assert_eq!((&health.feeds[0].state, health.feeds[0].errors), (&FeedState::Ended, 3));
    assert!(index.is_ready() && !health.is_healthy());
}
