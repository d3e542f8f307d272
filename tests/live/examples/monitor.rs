//! The readiness probe of `examples/monitor`.

use axum::{Router, body::Body, http::Request};
use k8s_openapi::api::core::v1::Pod;
use podindex::runtime::GraphWatch;
use serde_json::json;
use tower::ServiceExt;

use crate::{
    harness::{cluster::*, faults::*},
    monitor_example,
};

async fn get(router: &Router, path: &str) -> (u16, String) {
    let request = Request::get(path).body(Body::empty()).unwrap();
    let (head, body) = router.clone().oneshot(request).await.unwrap().into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
    (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn readiness_follows_the_connection_even_when_nothing_happens() {
    let cluster = Cluster::new("monitor").await;
    cluster.create_pod(json!({"name": "p"})).await;
    let rules = documented_rules(include_str!("../../../examples/monitor/main.rs"));
    let (line, client) = Line::to(&cluster.config_with(rules).await).await;
    let pods = cluster.watch::<Pod>(&client).spawn();
    let graph = GraphWatch::new(client).namespaces([&cluster.namespace]).spawn();
    let index = podindex::Index::clone(&pods);
    let router = monitor_example::router(move || {
        vec![("pods".to_owned(), index.health()), ("owners".to_owned(), graph.health())]
    });
    let in_state = |state| {
        format!(r#"feed_state{{cache="pods",namespace="{}",state="{state}"}} 1"#, cluster.namespace)
    };
    let shows = async |text: &str| get(&router, "/metrics").await.1.contains(text);

    eventually(async || get(&router, "/readyz").await.0 == 200).await;
    assert!(shows(r#"podindex_objects{cache="pods"} 1"#).await && shows(&in_state("live")).await);

    line.cut();
    eventually(async || shows(&in_state("failing")).await).await;
    assert!(pods.is_ready() && get(&router, "/readyz").await.0 == 503);

    // No object changes and nothing is listed again, so only the reconnection tells.
    line.reconnect();
    eventually(async || get(&router, "/readyz").await.0 == 200).await;
    assert!(shows(r#"podindex_relists_total{cache="pods"} 1"#).await);

    drop(pods);
    eventually(async || shows(&in_state("ended")).await).await;
    assert_eq!(get(&router, "/readyz").await.0, 503);
}
