//! Whole controllers on a strict fake cluster, behind a server that refuses, lags or rewrites.

use std::time::Duration;

use axum::http::Method;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Node, Pod},
};
use kube::{
    ResourceExt,
    api::{DeleteParams, DynamicObject},
    core::{ApiResource, PartialObjectMeta},
    runtime::watcher::Config,
};
use podindex::{
    claim::Rules,
    loan::Terms,
    runtime::{ChildProblem, Error, Watch, Wiring},
};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    harness::server::*,
    replicas_example::{self, PodPool},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn after_a_refusal_the_error_policy_decides_and_the_error_is_one_line() {
    let server = Server::new();
    *server.admission.lock() = |_, _| Some((403, "exceeded quota:\n  pods=0"));
    server.add_pool(3);
    server.run_pools(replicas_example::rules);
    pass(1).await;
    server.requests.lock().clear();
    pass(55).await;
    assert_eq!(*server.requests.lock(), NONE);

    let error = server.errors.lock()[0].clone();
    assert!(
        error.starts_with("cannot create a/web-") && error.ends_with(": exceeded quota: pods=0"),
        "{error}"
    );
    *server.admission.lock() = |_, _| None;
    pass(10).await;
    assert_eq!(server.pods(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_child_with_no_path_is_not_sent_and_stalls_nothing() {
    let server = Server::new();
    let (parent, nodes, _running) = server.children(Watch::<Node>::new(server.client())).await;
    let error =
        nodes.sync(&parent).await.unwrap().unwrap().create(&Node::default()).await.unwrap_err();
    assert!(matches!(error, Error::NotAChild { problem: ChildProblem::WrongScope, .. }), "{error}");
    assert!(server.count("POST") == 0 && nodes.sync(&parent).await.unwrap().is_some());

    // The scope of a dynamic kind is known only to the server.
    let server = Server::new();
    *server.admission.lock() =
        |_, _| Some((404, "the server could not find the requested resource"));
    let watch = Watch::<DynamicObject>::new_with(server.client(), ApiResource::erase::<Node>(&()));
    let (parent, nodes, _running) = server.children(watch).await;
    nodes.sync(&parent).await.unwrap().unwrap().create(&Node::default()).await.unwrap_err();
    server.requests.lock().clear();
    assert!(nodes.sync(&parent).await.unwrap().is_some() && server.count("") == 0);
}

#[tokio::test(start_paused = true)]
async fn children_that_a_webhook_relabels_are_an_error_and_do_not_pile_up() {
    let server = Server::new();
    *server.admission.lock() = |method, pod| {
        if method == Method::POST {
            pod["metadata"]["labels"]["app"] = json!("other");
        }
        None
    };
    server.add_pool(3);
    server.run_pools(|pool| Ok(replicas_example::rules(pool)?.finalizer("example.com/ours")));
    pass(600).await;
    assert_eq!((server.pods(), server.count("POST") - server.count("dryRun")), (0, 1));
    assert!(server.count("POST") < 20 && server.errors.lock().len() > 5);
    assert!(
        server.errors.lock().iter().all(|it| it.ends_with("so that the owner would not count it"))
    );

    *server.admission.lock() = |_, _| None;
    pass(60).await;
    assert_eq!(server.pods(), 3);
}

#[tokio::test(start_paused = true)]
async fn creating_stops_once_the_owner_is_gone_or_terminating() {
    for finalizers in [json!(null), json!(["example.com/held"])] {
        let server = Server::new();
        server.add_pool(5000);
        server.edit::<PodPool>("web", json!({"metadata": {"finalizers": finalizers}})).await;
        server.run_pools(replicas_example::rules);
        while server.pods() < 22 {
            sleep(Duration::from_millis(1)).await;
        }
        server.delete_pool(DeleteParams::background()).await;
        pass(10).await;
        assert!(server.count("POST") <= 63, "{}", server.count("POST"));
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_servers_own_word_excuses_a_delete_or_a_release() {
    let refusals: [Admission; 4] = [
        |_, _| Some((409, "admission webhook \"w\" denied the request: a precondition")),
        |_, _| Some((404, "admission webhook \"w\" denied the request: no")),
        |_, _| Some((422, "pods \"p\" is forbidden: ValidatingAdmissionPolicy 'p' denied request")),
        |_, _| Some((409, "a proxy says no")),
    ];
    for refusal in refusals {
        let server = Server::new();
        let (parent, pods, _running) = server.children(Watch::<Pod>::new(server.client())).await;
        let mine = pods.sync(&parent).await.unwrap().unwrap();
        let child = mine.create(&Pod::default()).await.unwrap();
        *server.admission.lock() = refusal;
        assert!(mine.delete(&child).await.is_err() && pods.let_go(&parent).await.is_err());

        *server.admission.lock() = |_, _| None;
        mine.delete(&child.with_uid("a predecessor")).await.unwrap();
        assert_eq!(server.pods(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_stops_decoding_gets_an_error_and_no_write() {
    let server = Server::new();
    server.add_pool(2);
    server.run_pools(replicas_example::rules);
    pass(5).await;
    server.requests.lock().clear();
    server
        .edit::<PodPool>(
            "web",
            json!({"metadata": {"finalizers": ["example.com/held"]}, "spec": {"replicas": -1}}),
        )
        .await;
    pass(1).await;
    assert!(server.errors.lock()[0].starts_with("cannot decode a/web: spec.replicas"));
    server.delete_pool(DeleteParams::foreground()).await;
    pass(100).await;
    assert_eq!((server.pods(), server.count("")), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_holder_that_stops_decoding_gives_back_also_after_a_restart() {
    for restarts in [false, true] {
        let server = Server::new();
        let pool = server.add_pool(1);
        let deployment =
            json!({"metadata": {"namespace": "a", "name": "d"}, "spec": {"replicas": 3}});
        server.cluster.add::<Deployment>(parse(deployment)).unwrap();
        let replicas =
            || json!(server.cluster.list::<Deployment>().unwrap())[0]["spec"]["replicas"].take();
        let start = || {
            let mut wiring = Wiring::new("test", Watch::<PodPool>::new(server.client()));
            let loans =
                wiring.loans(Watch::<Deployment>::new(server.client()), "example.com/loan", |it| {
                    Ok(Terms::match_everything(it, &())?.set(["spec", "replicas"], 0)?)
                });
            (loans, wiring.start())
        };
        let mut running = start();
        pass(1).await;
        running.0.sync(&pool).await.unwrap();
        server.edit::<PodPool>("web", json!({"spec": {"replicas": -1}})).await;
        pass(1).await;
        assert!(matches!(running.0.sync(&pool).await, Err(Error::Undecodable { .. })));
        if restarts {
            running = start();
        }
        pass(100).await;
        assert_eq!(replicas(), 0);

        server.delete_pool(DeleteParams::background()).await;
        pass(5).await;
        assert_eq!(replicas(), 3);
        assert!(server.cluster.list::<PartialObjectMeta<PodPool>>().unwrap().is_empty());
        drop(running);
    }
}

#[tokio::test(start_paused = true)]
async fn a_sync_waits_for_the_owners_writes_of_every_kind_and_asks_nothing() {
    let server = Server::new();
    let parent = server.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let pods = wiring
        .claims(Watch::<Pod>::new(server.client()), |it| Ok(Rules::match_everything(it, &())?));
    // Its own watch never lags, and it selects nothing.
    let loans =
        wiring.loans(Watch::<Deployment>::new(server.cluster.client()), "example.com/loan", |it| {
            Ok(Terms::new(it, &(), selector("none"))?)
        });
    let (store, mut triggers) = wiring.start();
    woken(&mut triggers).await;
    *server.lag.lock() = Duration::from_secs(4);
    server.requests.lock().clear();

    assert!(loans.sync(&parent).await.unwrap().is_some());
    pass(3).await;
    assert!(pods.sync(&parent).await.unwrap().is_none(), "the owner's finalizer has yet to show");
    assert!(woken(&mut triggers).await.contains(&"parent".to_owned()));

    let parent = store.state().remove(0);
    pods.sync(&parent).await.unwrap().unwrap().create(&Pod::default()).await.unwrap();
    pass(3).await;
    assert!(
        loans.sync(&parent).await.unwrap().is_none() && pods.sync(&parent).await.unwrap().is_none()
    );
    pass(2).await;
    assert_eq!(pods.sync(&parent).await.unwrap().unwrap().len(), 1);
    assert_eq!(server.count("GET"), 0);
}

#[tokio::test(start_paused = true)]
async fn a_sync_waits_until_a_deleted_child_is_seen_to_go_or_to_terminate() {
    for (finalizers, left) in [(json!(null), 0), (json!(["example.com/held"]), 1)] {
        let server = Server::new();
        let (parent, pods, _running) = server.children(Watch::<Pod>::new(server.client())).await;
        let child: Pod = parse(json!({"metadata": {"finalizers": finalizers}}));
        let child = pods.sync(&parent).await.unwrap().unwrap().create(&child).await.unwrap();
        pass(1).await;

        *server.lag.lock() = Duration::from_secs(4);
        pods.sync(&parent).await.unwrap().unwrap().delete(&child).await.unwrap();
        assert!(pods.sync(&parent).await.unwrap().is_none());
        pass(5).await;
        assert_eq!(pods.sync(&parent).await.unwrap().unwrap().len(), left);
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_create_that_was_certainly_not_stored_nothing_is_awaited_or_asked() {
    let refusals: [Admission; 2] = [
        |_, _| Some((403, "exceeded quota")),
        |_, _| Some((500, "Internal error occurred: failed calling webhook \"w\": refused")),
    ];
    for refusal in refusals {
        let server = Server::new();
        let (parent, pods, _running) = server.children(Watch::<Pod>::new(server.client())).await;
        *server.admission.lock() = refusal;
        pods.sync(&parent).await.unwrap().unwrap().create(&Pod::default()).await.unwrap_err();
        server.requests.lock().clear();
        assert!(pods.sync(&parent).await.unwrap().is_some());
        assert_eq!(server.methods(), NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_child_that_a_field_selector_hides_is_an_error_after_a_minute_and_is_not_made_again() {
    let server = Server::new();
    let watch =
        Watch::<Pod>::new(server.client()).config(Config::default().fields("spec.nodeName=n"));
    let (parent, pods, _running) = server.children(watch).await;
    pods.sync(&parent).await.unwrap().unwrap().create(&Pod::default()).await.unwrap();
    assert!(pods.sync(&parent).await.unwrap().is_none());
    pass(200).await;
    assert!(matches!(pods.sync(&parent).await, Err(Error::Lagging(_))));
    pods.forget(&parent);
    assert!(pods.sync(&parent).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_woken_by_whatever_its_rules_or_terms_read() {
    let server = Server::new();
    server.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    server.cluster.add(pod("a/p")).unwrap();
    server
        .cluster
        .add::<StatefulSet>(parse(json!({"metadata": {"namespace": "a", "name": "s"}, "spec": {}})))
        .unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    wiring.claims(Watch::<Pod>::new(server.client()), |it| {
        Ok(Rules::match_everything(it, &())?
            .require(|pod: &Pod| json!(pod.status)["phase"] == "Running"))
    });
    wiring.loans(Watch::<StatefulSet>::new(server.client()), "example.com/loan", |it| {
        Ok(Terms::match_everything(it, &())?.set_if(
            ["metadata", "annotations", "mode"],
            "off",
            |it| it == "on",
        )?)
    });
    let mut triggers = wiring.start().1;
    assert!(!woken(&mut triggers).await.is_empty());

    server.edit::<Pod>("p", json!({"status": {"message": "still pending"}})).await;
    server.edit::<StatefulSet>("s", json!({"status": {"replicas": 1}})).await;
    assert_eq!(woken(&mut triggers).await, NONE);
    server.edit::<Pod>("p", json!({"status": {"phase": "Running"}})).await;
    assert_eq!(woken(&mut triggers).await, ["parent"]);
    server.edit::<StatefulSet>("s", json!({"metadata": {"annotations": {"mode": "on"}}})).await;
    assert_eq!(woken(&mut triggers).await, ["parent"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_woken_when_its_child_leaves_and_stops_decoding_at_once() {
    let server = Server::new();
    let parent = server.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    server.cluster.add(pod("a/p").controlled_by(&parent)).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    wiring.claims(Watch::<Pod>::new(server.client()), |it| {
        Ok(Rules::new(it, &(), selector("none"))?)
    });
    let mut triggers = wiring.start().1;
    woken(&mut triggers).await;
    server
        .edit::<Pod>(
            "p",
            json!({"metadata": {"ownerReferences": null}, "spec": {"priority": "high"}}),
        )
        .await;
    assert_eq!(woken(&mut triggers).await, ["parent"]);
}

#[tokio::test(start_paused = true)]
async fn a_cache_without_finalizers_or_times_still_adopts_and_erases_nothing() {
    let server = Server::new();
    let mut orphan = pod("a/p");
    orphan.finalizers_mut().push("example.com/theirs".to_owned());
    server.cluster.add(orphan).unwrap();
    let parent = server.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let trimmed = Watch::<Pod>::new(server.client()).trim(|pod| {
        pod.metadata.finalizers = None;
        pod.metadata.creation_timestamp = None;
    });
    let pods = wiring
        .claims(trimmed, |it| Ok(Rules::match_everything(it, &())?.finalizer("example.com/ours")));
    server.cluster.start(wiring);
    let mine = pods.sync(&parent).await.unwrap().unwrap();
    assert_eq!(mine[0].finalizers(), ["example.com/theirs", "example.com/ours"]);
}
