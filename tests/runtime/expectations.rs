use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube::core::Status;
use podindex::{Owner, index::Change, runtime::Expectations};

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
