//! Packing an object loses nothing of it.

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Resource, ResourceExt, api::DynamicObject};
use podindex::Packed;
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        any::<String>().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 40, 5, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), ..5).prop_map(Value::from),
            prop::collection::vec((any::<String>(), inner), ..5).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_custom_object_comes_back_whole(member in "[x-z\"\\\\é]{0,3}", value in any_json()) {
        let object = json!({"apiVersion": "a/v1", "kind": "A", "metadata": {"name": "a"}, member: value});
        let packed: Packed<DynamicObject> = serde_json::from_str(&format!("{object:#}")).unwrap();
        prop_assert_eq!(&json!(packed), &object);
        prop_assert_eq!(packed.unpack().unwrap(), parse::<DynamicObject>(object));
    }
}

#[test]
fn served_pods_come_back_whole_and_with_later_metadata() {
    let served: Value = serde_json::from_str(include_str!("../cases/pods/served.json")).unwrap();
    for pod in served["items"].as_array().unwrap() {
        let whole = parse::<Pod>(pod.clone());
        let packed = parse::<Packed<Pod>>(pod.clone());
        assert!(packed.meta().managed_fields.is_none() && packed.labels() == whole.labels());
        let mut unmanaged = pod.clone();
        unmanaged["metadata"].as_object_mut().unwrap().remove("managedFields").unwrap();
        json_patch::merge(&mut unmanaged, &json!({"apiVersion": "v1", "kind": "Pod"}));
        assert_eq!(json!(packed), unmanaged);
        let mut reset = packed.clone();
        reset.meta_mut().managed_fields = Some(vec![Default::default()]);
        assert_eq!(reset.unpack().unwrap().managed_fields(), [Default::default()]);
        assert_eq!(Packed::pack(&whole).unwrap().unpack().unwrap(), whole);
        assert_eq!(packed.with_label("a", "b").unpack().unwrap(), whole.with_label("a", "b"));
    }
}

#[test]
fn an_object_that_does_not_fit_fails_only_when_it_is_unpacked() {
    let pod: Packed<Pod> =
        parse(json!({"metadata": {"namespace": "a", "name": "p"}, "spec": {"priority": "high"}}));
    let error = pod.unpack().unwrap_err().to_string();
    assert!(
        error.starts_with("cannot decode a/p: spec.priority: ") && error.contains("high"),
        "{error}"
    );
}

#[test]
fn no_text_shows_a_secret() {
    let secret = |data: &str| -> Packed<Secret> {
        parse(json!({"metadata": {"name": "s", "annotations": {"copy": "hunter2"}}, "data": data}))
    };
    let one = format!("{:?}", secret("hunter2"));
    let error = secret("hunter2").unpack().unwrap_err();
    assert!(!format!("{one} {error} {error:?}").contains("hunter"));
}

#[test]
fn an_item_of_a_list_serializes_with_its_kind() {
    let packed: Packed<Pod> = serde_json::from_value(json!({"metadata": {"name": "p"}})).unwrap();
    assert_eq!(
        json!(packed),
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}})
    );
}
