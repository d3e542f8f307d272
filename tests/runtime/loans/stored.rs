//! The stored formats: records, marks and copies.

#[path = "../../suite/parsers/mutations.rs"]
mod mutations;

use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Node},
};
use kube::ResourceExt;
use podindex::{
    loan::{self, ErrorKind, MARK_KEY, RECORD_KEY, Terms},
    runtime::{FakeCluster, Watch, Wiring},
};
use serde_json::{Value, json};

use self::mutations::mutations;
use super::lender::*;
use crate::support::*;

/// Written by 0.1.0. Never edit this: every release must read it.
const VERSION_1: &str = concat!(
    r#"{"version":1,"objectUid":"uid-a/web","holder":{"apiVersion":"v1","kind":"ConfigMap","#,
    r#""namespace":"a","name":"window","uid":"uid-a/window"},"fields":["#,
    r#"{"path":"/spec/gone","original":{"value":"x"},"override":null},"#,
    r#"{"path":"/spec/new/a~1b","original":{"absentFrom":"/spec/new"},"override":true},"#,
    r#"{"path":"/spec/nothing/x","original":{"nullAt":"/spec/nothing"},"override":1},"#,
    r#"{"path":"/spec/replicas","original":{"value":3},"override":0}]}"#,
);

/// Written by 0.2.0. Never edit this either.
const VERSION_2: &str = concat!(
    r#"{"version":2,"objectUid":"uid-a/web","mark":"8fdd7618de156da8.0123456789abcdef","holder":{"apiVersion":"v1","#,
    r#""kind":"ConfigMap","namespace":"a","name":"window","uid":"uid-a/window"},"fields":["#,
    r#"{"path":"/spec/list/0/probe","original":{"absentFrom":"/spec/list/0/probe"},"#,
    r#""override":{"exec":1},"filled":["/period"],"names":{"/spec/list/0":"app"}}],"#,
    r#""sideEffects":[{"path":"/spec/port","original":{"value":80},"override":null}],"#,
    r#""managers":[{"apiVersion":"v1","fieldsType":"FieldsV1","fieldsV1":{"f:spec":{"f:port":{}}},"#,
    r#""manager":"helm","operation":"Apply"}]}"#,
);
const MARK_2: &str = "8fdd7618de156da8.0123456789abcdef";

/// Written by 0.4.0. Never edit this either.
const VERSION_3: &str = concat!(
    r#"{"version":3,"objectUid":"uid-a/web","apiVersion":"example.com/v1","mark":"8fdd7618de156da8.0123456789abcdef","#,
    r#""holder":{"apiVersion":"v1","kind":"ConfigMap","namespace":"a","name":"window","uid":"uid-a/window"},"#,
    r#""fields":[{"path":"/spec/list/0/n","original":{"value":5},"override":0,"items":{"/spec/list/0":{"key":"a"}}}]}"#,
);

fn original() -> Widget {
    widget(json!({"replicas": 3, "gone": "x", "nothing": null}))
}

fn borrowed(record: &str) -> Widget {
    widget(json!({"replicas": 0, "new": {"a/b": true}, "nothing": {"x": 1}}))
        .with_annotation(RECORD_KEY, record)
}

/// The cluster as an earlier release has left it.
fn left_with(object: &Widget) -> Lender {
    let lender = Lender::of(object);
    lender.add_holder_with_finalizer(window());
    lender
}

#[tokio::test]
async fn a_version_1_record_is_given_back() {
    let lender = left_with(&borrowed(VERSION_1));
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(original()));
}

#[tokio::test]
async fn a_version_2_record_is_given_back() {
    let list = json!([{"name": "other"}, {"name": "app", "probe": {"exec": 1, "period": 10}}]);
    let object = widget(json!({"list": list}));
    let lender =
        left_with(&object.with_annotation(RECORD_KEY, VERSION_2).with_label(MARK_KEY, MARK_2));
    lender.give_back().await.unwrap();

    let original = widget(json!({"list": [{"name": "other"}, {"name": "app"}], "port": 80}));
    assert_eq!(lender.content().await, content(original));
    let returned = lender.get().await;
    let helm = returned.managed_fields().iter().find(|it| it.manager.as_deref() == Some("helm"));
    assert_eq!(json!(helm.unwrap().fields_v1), json!({"f:spec": {"f:port": {}}}));
}

#[tokio::test]
async fn a_version_3_record_is_given_back() {
    let object = widget(json!({"list": [{"key": "b", "n": 0}, {"key": "a", "n": 0}]}));
    let lender =
        left_with(&object.with_annotation(RECORD_KEY, VERSION_3).with_label(MARK_KEY, MARK_2));
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await["list"], json!([{"key": "b", "n": 0}, {"key": "a", "n": 5}]));
}

#[tokio::test]
async fn a_bare_position_in_version_2_is_trusted_only_while_nobody_has_touched_its_list() {
    let record = VERSION_3
        .replace(r#""version":3"#, r#""version":2"#)
        .replace(r#""apiVersion":"example.com/v1","#, "")
        .replace(r#","items":{"/spec/list/0":{"key":"a"}}"#, "");
    let [a, b] = ["a", "b"].map(|key| json!({"key": key, "n": 0}));
    for is_upgraded in [false, true] {
        let object = widget(json!({"list": [a, b]}))
            .with_annotation(RECORD_KEY, &record)
            .with_label(MARK_KEY, MARK_2);
        let untouched = left_with(&object);
        untouched.give_back().await.unwrap();
        assert_eq!(untouched.spec().await["list"], json!([{"key": "a", "n": 5}, b]));

        let lender = left_with(&object);
        if is_upgraded {
            lender.borrow(setting("spec.list.0.n", 0)).await.unwrap();
        }
        lender.edit(json!({"spec": {"list": [b, a]}})).await;
        assert_eq!(lender.give_back().await.is_ok(), is_upgraded);
        assert_eq!(
            lender.spec().await["list"],
            json!([b, {"key": "a", "n": if is_upgraded { 5 } else { 0 }}])
        );
    }
}

#[tokio::test]
async fn a_restored_object_that_lacks_its_mark_has_no_override_saved_as_an_original() {
    let object =
        widget(json!({"list": [{"key": "a", "n": 0}]})).with_annotation(RECORD_KEY, VERSION_3);
    let lender = left_with(&object.with_uid("restored"));
    assert!(matches!(
        refusal(lender.borrow(setting("spec.list.0.n", 0)).await),
        ErrorKind::CopiedRecord(_)
    ));
    lender.loans.accept(&lender.get().await).await.unwrap();
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await["list"][0]["n"], 5);
}

/// Written by 0.2.0. Never edit this: every release must read it.
#[tokio::test]
async fn a_stored_copy_is_given_back() {
    let cluster = FakeCluster::strict();
    let record = concat!(
        r#"{"version":2,"objectUid":"6f0c","mark":"w.0123456789abcdef","#,
        r#""holder":{"apiVersion":"v1","kind":"Node","name":"w","uid":"w"},"#,
        r#""fields":[{"path":"/data/mode","original":{"value":"live"},"override":"paused"}]}"#,
    );
    let copy = json!({
        "metadata": {"namespace": "a", "name": "podindex-loan-6f0c-0123456789abcdef", "labels": {"podindex/holder": "w"}},
        "revision": 1,
        "data": {
            "object": {"group": "", "kind": "ConfigMap", "namespace": "a", "name": "settings", "uid": "6f0c"},
            "record": record,
        },
    });
    cluster.add::<ControllerRevision>(parse(copy)).unwrap();
    let mut settings = object::<ConfigMap>("a/settings").with_uid("6f0c");
    settings.data = parse(json!({"mode": "paused"}));
    cluster.add(settings.with_label(MARK_KEY, "w.0123456789abcdef")).unwrap();

    let holder = cluster.add(object::<Node>("w").with_uid("w")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<Node>::new(cluster.client()));
    let loans = wiring.loans(Watch::<ConfigMap>::new(cluster.client()), FINALIZER, |holder| {
        Ok(Terms::new(holder, &(), selector("app"))?.set(["data", "mode"], "paused")?)
    });
    cluster.start(wiring);

    // The holder does not select the object, so it gives it back.
    loans.sync(&holder).await.unwrap();
    let settings = cluster.list::<ConfigMap>().unwrap().remove(0);
    assert_eq!(settings.data.as_ref().unwrap()["mode"], "live");
    assert!(settings.labels().is_empty());
    assert_eq!(cluster.list::<ControllerRevision>().unwrap(), []);
}

#[tokio::test]
async fn version_1_becomes_version_3_with_the_same_originals() {
    let overrides = |terms: Terms| {
        terms
            .set(["spec", "replicas"], 0)?
            .set(["spec", "gone"], Value::Null)?
            .set(["spec", "new", "a/b"], true)?
            .set(["spec", "nothing", "x"], 1)
    };
    for start in [original(), borrowed(VERSION_1)] {
        let lender = left_with(&start);
        // With no managers, the record has none to name.
        lender.edit(json!({"metadata": {"managedFields": [{}]}})).await;
        lender.borrow(overrides).await.unwrap();
        let object = lender.get().await;
        let mark = &object.labels()[MARK_KEY];
        let expected = (VERSION_1.replace(r#""version":1"#, r#""version":3"#)).replace(
            r#""holder":"#,
            &format!(r#""apiVersion":"example.com/v1","mark":"{mark}","holder":"#),
        );
        assert_eq!(content(&object), content(borrowed(&expected).with_label(MARK_KEY, mark)));
        assert_eq!(json!(lender.copies()[0])["data"]["record"], expected);

        lender.sync("window").await.unwrap();
        assert_eq!(lender.get().await, object);
    }
}

#[test]
fn version_1_counts_as_ended_if_a_rollback_brought_it_and_its_writer_owns_nothing() {
    let entry =
        |manager, fields| json!({"manager": manager, "operation": "Update", "fieldsV1": fields});
    let rollback =
        entry("kubectl", json!({"f:metadata": {"f:annotations": {"f:podindex/loan": {}}}}));
    let writer = entry("unknown", json!({"f:spec": {"f:replicas": {}}}));
    for (entries, is_running) in [(json!([rollback]), false), (json!([rollback, writer]), true)] {
        let mut object = borrowed(VERSION_1);
        object.metadata.managed_fields = parse(entries);
        assert_eq!(loan::holder(&object).unwrap().is_some(), is_running);
    }
}

#[tokio::test]
async fn a_damaged_record_names_the_object_and_holds_up_the_finalizer() {
    let damage = [
        (VERSION_1, ""),
        ("]}", "]"),
        (r#""version":1,"#, ""),
        (r#""version":1,"#, r#""version":2,"#),
        (r#""original":{"value":3},"#, ""),
        (r#","override":0"#, ""),
        (r#""override":0"#, r#""override":0,"extra":1"#),
        ("/spec/replicas", "spec/replicas"),
        ("/spec/replicas", "/spec/gone"),
        ("/spec/replicas", "/metadata/uid"),
        (r#""absentFrom":"/spec/new""#, r#""absentFrom":"/spec/other""#),
        (r#""namespace":"a""#, r#""namespace":"b""#),
        ("uid-a/window", ""),
    ];
    for (from, to) in damage {
        let object = borrowed(&VERSION_1.replace(from, to));
        let lender = left_with(&object);
        for outcome in [lender.borrow(scale_to(0)).await.map(drop), lender.give_back().await] {
            let error = outcome.unwrap_err().to_string();
            assert!(error.starts_with("a/web: damaged loan record"), "{from}: {error}");
        }
        assert_eq!(lender.content().await, content(object), "{from}");
    }
}

#[tokio::test]
async fn a_damaged_record_holds_up_only_holders_that_it_could_belong_to() {
    let lender = left_with(&borrowed(&VERSION_1.replace("]}", "")).with_label("app", "db"));
    assert!(matches!(refusal(lender.give_back().await), ErrorKind::DamagedRecord(_)));
    lender.add_holder_with_finalizer(object("a/other"));
    lender.close("other").await.unwrap();
}

#[tokio::test]
async fn any_record_is_given_back_cleanly_or_left_as_it_is() {
    let mut returns = 0;
    for record in mutations(VERSION_1).filter(|it| it != VERSION_1).take(600) {
        let object = borrowed(&record);
        let lender = left_with(&object);
        let is_closed = lender.give_back().await.is_ok();
        let after = lender.content().await;
        // As in an owner reference, the API version is no part of the identity.
        let holder = loan::holder(&object).ok().flatten();
        let identity = holder.as_ref().map(|it| [it.kind(), it.name(), it.uid()]);
        if is_closed && identity == Some(["ConfigMap", "window", "uid-a/window"]) {
            assert_eq!(after["metadata"], content(original())["metadata"], "{record}");
            returns += 1;
        } else {
            assert_eq!(after, content(object), "{record}");
        }
    }
    assert!(returns > 0);
}

#[tokio::test]
async fn a_record_of_a_later_version_is_refused() {
    let lender = left_with(&borrowed(r#"{"version":4,"anything":[]}"#));
    assert_eq!(refusal(lender.borrow(scale_to(0)).await), ErrorKind::UnknownVersion(4));
    assert_eq!(refusal(lender.give_back().await), ErrorKind::UnknownVersion(4));
}

#[tokio::test]
async fn a_copied_record_is_not_a_loan() {
    let copy = borrowed(VERSION_1).with_uid("copy");
    let lender = left_with(&copy);
    let copied = ErrorKind::CopiedRecord("uid-a/web".into());
    assert_eq!(refusal(lender.borrow(scale_to(0)).await), copied);
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(copy));
}
