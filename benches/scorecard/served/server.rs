//! Lists pods in pages, and sends one burst of watch events when it is told to.

use std::{convert::Infallible, sync::Arc};

use axum::{Router, body::Body, http::Uri, routing::get};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::Notify};

use crate::common::workload::{PODS_PER_OWNER, hash, uid};

const PAGE: usize = 500;
pub const NAMESPACE: &str = "shop";
pub const CHANGED_VERSION: &str = "2000000";

pub struct Server {
    pub port: u16,
    /// The name of the pod in the last event.
    pub last_changed: String,
    go: Arc<Notify>,
}

/// The recorded pods' text, with places for what varies.
struct Templates(Vec<String>);

impl Templates {
    fn new() -> Self {
        let mut list: Value =
            serde_json::from_str(include_str!("../../../tests/cases/pods/served.json")).unwrap();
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
            pod.to_string()
        };
        Self(list["items"].as_array_mut().unwrap().iter_mut().map(template).collect())
    }

    fn pod(&self, number: usize, version: &str) -> String {
        let app = number / PODS_PER_OWNER;
        let places = [
            ("<name>", name(number)),
            ("<uid>", uid(2, number)),
            ("<version>", version.to_owned()),
            ("<app>", format!("service-{}", hash(app))),
            ("<owner>", uid(1, app)),
        ];
        let template = self.0[app % self.0.len()].clone();
        places.iter().fold(template, |text, (place, value)| text.replace(place, value))
    }

    fn page(&self, from: usize, pods: usize) -> String {
        let to = pods.min(from + PAGE);
        let items: Vec<_> = (from..to).map(|number| self.pod(number, "1000000")).collect();
        let metadata =
            json!({"resourceVersion": "1000000", "continue": (to < pods).then(|| to.to_string())});
        format!(
            r#"{{"apiVersion":"v1","kind":"PodList","metadata":{metadata},"items":[{}]}}"#,
            items.join(",")
        )
    }
}

fn name(number: usize) -> String {
    format!("service-{}-{number:05x}", hash(number / PODS_PER_OWNER))
}

impl Server {
    /// Each of the `events` changes another pod.
    pub async fn start(pods: usize, events: usize) -> Self {
        let (templates, go) = (Arc::new(Templates::new()), Arc::new(Notify::new()));
        let changed = |event: usize| event * 7919 % pods;
        let event = |it| {
            format!(
                "{{\"type\":\"MODIFIED\",\"object\":{}}}\n",
                templates.pod(changed(it), CHANGED_VERSION)
            )
        };
        let burst = axum::body::Bytes::from((0..events).map(event).collect::<String>());

        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, last_changed) =
            (listener.local_addr().unwrap().port(), name(changed(events - 1)));
        let server = Self { port, last_changed, go: Arc::clone(&go) };
        let answer = move |uri: Uri| async move {
            let parameter = |key| uri.query()?.split('&').find_map(|it| it.strip_prefix(key));
            if parameter("watch=").is_none() {
                let from = parameter("continue=").map_or(0, |it| it.parse().unwrap());
                return Body::from(templates.page(from, pods));
            }
            let burst = stream::once(async move {
                go.notified().await;
                Ok::<_, Infallible>(burst)
            });
            Body::from_stream(burst.chain(stream::pending()))
        };
        tokio::spawn(
            axum::serve(listener, Router::new().route("/api/v1/pods", get(answer))).into_future(),
        );
        server
    }

    pub fn send_events(&self) {
        self.go.notify_one();
    }
}
