//! What the API server and the Rust type do to a loan, through `runtime::loan` and its RBAC.

use std::sync::Arc;

use axum::{Json, Router, routing::post};
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret, Service},
};
use kube::{Api, CustomResource, core::NamespaceResourceScope};
use podindex::{
    loan::{ErrorKind, Terms},
    runtime::{self, Failure, Failures},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::*;
use crate::{admission::Webhooks, support::*};

/// Lends the object named `it`.
pub(super) struct Lender {
    pub cluster: Cluster,
    client: Client,
    holder: ConfigMap,
}

impl Lender {
    pub async fn new(test: &str) -> Self {
        let cluster = Cluster::new(test).await;
        let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "patch"]}]);
        let client = Client::try_from(cluster.config_with(rules).await).unwrap();
        let holder = cluster.create(json!({"metadata": {"name": "holder"}})).await;
        Self { cluster, client, holder }
    }

    pub async fn create<K: Namespaced>(&self, mut object: Value) -> Value {
        object["metadata"] = json!({"name": "it", "labels": {"app": ""}});
        json!(self.cluster.create::<K>(object).await)
    }

    pub fn terms(&self) -> Terms {
        Terms::new(&self.holder, &(), selector("app")).unwrap()
    }

    pub async fn send<K: Namespaced>(
        &self,
        terms: &Terms,
        trim: fn(&mut K),
    ) -> Result<(), Failures> {
        let mut cached = self.cluster.api::<K>().get("it").await.unwrap();
        trim(&mut cached);
        runtime::loan(&Api::all(self.client.clone()), terms.plan([&Arc::new(cached)])).await
    }

    async fn borrow<K: Namespaced>(&self, path: &str, value: Value) -> Result<(), Failures> {
        self.send::<K>(&self.terms().set(path.split('.'), value).unwrap(), |_| {}).await
    }

    pub fn closing(&self) -> Terms {
        Terms::new(&self.holder.clone().terminating(), &(), None).unwrap()
    }

    async fn give_back<K: Namespaced>(&self) -> Value {
        self.send::<K>(&self.closing(), |_| {}).await.unwrap();
        let object = self.get::<K>().await;
        assert_eq!(object["metadata"]["labels"], json!({"app": ""}));
        object
    }

    pub async fn get<K: Namespaced>(&self) -> Value {
        json!(self.cluster.api::<K>().get("it").await.unwrap())
    }

    pub async fn edit<K: Namespaced>(&self, operation: Value) {
        let patch = Patch::<()>::Json(parse(json!([operation])));
        self.cluster.api::<K>().patch("it", &Default::default(), &patch).await.unwrap();
    }
}

pub(super) trait Namespaced: Object<Scope = NamespaceResourceScope> {}
impl<K: Object<Scope = NamespaceResourceScope>> Namespaced for K {}

fn refusal(result: Result<(), Failures>) -> ErrorKind {
    match &result.unwrap_err()[..] {
        [Failure::Loan(error)] => error.kind.clone(),
        other => panic!("{other:?}"),
    }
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
        let terms = lender.terms().set_if(["spec", "replicas"], 1, |it| it.as_i64() > Some(1));
        lender.send::<Deployment>(&terms.unwrap(), |_| {}).await.unwrap();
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

    // Sent by the program itself, the pure plan's patch fails.
    let (api, terms) =
        (lender.cluster.api::<Narrow>(), lender.terms().set(["spec", "backup"], Value::Null));
    let step = terms.unwrap().plan([&Arc::new(api.get("it").await.unwrap())]).borrow.remove(0);
    assert!(api.patch("it", &Default::default(), &Patch::<()>::Json(step.patch)).await.is_err());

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
async fn a_cache_without_annotations_loses_none_and_a_pure_patch_works_on_a_whole_object() {
    let lender = Lender::new("trimmed").await;
    lender.create::<ConfigMap>(json!({})).await;
    let (api, terms) =
        (lender.cluster.api::<ConfigMap>(), lender.terms().set(["data", "k"], "v").unwrap());
    for terms in [&terms, &lender.closing()] {
        let mut plan = terms.plan([&Arc::new(api.get("it").await.unwrap())]);
        let patch = Patch::<()>::Json(plan.borrow.pop().or(plan.give_back.pop()).unwrap().patch);
        api.patch("it", &Default::default(), &patch).await.unwrap();
    }

    lender
        .edit::<ConfigMap>(
            json!({"op": "add", "path": "/metadata/annotations", "value": {"a": "b"}}),
        )
        .await;
    let trim = |map: &mut ConfigMap| map.metadata.annotations = None;
    for (terms, data) in [(&terms, json!({"k": "v"})), (&lender.closing(), Value::Null)] {
        lender.send(terms, trim).await.unwrap();
        let map = lender.get::<ConfigMap>().await;
        assert_eq!([&map["metadata"]["annotations"]["a"], &map["data"]], [&json!("b"), &data]);
    }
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
    let message = lender.send::<Service>(&lender.closing(), |_| {}).await.unwrap_err().to_string();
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
    let pod = |path: &str| {
        format!("spec.template.spec.{path}").split('.').map(str::to_owned).collect::<Vec<_>>()
    };
    let terms = lender.terms().set(pod("nodeSelector.a"), Value::Null).unwrap();
    lender
        .send::<Deployment>(&terms.set(pod("containers.0.image"), "paused").unwrap(), |_| {})
        .await
        .unwrap();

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
