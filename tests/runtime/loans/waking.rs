//! Which holders a change to a borrowed object wakes.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, ResourceExt};
use podindex::{
    loan::{RECORD_KEY, Terms},
    runtime::{Loans, Triggers, Watch, Wiring},
};
use serde_json::json;

use super::lender::{FINALIZER, deployment};
use crate::{harness::server::*, support::*};

/// Of the holders `db`, `other` and `web`, each selects the Deployments with its name as their `app`.
/// The one Deployment is controlled by `other`, which is no reason to wake it.
async fn start(server: &Server) -> (Loans<ConfigMap, Deployment>, Triggers<ConfigMap>) {
    for name in ["db", "other", "web"] {
        server.cluster.add(object::<ConfigMap>(&format!("a/{name}"))).unwrap();
    }
    // With the usual UID, the holder `web` would take it for itself.
    let web = deployment(3).with_uid("deployment");
    server.cluster.add(web.controlled_by(&object::<ConfigMap>("a/other"))).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let loans = wiring.loans(Watch::new(server.client()), FINALIZER, |holder| {
        let selector = selector(&format!("app={}", holder.name_any()));
        Ok(Terms::new(holder, &(), selector)?.set(["spec", "replicas"], 0)?)
    });
    let (_, mut triggers) = wiring.start();
    woken(&mut triggers).await;
    (loans, triggers)
}

async fn each_woken(triggers: &mut Triggers<ConfigMap>) -> Vec<String> {
    let mut names = woken(triggers).await;
    names.sort();
    names.dedup();
    names
}

#[tokio::test(start_paused = true)]
async fn a_return_wakes_the_holder_and_the_next_borrower() {
    let server = Server::new();
    let (loans, mut triggers) = start(&server).await;
    let holders = Api::<ConfigMap>::namespaced(server.cluster.client(), "a");
    let held = async || loans.sync(&holders.get("web").await.unwrap()).await.unwrap().unwrap().held;
    assert_eq!(held().await.len(), 1);
    server.edit::<Deployment>("web", json!({"metadata": {"labels": {"app": "db"}}})).await;
    woken(&mut triggers).await;

    assert_eq!(held().await, []);
    assert_eq!(each_woken(&mut triggers).await, ["db", "web"]);
}

#[tokio::test(start_paused = true)]
async fn damaging_or_removing_a_record_wakes_whoever_it_could_belong_to() {
    let server = Server::new();
    let (_loans, mut triggers) = start(&server).await;
    let record = |text| json!({"metadata": {"annotations": {RECORD_KEY: text}}});

    server.edit::<Deployment>("web", record(Some(r#"{"uid":"uid-a/db"#))).await;
    assert_eq!(each_woken(&mut triggers).await, ["db", "other", "web"]);
    server.edit::<Deployment>("web", json!({"status": {"replicas": 1}})).await;
    assert_eq!(each_woken(&mut triggers).await, NONE);
    server.edit::<Deployment>("web", record(None)).await;
    assert_eq!(each_woken(&mut triggers).await, ["db", "other", "web"]);
}
