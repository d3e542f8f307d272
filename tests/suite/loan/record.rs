//! The stored format.

use super::*;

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

fn with_spec(spec: Value) -> DynamicObject {
    parse(json!({"metadata": deployment(0).metadata, "spec": spec}))
}

fn original() -> DynamicObject {
    with_spec(json!({"replicas": 3, "gone": "x", "nothing": null}))
}

fn borrowed(record: &str) -> DynamicObject {
    with_spec(json!({"replicas": 0, "new": {"a/b": true}, "nothing": {"x": 1}}))
        .with_annotation(RECORD_KEY, record)
}

#[test]
fn version_1_is_read() {
    assert_eq!(stepped(&closing(), &borrowed(VERSION_1)), original());
}

#[test]
fn version_2_is_read() {
    let list = json!([{"name": "other"}, {"name": "app", "probe": {"exec": 1, "period": 10}}]);
    let object = with_spec(json!({"list": list}));
    let object = object.with_annotation(RECORD_KEY, VERSION_2).with_label(MARK_KEY, MARK_2);
    let original = with_spec(json!({"list": [{"name": "other"}, {"name": "app"}], "port": 80}));
    assert_eq!(stepped(&closing(), &object), original);
}

#[test]
fn version_1_becomes_version_2_with_the_same_originals() {
    let terms = (scale_to(0).set(["spec", "gone"], Value::Null))
        .and_then(|terms| terms.set(["spec", "new", "a/b"], true))
        .and_then(|terms| terms.set(["spec", "nothing", "x"], 1))
        .unwrap();
    for start in [original(), borrowed(VERSION_1)] {
        let object = stepped(&terms, &start);
        let mark = &object.labels()[MARK_KEY];
        let expected = (VERSION_1.replace(r#""version":1"#, r#""version":2"#))
            .replace(r#""holder":"#, &format!(r#""mark":"{mark}","holder":"#));
        assert_eq!(object, borrowed(&expected).with_label(MARK_KEY, mark));
        assert_eq!(plan(&terms, &object).keep.len(), 1);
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

#[test]
fn a_damaged_record_names_the_object_and_holds_up_the_finalizer() {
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
        for plan in [plan(&scale_to(0), &object), plan(&closing(), &object)] {
            assert!(plan.is_settled() && !plan.may_remove_finalizer(), "{from}");
            assert!(plan.errors[0].to_string().starts_with("a/web: damaged loan record"), "{from}");
        }
    }
}

#[test]
fn a_damaged_record_holds_up_only_holders_that_it_could_belong_to() {
    let object = borrowed(&VERSION_1.replace("]}", "")).with_label("app", "db");
    assert!(!plan(&closing(), &object).may_remove_finalizer());
    assert!(plan(&terms_of(&window().with_uid("other")), &object).may_remove_finalizer());
    assert_eq!(loan::stranded([&Arc::new(object)], |_| true).errors.len(), 1);
}

#[test]
fn a_later_version_is_not_guessed_at() {
    let object = borrowed(r#"{"version":3,"anything":[]}"#);
    assert_eq!(loan::holder(&object).unwrap_err().kind, ErrorKind::UnknownVersion(3));
}

#[test]
fn a_copied_record_is_not_a_loan() {
    let copy = borrowed(VERSION_1).with_uid("copy");
    assert_eq!(
        plan(&scale_to(0), &copy).errors[0].kind,
        ErrorKind::CopiedRecord("uid-a/web".into())
    );
    assert!(plan(&closing(), &copy).may_remove_finalizer());
}
