//! What subscribers of the index receive.

use std::sync::Arc;

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::Pod;
use podindex::{
    Index, Scope,
    index::{Subscription, Subset},
};

use crate::support::*;

/// The events that are ready now. `end` stands for the end of the stream.
fn take(subscription: &mut Subscription<Pod>) -> Vec<String> {
    let mut events = Vec::new();
    while let Some(event) = subscription.next().now_or_never() {
        let Some(event) = event else { return [events, vec!["end".to_owned()]].concat() };
        let text = format!("{event:?}");
        events.push(text.strip_prefix("Changed").unwrap_or(&text).to_owned());
    }
    events
}

#[test]
fn the_marker_follows_the_first_list_and_comes_before_later_changes() {
    let index = Index::<Pod>::new();
    let mut early = index.subscribe(Subset::all(Scope::All));
    let mut writer = index.writer(Scope::All).unwrap();
    let mut list = writer.relist();
    list.apply(pod("a/p")).unwrap();
    assert_eq!(take(&mut early), NONE);
    list.commit();
    assert_eq!(take(&mut early), ["(Added(a/p))", "Ready"]);

    let mut late = index.subscribe(Subset::all(Scope::All));
    writer.apply(pod("a/p").with_version(2)).unwrap();
    assert_eq!(take(&mut late), ["(Added(a/p))", "Ready", "(Updated(a/p))"]);
}

#[test]
fn a_subscription_to_one_namespace_is_ready_without_the_others() {
    let index = Index::<Pod>::new();
    let [mut a, _b] = ["a", "b"].map(|it| index.writer(Scope::Namespace(it)).unwrap());
    a.relist().commit();
    assert_eq!(take(&mut index.subscribe(Subset::named(Some("a"), "p"))), ["Ready"]);
    assert_eq!(take(&mut index.subscribe(Subset::all(Scope::All))), NONE);
}

#[test]
fn a_subscription_says_when_the_writers_stop_and_ends_with_the_index() {
    let index = Index::from_objects([pod("a/p")]).unwrap();
    let mut events = index.subscribe(Subset::all(Scope::All));
    assert_eq!(take(&mut events), ["(Added(a/p))", "Ready", "Stopped(Ended)"]);

    let mut writer = index.writer(Scope::All).unwrap();
    writer.relist().commit();
    assert_eq!(take(&mut events), ["(Removed(a/p))", "Ready"]);
    writer.apply(pod("a/last")).unwrap();
    drop((index, writer));
    assert_eq!(take(&mut events), ["(Added(a/last))", "Stopped(Ended)", "end"]);
}

#[test]
fn a_slow_subscriber_keeps_no_versions_in_between_and_a_dropped_one_keeps_none() {
    let (index, mut writer) = index_of([pod("a/p")]);
    let mut events = index.subscribe(Subset::all(Scope::All));
    take(&mut events);
    let mut versions = vec![Arc::downgrade(&index.get(Some("a"), "p").unwrap())];
    for version in 2..1000 {
        let passing = Arc::new(pod(&format!("a/passing-{version}")));
        let updated = Arc::new(pod("a/p").with_version(version));
        versions.extend([&passing, &updated].map(Arc::downgrade));
        writer.apply(updated).unwrap();
        writer.apply(Arc::clone(&passing)).unwrap();
        writer.delete(&passing).unwrap();
    }
    let alive = || versions.iter().filter(|version| version.strong_count() > 0).count();
    assert_eq!(alive(), 2);
    drop(events);
    writer.delete(&pod("a/p")).unwrap();
    assert_eq!(alive(), 0);
}
