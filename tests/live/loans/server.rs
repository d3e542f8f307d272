//! What the API server and the Rust type do to a loan.

use axum::{Json, Router, routing::post};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret, Service},
};
use kube::CustomResource;
use podindex::{
    loan::{ErrorKind, Terms},
    runtime::Error,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{lender::*, *};
use crate::harness::admission::Webhooks;

fn refusal(result: Result<(), Error>) -> ErrorKind {
    let error = result.unwrap_err();
    let Error::Loan(refusal) = &error else { panic!("{error:?}") };
    refusal.kind.clone()
}

fn deployment_with(change: Value) -> Value {
    let mut object = deployment("it", "", 3);
    podindex::json_patch::merge(&mut object["spec"], &change);
    object
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn scaling_down_to_one_starts_nothing_that_was_switched_off() {
    for (replicas, during) in [(3, 1), (0, 0)] {
        let lender = Lender::new("condition").await;
        lender.create::<Deployment>(deployment("it", "", replicas)).await;
        let at_most_one =
            |terms: Terms| Ok(terms.set_if(["spec", "replicas"], 1, |it| it.as_i64() > Some(1))?);
        lender.open(lender.watch::<Deployment>(), at_most_one).await.unwrap();
        assert_eq!(lender.get::<Deployment>().await["spec"]["replicas"], during);
        assert_eq!(lender.give_back::<Deployment>().await["spec"]["replicas"], replicas);
    }
}

#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "loans.example.com", version = "v1", kind = "Database", namespaced)]
struct DatabaseSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    backup: Option<std::collections::BTreeMap<String, String>>,
}

/// A program's own type for the same kind, which knows less.
#[derive(Clone, Debug, CustomResource, Deserialize, JsonSchema, Serialize)]
#[kube(group = "loans.example.com", version = "v1", kind = "Database", root = "Narrow", namespaced)]
struct NarrowSpec {
    backup: Option<Schedule>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct Schedule {
    schedule: Option<String>,
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn what_the_rust_type_does_not_know_is_kept() {
    let lender = Lender::new("narrow").await;
    lender.cluster.install::<Database>().await;
    let spec = json!({"backup": {"schedule": "daily", "bucket": "b"}});
    lender.create::<Database>(json!({"spec": spec})).await;

    lender.borrow::<Narrow>("spec.backup", Value::Null).await.unwrap();
    assert_eq!(lender.get::<Database>().await["spec"], json!({}));
    lender.give_back::<Narrow>().await;
    assert_eq!(lender.get::<Database>().await["spec"], spec);

    lender.edit::<Database>(json!({"op": "remove", "path": "/spec/backup"})).await;
    lender.borrow::<Narrow>("spec.backup.schedule", json!("never")).await.unwrap();
    lender
        .edit::<Database>(json!({"op": "add", "path": "/spec/backup/bucket", "value": "b"}))
        .await;
    lender.give_back::<Narrow>().await;
    assert_eq!(lender.get::<Database>().await["spec"], json!({"backup": {"bucket": "b"}}));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_cache_without_annotations_loses_none() {
    let lender = Lender::new("trimmed").await;
    lender.create::<ConfigMap>(json!({})).await;
    lender
        .edit::<ConfigMap>(
            json!({"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}),
        )
        .await;
    let trimmed = || lender.watch::<ConfigMap>().trim(|map| map.metadata.annotations = None);

    lender.open(trimmed(), setting("data.k", json!("v"))).await.unwrap();
    let map = lender.get::<ConfigMap>().await;
    assert_eq!([&map["metadata"]["annotations"]["a"], &map["data"]["k"]], ["b", "v"]);

    lender.close(trimmed()).await.unwrap();
    let map = lender.get::<ConfigMap>().await;
    assert_eq!([&map["metadata"]["annotations"], &map["data"]], [&json!({"a": "b"}), &Value::Null]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_misspelt_field_or_a_value_of_the_wrong_type_is_refused() {
    let lender = Lender::new("misspelt").await;
    let before = lender.create::<Deployment>(deployment("it", "", 3)).await;
    let misspelt = refusal(lender.borrow::<Deployment>("spec.replica", json!(0)).await);
    assert!(matches!(misspelt, ErrorKind::NotStoredAsWritten { .. }), "{misspelt}");
    let mistyped = lender.borrow::<Deployment>("spec.replicas", json!("0")).await.unwrap_err();
    assert!(
        mistyped.to_string().starts_with("cannot borrow") && !mistyped.is_transient(),
        "{mistyped}"
    );

    let after = lender.get::<Deployment>().await;
    assert_eq!(
        [&after["spec"], &after["metadata"]["labels"]],
        [&before["spec"], &json!({"app": ""})]
    );
    assert_eq!(lender.cluster.list::<ControllerRevision>().await, []);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn what_the_server_fills_in_or_drops_is_put_back() {
    let container = "spec.template.spec.containers.0";
    let cases = [
        ("spec.strategy.type".to_owned(), json!("RollingUpdate")),
        ("spec.strategy".to_owned(), json!({"type": "RollingUpdate"})),
        (format!("{container}.readinessProbe.exec.command"), json!(["true"])),
        (format!("{container}.ports"), json!([{"containerPort": 80}])),
        ("spec.template.spec.nodeSelector.disk".to_owned(), Value::Null),
        ("spec.paused".to_owned(), Value::Null),
    ];
    let lender = Lender::new("defaults").await;
    let template = json!({"spec": {"nodeSelector": {"disk": "ssd"}}});
    let spec = json!({"paused": true, "strategy": {"type": "Recreate"}, "template": template});
    let before = lender.create::<Deployment>(deployment_with(spec)).await;
    for (path, value) in cases {
        lender.borrow::<Deployment>(&path, value.clone()).await.unwrap();
        let during = lender.get::<Deployment>().await;
        assert_ne!(during["spec"], before["spec"], "{path}");
        lender.borrow::<Deployment>(&path, value).await.unwrap();
        assert_eq!(
            lender.get::<Deployment>().await["metadata"]["labels"],
            during["metadata"]["labels"]
        );
        assert_eq!(lender.give_back::<Deployment>().await["spec"], before["spec"], "{path}");
    }
    // A zero value that the server drops would pass for someone else's change.
    let dropped = refusal(lender.borrow::<Deployment>("spec.paused", json!(false)).await);
    assert!(matches!(dropped, ErrorKind::NotStoredAsWritten { .. }));
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_node_port_and_its_traffic_policy_come_back() {
    let lender = Lender::new("service").await;
    let spec =
        json!({"type": "NodePort", "externalTrafficPolicy": "Local", "ports": [{"port": 80}]});
    let before = lender.create::<Service>(json!({"spec": spec})).await;
    lender.borrow::<Service>("spec.type", json!("ClusterIP")).await.unwrap();
    assert_eq!(lender.get::<Service>().await["spec"]["ports"][0]["nodePort"], Value::Null);

    // Someone takes the port meanwhile.
    let ports = &before["spec"]["ports"];
    let squatter =
        json!({"metadata": {"name": "other"}, "spec": {"type": "NodePort", "ports": ports}});
    lender.cluster.create::<Service>(squatter).await;
    let message = lender.close(lender.watch::<Service>()).await.unwrap_err().to_string();
    for part in
        ["/it: the API server refuses its return", "already allocated", "set /spec/type by hand"]
    {
        assert!(message.contains(part), "{message}");
    }

    lender.cluster.api::<Service>().delete("other", &Default::default()).await.unwrap();
    assert_eq!(lender.give_back::<Service>().await["spec"], before["spec"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn what_could_not_be_undone_or_would_leak_is_refused() {
    let lender = Lender::new("refused").await;
    let map = lender.create::<ConfigMap>(json!({})).await;
    let secret = lender.create::<Secret>(json!({"stringData": {"key": "hush"}})).await;
    let immutable = refusal(lender.borrow::<ConfigMap>("immutable", json!(true)).await);
    let data = refusal(lender.borrow::<Secret>("data.key", json!("")).await);
    assert!(matches!((immutable, data), (ErrorKind::Irreversible(_), ErrorKind::SecretData(_))));
    assert_eq!([lender.get::<ConfigMap>().await, lender.get::<Secret>().await], [map, secret]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn fields_are_found_after_others_empty_their_map_or_reorder_their_list() {
    let lender = Lender::new("moved").await;
    let template = json!({"spec": {"nodeSelector": {"a": "1", "b": "2"}}});
    lender.create::<Deployment>(deployment_with(json!({"template": template}))).await;
    let overrides = |terms: Terms| {
        let terms = terms.set("spec.template.spec.nodeSelector.a".split('.'), Value::Null)?;
        Ok(terms.set("spec.template.spec.containers.0.image".split('.'), "paused")?)
    };
    lender.open(lender.watch::<Deployment>(), overrides).await.unwrap();

    let proxy = json!({"name": "proxy", "image": "paused"});
    lender
        .edit::<Deployment>(json!({"op": "remove", "path": "/spec/template/spec/nodeSelector/b"}))
        .await;
    lender
        .edit::<Deployment>(
            json!({"op": "add", "path": "/spec/template/spec/containers/0", "value": proxy}),
        )
        .await;

    let pod = &lender.give_back::<Deployment>().await["spec"]["template"]["spec"];
    assert_eq!(pod["nodeSelector"], json!({"a": "1"}));
    assert_eq!([&pod["containers"][0]["image"], &pod["containers"][1]["image"]], ["paused", "app"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_webhook_that_stamps_every_update_blocks_nothing() {
    async fn stamp(Json(mut review): Json<Value>) -> Json<Value> {
        let mut patch = Vec::new();
        for metadata in ["/metadata", "/spec/template/metadata"] {
            let mut annotations =
                review["request"]["object"].pointer(metadata).unwrap()["annotations"].clone();
            annotations["stamp"] = json!(fastrand::u64(..).to_string());
            patch.push(json!({"op": "add", "path": format!("{metadata}/annotations"), "value": annotations}));
        }
        let patch = ByteString(json!(patch).to_string().into_bytes());
        let uid = &review["request"]["uid"];
        review["response"] =
            json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        Json(review)
    }
    let lender = Lender::new("stamped").await;
    lender.create::<Deployment>(deployment_with(json!({"paused": true}))).await;
    let webhooks = Webhooks::serve(Router::new().route("/stamp", post(stamp))).await;
    webhooks.register(&lender.cluster, &["stamp"], "UPDATE", "deployments").await;
    let (api, dry_run) = (lender.cluster.api::<Deployment>(), PatchParams::default().dry_run());
    let probe = async || api.patch("it", &dry_run, &Patch::Merge(json!({}))).await.unwrap();
    eventually(async || probe().await.annotations().contains_key("stamp")).await;

    for _ in 0..2 {
        lender.borrow::<Deployment>("spec.replicas", json!(0)).await.unwrap();
        assert_eq!(lender.get::<Deployment>().await["spec"]["replicas"], 0);
        assert_eq!(lender.give_back::<Deployment>().await["spec"]["replicas"], 3);
    }
}
