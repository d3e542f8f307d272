//! Overrides that are refused, before anything is written.

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::Node,
};
use kube::{
    api::{ApiResource, DynamicObject},
    core::GroupVersionKind,
};
use podindex::loan::{ErrorKind, FieldError, MARK_KEY, RECORD_KEY, Terms};
use serde_json::{Value, json};

use super::lender::*;
use crate::support::*;

fn dynamic(kind: &str, mut fields: Value) -> DynamicObject {
    let version = if kind == "ServiceCIDR" { "networking.k8s.io/v1" } else { "v1" };
    (fields["apiVersion"], fields["kind"]) = (json!(version), json!(kind));
    web(fields)
}

/// Why `object` cannot be borrowed with this override, or `None` if it can.
async fn refusal_of(object: &DynamicObject, path: &[&str], value: Value) -> Option<ErrorKind> {
    let kind = GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap();
    let lender = Lender::empty(ApiResource::from_gvk(&kind), |_| {});
    lender.create(object).await;
    let before = lender.get().await;

    let path = Vec::from_iter(path.iter().map(ToString::to_string));
    let outcome = lender.borrow(move |terms: Terms| terms.set(&path, value.clone())).await;
    if let Ok(holdings) = outcome {
        assert_eq!(holdings.held.len(), 1);
        return None;
    }
    assert_eq!((lender.get().await, lender.copies()), (before, vec![]));
    Some(refusal(outcome))
}

#[test]
fn identity_status_and_overlapping_fields_are_refused() {
    let terms = Terms::match_everything(&window(), &()).unwrap();
    let reserved: [&[&str]; 7] = [
        &[],
        &["kind"],
        &["status", "replicas"],
        &["metadata", "ownerReferences"],
        &["metadata", "labels"],
        &["metadata", "labels", MARK_KEY],
        &["metadata", "annotations", RECORD_KEY],
    ];
    for path in reserved {
        assert!(matches!(terms.clone().set(path.to_vec(), 1), Err(FieldError::Reserved(_))));
    }
    let terms = terms.set(["spec", "replicas"], 0).unwrap().set(["spec", "replicas-x"], 1).unwrap();
    for path in [vec!["spec"], vec!["spec", "replicas"], vec!["spec", "replicas", "x"]] {
        assert!(matches!(terms.clone().set(path, 1), Err(FieldError::Overlap(..))));
    }
}

#[tokio::test]
async fn an_override_that_cannot_hold_is_refused() {
    let object = parse(json!(deployment(3)));
    let within_a_number = refusal_of(&object, &["spec", "replicas", "x"], json!(0)).await;
    assert!(matches!(within_a_number, Some(ErrorKind::NoSuchPlace(_))));

    let selected_label = refusal_of(&object, &["metadata", "labels", "app"], json!("db")).await;
    assert_eq!(selected_label, Some(ErrorKind::StopsMatching));

    let huge = json!("x".repeat(200_000));
    let huge = refusal_of(&object, &["metadata", "annotations", "x"], huge).await;
    assert!(matches!(huge, Some(ErrorKind::TooLarge(_))));
}

#[tokio::test]
async fn what_would_leak_a_secret_is_refused() {
    let secret = dynamic("Secret", json!({"type": "Opaque", "data": {"k": "aHVzaA=="}}));
    let last_applied = "kubectl.kubernetes.io/last-applied-configuration";
    let cases: [(&[&str], _); 5] = [
        (&["data", "k"], json!("")),
        (&["data"], Value::Null),
        (&["stringData", "k"], json!("x")),
        (&["metadata", "annotations", last_applied], Value::Null),
        (&["metadata", "labels", "x"], json!(1)),
    ];
    for (path, value) in cases {
        let refusal = refusal_of(&secret, path, value).await;
        assert!(matches!(refusal, Some(ErrorKind::SecretData(_))), "{path:?}: {refusal:?}");
    }
    assert_eq!(refusal_of(&secret, &["metadata", "labels", "x"], json!("y")).await, None);
}

#[tokio::test]
async fn making_an_object_immutable_is_refused() {
    for kind in ["ConfigMap", "Secret"] {
        let refusal = refusal_of(&dynamic(kind, json!({})), &["immutable"], json!(true)).await;
        assert_eq!(refusal.unwrap().to_string(), "a change to /immutable could not be undone");
    }
}

#[tokio::test]
async fn only_the_changes_that_the_server_would_not_take_back_are_refused() {
    let storage = |size| json!({"requests": {"storage": size}});
    let tolerating = |key, seconds| json!([{"key": key, "tolerationSeconds": seconds}]);
    let (v4, v6, class) = ("10.9.0.0/24", "fd00::/112", "volumeAttributesClassName");
    let cases = [
        ("PersistentVolume", "nodeAffinity", Value::Null, json!({"required": {}}), true),
        ("PersistentVolume", class, Value::Null, json!("fast"), true),
        ("PersistentVolume", class, json!("slow"), json!("fast"), false),
        ("PersistentVolumeClaim", class, Value::Null, json!("fast"), true),
        ("PersistentVolumeClaim", class, json!("slow"), json!("fast"), false),
        ("PersistentVolumeClaim", "resources", storage("1Gi"), storage("2Gi"), true),
        ("Pod", "tolerations", tolerating("a", 5), tolerating("b", 5), true),
        ("Pod", "tolerations", tolerating("a", 5), tolerating("a", 900), false),
        ("ServiceCIDR", "cidrs", json!([v4]), json!([v4, v6]), true),
    ];
    for (kind, field, original, lent, is_for_good) in cases {
        let object = dynamic(kind, json!({"spec": {field: original}}));
        let refusal = refusal_of(&object, &["spec", field], lent).await;
        let is_expected = match refusal {
            Some(ErrorKind::Irreversible(_)) => is_for_good,
            Some(_) => false,
            None => !is_for_good,
        };
        assert!(is_expected, "{kind} {field}: {refusal:?}");
    }
}

#[tokio::test]
async fn loans_that_repeat_a_kind_or_a_finalizer_do_nothing() {
    use k8s_openapi::api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    };
    use podindex::{
        loan::Terms,
        runtime::{Error, FakeCluster, Watch, Wiring},
    };

    let cluster = FakeCluster::strict();
    let holder = cluster.add(window()).unwrap();
    let terms = |it: &ConfigMap| Ok(Terms::match_everything(it, &())?);
    let mut wiring = Wiring::new("test", Watch::new(cluster.client()));
    let first = wiring.loans(Watch::<Deployment>::new(cluster.client()), FINALIZER, terms);
    let same_finalizer = wiring.loans(Watch::<Service>::new(cluster.client()), FINALIZER, terms);
    let same_kind =
        wiring.loans(Watch::<Deployment>::new(cluster.client()), "example.com/b", terms);
    let second_try = wiring.loans(Watch::<Service>::new(cluster.client()), "example.com/b", terms);
    cluster.start(wiring);

    assert!(matches!(same_finalizer.sync(&holder).await, Err(Error::DuplicateLoans { .. })));
    assert!(matches!(same_kind.sync(&holder).await, Err(Error::DuplicateLoans { .. })));
    assert_eq!(cluster.list::<ConfigMap>().unwrap(), std::slice::from_ref(&holder));
    assert!(first.sync(&holder).await.unwrap().is_some());
    second_try.sync(&holder).await.unwrap();
}

#[tokio::test]
async fn scaling_a_stateful_set_that_would_delete_its_claims_is_refused() {
    let spec =
        json!({"replicas": 3, "persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    let set: StatefulSet = web(json!({"spec": spec}));
    for (path, value) in [
        (&["spec", "replicas"][..], 0),
        (&["spec", "replicas"], 4),
        (&["spec", "ordinals", "start"], 1),
    ] {
        let refusal = refusal_of(&parse(json!(set)), path, json!(value)).await;
        assert_eq!(refusal, Some(ErrorKind::DeletesClaims));
    }
    let retaining = |terms: Terms| {
        let policy = ["spec", "persistentVolumeClaimRetentionPolicy", "whenScaled"];
        terms.set(["spec", "replicas"], 0)?.set(policy, "Retain")
    };
    assert_eq!(Lender::of(&set).borrow(retaining).await.unwrap().held.len(), 1);
}

#[tokio::test]
async fn terms_can_leave_out_an_object_that_has_a_controller() {
    let lender = Lender::empty(ApiResource::erase::<Deployment>(&()), |_| {});
    let operator = lender.cluster.add(object::<Node>("operator")).unwrap();
    lender.cluster.add(deployment(3).controlled_by(&operator)).unwrap();
    let ignoring = |terms: Terms| terms.ignore_controlled().set(["spec", "replicas"], 0);
    assert_eq!(lender.borrow(ignoring).await.unwrap().held, []);
    assert_eq!(lender.borrow(scale_to(0)).await.unwrap().held.len(), 1);
}

#[tokio::test]
async fn a_return_does_not_scale_down_a_set_that_has_begun_to_delete_claims() {
    let set: StatefulSet = web(json!({"spec": {"replicas": 3}}));
    let lender = Lender::of(&set);
    assert_eq!(lender.borrow(scale_to(5)).await.unwrap().held.len(), 1);
    let deleting = json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}});
    lender.edit(json!({"spec": deleting})).await;
    let outcome = lender.give_back().await;
    assert_eq!(lender.spec().await["replicas"], 5, "{outcome:?}");
}
