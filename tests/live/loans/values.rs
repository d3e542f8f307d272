//! No patch depends on how a value is spelt.

use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResource;
use podindex::{annotations::Edit, claim::Rules};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    lender::{Lender, Namespaced},
    *,
};
use crate::support::selector;

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Crate", namespaced)]
struct CrateSpec {
    #[schemars(schema_with = "anything")]
    contents: Value,
}

fn anything(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"x-kubernetes-preserve-unknown-fields": true})
}

fn text(random: &mut Rng) -> String {
    let awkward: Vec<char> =
        "&<>\"\\/~\n\t\u{0}\u{8}\u{c}\u{7f}\u{2028}\u{fffd}é😀a".chars().collect();
    let length = random.usize(1..6);
    let any =
        |_| if random.bool() { awkward[random.usize(..awkward.len())] } else { random.char(..) };
    (0..length).map(any).collect()
}

fn value(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 6 } else { 9 }) {
        0 => json!(text(random)),
        1 => json!(random.i64(..) >> random.u8(..64)),
        2 => json!(random.u64(..)),
        3 => json!(f64::from(random.i8(..))),
        4 => json!((random.f64() - 0.5) * 10f64.powi(random.i32(-30..30))),
        5 => json!(random.bool()),
        6 => (0..random.u8(..4)).map(|_| value(random, depth - 1)).collect(),
        _ => (0..random.u8(..4)).map(|_| (text(random), value(random, depth - 1))).collect(),
    }
}

async fn round_trip<K: Namespaced>(lender: &Lender, path: &str, original: Value, lent: Value) {
    lender.edit::<K>(json!({"op": "add", "path": path, "value": original})).await;
    let stored = async || lender.get::<K>().await.pointer(path).unwrap().clone();
    let original = stored().await;

    let borrowed = lender.borrow::<K>(&path[1..].replace('/', "."), lent.clone()).await;
    borrowed.unwrap_or_else(|it| panic!("{original} {lent}: {it}"));
    assert!(stored().await == lent || !lent.is_string());
    lender.give_back::<K>().await;
    assert_eq!(stored().await, original, "{lent}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn any_value_of_a_custom_kind_is_borrowed_and_returned() {
    let (lender, random) = (Lender::new("values").await, &mut Rng::with_seed(1));
    lender.cluster.install::<Crate>().await;
    lender.create::<Crate>(json!({"spec": {"contents": 0}})).await;
    for _ in 0..40 {
        round_trip::<Crate>(&lender, "/spec/contents", value(random, 3), value(random, 3)).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn any_text_of_a_built_in_kind_is_borrowed_and_returned() {
    let (lender, random) = (Lender::new("texts").await, &mut Rng::with_seed(2));
    let mut object = deployment("it", "", 0);
    object["spec"]["paused"] = json!(true);
    object["spec"]["template"]["spec"]["containers"][0]["env"] = json!([{"name": "URL"}]);
    lender.create::<Deployment>(object).await;
    let path = "/spec/template/spec/containers/0/env/0/value";
    round_trip::<Deployment>(&lender, path, json!("a && b"), json!("http://m/?a=1&b=2")).await;
    for _ in 0..15 {
        round_trip::<Deployment>(&lender, path, json!(text(random)), json!(text(random))).await;
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_annotation_with_any_text_is_edited_unless_it_has_changed() {
    let (lender, random) = (Lender::new("edits").await, &mut Rng::with_seed(3));
    lender.create::<ConfigMap>(json!({})).await;
    let (api, edit) = (lender.cluster.api::<ConfigMap>(), Edit::add_items("k", ["new"]).unwrap());
    for _ in 0..20 {
        let old = format!("a{}b", text(random));
        let seen = merge(&api, "it", json!({"metadata": {"annotations": {"k": old}}})).await;
        let patch = Patch::<()>::Json(edit.patch(&seen).unwrap());
        let edited = api.patch("it", &Default::default(), &patch).await.unwrap();
        assert_eq!(edited.annotations()["k"], format!("{old},new"));
        api.patch("it", &Default::default(), &patch).await.unwrap_err();
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_object_is_adopted_whatever_text_its_other_owners_have() {
    let lender = Lender::new("owners").await;
    lender.create::<ConfigMap>(json!({})).await;
    let api = lender.cluster.api::<ConfigMap>();
    let other =
        json!({"apiVersion": "other.invalid/v1", "kind": "Other", "name": "a&b", "uid": "<1>"});
    let orphan = merge(&api, "it", json!({"metadata": {"ownerReferences": [other]}})).await;
    let holder: ConfigMap = lender.cluster.create(json!({"metadata": {"name": "holder"}})).await;
    let rules = Rules::new(&holder, &(), selector("app")).unwrap();
    let patch = rules.plan([&Arc::new(orphan)]).adopt.skip_owner_check().remove(0).patch;
    let adopted = api.patch("it", &Default::default(), &Patch::<()>::Json(patch)).await.unwrap();
    let names = Vec::from_iter(adopted.owner_references().iter().map(|it| &it.name));
    assert_eq!(names, ["a&b", "holder"]);
}
