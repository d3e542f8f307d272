//! A loopback API server. It lists pods and their owners in pages, and sends one burst of watch events when it is told to.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc};

use axum::{Router, body::Body, http::Uri, routing::get};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify};

use super::workload::{hash, uid};

const PAGE: usize = 500;
pub const NAMESPACE: &str = "shop";
pub const CHANGED_VERSION: &str = "2000000";

pub struct Server {
    pub port: u16,
    /// The name of the pod in the last event.
    pub last_changed: String,
    go: Arc<Notify>,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub pods: usize,
    pub pods_per_owner: usize,
}

/// The recorded pods' text, with places for what varies.
struct Templates {
    texts: Vec<String>,
    owner_kinds: Vec<Value>,
    size: Size,
}

impl Templates {
    fn new(size: Size) -> Self {
        let mut list: Value =
            serde_json::from_str(include_str!("../../tests/cases/pods/served.json")).unwrap();
        let template = |pod: &mut Value| {
            let metadata = &mut pod["metadata"];
            (metadata["name"], metadata["uid"]) = (json!("<name>"), json!("<uid>"));
            (metadata["namespace"], metadata["resourceVersion"]) =
                (json!(NAMESPACE), json!("<version>"));
            let labels = metadata["labels"].as_object_mut().unwrap().values_mut();
            labels.take(2).for_each(|value| *value = json!("<app>"));
            if let Some(owner) = metadata.pointer_mut("/ownerReferences/0") {
                (owner["name"], owner["uid"]) = (json!("<app>"), json!("<owner>"));
            }
            metadata["annotations"]["network.example.com/podIP"] = json!("<ip>/32");
            if let Some(own) = metadata["labels"].get_mut("statefulset.kubernetes.io/pod-name") {
                *own = json!("<name>");
            }
            (pod["spec"]["nodeName"], pod["spec"]["hostNetwork"]) = (json!("<node>"), json!(false));
            let status = &mut pod["status"];
            (status["podIP"], status["podIPs"]) = (json!("<ip>"), json!([{"ip": "<ip>"}]));
            let mut text = pod.to_string();
            // Each container ID keeps its own end.
            for (start, prefix) in Vec::from_iter(pod.to_string().rmatch_indices("containerd://")) {
                let id = start + prefix.len();
                text.replace_range(id..id + 10, "<id>");
            }
            text
        };
        let pods = list["items"].as_array_mut().unwrap();
        let owner_kind = |pod: &Value| pod["metadata"]["ownerReferences"][0]["kind"].clone();
        let owner_kinds = pods.iter().map(owner_kind).collect();
        Self { texts: pods.iter_mut().map(template).collect(), owner_kinds, size }
    }

    fn pod(&self, number: usize, version: &str) -> String {
        let app = number / self.size.pods_per_owner;
        let places = [
            ("<name>", self.name(number)),
            ("<ip>", address(number).to_string()),
            ("<node>", format!("node-{:05}", number * 7 % (self.size.pods / 30))),
            ("<id>", hash(number)),
            ("<uid>", uid(2, number)),
            ("<version>", version.to_owned()),
            ("<app>", format!("service-{}", hash(app))),
            ("<owner>", uid(1, app)),
        ];
        let template = self.texts[app % self.texts.len()].clone();
        places.iter().fold(template, |text, (place, value)| text.replace(place, value))
    }

    fn owner(&self, app: usize, (api_version, kind): (&str, &str)) -> String {
        let workload = json!({
            "apiVersion": api_version, "kind": kind, "name": format!("service-{app}"),
            "uid": uid(3, app), "controller": true,
        });
        let metadata = json!({
            "namespace": NAMESPACE, "name": format!("service-{}", hash(app)), "uid": uid(1, app),
            "resourceVersion": "1000000", "ownerReferences": [workload],
        });
        json!({"metadata": metadata}).to_string()
    }

    fn page(&self, resource: &str, from: usize) -> String {
        let Size { pods, pods_per_owner } = self.size;
        let count = match resource {
            "pods" => pods,
            "jobs" | "replicasets" => pods.div_ceil(pods_per_owner),
            _ => 0,
        };
        let item =
            |number: usize| match (resource, self.owner_kinds[number % self.texts.len()].as_str()?)
            {
                ("pods", _) => Some(self.pod(number, "1000000")),
                ("replicasets", "ReplicaSet") => {
                    Some(self.owner(number, ("apps/v1", "Deployment")))
                }
                ("jobs", "Job") => Some(self.owner(number, ("batch/v1", "CronJob"))),
                _ => None,
            };
        let to = count.min(from + PAGE);
        let items = Vec::from_iter((from..to).filter_map(item)).join(",");
        let metadata =
            json!({"resourceVersion": "1000000", "continue": (to < count).then(|| to.to_string())});
        format!(r#"{{"metadata":{metadata},"items":[{items}]}}"#)
    }

    fn name(&self, number: usize) -> String {
        format!("service-{}-{number:05x}", hash(number / self.size.pods_per_owner))
    }
}

pub fn address(pod: usize) -> Ipv4Addr {
    Ipv4Addr::from(0x0a00_0000 + pod as u32)
}

impl Server {
    /// Each of the `events` changes another pod.
    pub async fn start(size: Size, events: usize) -> Self {
        let (templates, go) = (Arc::new(Templates::new(size)), Arc::new(Notify::new()));
        let changed = |event: usize| event * 7919 % size.pods;
        let event = |it| {
            format!(
                "{{\"type\":\"MODIFIED\",\"object\":{}}}\n",
                templates.pod(changed(it), CHANGED_VERSION)
            )
        };
        let burst = axum::body::Bytes::from((0..events).map(event).collect::<String>());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, last_changed) =
            (listener.local_addr().unwrap().port(), templates.name(changed(events - 1)));
        let server = Self { port, last_changed, go: Arc::clone(&go) };
        let answer = move |uri: Uri| async move {
            let parameter = |key| uri.query()?.split('&').find_map(|it| it.strip_prefix(key));
            let resource = uri.path().rsplit('/').next().unwrap();
            if parameter("watch=").is_none() {
                let from = parameter("continue=").map_or(0, |it| it.parse().unwrap());
                return Body::from(templates.page(resource, from));
            }
            if resource != "pods" {
                return Body::from_stream(stream::pending::<Result<String, Infallible>>());
            }
            let burst = stream::once(async move {
                go.notified().await;
                Ok::<_, Infallible>(burst)
            });
            Body::from_stream(burst.chain(stream::pending()))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(get(answer))).into_future());
        server
    }

    pub fn send_events(&self) {
        self.go.notify_one();
    }
}
