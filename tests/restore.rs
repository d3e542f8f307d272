//! A restore of the control plane's etcd, which needs a plane of its own:
//!
//! ```sh
//! tests/tools/control-plane cargo test --all-features --test restore -- --ignored
//! ```

#[path = "live/harness/cluster.rs"]
#[expect(dead_code, reason = "the other live tests use the rest")]
mod cluster;
#[path = "live/harness/operator.rs"]
mod operator;
mod support;

use k8s_openapi::api::core::v1::ConfigMap;
use podindex::Scope;
use serde_json::json;
use tokio::process::Command;

use self::{cluster::*, operator::Operator, support::*};

async fn run(program: &str) {
    let output = Command::new(program).output().await.unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_cache_goes_back_with_etcd_and_an_undone_apply_is_made_again() {
    let cluster = Cluster::new("restore").await;
    let client = &cluster.client;
    // Shared, so that its index has the objects that are no children too.
    let watch = cluster.watch::<ConfigMap>(client).shared().watch();
    let operator = Operator::start(&cluster, client, watch).await;
    let apply = async |data| {
        let desired: ConfigMap = parse(json!({"metadata": {"name": "child"}, "data": data}));
        operator.sync().await.apply(&desired).await.unwrap();
    };
    apply(json!({"a": "1", "revoked": "1"})).await;
    run("plane-snapshot").await;
    for number in 0..50 {
        cluster.create::<ConfigMap>(json!({"metadata": {"name": format!("lost-{number}")}})).await;
    }
    apply(json!({"a": "1"})).await;
    apply(json!({"a": "1"})).await;

    run("plane-rewind").await;
    cluster.create::<ConfigMap>(json!({"metadata": {"name": "new"}})).await;
    let listed = names(cluster.snapshot::<ConfigMap>().await.list(Scope::All));
    assert!(listed.len() < 5);
    eventually(async || {
        names(operator.children.index().complete().unwrap().list(Scope::All)) == listed
    })
    .await;
    apply(json!({"a": "1"})).await;
    assert_eq!(
        json!(cluster.api::<ConfigMap>().get("child").await.unwrap().data),
        json!({"a": "1"})
    );
}
