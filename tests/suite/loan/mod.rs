mod identity;
mod one_way;
mod partial;
mod record;
mod rollback;

use std::sync::Arc;

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{
    Resource, ResourceExt,
    core::{DynamicObject, PartialObjectMeta},
};
use podindex::{
    Index, Scope,
    loan::{self, ErrorKind, FieldError, MARK_KEY, Plan, RECORD_KEY, Terms},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::support::*;

fn window() -> ConfigMap {
    object("a/window")
}

fn terms_of(holder: &ConfigMap) -> Terms {
    Terms::new(holder, &(), selector("app=web")).unwrap()
}

fn scale_to(replicas: i32) -> Terms {
    terms_of(&window()).set(["spec", "replicas"], replicas).unwrap()
}

fn closing() -> Terms {
    terms_of(&window().terminating())
}

fn deployment(replicas: i32) -> Deployment {
    let metadata = object::<Deployment>("a/web").with_label("app", "web").metadata;
    parse(json!({"metadata": metadata, "spec": {"replicas": replicas}}))
}

fn replicas(deployment: &Deployment) -> Value {
    json!(deployment)["spec"]["replicas"].take()
}

fn scaled(deployment: &Deployment, replicas: i32) -> Deployment {
    let mut json = json!(deployment);
    json["spec"]["replicas"] = json!(replicas);
    parse(json)
}

fn plan<K: Resource + Clone + Serialize + DeserializeOwned>(terms: &Terms, object: &K) -> Plan<K> {
    terms.plan([&Arc::new(object.clone())])
}

/// The object after the one patch that `terms` call for.
#[track_caller]
fn stepped<K: Resource + Clone + Serialize + DeserializeOwned>(terms: &Terms, object: &K) -> K {
    let plan = plan(terms, object);
    let steps: Vec<_> = plan.borrow.iter().chain(&plan.give_back).collect();
    assert_eq!(steps.len(), 1, "{plan:?}");
    patched(object, &steps[0].patch).unwrap()
}

#[test]
fn a_dry_run_that_comes_back_without_a_trace_of_the_loan_is_refused() {
    let step = &plan(&scale_to(0), &deployment(3)).borrow[0];
    assert_eq!(step.verify(&stepped(&scale_to(0), &deployment(3))), Ok(()));
    let error = step.verify(&deployment(0)).unwrap_err();
    assert!(matches!(error.kind, ErrorKind::NotRecorded { .. }), "{error}");
}

#[test]
fn a_loan_overrides_and_restores_without_touching_owners() {
    let original = deployment(3).controlled_by(&object::<ConfigMap>("a/operator"));
    let borrowed = stepped(&scale_to(0), &original);
    assert_eq!(replicas(&borrowed), 0);
    assert_eq!(borrowed.owner_references(), original.owner_references());
    assert_eq!(loan::holder(&borrowed), Ok(Some(owner(&window()))));

    let again = plan(&scale_to(0), &borrowed);
    assert!(again.is_settled() && again.keep.len() == 1 && !again.may_remove_finalizer());
    assert!(!plan(&closing(), &borrowed).may_remove_finalizer());

    assert_eq!(stepped(&closing(), &borrowed), original);
    assert!(plan(&closing(), &original).may_remove_finalizer());
}

#[test]
fn a_repeated_patch_cannot_overwrite_the_saved_original() {
    let patch = plan(&scale_to(0), &deployment(3)).borrow.remove(0).patch;
    let borrowed = patched(&deployment(3), &patch).unwrap().with_version(2);
    assert!(patched(&borrowed, &patch).is_err());
    assert_eq!(patched(&deployment(3).with_version(2), &patch), Err(409));
}

#[test]
fn changed_terms_keep_the_first_originals() {
    let paused = scale_to(1).set(["spec", "paused"], true).unwrap();
    let borrowed = stepped(&paused, &stepped(&scale_to(0), &deployment(3)));
    assert_eq!((replicas(&borrowed), &json!(borrowed)["spec"]["paused"]), (json!(1), &json!(true)));

    let borrowed = stepped(&scale_to(2), &borrowed);
    assert_eq!(borrowed.spec, deployment(2).spec);
    assert_eq!(stepped(&closing(), &borrowed), deployment(3));
}

#[test]
fn someone_elses_change_stays_and_is_reported() {
    let terms = scale_to(0).set(["spec", "paused"], true).unwrap();
    let changed = scaled(&stepped(&terms, &deployment(3)), 5);

    assert_eq!(plan(&terms, &changed).keep[0].changed_by_others, ["/spec/replicas"]);
    assert_eq!(replicas(&stepped(&scale_to(1), &changed)), 5);
    assert_eq!(plan(&closing(), &changed).give_back[0].changed_by_others, ["/spec/replicas"]);
    assert_eq!(stepped(&closing(), &changed), deployment(5));
}

#[test]
fn a_second_borrower_is_told_who_holds_it() {
    let borrowed = stepped(&scale_to(0), &deployment(3));
    let successor = window().with_uid("2");
    let second = plan(&terms_of(&successor), &borrowed);
    assert!(second.is_settled());
    assert_eq!(second.taken[0].holder, owner(&window()));
    assert!(plan(&terms_of(&successor.terminating()), &borrowed).may_remove_finalizer());
}

#[test]
fn an_object_that_stops_matching_is_given_back() {
    let relabelled = stepped(&scale_to(0), &deployment(3)).with_label("app", "db");
    assert_eq!(stepped(&scale_to(0), &relabelled), deployment(3).with_label("app", "db"));
}

#[test]
fn terminating_and_foreign_objects_are_not_borrowed() {
    let mut elsewhere = deployment(3);
    elsewhere.metadata.namespace = Some("b".into());
    for object in [deployment(3).terminating(), elsewhere] {
        assert!(plan(&scale_to(0), &object).may_remove_finalizer());
    }
}

#[test]
fn the_index_finds_a_holders_objects_and_stranded_ones_are_given_back() {
    let mut builder = Index::builder();
    let by_holder = builder.add_index(loan::holder_uid);
    let index = builder.build();
    let mut writer = index.writer(Scope::All).unwrap();
    writer.apply(stepped(&scale_to(0), &deployment(3))).unwrap();
    writer.apply(object::<Deployment>("a/free")).unwrap();
    assert_eq!(names(by_holder.get(owner(&window()).uid())), ["a/web"]);

    let all = index.list(Scope::All);
    assert!(loan::stranded(&all, |_| false).is_settled());
    let step = loan::stranded(&all, |holder| holder.name() == "window").give_back.remove(0);
    assert_eq!(patched(&*step.object, &step.patch), Ok(deployment(3)));
}

#[test]
fn path_parts_are_text() {
    let terms = terms_of(&window()).set(["metadata", "annotations", "x.io/a"], "~1").unwrap();
    let borrowed = stepped(&terms, &deployment(3));
    assert_eq!(borrowed.annotations()["x.io/a"], "~1");
    assert_eq!(stepped(&closing(), &borrowed), deployment(3));
}

#[test]
fn identity_status_and_overlapping_fields_are_refused() {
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
        assert!(matches!(scale_to(0).set(path.to_vec(), 1), Err(FieldError::Reserved(_))));
    }
    let terms = scale_to(0).set(["spec", "replicas-x"], 1).unwrap();
    for path in [vec!["spec"], vec!["spec", "replicas"], vec!["spec", "replicas", "x"]] {
        assert!(matches!(terms.clone().set(path, 1), Err(FieldError::Overlap(..))));
    }
}

#[test]
fn an_override_that_cannot_hold_is_an_error_and_no_patch() {
    let refusal = |path: &[&str], value: Value| {
        let mut plan =
            plan(&terms_of(&window()).set(path.to_vec(), value).unwrap(), &deployment(3));
        assert!(plan.is_settled());
        plan.errors.remove(0).kind
    };
    assert!(matches!(
        refusal(&["spec", "replica"], json!(0)),
        ErrorKind::NotStoredAsWritten { .. }
    ));
    assert!(matches!(refusal(&["spec", "replicas"], json!("0")), ErrorKind::Malformed(_)));
    assert!(matches!(refusal(&["spec", "replicas", "x"], json!(0)), ErrorKind::NoSuchPlace(_)));
    assert_eq!(refusal(&["metadata", "labels", "app"], json!("db")), ErrorKind::StopsMatching);
    let huge = json!("x".repeat(200_000));
    assert!(matches!(refusal(&["metadata", "annotations", "x"], huge), ErrorKind::TooLarge(_)));
}

#[test]
fn bare_metadata_neither_borrows_nor_gives_back_fields_that_it_cannot_see() {
    let bare = |it: Deployment| PartialObjectMeta::<Deployment> {
        metadata: it.metadata,
        ..Default::default()
    };
    let borrowed = stepped(&scale_to(0), &deployment(3));
    for plan in [plan(&scale_to(0), &bare(deployment(3))), plan(&closing(), &bare(borrowed))] {
        assert!(plan.is_settled());
        assert!(matches!(plan.errors[0].kind, ErrorKind::NoSuchPlace(_)), "{plan:?}");
    }
}

fn dynamic(kind: &str, mut body: Value) -> DynamicObject {
    (body["apiVersion"], body["kind"]) = (json!("v1"), json!(kind));
    body["metadata"] = json!(deployment(0).metadata);
    parse(body)
}

#[test]
fn a_condition_reads_the_original_and_can_leave_an_object_unborrowed() {
    let at_most = |limit: i64| {
        let is_higher = move |replicas: &Value| replicas.as_i64() > Some(limit);
        terms_of(&window()).set_if(["spec", "replicas"], limit, is_higher).unwrap()
    };
    assert!(plan(&at_most(1), &deployment(0)).may_remove_finalizer());

    let borrowed = stepped(&at_most(1), &deployment(3));
    assert_eq!(plan(&at_most(1), &borrowed).keep.len(), 1);
    assert_eq!(replicas(&stepped(&at_most(2), &borrowed)), 2);
    assert_eq!(stepped(&at_most(5), &borrowed), deployment(3));
}

#[test]
fn a_list_item_is_followed_by_its_name() {
    let with = |containers: Value| dynamic("Pod", json!({"spec": {"containers": containers}}));
    let item = |name, image| json!({"name": name, "image": image});
    let image = |to| terms_of(&window()).set(["spec", "containers", "0", "image"], to).unwrap();
    let mut object = stepped(&image("paused"), &with(json!([item("app", "v1")])));
    object.data["spec"]["containers"] = json!([item("proxy", "paused"), item("app", "paused")]);

    assert!(plan(&image("paused"), &object).keep[0].changed_by_others.is_empty());
    let object = stepped(&image("other"), &object);
    assert_eq!(object.data, with(json!([item("proxy", "paused"), item("app", "other")])).data);
    assert_eq!(
        stepped(&closing(), &object),
        with(json!([item("proxy", "paused"), item("app", "v1")]))
    );

    let mut without = object;
    without.data["spec"]["containers"] = json!([item("proxy", "other")]);
    assert_eq!(stepped(&closing(), &without), with(json!([item("proxy", "other")])));
}

#[test]
fn a_key_comes_back_to_a_map_that_was_dropped_but_a_number_not_to_a_deleted_parent() {
    let original = dynamic("X", json!({"spec": {"map": {"a": "1"}, "probe": {"period": 5}}}));
    let terms = terms_of(&window()).set(["spec", "map", "a"], Value::Null).unwrap();
    let mut object =
        stepped(&terms.set(["spec", "probe", "period"], Value::Null).unwrap(), &original);
    object.data["spec"] = json!({});
    assert_eq!(stepped(&closing(), &object).data["spec"], json!({"map": {"a": "1"}}));
}

#[test]
fn what_would_leak_or_could_not_be_undone_is_refused() {
    let secret = || dynamic("Secret", json!({"type": "Opaque", "data": {"k": "aHVzaA=="}}));
    let untyped = DynamicObject { types: None, ..secret() };
    let claim = dynamic(
        "PersistentVolumeClaim",
        json!({"spec": {"resources": {"requests": {"storage": "1Gi"}}}}),
    );
    let last_applied = "kubectl.kubernetes.io/last-applied-configuration";
    let cases: [(_, &[&str], _, _); 8] = [
        (secret(), &["data", "k"], json!(""), "cannot override /data/k of a Secret"),
        (untyped, &["data"], Value::Null, "cannot override /data of a Secret"),
        (secret(), &["stringData", "k"], json!("x"), "of a Secret"),
        (secret(), &["metadata", "annotations", last_applied], Value::Null, "of a Secret"),
        (secret(), &["metadata", "labels", "x"], json!(1), "of a Secret"),
        (secret(), &["immutable"], json!(true), "could not be undone"),
        (dynamic("ConfigMap", json!({})), &["immutable"], json!(true), "could not be undone"),
        (
            claim,
            &["spec", "resources"],
            json!({"requests": {"storage": "2Gi"}}),
            "could not be undone",
        ),
    ];
    for (object, path, value, message) in cases {
        let plan = plan(&terms_of(&window()).set(path.to_vec(), value).unwrap(), &object);
        assert!(plan.is_settled() && plan.errors[0].to_string().ends_with(message), "{plan:?}");
    }
    stepped(&terms_of(&window()).set(["metadata", "labels", "x"], "y").unwrap(), &secret());
}

#[test]
fn a_holder_does_not_borrow_itself() {
    let holder = window().with_label("app", "web");
    assert!(plan(&terms_of(&holder), &holder).is_settled());
}
