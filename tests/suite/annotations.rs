use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use podindex::{
    annotations::{Edit, Error, MAX_BYTES, OnConflict, SAFE_TO_EVICT_LOCAL_VOLUMES},
    pod::PodView,
};
use proptest::{
    collection::{btree_map, vec},
    option,
    prelude::*,
    sample::select,
};
use serde_json::json;

use crate::support::*;

/// The value of annotation `k` after the edit, and whether it changed.
fn edited(value: Option<&str>, edit: Result<Edit, Error>) -> (Option<String>, bool) {
    let mut pod = value.into_iter().fold(pod("a/p"), |pod, value| pod.with_annotation("k", value));
    let changed = edit.unwrap().apply(&mut pod).unwrap();
    (pod.annotations().get("k").cloned(), changed)
}

#[test]
fn adding_an_item_keeps_the_others_and_their_order() {
    let cases = [
        (None, "v"),
        (Some(""), "v"),
        (Some("a"), "a,v"),
        (Some("a,"), "a,v"),
        (Some("z,a"), "z,a,v"),
        (Some("v,,a"), "v,,a"),
        (Some("a, v ,b"), "a,v,b"),
        (Some("a, b"), "a, b,v"),
        (Some("vv"), "vv,v"),
    ];
    for (before, after) in cases {
        let expected = (Some(after.to_owned()), before != Some(after));
        assert_eq!(edited(before, Edit::add_items("k", ["v", "v"])), expected);
    }
}

#[test]
fn removing_the_last_item_removes_the_annotation() {
    let cases = [
        (None, None),
        (Some("v"), None),
        (Some("v,"), None),
        (Some("a, v,b,v"), Some("a,b")),
        (Some("a,"), Some("a,")),
    ];
    for (before, after) in cases {
        let expected = (after.map(str::to_owned), before != after);
        assert_eq!(edited(before, Edit::remove_items("k", ["v"])), expected);
    }
}

#[test]
fn a_merge_follows_its_rule_for_conflicts() {
    let merged = |rule| {
        let mut pod = pod("a/p").with_annotation("k", "old").with_annotation("x", "1");
        let result =
            Edit::merge([("a", "new"), ("k", "new"), ("x", "1")], rule).unwrap().apply(&mut pod);
        (result.map_err(|error| error.to_string()), json!(pod.annotations()))
    };
    assert_eq!(
        merged(OnConflict::KeepExisting),
        (Ok(true), json!({"a": "new", "k": "old", "x": "1"}))
    );
    assert_eq!(
        merged(OnConflict::Overwrite),
        (Ok(true), json!({"a": "new", "k": "new", "x": "1"}))
    );
    let refusal = r#""a/p" already has another value for annotation "k""#.to_owned();
    assert_eq!(merged(OnConflict::Refuse), (Err(refusal), json!({"k": "old", "x": "1"})));
}

#[test]
fn bad_keys_and_items_are_named() {
    for key in ["", "a b", "a/b/c", "a~b", "\u{212a}"] {
        assert_eq!(Edit::add_items(key, ["v"]), Err(Error::InvalidKey(key.into())));
    }
    for item in ["", "a,b", " a"] {
        assert_eq!(Edit::add_items("k", [item]), Err(Error::InvalidItem(item.into())));
    }
    assert!(Edit::add_items("Example.COM/k", ["v"]).is_ok());
}

#[test]
fn the_size_limit_counts_bytes_of_keys_and_values() {
    let mut pod = pod("a/p").with_annotation("xx", &"é".repeat(MAX_BYTES / 2 - 2));
    let before = pod.clone();
    let refusal = Edit::add_items("k", ["vv"]).unwrap().apply(&mut pod);
    assert!(matches!(refusal, Err(Error::TooLarge { bytes, .. }) if bytes == MAX_BYTES + 1));
    assert_eq!(pod, before);
    assert_eq!(Edit::add_items("k", ["v"]).unwrap().apply(&mut pod), Ok(true));
}

#[test]
fn a_patch_creates_the_map_only_when_it_is_absent() {
    let patch = |pod| json!(Edit::add_items("example.io/k", ["v"]).unwrap().patch(&pod).unwrap());
    assert_eq!(
        patch(pod("a/p")),
        json!([
            {"op": "test", "path": "/metadata/annotations", "value": null},
            {"op": "add", "path": "/metadata/annotations", "value": {"example.io/k": "v"}},
        ])
    );
    assert_eq!(
        patch(Pod::default().with_annotation("x", "1")),
        json!([{"op": "add", "path": "/metadata/annotations/example.io~1k", "value": "v"}])
    );
    assert_eq!(patch(pod("a/p").with_annotation("example.io/k", "v")), json!([]));
}

#[test]
fn volumes_block_as_the_autoscaler_reads_them() {
    let pod: Pod = parse(json!({"spec": {"containers": [], "volumes": [
        {"name": "a", "emptyDir": {}},
        {"name": "b", "hostPath": {"path": "/"}},
        {"name": "c", "emptyDir": {"medium": "HugePages"}},
        {"name": "memory", "emptyDir": {"medium": "Memory"}},
        {"name": "config", "configMap": {}},
    ]}}));
    assert_eq!(pod.blocking_volumes(), ["a", "b", "c"]);

    let mut pod = pod.with_annotation(SAFE_TO_EVICT_LOCAL_VOLUMES, "a, b, c,*");
    assert_eq!(pod.blocking_volumes(), ["b", "c"]);
    assert_eq!(Edit::mark_volumes_safe(["b"]).unwrap().apply(&mut pod), Ok(true));
    assert_eq!(pod.blocking_volumes(), ["c"]);
}

fn any_edit() -> impl Strategy<Value = Edit> {
    let (key, items) = (|| select(vec!["k", "x.io/k"]), || vec("[abc]", 0..3));
    let rule = select(vec![OnConflict::KeepExisting, OnConflict::Overwrite]);
    prop_oneof![
        (key(), items()).prop_map(|(key, items)| Edit::add_items(key, items)),
        (key(), items()).prop_map(|(key, items)| Edit::remove_items(key, items)),
        (vec((key(), "[ab]?"), 0..3), rule).prop_map(|(entries, rule)| Edit::merge(entries, rule)),
    ]
    .prop_map(Result::unwrap)
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn the_patch_equals_the_change_in_place_and_a_second_changes_nothing(
        annotations in option::of(btree_map("k|x\\.io/k|other", "[ab, ]{0,6}", 0..3)),
        edit in any_edit(),
    ) {
        let mut before = pod("a/p");
        // The server keeps no empty map.
        before.metadata.annotations = annotations.filter(|it| !it.is_empty());
        let mut after = before.clone();

        prop_assert_eq!(edit.apply(&mut after).unwrap(), after != before);
        prop_assert_eq!(&patched(&before, &edit.patch(&before).unwrap()).unwrap(), &after);
        prop_assert!(edit.patch(&after).unwrap().is_empty());
        prop_assert_eq!(edit.apply(&mut after), Ok(false));
    }
}
