//! A cache that has less than the whole object loses nothing of the rest.

use kube::api::{ApiResource, DynamicObject};
use podindex::json_patch::jsonptr::Pointer;
use serde_json::{Value, json};

use super::lender::*;
use crate::support::*;

fn lender_hiding(hidden: &'static str, object: &Widget) -> Lender {
    let hide = move |cached: &mut DynamicObject| {
        let mut json = json!(cached);
        Pointer::from_static(hidden).delete(&mut json);
        *cached = parse(json);
    };
    let lender = Lender::empty(ApiResource::erase::<Widget>(&()), hide);
    lender.cluster.add(object.clone()).unwrap();
    lender
}

#[tokio::test]
async fn an_original_comes_back_whole_though_the_cache_hides_it() {
    let original = widget(json!({"backup": {"schedule": "daily", "bucket": "b"}}))
        .with_annotation("other", "x");
    let cases = [
        ("spec.backup", Value::Null, "/spec/backup/bucket"),
        ("spec.backup", Value::Null, "/spec/backup"),
        ("spec.backup.bucket", json!("c"), "/spec/backup/bucket"),
        ("spec.backup.retain", json!(1), "/spec/backup"),
        ("spec.size", json!(1), "/metadata/annotations"),
    ];
    for (path, value, hidden) in cases {
        let lender = lender_hiding(hidden, &original);
        lender.borrow(setting(path, value.clone())).await.unwrap();
        let borrowed = lender.content().await;
        assert_eq!(*path.split('.').fold(&borrowed, |it, key| &it[key]), value, "{hidden}");

        lender.give_back().await.unwrap();
        assert_eq!(lender.content().await, content(&original), "{path} without {hidden}");
    }
}

#[tokio::test]
async fn what_others_add_during_a_loan_stays_though_the_cache_hides_it() {
    for hidden in ["/spec/backup/bucket", "/spec/backup", "/metadata/annotations/other"] {
        let lender = lender_hiding(hidden, &widget(json!({})));
        lender.borrow(setting("spec.backup.schedule", "daily")).await.unwrap();
        let spec = json!({"backup": {"bucket": "b"}});
        lender.edit(json!({"metadata": {"annotations": {"other": "x"}}, "spec": spec})).await;

        lender.give_back().await.unwrap();
        let expected = widget(spec).with_annotation("other", "x");
        assert_eq!(lender.content().await, content(expected), "{hidden}");
    }
}
