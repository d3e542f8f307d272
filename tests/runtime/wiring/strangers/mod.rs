//! What a wiring keeps and reads of the objects that are not its own.

mod model;

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Node, Pod, Secret},
};
use kube::{Api, ResourceExt, runtime::reflector::ObjectRef};
use parking_lot::Mutex;
use podindex::{
    Index,
    claim::Rules,
    loan::Terms,
    runtime::{Error, Watch, Watchable, Wiring},
};
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

/// With the names of the objects that it decodes.
fn spying<K: Watchable>(watch: Watch<K>) -> (Watch<K>, Arc<Mutex<Vec<String>>>) {
    let decoded = Arc::<Mutex<Vec<String>>>::default();
    let log = Arc::clone(&decoded);
    (watch.trim(move |it| log.lock().push(it.name_any())), decoded)
}

fn add_pods(fixture: &Fixture) {
    let cluster = &fixture.server.cluster;
    let rival = cluster.add(object::<Node>("rival")).unwrap();
    cluster.add(pod("a/child").controlled_by(&fixture.pool)).unwrap();
    cluster.add(pod("a/orphan").with_label("app", "db")).unwrap();
    cluster.add(pod("a/theirs").with_label("app", "web").controlled_by(&rival)).unwrap();
}

#[tokio::test(start_paused = true)]
async fn only_children_are_decoded_unless_the_caller_reads_the_watch() {
    let mut fixture = Fixture::new();
    add_pods(&fixture);
    let (watch, decoded) = spying(fixture.watch::<Pod>());
    let lean = fixture.named(watch);
    let read = [
        fixture.named(fixture.watch::<Pod>().shared().watch()),
        fixture.named(fixture.watch::<Pod>().on_change(|_| {})),
        fixture.named(fixture.watch::<Pod>().indexes(Index::builder())),
    ];
    let _running = fixture.start().await;
    for name in ["orphan", "theirs"] {
        fixture.server.edit::<Pod>(name, json!({"status": {"phase": "Running"}})).await;
    }

    assert_eq!(names(&*fixture.sync(&lean).await), ["a/child"]);
    assert!(lean.index().complete().is_none() && lean.index().health().objects == 1);
    assert_eq!(*decoded.lock(), ["child"]);
    assert_eq!(read.map(|it| it.index().complete().unwrap().len()), [3; 3]);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_that_a_filter_refuses_is_read_once_and_then_watched() {
    let mut fixture = Fixture::new();
    add_pods(&fixture);
    let watch = fixture.watch::<Pod>();
    let pods = fixture.wiring().claims(watch, |pool| {
        let rules = Rules::named(pool, &())?.adopting(selector(&pool.spec.selector))?;
        Ok(rules.require(|pod: &Pod| json!(pod.status)["phase"] == "Running"))
    });
    let mut triggers = fixture.start().await;
    fixture
        .server
        .edit::<crate::replicas_example::PodPool>("web", json!({"spec": {"selector": "app=db"}}))
        .await;
    fixture.pool = fixture.latest_pool();
    woken(&mut triggers).await;

    for expected in [&["GET"][..], &[]] {
        assert!(fixture.sync(&pods).await.is_empty());
        assert_eq!(fixture.server.methods(), expected);
    }
    fixture
        .server
        .edit::<Pod>("orphan", json!({"status": {"message": "from now on it is kept whole"}}))
        .await;
    woken(&mut triggers).await;
    fixture.server.edit::<Pod>("orphan", json!({"status": {"phase": "Unknown"}})).await;
    assert_eq!(woken(&mut triggers).await, NONE);
    fixture.server.edit::<Pod>("orphan", json!({"status": {"phase": "Running"}})).await;
    assert_eq!(woken(&mut triggers).await, ["web"]);
    assert_eq!(names(&*fixture.sync(&pods).await), ["a/orphan"]);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_that_cannot_be_read_is_an_error_and_not_a_smaller_count() {
    let mut fixture = Fixture::new();
    add_pods(&fixture);
    let watch = fixture.watch::<Pod>();
    let pods = fixture
        .wiring()
        .claims(watch, |pool| Ok(Rules::new(pool, &(), selector(&pool.spec.selector))?));
    let _running = fixture.start().await;
    fixture.pool.spec.selector = "app=db".into();
    *fixture.server.network.lock() = |_| Fate::Answered(500);
    assert!(pods.sync(&fixture.pool).await.unwrap_err().is_transient());
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_stranger_holds_is_tried_once_and_then_awaited_without_a_timer() {
    let mut fixture = Fixture::new();
    add_pods(&fixture);
    let pods = fixture.named(fixture.watch::<Pod>());
    let mut triggers = fixture.start().await;
    for name in ["theirs", "orphan"] {
        // Of another controller's child, the cache keeps nothing.
        let first: &[&str] = if name == "theirs" { &["PATCH", "GET"] } else { &["GET"] };
        for requests in [first, &["GET"]] {
            let mine = fixture.sync(&pods).await;
            fixture.server.methods();
            let error = mine.apply(&named_pod(name)).await.unwrap_err();
            assert!(
                matches!(error, Error::NameTaken { holder, .. } if holder.is_some() == (name == "theirs"))
            );
            assert_eq!(fixture.server.methods(), requests);
            pass(10).await;
            woken(&mut triggers).await;
        }
        // A create that is refused must not leave the next sync waiting for the stranger.
        fixture.sync(&pods).await.create(&named_pod(name)).await.unwrap_err();
        fixture.sync(&pods).await;
        pass(60).await;
        assert_eq!(woken(&mut triggers).await, NONE);

        let api = Api::<Pod>::namespaced(fixture.server.cluster.client(), "a");
        api.delete(name, &Default::default()).await.unwrap();
        assert_eq!(woken(&mut triggers).await, ["web"]);
        fixture.server.methods();
    }
}

#[tokio::test(start_paused = true)]
async fn a_secret_is_read_once_for_each_version_and_kept_only_while_it_is_named() {
    let server = Server::new();
    let owner =
        server.cluster.add(object::<ConfigMap>("a/owner").with_label("secret", "ours")).unwrap();
    for name in ["a/ours", "a/theirs"] {
        server.cluster.add(object::<Secret>(name)).unwrap();
    }
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let (watch, decoded) = spying(Watch::<Secret>::new(server.client()));
    let secrets = wiring.references(watch, |it| [ObjectRef::new(&it.labels()["secret"])]);
    let _running = wiring.start();
    pass(1).await;
    server.methods();

    // Slow enough for the reads to overlap.
    *server.latency.lock() = Duration::from_secs(1);
    for password in ["MQ==", "Mg=="] {
        for name in ["ours", "theirs"] {
            server.edit::<Secret>(name, json!({"data": {"password": password}})).await;
        }
        pass(1).await;
        for read in futures::future::join_all([(); 3].map(|()| secrets.read(&owner))).await {
            assert_eq!(json!(read.unwrap().pop().unwrap().data)["password"], password);
        }
        assert_eq!(server.methods(), ["GET"]);
    }
    assert_eq!(*decoded.lock(), ["ours", "ours"]);
    let kept = Arc::downgrade(&secrets.read(&owner).await.unwrap().pop().unwrap());
    assert!(kept.upgrade().is_some() && secrets.index().is_none());

    server.edit::<ConfigMap>("owner", json!({"metadata": {"labels": {"secret": "missing"}}})).await;
    pass(1).await;
    assert!(kept.upgrade().is_none());
    let read_for_old_owner = secrets.read(&owner).await.unwrap().pop().unwrap();
    assert_eq!(Arc::strong_count(&read_for_old_owner), 1);
}

#[tokio::test(start_paused = true)]
async fn a_secret_that_changes_while_it_is_read_is_not_kept_in_its_old_version() {
    let server = Server::new();
    let owner = server.cluster.add(object::<ConfigMap>("a/owner")).unwrap();
    server.cluster.add(object::<Secret>("a/owner").with_uid("secret")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let secrets = wiring
        .references(Watch::<Secret>::new(server.client()), |it| [ObjectRef::new(&it.name_any())]);
    let _running = wiring.start();
    pass(1).await;

    *server.latency.lock() = Duration::from_secs(10);
    let rotate = async {
        pass(1).await;
        server.edit::<Secret>("owner", json!({"data": {"password": "Mg=="}})).await;
    };
    let (early, ()) = tokio::join!(secrets.read(&owner), rotate);
    assert_eq!(early.unwrap().pop().unwrap().data, None);
    assert_eq!(json!(secrets.read(&owner).await.unwrap().pop().unwrap().data)["password"], "Mg==");
}

#[tokio::test(start_paused = true)]
async fn loans_decode_only_what_is_selected_or_borrowed() {
    let server = Server::new();
    for name in ["web", "db"] {
        let deployment = object::<Deployment>(&format!("a/{name}")).with_label("app", name);
        server.cluster.add(deployment).unwrap();
    }
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let (watch, decoded) = spying(Watch::<Deployment>::new(server.client()));
    let loans = wiring.loans(watch, "example.com/back", |holder| {
        Ok(Terms::new(holder, &(), selector("app=web"))?.set(["spec", "replicas"], 0)?)
    });
    let _running = wiring.start();
    pass(1).await;
    let holder = server.cluster.add(object::<ConfigMap>("a/window")).unwrap();
    pass(1).await;

    assert_eq!(loans.sync(&holder).await.unwrap().unwrap().held.len(), 1);
    pass(1).await;
    assert_eq!(*decoded.lock(), ["web"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_secret_is_never_missing_while_the_first_list_is_committed() {
    let server = Server::new();
    let owner = server.cluster.add(object::<ConfigMap>("a/owner")).unwrap();
    for number in 0..2000 {
        server.cluster.add(object::<Secret>(&format!("a/s{number}"))).unwrap();
    }
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let secrets =
        wiring.references(Watch::<Secret>::new(server.client()), |_| [ObjectRef::new("s7")]);
    let monitor = wiring.monitor();
    let _running = wiring.start();
    // It spins, so as to read at the very moment.
    while !monitor.snapshots()[1].1.ready {}
    assert!(secrets.read(&owner).await.unwrap().pop().is_some());
}

#[tokio::test(start_paused = true)]
async fn an_orphan_over_the_limit_is_read_once_and_is_not_adopted() {
    let mut fixture = Fixture::new();
    let bloated = json!({"metadata": {"namespace": "a", "name": "p", "labels": {"app": "db"}}, "spec": {"tolerations": vec![json!({}); 100_001]}});
    fixture.server.cluster.add(parse::<Pod>(bloated)).unwrap();
    let watch = fixture.watch::<Pod>();
    let pods = fixture
        .wiring()
        .claims(watch, |pool| Ok(Rules::new(pool, &(), selector(&pool.spec.selector))?));
    let _running = fixture.start().await;
    fixture.pool.spec.selector = "app=db".into();
    for expected in [&["GET"][..], &[]] {
        assert!(fixture.sync(&pods).await.is_empty());
        assert_eq!(fixture.server.methods(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn many_orphans_are_read_in_one_list() {
    let mut fixture = Fixture::new();
    for number in 0..50 {
        fixture.server.cluster.add(pod(&format!("a/p{number}")).with_label("app", "db")).unwrap();
    }
    let watch = fixture.watch::<Pod>();
    let pods = fixture.wiring().claims(watch, |pool| {
        Ok(Rules::new(pool, &(), selector(&pool.spec.selector))?
            .require(|pod: &Pod| pod.name_any() == "p7"))
    });
    let mut triggers = fixture.start().await;
    fixture
        .server
        .edit::<crate::replicas_example::PodPool>("web", json!({"spec": {"selector": "app=db"}}))
        .await;
    fixture.pool = fixture.latest_pool();
    woken(&mut triggers).await;
    assert_eq!(names(&*fixture.sync(&pods).await), ["a/p7"]);
    assert_eq!(fixture.server.methods(), ["GET", "GET", "PATCH"]);
}

#[tokio::test(start_paused = true)]
async fn references_and_a_first_apply_do_not_make_the_server_wait_for_its_own_cache() {
    let mut fixture = Fixture::new();
    let secret = fixture.server.cluster.add(object::<Secret>("a/s")).unwrap();
    let child = object::<ConfigMap>("a/settings").controlled_by(&fixture.pool);
    let child = fixture.server.cluster.add(child).unwrap();
    let watch = fixture.watch::<Secret>();
    let secrets = fixture.wiring().references(watch, |_| [ObjectRef::new("s")]);
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    secrets.read(&fixture.pool).await.unwrap();
    fixture.sync(&maps).await.apply(&settings(json!({}))).await.unwrap();
    for version in [secret.resource_version(), child.resource_version()] {
        let at_least =
            format!("resourceVersion={}&resourceVersionMatch=NotOlderThan", version.unwrap());
        assert_eq!(fixture.server.count(&at_least), 1);
    }
}
