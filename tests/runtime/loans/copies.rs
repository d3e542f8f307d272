//! The holder's copy of each record.

use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Node};
use kube::{Api, ResourceExt};
use podindex::{
    loan::{MARK_KEY, RECORD_KEY, Terms},
    runtime::{FakeCluster, Watch, Wiring},
};
use serde_json::json;

use super::lender::*;
use crate::support::*;

#[tokio::test]
async fn the_record_the_mark_and_the_copy_each_restore_the_others() {
    let damage = [
        Some(json!({"annotations": null})),
        Some(json!({"annotations": {RECORD_KEY: "{"}})),
        Some(json!({"labels": {MARK_KEY: null}})),
        None,
    ];
    for metadata in damage {
        let lender = Lender::of(&deployment(3));
        lender.borrow(scale_to(0)).await.unwrap();
        match metadata {
            Some(metadata) => lender.edit(json!({"metadata": metadata})).await,
            None => lender.delete_copies().await,
        }
        assert_eq!(lender.sync("window").await.unwrap().held.len(), 1);
        assert_eq!(lender.copies().len(), 1);

        lender.edit(json!({"metadata": {"annotations": null}})).await;
        lender.give_back().await.unwrap();
        assert_eq!((lender.content().await, lender.copies()), (content(deployment(3)), vec![]));
    }
}

#[tokio::test]
async fn with_the_record_and_the_copy_both_gone_the_holder_stays_until_a_person_acts() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    lender.delete_copies().await;
    lender.edit(json!({"metadata": {"annotations": null}})).await;

    for error in [lender.sync("window").await.unwrap_err(), lender.give_back().await.unwrap_err()] {
        assert!(error.to_string().starts_with("a/web: it is on loan") && !error.is_transient());
    }
    lender.edit(json!({"metadata": {"labels": {MARK_KEY: null}}})).await;
    lender.give_back().await.unwrap();
}

#[tokio::test]
async fn the_copy_for_a_cluster_scoped_object_goes_into_the_clients_namespace() {
    let cluster = FakeCluster::strict();
    let client = cluster.client();
    let home = kube::Client::new(
        tower::service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await }
        }),
        "home",
    );
    let worker = cluster.add(object::<Node>("worker")).unwrap();
    let holder = cluster.add(object::<Node>("holder")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<Node>::new(home.clone()));
    let loans = wiring.loans(Watch::<Node>::new(home), FINALIZER, |holder| {
        Ok(Terms::match_everything(holder, &())?.set(["spec", "unschedulable"], true)?)
    });
    cluster.start(wiring);

    assert_eq!(loans.sync(&holder).await.unwrap().unwrap().held[0].name(), "worker");
    assert_eq!(cluster.list::<ControllerRevision>().unwrap()[0].namespace().unwrap(), "home");

    let nodes = Api::<Node>::all(cluster.client());
    nodes.delete("holder", &Default::default()).await.unwrap();
    loans.sync(&nodes.get("holder").await.unwrap()).await.unwrap();
    assert_eq!(content(nodes.get("worker").await.unwrap()), content(worker));
}
