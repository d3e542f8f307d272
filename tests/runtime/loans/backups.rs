//! Objects that come back from a backup made during a loan, and so with another UID.

use k8s_openapi::api::apps::v1::Deployment;
use kube::{
    ResourceExt,
    api::{ApiResource, DynamicObject},
};
use podindex::{
    loan::{self, ErrorKind},
    runtime::Error,
};
use serde_json::json;

use super::lender::*;
use crate::support::*;

/// A new cluster with only the object, which had three replicas before its loan.
async fn restored(edit: impl FnOnce(&mut DynamicObject)) -> Lender {
    let old = Lender::of(&deployment(3));
    old.borrow(scale_to(0)).await.unwrap();
    let mut backup = old.get().await;
    edit(&mut backup);
    let new = Lender::empty(ApiResource::erase::<Deployment>(&()), |_| {});
    new.create(&backup).await;
    new
}

#[tokio::test]
async fn the_loan_goes_on_under_the_restored_holder_with_the_old_originals() {
    let lender = restored(|_| {}).await;
    let holder = lender.cluster.add(window().with_uid("restored")).unwrap();
    assert!(matches!(refusal(lender.borrow(scale_to(0)).await), ErrorKind::CopiedRecord(_)));

    let before = lender.get().await;
    lender.loans.accept(&before).await.unwrap();
    let after = lender.get().await;
    assert_eq!(loan::holder(&after).unwrap(), Some(owner(&holder)));
    assert_eq!((&after.data["spec"]["replicas"], lender.copies().len()), (&json!(0), 1));

    lender.loans.accept(&before).await.unwrap();
    assert_eq!(lender.get().await, after, "a second call changes nothing");
    assert_eq!(lender.sync("window").await.unwrap().held.len(), 1);
    lender.give_back().await.unwrap();
    assert_eq!((lender.spec().await["replicas"].take(), lender.copies().len()), (json!(3), 0));
}

#[tokio::test]
async fn a_holder_that_was_never_reconciled_gets_its_finalizer_first() {
    let lender = restored(|_| {}).await;
    lender.cluster.add(window().with_uid("restored")).unwrap();
    lender.loans.accept(&lender.get().await).await.unwrap();
    assert_eq!(lender.holders().get("window").await.unwrap().finalizers(), [FINALIZER]);
}

#[tokio::test]
async fn a_holder_that_changes_while_it_gets_its_finalizer_gives_a_conflict() {
    let lender = restored(|_| {}).await;
    lender.cluster.add(window().with_uid("restored")).unwrap();
    let object = lender.get().await;
    let keep_changing = async {
        for count in 0..1000 {
            let patch = kube::api::Patch::Merge(json!({"data": {"count": count.to_string()}}));
            lender.holders().patch("window", &Default::default(), &patch).await.unwrap();
        }
    };
    let (accepted, ()) = tokio::join!(lender.loans.accept(&object), keep_changing);
    assert_eq!(accepted.unwrap_err().status().map(|status| status.code), Some(409));
    lender.loans.accept(&object).await.unwrap();
}

#[tokio::test]
async fn the_originals_come_back_if_no_holder_of_that_name_wants_the_object() {
    for holder in [None, Some(window().with_uid("new").with_annotation("selector", "app=db"))] {
        let lender = restored(|_| {}).await;
        if let Some(holder) = holder {
            lender.cluster.add(holder).unwrap();
        }
        lender.loans.accept(&lender.get().await).await.unwrap();
        let object = lender.get().await;
        assert_eq!(object.data["spec"]["replicas"], 3);
        assert_eq!((object.labels().len(), object.annotations().len()), (1, 0));
    }
}

#[tokio::test]
async fn another_controllers_record_and_another_objects_are_left_alone() {
    let lender = restored(|backup| {
        let record = backup.annotations_mut().get_mut(loan::RECORD_KEY).unwrap();
        *record = record.replace("ConfigMap", "Secret");
    })
    .await;
    let before = lender.get().await;
    assert!(matches!(lender.loans.accept(&before).await, Err(Error::NotWatched { .. })));
    assert_eq!(lender.get().await, before);

    let lender = restored(|_| {}).await;
    let before = lender.get().await;
    lender.loans.accept(&before.clone().with_uid("predecessor")).await.unwrap();
    assert_eq!(lender.get().await, before);
}
