//! What a loan does to fields, while its terms and the object change.

use podindex::loan::ErrorKind;
use podindex::loan::Terms;
use serde_json::{Value, json};

use super::lender::*;

fn pause_at(replicas: i32) -> impl Overrides {
    move |terms: Terms| terms.set(["spec", "replicas"], replicas)?.set(["spec", "paused"], true)
}

#[tokio::test]
async fn changed_terms_keep_the_first_originals() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    lender.borrow(pause_at(1)).await.unwrap();
    assert_eq!(lender.spec().await["replicas"], 1);
    assert_eq!(lender.spec().await["paused"], true);

    lender.borrow(scale_to(2)).await.unwrap();
    assert_eq!(lender.spec().await, json!(deployment(2).spec));
    assert_eq!(lender.copies().len(), 1);
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(deployment(3)));
}

#[tokio::test]
async fn someone_elses_change_stays_and_is_reported() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(pause_at(0)).await.unwrap();
    lender.edit(json!({"spec": {"replicas": 5}})).await;

    for replicas in [0, 1] {
        let holdings = lender.borrow(pause_at(replicas)).await.unwrap();
        assert_eq!(holdings.changed_by_others[0].1, ["/spec/replicas"]);
        assert_eq!(lender.spec().await["replicas"], 5);
    }
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(deployment(5)));
}

#[tokio::test]
async fn path_parts_are_text() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(|it: Terms| it.set(["metadata", "annotations", "x.io/a"], "~1")).await.unwrap();
    assert_eq!(lender.content().await["metadata"]["annotations"]["x.io/a"], "~1");
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(deployment(3)));
}

#[tokio::test]
async fn a_condition_reads_the_original_and_can_leave_an_object_unborrowed() {
    let at_most = |limit: i64| {
        move |it: Terms| it.set_if(["spec", "replicas"], limit, move |it| it.as_i64() > Some(limit))
    };
    let lender = Lender::of(&deployment(3));
    assert_eq!(lender.borrow(at_most(3)).await.unwrap().held, []);

    for limit in [1, 1, 2] {
        assert_eq!(lender.borrow(at_most(limit)).await.unwrap().held.len(), 1);
        assert_eq!(lender.spec().await["replicas"], limit);
    }
    assert_eq!(lender.borrow(at_most(5)).await.unwrap().held, []);
    assert_eq!(lender.content().await, content(deployment(3)));
}

fn containers(images: &[(&str, &str)]) -> Value {
    let items = images.iter().map(|(name, image)| json!({"name": name, "image": image}));
    json!({"containers": Value::from_iter(items)})
}

fn first_image(image: &'static str) -> impl Overrides {
    setting("spec.containers.0.image", image)
}

#[tokio::test]
async fn a_list_item_is_followed_by_its_name() {
    let lender = Lender::of(&widget(containers(&[("app", "v1")])));
    lender.borrow(first_image("paused")).await.unwrap();
    lender.edit(json!({"spec": containers(&[("proxy", "paused"), ("app", "paused")])})).await;
    assert_eq!(lender.sync("window").await.unwrap().changed_by_others, []);

    lender.borrow(first_image("other")).await.unwrap();
    assert_eq!(lender.spec().await, containers(&[("proxy", "paused"), ("app", "other")]));
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await, containers(&[("proxy", "paused"), ("app", "v1")]));
}

#[tokio::test]
async fn the_original_of_a_removed_list_item_goes_to_no_other() {
    let lender = Lender::of(&widget(containers(&[("app", "v1")])));
    lender.borrow(first_image("paused")).await.unwrap();
    lender.edit(json!({"spec": containers(&[("proxy", "paused")])})).await;
    assert!(matches!(refusal(lender.give_back().await), ErrorKind::FieldsMoved { .. }));
    assert_eq!(
        (lender.spec().await, lender.copies().len()),
        (containers(&[("proxy", "paused")]), 1)
    );

    lender.edit(json!({"spec": containers(&[("proxy", "v2")])})).await;
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(widget(containers(&[("proxy", "v2")]))));
}

#[tokio::test]
async fn a_key_comes_back_to_a_map_that_was_dropped_but_a_number_not_to_a_deleted_parent() {
    let lender = Lender::of(&widget(json!({"map": {"a": "1"}, "probe": {"period": 5}})));
    let remove_both = |terms: Terms| {
        terms.set(["spec", "map", "a"], Value::Null)?.set(["spec", "probe", "period"], Value::Null)
    };
    lender.borrow(remove_both).await.unwrap();
    lender.edit(json!({"spec": {"map": null, "probe": null}})).await;
    assert!(matches!(refusal(lender.give_back().await), ErrorKind::FieldsMoved { .. }));

    lender.edit(json!({"spec": {"probe": {"other": 1}}})).await;
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await, json!({"map": {"a": "1"}, "probe": {"other": 1, "period": 5}}));
}

#[tokio::test]
async fn a_loan_whose_field_has_moved_can_be_ended_by_hand() {
    let lender = Lender::of(&widget(json!({"old": 5})));
    lender.borrow(setting("spec.old", 0)).await.unwrap();
    lender.edit(json!({"spec": {"old": null, "new": 0}})).await;
    assert!(matches!(refusal(lender.give_back().await), ErrorKind::FieldsMoved { .. }));
    let no_loan = json!({"podindex/loan": null});
    lender.edit(json!({"metadata": {"labels": no_loan, "annotations": no_loan}})).await;
    assert!(matches!(refusal(lender.give_back().await), ErrorKind::OriginalInDoubt { .. }));
    lender.delete_copies().await;
    lender.give_back().await.unwrap();
}

#[tokio::test]
async fn an_argument_is_followed_by_its_value_and_refused_if_another_has_that() {
    let lender = Lender::of(&widget(json!({"args": ["run", "--rate=100"]})));
    assert!(matches!(
        refusal(lender.borrow(setting("spec.args.1", "run")).await),
        ErrorKind::AmbiguousItem(_)
    ));
    lender.borrow(setting("spec.args.1", "--rate=0")).await.unwrap();
    lender.edit(json!({"spec": {"args": ["-v", "run", "--rate=0"]}})).await;
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await, json!({"args": ["-v", "run", "--rate=100"]}));
}

#[tokio::test]
async fn a_stranger_with_the_override_gets_no_original_and_a_stray_override_is_an_error() {
    let cases = [
        (
            "spec.a.1",
            json!("true"),
            json!(["--x", "false"]),
            json!(["--x", "false", "--y", "true"]),
        ),
        ("spec.a.0.from", json!(null), json!([{"from": ["old"]}]), json!([{"from": ["new"]}, {}])),
        (
            "spec.a.0.n",
            json!(9),
            json!([{"n": 1}, {"key": "k", "n": 2}]),
            json!([{"key": "j", "n": 9}, {"key": "k", "n": 2}]),
        ),
        (
            "spec.a.1",
            json!("0"),
            json!(["--workers", "4"]),
            json!(["--workers", "8", "--retries", "0"]),
        ),
        (
            "spec.a.0.n",
            json!(9),
            json!([{"name": "c", "n": 1}]),
            json!([{"name": "d", "n": 9}, {"name": "c", "n": 2}]),
        ),
        (
            "spec.a",
            json!({"app": "maint"}),
            json!({"app": "web"}),
            json!({"app": "maint", "tier": "x"}),
        ),
        ("spec.a.inner.user", json!(42), json!({"inner": {}}), json!({"inner": {}, "user": 42})),
    ];
    for (number, (path, value, before, edited)) in cases.into_iter().enumerate() {
        let lender = Lender::of(&widget(json!({"a": before})));
        lender.borrow(setting(path, value)).await.unwrap();
        lender.edit(json!({"spec": {"a": null}})).await;
        lender.edit(json!({"spec": {"a": edited}})).await;
        if number == 2 {
            lender.give_back().await.unwrap();
            assert_eq!(
                lender.spec().await["a"],
                json!([{"key": "j", "n": 1}, {"key": "k", "n": 2}])
            );
        } else {
            assert!(
                matches!(refusal(lender.give_back().await), ErrorKind::FieldsMoved { .. }),
                "{path}"
            );
        }
    }
}

#[tokio::test]
async fn an_override_that_a_rollback_brings_back_is_not_taken_for_someones_value() {
    for is_running in [false, true] {
        let lender = Lender::of(&widget(json!({"template": "real"})));
        lender.borrow(setting("spec.template", "pause")).await.unwrap();
        let revision = json!({"metadata": {"annotations": lender.get().await.metadata.annotations}, "spec": lender.spec().await});
        if is_running {
            lender.borrow(setting("spec.template", "other")).await.unwrap();
        } else {
            lender.give_back().await.unwrap();
        }
        lender.edit(revision).await;
        assert!(matches!(
            refusal(lender.borrow(setting("spec.template", "other")).await),
            ErrorKind::EarlierOverride { .. }
        ));
        lender.edit(json!({"spec": {"template": "real"}})).await;
        lender.borrow(setting("spec.template", "other")).await.unwrap();
    }
}
