//! Annotation edits, in place and as patches.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet},
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Pod, ReplicationController},
};
use kube::{
    Resource, ResourceExt,
    core::{DynamicObject, PartialObjectMeta},
};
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
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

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
        json!([
            {"op": "test", "path": "/metadata/annotations/example.io~1k", "value": null},
            {"op": "add", "path": "/metadata/annotations/example.io~1k", "value": "v"},
        ])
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

/// Edits `object` in place and by a patch, and returns the result of both.
fn edited_both_ways<K>(object: &Value, edit: &Edit) -> Value
where
    K: Resource + Clone + Serialize + DeserializeOwned + 'static,
{
    let before: K = parse(object.clone());
    let mut after = before.clone();
    assert_eq!(edit.apply(&mut after), Ok(true));
    assert_eq!(json!(patched(&before, &edit.patch(&before).unwrap()).unwrap()), json!(after));
    assert_eq!((edit.apply(&mut after), edit.patch(&after).unwrap().len()), (Ok(false), 0));
    json!(after)
}

fn check_template<K>(path: &str, spec: fn(Value) -> Value)
where
    K: Resource<DynamicType = ()> + Clone + Serialize + DeserializeOwned + 'static,
{
    let set = |key| Edit::merge([(key, "1")], OnConflict::Refuse).unwrap();
    let edit = Edit::mark_volumes_safe(["v"]).unwrap().and(set("pods").for_pods()).and(set("own"));
    for (template, list) in [
        (json!({}), "v"),
        (json!({"metadata": {"labels": {"a": "b"}}}), "v"),
        (json!({"metadata": {"annotations": {SAFE_TO_EVICT_LOCAL_VOLUMES: "a"}}}), "a,v"),
    ] {
        let (api_version, kind) = (K::api_version(&()), K::kind(&()));
        let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "spec": spec(template)});
        for after in [
            edited_both_ways::<K>(&object, &edit),
            edited_both_ways::<DynamicObject>(&object, &edit),
        ] {
            let of_pods = &after.pointer(path).unwrap()["metadata"]["annotations"];
            assert_eq!(of_pods, &json!({SAFE_TO_EVICT_LOCAL_VOLUMES: list, "pods": "1"}));
            assert_eq!(after["metadata"]["annotations"], json!({"own": "1"}));
        }
    }
}

#[test]
fn an_edit_for_pods_reaches_the_template_of_each_workload() {
    let (path, spec) = ("/spec/template", |template| json!({"template": template}));
    check_template::<Deployment>(path, spec);
    check_template::<StatefulSet>(path, spec);
    check_template::<DaemonSet>(path, spec);
    check_template::<ReplicaSet>(path, spec);
    check_template::<ReplicationController>(path, spec);
    check_template::<Job>(path, spec);
    let spec = |template| json!({"jobTemplate": {"spec": {"template": template}}});
    check_template::<CronJob>("/spec/jobTemplate/spec/template", spec);
}

#[test]
fn an_edit_for_pods_is_refused_where_no_template_is_found() {
    fn check<K: Resource + 'static>(mut object: K) {
        let safe = [("own", "1"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "true")];
        let edit = Edit::merge(safe, OnConflict::Overwrite).unwrap();
        assert!(matches!(edit.patch(&object), Err(Error::NoPodTemplate(_))));
        assert!(matches!(edit.apply(&mut object), Err(Error::NoPodTemplate(_))));
        assert_eq!(object.meta().annotations, None);
    }
    let dynamic = |api_version, template| -> DynamicObject {
        parse(
            json!({"apiVersion": api_version, "kind": "Deployment", "spec": {"template": template}}),
        )
    };
    check(ConfigMap::default());
    check(PartialObjectMeta::<Deployment>::default());
    check(dynamic("example.com/v1", json!({})));
    check(dynamic("apps/v1", json!(null)));
    check(dynamic("apps/v1", json!({"metadata": "text"})));

    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {}});
    let after = edited_both_ways::<DynamicObject>(&pod, &Edit::mark_volumes_safe(["v"]).unwrap());
    assert_eq!(after["metadata"]["annotations"][SAFE_TO_EVICT_LOCAL_VOLUMES], "v");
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
        let mut stored = patched(&before, &edit.patch(&before).unwrap()).unwrap();
        stored.metadata.annotations.take_if(|it| it.is_empty());
        prop_assert_eq!(&stored, &after);
        prop_assert!(edit.patch(&after).unwrap().is_empty());
        prop_assert_eq!(edit.apply(&mut after), Ok(false));
    }

    #[test]
    fn two_edits_combined_or_joined_give_both_or_a_refusal(
        annotations in btree_map("k|x\\.io/k|other", "[ab, ]{0,6}", 0..3),
        (first, second) in (any_edit(), any_edit()),
    ) {
        let mut before = Pod::default();
        before.metadata.annotations = Some(annotations).filter(|it| !it.is_empty());
        let mut after = before.clone();
        first.apply(&mut after).unwrap();
        second.apply(&mut after).unwrap();

        let [one, other] = [&first, &second].map(|edit| edit.patch(&before).unwrap().0);
        let joined = patched(&before, &podindex::json_patch::Patch([one, other].concat()));
        // Planned from the same pod, the second edit may have nothing to do for a key.
        let only_first = patched(&before, &first.patch(&before).unwrap()).unwrap();
        for (key, value) in joined.iter().flat_map(|pod| pod.annotations()) {
            prop_assert!([&after, &only_first].iter().any(|pod| pod.annotations().get(key) == Some(value)));
        }
        for key in after.annotations().keys().filter(|key| only_first.annotations().contains_key(*key)) {
            prop_assert!(joined.iter().all(|pod| pod.annotations().contains_key(key)));
        }
        let combined = patched(&before, &first.and(second).patch(&before).unwrap()).unwrap();
        prop_assert_eq!(combined.annotations(), after.annotations());
    }
}

#[test]
fn an_empty_map_in_a_new_object_can_be_patched() {
    let object: DynamicObject = parse(json!({
        "apiVersion": "example.com/v1", "kind": "Thing", "metadata": {"name": "t", "annotations": {}},
    }));
    let patch = Edit::add_items("k", ["a"]).unwrap().patch(&object).unwrap();
    assert_eq!(patched(&object, &patch).map(drop), Ok(()));
}

#[test]
fn a_dynamic_object_keeps_its_metadata() {
    let resource = kube::core::ApiResource::erase::<Deployment>(&());
    let manifest = json!({"metadata": {"name": "web"}, "spec": {"template": {}}});
    let mut web =
        DynamicObject::new("web", &resource).within("a").data(manifest).with_annotation("k", "v");
    Edit::mark_volumes_safe(["a"]).unwrap().apply(&mut web).unwrap();
    assert_eq!((web.namespace().as_deref(), web.annotations().len()), (Some("a"), 1));
}

#[test]
fn a_patch_of_a_stored_object_without_its_version_overwrites_no_change() {
    let mut cached = pod("a/p").with_annotation("k", "x&y");
    cached.metadata.resource_version = None;
    let patch = Edit::add_items("k", ["1"]).unwrap().patch(&cached).unwrap();
    assert_eq!(patched(&pod("a/p").with_annotation("k", "x&y,theirs"), &patch), Err(422));
}
