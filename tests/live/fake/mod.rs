//! The strict fake cluster and a real server get the same requests, and must give the same answers.

mod random;
mod refusals;
mod scenarios;

use std::collections::BTreeMap;

use axum::http::Request;
use kube::{Client, CustomResource};
use podindex::runtime::FakeCluster;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::harness::cluster::Cluster;

#[derive(Clone, Debug, CustomResource, Deserialize, schemars::JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Widget", namespaced, status = "Shape")]
pub struct WidgetSpec {
    #[serde(flatten)]
    shape: Shape,
}

#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema, Serialize)]
pub struct Shape {
    a: Option<String>,
    b: Option<String>,
    list: Option<Vec<String>>,
    map: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Kind {
    api_version: &'static str,
    name: &'static str,
}

const MAP: Kind = Kind { api_version: "v1", name: "ConfigMap" };
const POD: Kind = Kind { api_version: "v1", name: "Pod" };
const WIDGET: Kind = Kind { api_version: "example.com/v1", name: "Widget" };
const BUDGET: Kind = Kind { api_version: "policy/v1", name: "PodDisruptionBudget" };

const JSON: &str = "application/json";
const MERGE: &str = "application/merge-patch+json";
const STRATEGIC: &str = "application/strategic-merge-patch+json";
const JSON_PATCH: &str = "application/json-patch+json";
const APPLY: &str = "application/apply-patch+yaml";

impl Kind {
    fn object(self, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = json!(self.api_version);
        fields["kind"] = json!(self.name);
        fields["metadata"]["name"] = json!(name);
        fields
    }
}

/// One of the two, in the same namespace.
#[derive(Clone)]
struct Side {
    client: Client,
    namespace: String,
}

impl Side {
    /// `rest` is what follows the collection in the URL.
    async fn send(
        &self,
        method: &str,
        kind: Kind,
        rest: &str,
        content_type: &str,
        body: &Value,
    ) -> (u16, Value) {
        let root = if kind.api_version == "v1" { "api" } else { "apis" };
        let plural = format!("{}s", kind.name.to_lowercase());
        let url =
            format!("/{root}/{}/namespaces/{}/{plural}{rest}", kind.api_version, self.namespace);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(url).header("content-type", content_type);
        let reply = self.client.send(request.body(body.into()).unwrap()).await.unwrap();
        let code = reply.status().as_u16();
        let body = reply.into_body().collect_bytes().await.unwrap();
        let values: Vec<Value> =
            serde_json::Deserializer::from_slice(&body).into_iter().map(Result::unwrap).collect();
        (code, if rest.contains("watch=true") { json!(values) } else { values[0].clone() })
    }

    async fn get(&self, kind: Kind, rest: &str) -> Value {
        self.send("GET", kind, rest, JSON, &Value::Null).await.1
    }

    async fn summaries(&self, kind: Kind, query: &str) -> Vec<Value> {
        let list = self.get(kind, query).await;
        let items = list["items"].as_array().unwrap().iter();
        items
            .filter(|it| it["metadata"]["name"] != "kube-root-ca.crt")
            .map(|it| summary(kind, it))
            .collect()
    }

    /// Puts this side's own values in place of `<uid of NAME>` and `<version of NAME>`, which name
    /// ConfigMaps unless they name the object that the request is for.
    async fn fill_in(&self, kind: Kind, body: &Value) -> Value {
        let mut text = body.to_string();
        while let Some((_, rest)) = text.split_once('<') {
            let place = rest.split_once('>').unwrap().0.to_owned();
            let (field, name) = place.split_once(" of ").unwrap();
            let kind = if name.starts_with("owner") { MAP } else { kind };
            let field = if field == "uid" { "uid" } else { "resourceVersion" };
            let object = self.get(kind, &format!("/{name}")).await;
            text = text
                .replace(&format!("<{place}>"), object["metadata"][field].as_str().unwrap_or("1"));
        }
        serde_json::from_str(&text).unwrap()
    }
}

/// What must agree. The real server also fills in a pod's defaults.
fn summary(kind: Kind, object: &Value) -> Value {
    if object["kind"] == "Status" {
        return json!({"status": object["status"], "reason": object["reason"].as_str().unwrap_or_default()});
    }
    let meta = &object["metadata"];
    let sorted = |list: &Value, show: &dyn Fn(&Value) -> String| {
        let mut items = Vec::from_iter(list.as_array().into_iter().flatten().map(show));
        items.sort();
        items
    };
    let manager = |it: &Value| {
        json!([it["manager"], it["operation"], it["subresource"], it["fieldsV1"]]).to_string()
    };
    let container = |it: &Value| json!([it["name"], it["image"]]).to_string();
    let contents = match kind {
        POD => {
            json!([sorted(&object["spec"]["containers"], &container), object["status"]["phase"]])
        }
        _ => json!([
            object["data"],
            object["spec"],
            object["status"],
            sorted(&meta["managedFields"], &manager)
        ]),
    };
    let references = sorted(&meta["ownerReferences"], &|it| it["name"].to_string());
    let mut text = json!({
        "name": meta["name"],
        "labels": meta["labels"],
        "annotations": meta["annotations"],
        "finalizers": sorted(&meta["finalizers"], &Value::to_string),
        "owners": references,
        "generation": meta["generation"],
        "terminating": [!meta["deletionTimestamp"].is_null(), meta["deletionGracePeriodSeconds"]],
        "contents": contents,
    });
    // Its entries are keyed by UID.
    if meta["managedFields"].to_string().contains("f:ownerReferences") {
        text["contents"][3] = Value::Null;
    }
    text
}

struct Both {
    real: Side,
    fake: Side,
    sent: Vec<String>,
}

impl Both {
    async fn new() -> Self {
        let cluster = Cluster::new("fake").await;
        cluster.install::<Widget>().await;
        let real = Side { client: cluster.client, namespace: cluster.namespace };
        let fake = Side { client: FakeCluster::strict().client(), ..real.clone() };
        Self { real, fake, sent: Vec::new() }
    }

    /// Returns the status code that both gave.
    async fn send(
        &mut self,
        method: &str,
        kind: Kind,
        rest: &str,
        content_type: &str,
        body: Value,
    ) -> u16 {
        self.sent.push(format!("{method} {}{rest} {content_type} {body}", kind.name));
        let mut answers = Vec::new();
        for side in [&self.real, &self.fake] {
            let (code, object) =
                side.send(method, kind, rest, content_type, &side.fill_in(kind, &body).await).await;
            // What a delete returns varies with the kind and the version of Kubernetes.
            let is_compared = method != "DELETE" || code >= 400;
            answers.push((
                code,
                is_compared.then(|| summary(kind, &object).to_string().replace(['\\', '"'], "")),
            ));
            self.sent.push(format!("    {code} {}", object["message"]));
        }
        assert_eq!(answers[0], answers[1], "real, then fake, after:\n{}", self.recent());
        answers[0].0
    }

    async fn create(&mut self, kind: Kind, name: &str, fields: Value) -> u16 {
        self.send("POST", kind, "?fieldManager=creator", JSON, kind.object(name, fields)).await
    }

    /// `query` starts with the manager.
    async fn apply(&mut self, kind: Kind, name: &str, query: &str, fields: Value) -> u16 {
        let rest = format!("/{name}?fieldManager={query}");
        self.send("PATCH", kind, &rest, APPLY, kind.object(name, fields)).await
    }

    async fn merge(&mut self, kind: Kind, path: &str, patch: Value) -> u16 {
        self.send("PATCH", kind, &format!("/{path}?fieldManager=editor"), MERGE, patch).await
    }

    async fn delete(&mut self, kind: Kind, name: &str, options: Value) -> u16 {
        self.send("DELETE", kind, &format!("/{name}"), JSON, options).await
    }

    /// Waits for the real garbage collector to get as far as the fake one. Returns the names.
    async fn agree(&self, kind: Kind, query: &str) -> Vec<String> {
        let fake = self.fake.summaries(kind, query).await;
        for _ in 0..600 {
            if self.real.summaries(kind, query).await == fake {
                break;
            }
            tokio::time::sleep(std::time::Duration::from_millis(50)).await;
        }
        assert_eq!(
            self.real.summaries(kind, query).await,
            fake,
            "real, then fake, after:\n{}",
            self.recent()
        );
        fake.iter().map(|it| it["name"].as_str().unwrap().to_owned()).collect()
    }

    fn recent(&self) -> String {
        self.sent[self.sent.len().saturating_sub(12)..].join("\n")
    }
}
