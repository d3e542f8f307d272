//! Records that others wipe, swap and copy.

use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{ResourceExt, api::DynamicObject};
use podindex::loan::{self, ErrorKind, RECORD_KEY};
use serde_json::json;

use super::lender::*;
use crate::support::*;

/// Gives the object the record of `revision`, or none, as `kubectl rollout undo` does.
async fn roll_back(lender: &Lender, revision: &DynamicObject) {
    let record = revision.annotations().get(RECORD_KEY);
    lender.edit(json!({"metadata": {"annotations": {RECORD_KEY: record}}})).await;
}

/// The window holds a Deployment that had 3 replicas. The revisions are from before and during an
/// earlier loan to the same window, when it had 7.
async fn in_second_loan() -> (Lender, [DynamicObject; 2]) {
    let lender = Lender::of(&deployment(7));
    let before = lender.get().await;
    lender.borrow(scale_to(0)).await.unwrap();
    let during = lender.get().await;
    lender.edit(json!({"metadata": {"labels": {"app": "db"}}})).await;
    lender.sync("window").await.unwrap();
    lender.edit(json!({"metadata": {"labels": {"app": "web"}}, "spec": {"replicas": 3}})).await;
    lender.sync("window").await.unwrap();
    (lender, [before, during])
}

#[tokio::test]
async fn a_wiped_or_swapped_record_is_replaced_from_the_copy() {
    for revision in 0..2 {
        let (lender, revisions) = in_second_loan().await;
        roll_back(&lender, &revisions[revision]).await;
        assert_eq!(loan::holder(&lender.get().await).unwrap_err().kind, ErrorKind::OriginalLost);

        lender.sync("window").await.unwrap();
        assert_eq!(loan::holder(&lender.get().await), Ok(Some(owner(&window()))));
        lender.give_back().await.unwrap();
        assert_eq!(lender.content().await, content(deployment(3)));
    }
}

#[tokio::test]
async fn a_wiped_record_without_a_copy_is_an_error_and_the_override_is_never_saved() {
    for revision in 0..2 {
        let (lender, revisions) = in_second_loan().await;
        lender.delete_copies().await;
        roll_back(&lender, &revisions[revision]).await;
        let before = lender.get().await;

        assert_eq!(refusal(lender.sync("window").await), ErrorKind::OriginalLost);
        assert_eq!(refusal(lender.give_back().await), ErrorKind::OriginalLost);
        lender.add_holder_with_finalizer(object::<ConfigMap>("a/other"));
        lender.close("other").await.unwrap();
        assert_eq!((lender.get().await, lender.copies()), (before, vec![]));
    }
}

#[tokio::test]
async fn the_mark_keeps_an_object_with_a_lost_record_under_its_holder() {
    let (lender, [without_record, _]) = in_second_loan().await;
    lender.delete_copies().await;
    roll_back(&lender, &without_record).await;
    lender.edit(json!({"metadata": {"labels": {"app": "db"}}})).await;
    assert_eq!(refusal(lender.sync("window").await), ErrorKind::OriginalLost);
}

#[tokio::test]
async fn a_record_that_comes_back_after_its_loan_does_nothing() {
    let lender = Lender::of(&deployment(3));
    lender.borrow(scale_to(0)).await.unwrap();
    let during = lender.get().await;
    lender.give_back().await.unwrap();
    lender.edit(json!({"spec": {"replicas": 0}})).await;
    roll_back(&lender, &during).await;
    assert_eq!(loan::holder(&lender.get().await), Ok(None));

    lender.add_holder_with_finalizer(window());
    lender.give_back().await.unwrap();
    assert_eq!(lender.spec().await["replicas"], 0);

    lender.borrow(scale_to(1)).await.unwrap();
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(deployment(0)));
}

#[tokio::test]
async fn a_record_from_a_backup_is_not_a_loan_and_does_not_hold_up_the_finalizer() {
    let earlier = Lender::of(&deployment(3));
    earlier.borrow(scale_to(0)).await.unwrap();
    let restored = parse::<Deployment>(earlier.content().await).with_uid("new");

    let lender = Lender::of(&restored);
    let copied = ErrorKind::CopiedRecord("uid-a/web".into());
    assert_eq!(refusal(lender.borrow(scale_to(0)).await), copied);
    lender.give_back().await.unwrap();
    assert_eq!(lender.content().await, content(restored));
}
