//! A patch that is planned from less than the whole object fails, and never loses the rest.

use super::*;

/// As a server returned it, or as a test would build it.
fn both_kinds(spec: Value) -> [DynamicObject; 2] {
    let built = dynamic("Database", json!({"spec": spec}));
    let mut served = built.clone();
    served.metadata.creation_timestamp = parse(json!("2026-01-01T00:00:00Z"));
    [served, built]
}

fn without(object: &DynamicObject, hidden: &str) -> DynamicObject {
    let mut json = json!(object);
    podindex::json_patch::jsonptr::Pointer::parse(hidden).unwrap().delete(&mut json).unwrap();
    parse(json)
}

#[track_caller]
fn assert_fails(terms: &Terms, stored: &DynamicObject, hidden: &str) {
    let plan = plan(terms, &without(stored, hidden));
    let step = plan.borrow.iter().chain(&plan.give_back).next().unwrap();
    assert_eq!(patched(stored, &step.patch).map(drop), Err(422), "{hidden}");
}

fn setting(path: &[&str], value: Value) -> Terms {
    terms_of(&window()).set(path.to_vec(), value).unwrap()
}

#[test]
fn borrowing_fails_where_something_was_hidden_and_works_where_nothing_was() {
    for stored in both_kinds(json!({"backup": {"schedule": "daily", "bucket": "b"}})) {
        let stored = stored.with_annotation("other", "x");
        let cases = [
            (setting(&["spec", "backup"], Value::Null), "/spec/backup/bucket"),
            (setting(&["spec", "backup"], Value::Null), "/spec/backup"),
            (setting(&["spec", "backup", "bucket"], json!("c")), "/spec/backup/bucket"),
            (setting(&["spec", "backup", "retain"], json!(1)), "/spec/backup"),
            (setting(&["spec", "size"], json!(1)), "/metadata/annotations"),
        ];
        for (terms, hidden) in cases {
            assert_fails(&terms, &stored, hidden);
            assert_eq!(stepped(&closing(), &stepped(&terms, &stored)), stored);
        }
    }
}

#[test]
fn giving_back_fails_where_something_was_hidden() {
    for original in both_kinds(json!({})) {
        let terms = setting(&["spec", "backup", "schedule"], json!("daily"));
        let mut stored = stepped(&terms, &original.with_annotation("other", "x"));
        stored.data["spec"]["backup"]["bucket"] = json!("b");
        for hidden in ["/spec/backup/bucket", "/spec/backup", "/metadata/annotations/other"] {
            assert_fails(&closing(), &stored, hidden);
        }
        assert_eq!(stepped(&closing(), &stored).data["spec"], json!({"backup": {"bucket": "b"}}));
    }
}
