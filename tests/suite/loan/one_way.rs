use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::DynamicObject;
use podindex::loan::{ErrorKind, Terms};
use serde_json::{Value, json};

use crate::support::*;

fn is_refused(kind: &str, field: &str, original: Value, lent: Value) -> bool {
    let version = if kind == "ServiceCIDR" { "networking.k8s.io/v1" } else { "v1" };
    let metadata = object::<ConfigMap>("a/it").metadata;
    let it: DynamicObject = parse(
        json!({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": {field: original}}),
    );
    let terms = Terms::match_everything(&object::<ConfigMap>("a/holder"), &()).unwrap();
    let plan = terms.set(["spec", field], lent).unwrap().plan([&Arc::new(it)]);
    assert_eq!(plan.borrow.len() + plan.errors.len(), 1);
    plan.errors.iter().any(|it| matches!(it.kind, ErrorKind::Irreversible(_)))
}

#[test]
fn only_the_changes_that_the_server_would_not_take_back_are_refused() {
    assert!(is_refused("PersistentVolume", "nodeAffinity", Value::Null, json!({"required": {}})));
    assert!(is_refused(
        "ServiceCIDR",
        "cidrs",
        json!(["10.9.0.0/24"]),
        json!(["10.9.0.0/24", "fd00::/112"])
    ));
    for kind in ["PersistentVolume", "PersistentVolumeClaim"] {
        assert!(is_refused(kind, "volumeAttributesClassName", Value::Null, json!("fast")));
        assert!(!is_refused(kind, "volumeAttributesClassName", json!("slow"), json!("fast")));
    }
    let tolerating = |key, seconds| json!([{"key": key, "tolerationSeconds": seconds}]);
    assert!(is_refused("Pod", "tolerations", tolerating("a", 5), tolerating("b", 5)));
    assert!(!is_refused("Pod", "tolerations", tolerating("a", 5), tolerating("a", 900)));
}
