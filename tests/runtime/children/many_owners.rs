//! What one owner costs does not depend on how many others there are.

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Pod},
};
use kube::api::Patch;
use podindex::{
    loan::Terms,
    runtime::{Watch, Wiring},
};
use serde_json::{Value, json};

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn letting_go_finds_a_child_that_a_lagging_watch_has_not_shown() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<Pod>(fixture.watch());
    let _running = fixture.start().await;
    fixture.server.cluster.add(pod("a/p")).unwrap();
    pass(1).await;
    *fixture.server.lag.lock() = std::time::Duration::from_secs(100);
    let owners = json!(pod("a/p").controlled_by(&fixture.pool).metadata.owner_references);
    fixture.server.edit::<Pod>("p", json!({"metadata": {"ownerReferences": owners}})).await;
    pods.let_go(&fixture.pool).await.unwrap();
    assert_eq!(fixture.server.cluster.list::<Pod>().unwrap()[0].metadata.owner_references, None);
}

#[tokio::test(start_paused = true)]
async fn a_strangers_deep_object_fails_no_list() {
    let fixture = Fixture::new();
    let deep = (0..130).fold(json!(1), |inner, _| json!([inner]));
    let page = json!({"metadata": {"resourceVersion": "1"}, "items": [{"metadata": {"name": "deep"}, "spec": deep}]});
    let scripted = crate::harness::scripted::Server::replying([(200, page)]);
    let mut wiring = Wiring::new("test", fixture.watch());
    let listed = wiring.claims(Watch::<ConfigMap>::new(scripted.client()), |it| {
        Ok(podindex::claim::Rules::named(it, &())?)
    });
    listed.let_go(&fixture.pool).await.unwrap();
    assert_eq!(scripted.lines().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn ending_a_loan_lists_no_other_holders_objects_and_needs_its_original_to_be_seen_back() {
    let mut fixture = Fixture::new();
    fixture
        .server
        .cluster
        .add::<Deployment>(parse(
            json!({"metadata": {"namespace": "a", "name": "d"}, "spec": {"replicas": 3}}),
        ))
        .unwrap();
    let watch = fixture.watch::<Deployment>();
    let loans = fixture.wiring().loans(watch, "example.com/loan", |it| {
        Ok(Terms::match_everything(it, &())?.set(["spec", "replicas"], 0)?)
    });
    let _running = fixture.start().await;
    loans.sync(&fixture.pool).await.unwrap();
    fixture.server.delete_pool(Default::default()).await;
    pass(1).await;

    *fixture.server.admission.lock() = |_, body| {
        if let Value::Array(operations) = body {
            operations.push(json!({"op": "add", "path": "/spec/replicas", "value": 0}));
        }
        None
    };
    let error = loans.sync(&fixture.latest_pool()).await.unwrap_err();
    assert!(error.to_string().contains("keeps the original from coming back"), "{error}");
    *fixture.server.admission.lock() = |_, _| None;
    loans.sync(&fixture.latest_pool()).await.unwrap();
    assert_eq!(
        json!(fixture.server.cluster.list::<Deployment>().unwrap())[0]["spec"]["replicas"],
        3
    );
    assert_eq!(fixture.server.count("deployments?&labelSelector"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_is_asked_about_even_if_no_sync_comes() {
    let mut fixture = Fixture::new();
    let pools = fixture.wiring().owners();
    let _running = fixture.start().await;
    let patch = |n: usize| Patch::Merge(json!({"spec": {"replicas": n}}));
    *fixture.server.network.lock() = |_| Fate::StoredAndAnswered(502);
    pools.patch(&fixture.pool, &patch(1)).await.unwrap_err();
    *fixture.server.network.lock() = |_| Fate::Served;
    for n in 0..100 {
        pools.patch(&fixture.pool, &patch(n)).await.unwrap();
    }
    pass(5).await;
    assert_eq!(fixture.server.count("GET"), 1);
}
