//! Which objects a holder borrows, and when it gives them back.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{ResourceExt, api::Patch, core::PartialObjectMeta};
use podindex::{
    ObjectName,
    loan::{self, Terms},
    runtime::{Error, Watch, Wiring},
};
use serde_json::json;

use super::lender::*;
use crate::{harness::server::Server, support::*};

fn web_name() -> ObjectName {
    ObjectName::of(&deployment(0))
}

#[tokio::test]
async fn a_loan_overrides_and_restores_without_touching_owners() {
    let operator = object::<ConfigMap>("a/operator");
    let lender = Lender::of(&deployment(3));
    lender.cluster.add(operator.clone()).unwrap();
    let original = deployment(3).controlled_by(&operator);
    lender.edit(json!({"metadata": {"ownerReferences": original.owner_references()}})).await;

    assert_eq!(lender.borrow(scale_to(0)).await.unwrap().held, [web_name()]);
    let borrowed = lender.get().await;
    assert_eq!(borrowed.data["spec"]["replicas"], 0);
    assert_eq!(borrowed.owner_references(), original.owner_references());
    assert_eq!(loan::holder(&borrowed), Ok(Some(owner(&window()))));

    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(original));
    assert_eq!(lender.copies(), []);
}

#[tokio::test(start_paused = true)]
async fn a_loan_needs_only_cached_metadata_and_a_settled_reconcile_sends_nothing() {
    let server = Server::new();
    let holder = || server.cluster.list::<ConfigMap>().unwrap().remove(0);
    let stored = || server.cluster.list::<Deployment>().unwrap().remove(0);
    server.cluster.add(deployment(3)).unwrap();
    server.cluster.add(window()).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let metadata = Watch::<PartialObjectMeta<Deployment>>::new(server.client());
    let loans = wiring.loans(metadata, FINALIZER, |holder| {
        Ok(Terms::match_everything(holder, &())?.set(["spec", "replicas"], 0)?)
    });
    server.cluster.start(wiring);

    loans.sync(&holder()).await.unwrap();
    assert_eq!(stored().spec, deployment(0).spec);

    server.methods();
    assert_eq!(loans.sync(&holder()).await.unwrap().unwrap().held, [web_name()]);
    assert_eq!(server.methods(), NONE);

    let holders = kube::Api::<ConfigMap>::namespaced(server.client(), "a");
    holders.delete("window", &Default::default()).await.unwrap();
    loans.sync(&holder()).await.unwrap();
    assert_eq!(content(stored()), content(deployment(3)));
}

#[tokio::test]
async fn a_second_borrower_is_told_who_holds_it_and_gets_it_afterwards() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    let borrowed = lender.get().await;
    for name in ["impatient", "patient"] {
        lender.cluster.add(object::<ConfigMap>(&format!("a/{name}"))).unwrap();
        let holdings = lender.sync(name).await.unwrap();
        assert_eq!((holdings.held, holdings.taken), (vec![], vec![(web_name(), owner(&window()))]));
    }
    lender.close("impatient").await.unwrap();
    assert_eq!(lender.get().await, borrowed);

    lender.give_back().await.unwrap();
    assert_eq!(lender.sync("patient").await.unwrap().held, [web_name()]);
    lender.close("patient").await.unwrap();
    assert_eq!(lender.content().await, content(deployment(3)));
}

#[tokio::test]
async fn a_successor_with_the_holders_name_does_not_get_its_loans() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    let released = Patch::Merge(json!({"metadata": {"finalizers": null}}));
    lender.holders().patch("window", &Default::default(), &released).await.unwrap();
    lender.holders().delete("window", &Default::default()).await.unwrap();

    lender.cluster.add(window().with_uid("successor")).unwrap();
    assert_eq!(lender.sync("window").await.unwrap().taken, [(web_name(), owner(&window()))]);
}

#[tokio::test]
async fn an_object_that_stops_matching_is_given_back() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    lender.edit(json!({"metadata": {"labels": {"app": "db"}}})).await;
    assert_eq!(lender.sync("window").await.unwrap().held, []);
    assert_eq!(lender.content().await, content(deployment(3).with_label("app", "db")));
}

#[tokio::test]
async fn terminating_and_foreign_objects_are_not_borrowed() {
    let mut terminating = deployment(3).terminating();
    terminating.finalizers_mut().push("example.com/other".into());
    let mut elsewhere = deployment(3);
    elsewhere.metadata.namespace = Some("b".into());
    for object in [terminating, elsewhere] {
        let lender = Lender::of(&object);
        assert_eq!(lender.borrow(scale_to(0)).await.unwrap().held, []);
        assert_eq!(content(&lender.cluster.list::<Deployment>().unwrap()[0]), content(object));
    }
}

#[tokio::test]
async fn a_holder_does_not_borrow_itself() {
    let lender = Lender::of(&web::<ConfigMap>(json!({})));
    lender.cluster.add(window().with_label("app", "web")).unwrap();
    assert_eq!(lender.borrow(setting("data.mode", "paused")).await.unwrap().held, [web_name()]);
}

#[tokio::test]
async fn invalid_terms_change_nothing_and_do_not_keep_a_holder_from_closing() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    let typo = Patch::Merge(json!({"metadata": {"annotations": {"selector": "app,"}}}));
    lender.holders().patch("window", &Default::default(), &typo).await.unwrap();
    assert!(matches!(lender.sync("window").await, Err(Error::Selector(_))));
    assert_eq!(lender.spec().await["replicas"], 0);
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await["replicas"], 3);
}
