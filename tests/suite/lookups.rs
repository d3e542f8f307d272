//! Deleted objects, and selectors from bare maps.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use podindex::{
    Index, Scope, Selector,
    index::{CustomIndex, Retention, Seen, Writer, pod_node},
};

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn remembering(retention: Retention) -> (Index<Pod>, CustomIndex<Pod, str>, Writer<Pod>) {
    let mut builder = Index::builder();
    let by_node = builder.remember_deleted(retention).add_index(pod_node);
    let index = builder.build();
    let writer = index.writer(Scope::All).unwrap();
    (index, by_node, writer)
}

fn describe(seen: impl IntoIterator<Item = Seen<Pod>>) -> Vec<String> {
    let describe = |seen: Seen<Pod>| {
        let state = if matches!(seen, Seen::Live(_)) { "live" } else { "deleted" };
        format!("{state} {}", seen.metadata.uid.as_deref().unwrap())
    };
    seen.into_iter().map(describe).collect()
}

#[test]
fn a_deleted_pod_is_found_only_by_the_lookups_for_it_and_a_live_one_wins() {
    let (index, by_node, mut writer) = remembering(Retention::new(10, HOUR));
    let version = |uid| on_node(pod("a/p").with_uid(uid), "n");
    writer.apply(version("first")).unwrap();
    writer.delete(&version("first")).unwrap();
    assert!(index.is_empty() && index.by_uid("first").is_none() && by_node.get("n").is_empty());
    assert_eq!(describe(index.get_with_deleted(Some("a"), "p")), ["deleted first"]);

    // The second's deletion is never seen.
    writer.apply(version("second")).unwrap();
    writer.apply(version("third")).unwrap();
    assert_eq!(describe(index.get_with_deleted(Some("a"), "p")), ["live third"]);
    assert_eq!(describe(index.by_uid_with_deleted("second")), ["deleted second"]);
    assert_eq!(
        describe(by_node.get_with_deleted("n")),
        ["live third", "deleted second", "deleted first"]
    );
}

#[test]
fn the_memory_is_bounded_by_count_and_by_age() {
    for (retention, remembered) in
        [(Retention::new(2, HOUR), 2), (Retention::new(9, Duration::ZERO), 0)]
    {
        let (_index, by_node, mut writer) = remembering(retention);
        (0..5).for_each(|n| drop(writer.apply(on_node(pod(&format!("a/{n}")), "n")).unwrap()));
        writer.relist().commit();
        assert_eq!(by_node.get_with_deleted("n").len(), remembered);
    }
}

#[test]
fn a_pod_that_is_being_deleted_is_always_in_one_place_or_the_other() {
    let (index, by_node, mut writer) = remembering(Retention::new(100_000, HOUR));
    let (pod, is_done) = (on_node(pod("a/p"), "n"), AtomicBool::new(false));
    writer.apply(pod.clone()).unwrap();
    std::thread::scope(|threads| {
        threads.spawn(|| {
            for _ in 0..2_000 {
                writer.delete(&pod).unwrap();
                writer.apply(pod.clone()).unwrap();
            }
            is_done.store(true, Relaxed);
        });
        while !is_done.load(Relaxed) {
            assert!(index.get_with_deleted(Some("a"), "p").is_some());
            assert!(index.by_uid_with_deleted("uid-a/p").is_some());
            assert_eq!(by_node.get_with_deleted("n").len(), 1);
        }
    });
}

#[test]
fn a_services_label_map_is_a_selector_and_matches_bare_maps() {
    let map = |value: &str| BTreeMap::from([("app".to_owned(), value.to_owned())]);
    let web = Selector::from_labels(map("web")).unwrap();
    assert_eq!(web, selector("app=web"));
    assert!(web.matches_labels(&map("web")) && !web.matches_labels(&map("db")));
    assert!(Selector::from_labels([("app", "web,tier=db")]).is_err());
}
