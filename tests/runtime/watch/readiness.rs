//! A wait for the first list always ends, and says why.

use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use podindex::{
    Scope,
    claim::Rules,
    runtime::{Error, FakeCluster, GraphWatch, Resolver, Watch, Wiring, feed_index},
};
use tokio::time::Instant;

use super::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_missing_role_ends_the_wait_after_thirty_seconds_and_a_later_grant_counts() {
    let start = Instant::now();
    let lists = move |_: &Asked| {
        if start.elapsed().as_secs() < 120 { refusal(403) } else { list(1, [named("p", 1)]) }
    };
    let pods = Watch::<Pod>::new(serve(lists, |_| quiet()).0).spawn();
    let error = pods.wait_until_ready().await.unwrap_err();
    assert_eq!((start.elapsed().as_secs(), error.state().name()), (30, "failing"));
    assert!(error.to_string().contains("403: refused"), "{error}");
    let first_ended = Instant::now();
    assert!(pods.wait_until_ready_in(Scope::Namespace("a")).await.is_err() && !pods.is_ready());
    assert!(Instant::now() > first_ended, "a second wait lasts until the next try");

    pass(140).await;
    pods.wait_until_ready().await.unwrap();
    assert!(pods.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_ends_the_wait_of_a_graph_and_of_a_resolver() {
    let (client, start) = (serve(|_| None, |_| None).0, Instant::now());
    let graph = GraphWatch::new(client.clone()).spawn();
    let pods = Resolver::new(client).spawn();
    let (graph, pods) = tokio::join!(graph.wait_until_ready(), pods.wait_until_ready());
    assert!(graph.unwrap_err().to_string().contains("nothing has arrived") && pods.is_err());
    assert_eq!(start.elapsed().as_secs(), 70 + 30);
}

#[tokio::test(start_paused = true)]
async fn a_slow_list_after_one_failure_is_waited_for() {
    let lists = |asked: &Asked| {
        if asked.number == 0 {
            return refusal(503);
        }
        let next = if asked.number < 6 { format!("page{}", asked.number) } else { String::new() };
        let item = named(&format!("p{}", asked.number), 1);
        let page = json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": [item]});
        let late = stream::once(async move {
            pass(20).await;
            io::Result::Ok(page.to_string())
        });
        Some(Response::new(Body::from_stream(late)))
    };
    let pods = Watch::<Pod>::new(serve(lists, |_| quiet()).0).spawn();
    pods.wait_until_ready().await.unwrap();
    assert_eq!(pods.len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_failing_kube_watcher_ends_the_wait_for_readiness() {
    let client = serve(|_| refusal(403), |_| quiet()).0;
    let events = watcher(kube::Api::<Pod>::all(client), Default::default());
    let pods = Index::new();
    let changes = feed_index(pods.writer(Scope::All).unwrap(), events);
    tokio::spawn(changes.for_each(|_| pass(1)));
    let start = Instant::now();
    assert!(pods.wait_until_ready().await.unwrap_err().to_string().contains("refused"));
    assert_eq!(start.elapsed().as_secs(), 30);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_closure_is_the_cause_in_health_and_in_the_wait() {
    let client = || serve(|_| list(1, [named("p", 1)]), |_| quiet()).0;
    let trimmed = Watch::<Pod>::new(client()).trim(|_| panic!("in trim")).spawn();
    let followed = Watch::<Pod>::new(client()).on_change(|it| panic!("at {it:?}")).spawn();
    let resolved = Resolver::new(client()).on_change(|_| panic!("in the agent")).spawn();
    pass(1).await;
    for (pods, cause) in [(trimmed, "in trim"), (followed, "at Added(a/p)")] {
        assert_eq!(feed(&pods).state.to_string(), format!("aborted: a closure panicked: {cause}"));
        assert!(pods.wait_until_ready().await.unwrap_err().to_string().ends_with(cause));
    }
    assert!(resolved.wait_until_ready().await.unwrap_err().to_string().ends_with("in the agent"));
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_deleted_pods_expire_is_reported() {
    let cluster = FakeCluster::strict();
    cluster.add(pod("a/p")).unwrap();
    let is_forgotten = |it: &_| matches!(it, podindex::runtime::agent::Change::Forgotten(_));
    let pods = Resolver::new(cluster.client())
        .on_change(move |it| assert!(!is_forgotten(it), "late"))
        .spawn();
    pods.wait_until_ready().await.unwrap();
    kube::Api::<Pod>::namespaced(cluster.client(), "a")
        .delete("p", &Default::default())
        .await
        .unwrap();
    pass(310).await;
    assert!(pods.wait_until_ready().await.unwrap_err().to_string().ends_with("late"));
}

#[tokio::test(start_paused = true)]
async fn no_namespaces_and_impossible_names_send_no_request() {
    let (client, requests) = serve(|_| list(1, [named("p", 1)]), |_| quiet());
    let why = |error: podindex::NotReady| error.state().to_string();
    for (namespaces, expected) in [
        (&[][..], "it was given an empty list of namespaces"),
        (&[""], r#""" is not the name of a namespace"#),
        (&["a,b"], r#""a,b" is not the name of a namespace"#),
        (&["a/secrets?"], r#""a/secrets?" is not the name of a namespace"#),
    ] {
        let names = || namespaces.iter().copied();
        let expected = format!("aborted: {expected}");
        let pods = Watch::<Pod>::new(client.clone()).namespaces(names()).spawn();
        assert_eq!(why(pods.wait_until_ready().await.unwrap_err()), expected);
        let graph = GraphWatch::new(client.clone()).namespaces(names()).spawn();
        assert_eq!(why(graph.wait_until_ready().await.unwrap_err()), expected);
        let resolved = Resolver::new(client.clone()).namespaces(names()).spawn();
        assert_eq!(why(resolved.wait_until_ready().await.unwrap_err()), expected);
        pass(1).await;
    }
    assert_eq!(requests.0.lock().len(), 0);

    for node in ["", "worker-1\n", "$(NODE_NAME)"] {
        let pods = Resolver::new(client.clone()).on_node(node).spawn();
        let expected = format!("aborted: {node:?} is not the name of a node");
        assert_eq!(why(pods.wait_until_ready().await.unwrap_err()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_shard_with_an_empty_share_serves_no_owner() {
    use k8s_openapi::api::core::v1::ConfigMap;
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    cluster.add(pod("a/orphan")).unwrap();
    let mut wiring =
        Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()).namespaces(NONE));
    let pods = wiring.claims(Watch::<Pod>::new(cluster.client()).namespaces(NONE), |it| {
        Ok(Rules::match_everything(it, &())?)
    });
    let (monitor, leadership) = (wiring.monitor(), wiring.stand_by());
    let (store, mut triggers) = wiring.start();
    leadership.lead_until(tokio::time::Instant::now() + std::time::Duration::from_secs(3600));

    assert_eq!(crate::harness::server::woken(&mut triggers).await, NONE);
    assert!(store.is_empty() && pods.index().health().objects == 0);
    assert!(leadership.is_leading() && !monitor.is_healthy());
    assert!(matches!(pods.sync(&parent).await, Err(Error::UnknownOwner(_))));
}

#[tokio::test(start_paused = true)]
async fn a_wait_for_a_namespace_outside_the_watch_ends_at_once() {
    let pods = Watch::<Pod>::new(FakeCluster::strict().client()).namespaces(["a"]).spawn();
    let error = pods.wait_until_ready_in(Scope::Namespace("b")).await.unwrap_err();
    assert!(error.to_string().ends_with("it is not among the watched namespaces"), "{error}");
    pods.wait_until_ready_in(Scope::Namespace("a")).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn deleted_pods_expire_though_the_first_namespace_cannot_be_watched() {
    let cluster = FakeCluster::strict();
    let uid = cluster.add(pod("a/p")).unwrap().metadata.uid.unwrap();
    let pods = Resolver::new(cluster.client()).namespaces(["", "a"]).spawn();
    pass(1).await;
    let api = kube::Api::<Pod>::namespaced(cluster.client(), "a");
    api.delete("p", &Default::default()).await.unwrap();
    pass(1).await;
    assert!(pods.by_uid(&uid).is_some());
    pass(310).await;
    assert!(pods.by_uid(&uid).is_none());
}

#[tokio::test(start_paused = true)]
async fn letting_go_in_no_namespaces_is_an_error() {
    use k8s_openapi::api::core::v1::Node;
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<Node>("parent")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<Node>::new(cluster.client()));
    let pods = wiring.claims(Watch::<Pod>::new(cluster.client()).namespaces(NONE), |it| {
        Ok(Rules::named(it, &())?)
    });
    cluster.start(wiring);
    assert!(matches!(pods.let_go(&parent).await, Err(Error::NotWatched { .. })));
}
