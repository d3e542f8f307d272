//! Listeners, and several users of one watch.

use std::{
    panic::AssertUnwindSafe,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    task::Context,
};

use futures::{FutureExt, task::ArcWake};
use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod};
use kube::runtime::reflector::ObjectRef;
use podindex::{
    Scope,
    claim::Rules,
    index::{Change, Event, Subset},
    runtime::{Error, FakeCluster, GraphWatch, SharedWatch, Watch, Wiring},
};

use super::*;
use crate::{harness::server::woken, support::*};

fn cluster_of(count: usize) -> FakeCluster {
    let cluster = FakeCluster::strict();
    (0..count).for_each(|number| drop(cluster.add(pod(&format!("a/p{number}"))).unwrap()));
    cluster
}

fn counting(watch: Watch<Pod>) -> (Watch<Pod>, Arc<AtomicUsize>) {
    let heard = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&heard);
    (watch.on_change(move |_| _ = counter.fetch_add(1, SeqCst)), heard)
}

#[tokio::test(start_paused = true)]
async fn each_user_has_heard_each_object_exactly_once_when_its_wait_ends() {
    let cluster = cluster_of(300);
    let (watch, heard) = counting(Watch::new(cluster.client()));
    let plain = watch.spawn();
    plain.wait_until_ready().await.unwrap();
    assert_eq!(heard.load(SeqCst), 300);

    let shared = Watch::<Pod>::new(cluster.client()).shared();
    let mut users = Vec::new();
    for _ in 0..3 {
        let (watch, heard) = counting(shared.watch());
        let user = watch.spawn();
        user.wait_until_ready().await.unwrap();
        assert_eq!(heard.load(SeqCst), 300);
        users.push((user, heard));
    }
    pass(1).await;
    assert!(users.iter().all(|(_, heard)| heard.load(SeqCst) == 300));
}

#[tokio::test(start_paused = true)]
async fn a_graphs_listener_has_heard_the_first_list_when_the_wait_ends() {
    let owners = Vec::from_iter((0..300).map(|number| named(&format!("o{number}"), 1)));
    let heard = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&heard);
    let watch = GraphWatch::new(serve(move |_| list(1, &owners), |_| quiet()).0);
    let graph = watch.on_change(move |_| _ = counter.fetch_add(1, SeqCst)).spawn();
    graph.wait_until_ready().await.unwrap();
    assert_eq!(heard.load(SeqCst), 900);
}

#[tokio::test(start_paused = true)]
async fn a_user_who_comes_after_the_last_has_left_gets_the_current_objects() {
    let cluster = cluster_of(1);
    let shared = Watch::<Pod>::new(cluster.client()).shared();
    shared.watch().spawn().wait_until_ready().await.unwrap();
    pass(1).await;
    cluster.add(pod("a/later")).unwrap();
    pass(1).await;
    let user = shared.watch().spawn();
    user.wait_until_ready().await.unwrap();
    assert_eq!(user.len(), 2);

    let index = Index::clone(&user);
    drop((user, shared));
    pass(1).await;
    assert_eq!(feed(&index).state, FeedState::Ended);
}

#[tokio::test(start_paused = true)]
async fn a_wiring_that_has_not_started_keeps_no_old_versions() {
    let cluster = cluster_of(1);
    let shared = Watch::<Pod>::new(cluster.client()).shared();
    let mut idle = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let _pods = idle.claims(shared.watch(), |it| Ok(Rules::named(it, &())?));
    let pods = shared.watch().spawn();
    pods.wait_until_ready().await.unwrap();
    let first = Arc::downgrade(&pods.get(Some("a"), "p0").unwrap());

    let api = kube::Api::<Pod>::namespaced(cluster.client(), "a");
    api.delete("p0", &Default::default()).await.unwrap();
    pass(1).await;
    assert_eq!((pods.len(), first.strong_count()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_stops_only_its_own_user() {
    let cluster = cluster_of(1);
    let shared = Watch::<Pod>::new(cluster.client()).shared();
    let broken = shared.watch().on_change(|_| panic!("in a listener")).spawn();
    let (watch, heard) = counting(shared.watch());
    let other = watch.spawn();
    let error = broken.wait_until_ready().await.unwrap_err();
    assert!(error.to_string().contains("in a listener") && !broken.health().is_healthy());

    cluster.add(pod("a/later")).unwrap();
    pass(1).await;
    assert!(other.health().is_healthy() && heard.load(SeqCst) == 2);
}

#[tokio::test(start_paused = true)]
async fn a_user_with_namespaces_of_its_own_has_only_those() {
    let cluster = cluster_of(1);
    cluster.add(pod("b/p")).unwrap();
    let shared = Watch::<Pod>::new(cluster.client()).namespaces(["a", "b"]).shared();
    let user = shared.watch().keep_managed_fields().namespaces(["a"]).spawn();
    user.wait_until_ready().await.unwrap();
    assert_eq!(names(user.list(Scope::All)), ["a/p0"]);
}

#[tokio::test]
async fn a_second_builder_of_indexes_is_refused() {
    let watch = Watch::<Pod>::new(cluster_of(0).client());
    let pods = watch.indexes(Index::builder()).indexes(Index::builder()).spawn();
    let error = pods.wait_until_ready().await.unwrap_err();
    assert!(error.to_string().contains("`indexes` was called twice"), "{error}");
}

#[tokio::test]
async fn namespaces_are_refused_for_a_cluster_scoped_kind() {
    let nodes = Watch::<Node>::new(cluster_of(0).client()).namespaces(["a"]).spawn();
    let error = nodes.wait_until_ready().await.unwrap_err();
    assert!(error.to_string().contains("cluster-scoped"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_subscription_ends_with_its_watch() {
    let pods = Watch::<Pod>::new(cluster_of(1).client()).spawn();
    let (index, events) = (Index::clone(&pods), pods.subscribe(Subset::all(Scope::All)));
    pods.wait_until_ready().await.unwrap();
    drop(pods);
    let events: Vec<_> = events.collect().await;
    assert!(matches!(
        events[..],
        [Event::Changed(Change::Added(_)), Event::Ready, Event::Stopped(FeedState::Ended)]
    ));
    assert_eq!(index.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_relist_shows_a_change_that_neither_the_version_nor_debug_does() {
    #[derive(Clone, kube::Resource, serde::Deserialize)]
    #[resource(inherit = ConfigMap)]
    struct Discreet {
        metadata: kube::api::ObjectMeta,
        hidden: usize,
    }
    impl std::fmt::Debug for Discreet {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("Discreet")
        }
    }
    let lists = |asked: &Asked| {
        list(1, [json!({"metadata": named("d", 1)["metadata"], "hidden": asked.number})])
    };
    let watches = |asked: &Asked| if asked.number == 0 { expired() } else { quiet() };
    let index = Watch::<Discreet>::new(serve(lists, watches).0).spawn();
    pass(10).await;
    assert_eq!(index.get(Some("a"), "d").unwrap().hidden, 1);
}

#[tokio::test(start_paused = true)]
async fn a_child_with_a_null_annotation_is_an_error_and_not_a_smaller_count() {
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let mut child = json!(pod("a/p").controlled_by(&parent));
    child["metadata"]["annotations"] = json!({"empty": null});
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let watch = Watch::<Pod>::new(serve(move |_| list(1, [&child]), |_| quiet()).0);
    let pods = wiring.claims(watch, |it| Ok(Rules::named(it, &())?));
    let _running = wiring.start();
    pass(1).await;
    assert!(matches!(pods.sync(&parent).await, Err(Error::Undecodable { .. })));
}

#[tokio::test(start_paused = true)]
async fn a_wiring_is_woken_by_a_child_that_came_and_went_before_it_heard() {
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let child = pod("a/p").controlled_by(&parent);
    let watches = move |_: &Asked| {
        let events = ["ADDED", "DELETED"].map(|kind| line(kind, &child)).concat();
        let late = stream::once(pass(30)).map(move |()| io::Result::Ok(events.clone()));
        Some(Response::new(Body::from_stream(late.chain(stream::pending()))))
    };
    let shared = Watch::<Pod>::new(serve(|_| list(1, [(); 0]), watches).0).shared();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let _pods = wiring.claims(shared.watch(), |it| Ok(Rules::named(it, &())?));
    let (_, mut triggers) = wiring.start();
    woken(&mut triggers).await;
    pass(30).await;
    assert_eq!(woken(&mut triggers).await, ["parent"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_is_deleted_just_after_the_first_list_leaves_the_store() {
    /// Stands for another thread that joins between the commit of a list and its being marked.
    struct Joiner(SharedWatch<ConfigMap>, Mutex<Option<Wiring<ConfigMap>>>);
    impl ArcWake for Joiner {
        fn wake_by_ref(this: &Arc<Self>) {
            this.1.lock().get_or_insert_with(|| Wiring::new("test", this.0.watch()));
        }
    }
    let watches = |_: &Asked| body([line("DELETED", named("gone", 2))], Then::Hang);
    let client = serve(|_| list(1, [named("gone", 1)]), watches).0;
    let shared = Watch::<ConfigMap>::new(client).shared();
    let first = shared.watch().spawn();
    let joiner = Arc::new(Joiner(shared, Mutex::default()));
    let waker = futures::task::waker(Arc::clone(&joiner));
    let mut events = first.subscribe(Subset::all(Scope::All));
    assert!(events.poll_next_unpin(&mut Context::from_waker(&waker)).is_pending());
    pass(1).await;

    let wiring = joiner.1.lock().take().unwrap();
    let (store, _triggers) = wiring.start();
    pass(60).await;
    assert_eq!(first.len(), 0);
    assert!(store.get(&ObjectRef::new("gone").within("a")).is_none(), "the store still has it");
}

async fn does_a_panic_in_trim_end_the_triggers(is_shared: bool) -> bool {
    let cluster = FakeCluster::strict();
    let is_armed = Arc::new(AtomicBool::new(false));
    let armed = Arc::clone(&is_armed);
    let watch = Watch::<ConfigMap>::new(cluster.client())
        .trim(move |_| assert!(!armed.load(SeqCst), "in trim"));
    let watch = if is_shared { watch.shared().watch() } else { watch };
    let (_store, mut triggers) = Wiring::new("test", watch).start();
    woken(&mut triggers).await;
    is_armed.store(true, SeqCst);
    cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    pass(600).await;
    AssertUnwindSafe(woken(&mut triggers)).catch_unwind().await.is_err()
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_feed_reaches_the_wiring() {
    assert!(does_a_panic_in_trim_end_the_triggers(false).await, "separate");
    assert!(does_a_panic_in_trim_end_the_triggers(true).await, "shared");
}

#[tokio::test(start_paused = true)]
async fn a_reference_is_read_from_a_server_that_is_behind_the_watch() {
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let lists = |asked: &Asked| match asked.query.contains("fieldSelector") {
        false => list(9, [named("p", 9)]),
        true if asked.query.contains("NotOlderThan") => {
            let details = json!({"causes": [{"reason": "ResourceVersionTooLarge"}]});
            let status = json!({"code": 504, "message": "Too large", "details": details});
            with_status(body([status.to_string()], Then::End), 504)
        }
        true => list(5, [named("p", 5)]),
    };
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let watch = Watch::<Pod>::new(serve(lists, |_| quiet()).0);
    let pods = wiring.references(watch, |_| [ObjectRef::new("p")]);
    let _running = wiring.start();
    pods.read(&parent).await.unwrap();
}

/// Whether a new leader may sync a version of the owner from before the last leader's write.
async fn may_a_new_leader_sync_an_old_owner(is_shared: bool) -> bool {
    let cluster = FakeCluster::strict();
    let old = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let shared = Watch::<ConfigMap>::new(cluster.client()).shared();
    // With the children shared too, every list is over before the wiring hears of the owner.
    let children = Watch::<Pod>::new(cluster.client()).shared();
    let _first_users = (shared.watch().spawn(), children.watch().spawn());
    pass(1).await;
    let watch = if is_shared { shared.watch() } else { Watch::new(cluster.client()) };
    let mut wiring = Wiring::new("test", watch);
    let pods = wiring.claims(children.watch(), |it| Ok(Rules::named(it, &())?));
    let leadership = wiring.stand_by();
    let patch = kube::api::Patch::Merge(json!({"data": {"by": "the last leader"}}));
    let api = kube::Api::<ConfigMap>::namespaced(cluster.client(), "a");
    let new = api.patch("parent", &Default::default(), &patch).await.unwrap();
    leadership.lead_until(tokio::time::Instant::now() + Duration::from_secs(600));
    pass(30).await;
    let _running = wiring.start();
    pass(30).await;
    assert!(pods.sync(&new).await.unwrap().is_some());
    pods.sync(&old).await.unwrap().is_some()
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_does_not_sync_an_owner_from_before_its_list() {
    assert!(!may_a_new_leader_sync_an_old_owner(false).await, "separate");
    assert!(!may_a_new_leader_sync_an_old_owner(true).await, "shared");
}

/// Whether an owner that reconciles only when woken gets a name whose holder the watch never showed.
async fn gets_a_name_that_a_relist_frees(is_shared: bool) -> bool {
    let cluster = FakeCluster::strict();
    let parent = cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let inner = cluster.client();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let inner = inner.clone();
        async move {
            if !request.uri().query().is_some_and(|it| it.contains("watch=true")) {
                return inner.send(request).await.map(|reply| reply.map(Body::new));
            }
            let expiry = |()| io::Result::Ok(line("ERROR", json!({"code": 410})));
            Ok(Response::new(Body::from_stream(stream::once(pass(50)).map(expiry))))
        }
    });
    let watch = Watch::<ConfigMap>::new(Client::new(service, "unused"));
    let watch = if is_shared { watch.shared().watch() } else { watch };
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
    let maps = wiring.claims(watch, |it| Ok(Rules::named(it, &())?));
    let (_store, mut triggers) = wiring.start();
    woken(&mut triggers).await;

    cluster.add(object::<ConfigMap>("a/settings")).unwrap();
    let desired: ConfigMap = parse(json!({"metadata": {"name": "settings"}}));
    let taken = maps.sync(&parent).await.unwrap().unwrap().apply(&desired).await;
    assert!(matches!(taken, Err(Error::NameTaken { .. })), "{taken:?}");
    let api = kube::Api::<ConfigMap>::namespaced(cluster.client(), "a");
    for round in 0..30 {
        if round == 5 {
            api.delete("settings", &Default::default()).await.unwrap();
        }
        if woken(&mut triggers).await.contains(&"parent".into())
            && let Some(mine) = maps.sync(&parent).await.unwrap()
            && mine.apply(&desired).await.is_ok()
        {
            return true;
        }
    }
    false
}

#[tokio::test(start_paused = true)]
async fn an_owner_gets_a_name_whose_holder_came_and_went_between_two_lists() {
    assert!(gets_a_name_that_a_relist_frees(false).await, "separate");
    assert!(gets_a_name_that_a_relist_frees(true).await, "shared");
}

#[tokio::test(start_paused = true)]
async fn a_wiring_keeps_up_with_a_burst() {
    const BURST: u64 = 20_000;
    let watches = |_: &Asked| {
        body((2..=BURST).map(|version| line("MODIFIED", named("busy", version))), Then::Hang)
    };
    let client = serve(|_| list(1, [named("busy", 1)]), watches).0;
    let (read, lag) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let (counter, heard, worst) = (Arc::clone(&read), AtomicUsize::new(0), Arc::clone(&lag));
    let shared =
        Watch::<ConfigMap>::new(client).on_change(move |_| _ = counter.fetch_add(1, SeqCst));
    let watch = shared.shared().watch().on_change(move |_| {
        worst.fetch_max(read.load(SeqCst).saturating_sub(heard.fetch_add(1, SeqCst)), SeqCst);
    });
    let _running = Wiring::new("test", watch).start();
    pass(5).await;
    let lag = lag.load(SeqCst);
    assert!((1..1000).contains(&lag), "it was {lag} of {BURST} changes behind");
}

#[tokio::test(start_paused = true)]
async fn a_user_gives_the_reason_for_the_panic_of_a_feed_once() {
    let watch = Watch::<Pod>::new(cluster_of(1).client()).trim(|_| panic!("in trim"));
    let pods = watch.shared().watch().spawn();
    pass(5).await;
    let FeedState::Aborted { reason, .. } = feed(&pods).state else { panic!("it is not aborted") };
    assert_eq!(reason, "a closure panicked: in trim");
}
