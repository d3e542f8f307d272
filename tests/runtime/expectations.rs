use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::core::Status;
use podindex::{Owner, claim::Rules, index::Change, runtime::Expectations};

use crate::support::*;

const TIMEOUT: Duration = Duration::from_secs(60);

fn start() -> (Expectations, Owner) {
    (Expectations::new(TIMEOUT), owner(&object::<ReplicaSet>("a/web")))
}

fn child(path: &str) -> Pod {
    pod(path).controlled_by(&object::<ReplicaSet>("a/web"))
}

fn added(path: &str) -> Change<Pod> {
    Change::Added(Arc::new(child(path)))
}

fn failure(code: u16) -> kube::Result<Pod> {
    Err(kube::Error::Api(Status::failure("", "").with_code(code).boxed()))
}

#[tokio::test(start_paused = true)]
async fn a_create_is_pending_until_that_very_pod_shows() {
    let (expectations, web) = start();
    assert_eq!(expectations.pending(&web), None);
    expectations.expect_create(&web).answered(&Ok(child("a/p")));

    expectations.observe(&added("a/someone-elses"));
    assert_eq!(expectations.pending(&web), Some(TIMEOUT));
    assert_eq!(expectations.pending(&owner(&object::<ReplicaSet>("a/db"))), None);
    expectations.observe(&added("a/p"));
    assert_eq!(expectations.pending(&web), None);
}

#[tokio::test(start_paused = true)]
async fn the_event_may_beat_the_reply() {
    let (expectations, web) = start();
    let create = expectations.expect_create(&web);
    expectations.observe(&added("a/p"));
    assert!(expectations.pending(&web).is_some());
    create.answered(&Ok(child("a/p")));
    assert_eq!(expectations.pending(&web), None);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_ends_the_wait_and_an_unknown_outcome_waits_for_the_timeout() {
    let (expectations, web) = start();
    expectations.expect_create(&web).answered(&failure(403));
    expectations.expect_delete(&web, &child("a/p")).answered(&failure(404));
    assert_eq!(expectations.pending(&web), None);

    expectations.expect_create(&web).answered(&failure(504));
    tokio::time::advance(TIMEOUT / 2).await;
    assert_eq!(expectations.pending(&web), Some(TIMEOUT / 2));
    tokio::time::advance(TIMEOUT / 2).await;
    assert_eq!(expectations.pending(&web), None);

    expectations.expect_create(&web).answered(&Ok(child("a/p")));
    expectations.observe(&added("a/p"));
    assert_eq!(expectations.pending(&web), None, "what timed out must not come back");
}

#[tokio::test(start_paused = true)]
async fn a_delete_is_seen_when_the_child_terminates_goes_or_leaves() {
    let old = || Arc::new(child("a/p"));
    let update = |new| Change::Updated { old: old(), new: Arc::new(new) };
    for ending in [update(child("a/p").terminating()), Change::Removed(old()), update(pod("a/p"))] {
        let (expectations, web) = start();
        expectations.expect_delete(&web, &child("a/p")).answered(&Ok(()));
        expectations.observe(&update(child("a/p").with_version(2)));
        assert!(expectations.pending(&web).is_some());
        expectations.observe(&ending);
        assert_eq!(expectations.pending(&web), None);
    }
}

#[tokio::test(start_paused = true)]
async fn a_reply_after_the_timeout_or_after_forgetting_leaves_a_newer_wait_alone() {
    for forgets in [false, true] {
        let (expectations, web) = start();
        let create = expectations.expect_create(&web);
        let delete = expectations.expect_delete(&web, &child("a/p"));
        if forgets {
            expectations.forget(&web);
        } else {
            tokio::time::advance(TIMEOUT).await;
        }
        assert_eq!(expectations.pending(&web), None);

        let newer = expectations.expect_create(&web);
        create.answered(&failure(403));
        assert!(expectations.pending(&web).is_some());
        expectations.expect_delete(&web, &child("a/p")).answered(&Ok(()));
        newer.answered(&failure(403));
        delete.answered(&failure(403));
        assert!(expectations.pending(&web).is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_awaited_of_a_terminating_child_or_after_an_unreachable_webhook() {
    let (expectations, web) = start();
    expectations.expect_delete(&web, &child("a/p").terminating()).answered(&Ok(()));
    let message = r#"Internal error occurred: failed calling webhook "x": connection refused"#;
    let status = Status::failure(message, "InternalError").with_code(500).boxed();
    expectations.expect_create(&web).answered::<Pod>(&Err(kube::Error::Api(status)));
    assert_eq!(expectations.pending(&web), None);
}

#[tokio::test(start_paused = true)]
async fn an_adoption_is_pending_until_it_shows_or_the_orphan_goes() {
    let orphan = || Arc::new(pod("a/p"));
    let plan =
        Rules::match_everything(&object::<ReplicaSet>("a/web"), &()).unwrap().plan([&orphan()]);
    let adopted = Change::Updated { old: orphan(), new: Arc::new(child("a/p")) };
    for ending in [adopted, Change::Removed(orphan())] {
        let (expectations, web) = start();
        expectations.expect_adoptions(&plan).answered(&Ok(vec![Arc::new(child("a/p"))]));
        expectations.observe(&Change::Updated { old: orphan(), new: orphan() });
        assert!(expectations.pending(&web).is_some());
        expectations.observe(&ending);
        assert_eq!(expectations.pending(&web), None);
    }
    let (expectations, web) = start();
    expectations.expect_adoptions(&plan).answered::<Pod>(&Ok(Vec::new()));
    assert_eq!(expectations.pending(&web), None);
}
