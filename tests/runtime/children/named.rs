//! Children with names, the owner's own writes, references, shared watches and standing by.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Node, Pod, Secret, Service},
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
    core::PartialObjectMeta,
    runtime::reflector::ObjectRef,
};
use podindex::{
    Scope, SlimPod,
    claim::Rules,
    loan::Terms,
    runtime::{Error, Watch, Watchable, Wiring},
};
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    replicas_example::PodPool,
    support::*,
};

#[tokio::test(start_paused = true)]
async fn an_apply_reverts_edits_and_otherwise_writes_nothing_whatever_the_cache_keeps() {
    async fn check<K: Watchable<DynamicType = ()>>(trim: fn(Watch<K>) -> Watch<K>) {
        let mut fixture = Fixture::new();
        let services = fixture.named(trim(fixture.watch()));
        let _running = fixture.start().await;
        let desired: Service = parse(
            json!({"metadata": {"name": "s", "labels": {"a": "b"}}, "spec": {"type": "NodePort"}}),
        );
        let apply = async || {
            assert!(fixture.sync(&services).await.apply(&desired).await.unwrap().is_some());
            fixture.server.methods()
        };
        assert_eq!([apply().await, apply().await], [&["PATCH"][..], &[]]);
        fixture.server.edit::<Service>("s", json!({"status": {"conditions": []}})).await;
        assert_eq!([apply().await, apply().await], [&["GET"][..], &[]]);

        for edit in [json!({"spec": {"type": "ClusterIP"}}), json!({"metadata": {"labels": null}})]
        {
            fixture.server.edit::<Service>("s", edit).await;
            assert_eq!([apply().await, apply().await], [&["GET", "PATCH"][..], &[]]);
            let stored = fixture.server.cluster.list::<Service>().unwrap().remove(0);
            assert_eq!((stored.labels(), &stored.spec), (desired.labels(), &desired.spec));
        }
    }
    check::<Service>(|watch| watch).await;
    check::<Service>(Watch::keep_managed_fields).await;
    check::<PartialObjectMeta<Service>>(|watch| watch).await;
    check::<Service>(|watch| watch.trim(|it| it.spec = None)).await;
}

#[tokio::test(start_paused = true)]
async fn an_apply_removes_what_a_create_or_an_earlier_apply_set() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    fixture.sync(&maps).await.create(&settings(json!({"a": "", "b": "", "c": ""}))).await.unwrap();
    for data in [json!({"a": "", "b": ""}), json!({"a": "changed"})] {
        let applied =
            fixture.sync(&maps).await.apply(&settings(data.clone())).await.unwrap().unwrap();
        assert!(json!(applied.data) == data && owner(&fixture.pool).controls(&*applied));
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_takes_nothing_over_even_if_the_cache_is_behind() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let mine = fixture.sync(&maps).await;
    mine.apply(&settings(json!({"a": "ours"}))).await.unwrap();
    pass(1).await;
    *fixture.server.lag.lock() = Duration::from_secs(100);
    fixture
        .server
        .edit::<ConfigMap>("settings", json!({"metadata": {"ownerReferences": null}}))
        .await;
    let rival = fixture.server.cluster.add(object::<Node>("rival")).unwrap();
    fixture.server.cluster.add(object::<ConfigMap>("a/theirs").controlled_by(&rival)).unwrap();
    let before = fixture.server.cluster.list::<ConfigMap>().unwrap();

    let theirs = ConfigMap { metadata: parse(json!({"name": "theirs"})), ..ConfigMap::default() };
    for (desired, holder) in [(settings(json!({"a": "new"})), None), (theirs, Some(owner(&rival)))]
    {
        for error in
            [mine.apply(&desired).await.unwrap_err(), mine.create(&desired).await.unwrap_err()]
        {
            assert!(
                !error.is_transient()
                    && matches!(error, Error::NameTaken { holder: found, .. } if found == holder)
            );
        }
    }
    assert_eq!(fixture.server.cluster.list::<ConfigMap>().unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_finished_or_terminating_child_holds_is_no_error() {
    let mut fixture = Fixture::new();
    let watch = fixture.watch::<SlimPod>();
    let pods =
        fixture.wiring().claims(watch, |pool| Ok(Rules::named(pool, &())?.ignore_inactive()));
    let _running = fixture.start().await;
    let apply = async || {
        fixture.sync(&pods).await.apply(&named_pod("db-0")).await.unwrap().and_then(|it| it.uid())
    };
    let fail =
        async || fixture.server.edit::<Pod>("db-0", json!({"status": {"phase": "Failed"}})).await;
    let first = apply().await.unwrap();

    fail().await;
    let second = fixture.sync(&pods).await.create(&named_pod("db-0")).await.unwrap().uid().unwrap();
    fail().await;
    // The first call starts the wait for a pod that failed at once, and the second deletes that pod.
    assert_eq!([apply().await, apply().await], [None, None]);
    let third = apply().await.unwrap();
    assert!(first != second && second != third);

    let api = Api::<Pod>::namespaced(fixture.server.cluster.client(), "a");
    api.delete("db-0", &DeleteParams::default()).await.unwrap();
    fixture.server.methods();
    assert!(apply().await.is_none() && fixture.server.methods().is_empty());
    api.delete("db-0", &DeleteParams::default().grace_period(0)).await.unwrap();
    assert_ne!(apply().await.unwrap(), third);
}

#[tokio::test(start_paused = true)]
async fn each_role_keeps_to_its_own_children_on_one_shared_watch() {
    let mut fixture = Fixture::new();
    let shared = fixture.watch::<Pod>().shared();
    let [rw, ro] = ["role=rw", "role=ro"].map(|role| {
        fixture
            .wiring()
            .claims(shared.watch(), move |pool| Ok(Rules::new(pool, &(), selector(role))?))
    });
    let slim = fixture.watch::<SlimPod>();
    let backups = fixture.wiring().claims(slim, |pool| {
        Ok(Rules::named(pool, &())?.require(|pod: &SlimPod| pod.name_any().starts_with("backup")))
    });
    for (name, role) in
        [("w", "rw"), ("r", "ro"), ("backup", "none"), ("backup-of-w", "rw"), ("stray", "none")]
    {
        let child = pod(&format!("a/{name}")).with_label("role", role).controlled_by(&fixture.pool);
        fixture.server.cluster.add(child).unwrap();
    }
    let _running = fixture.wiring.take().unwrap().start();
    assert_eq!(names(fixture.sync(&rw).await.iter()), ["a/backup-of-w", "a/w"]);
    assert_eq!(names(fixture.sync(&ro).await.iter()), ["a/r"]);
    assert_eq!(names(fixture.sync(&backups).await.iter()), ["a/backup"]);
    assert_eq!(fixture.server.count("GET /api/v1/pods"), 2);

    ro.let_go(&fixture.pool).await.unwrap();
    pass(1).await;
    assert_eq!(names(rw.index().complete().unwrap().orphans(Scope::All)), ["a/r", "a/stray"]);
}

#[tokio::test(start_paused = true)]
async fn a_wiring_that_joins_a_shared_watch_late_misses_nothing_and_outlives_the_first() {
    let server = Server::new();
    server.add_pool(0);
    let shared = Watch::<PodPool>::new(server.client()).shared();
    let first = shared.watch().spawn();
    first.wait_until_ready().await.unwrap();

    let (store, mut triggers) = Wiring::new("late", shared.watch()).start();
    assert_eq!((woken(&mut triggers).await, store.len()), (vec!["web".to_owned()], 1));
    drop(first);
    server.edit::<PodPool>("web", json!({"spec": {"replicas": 1}})).await;
    assert_eq!(
        (woken(&mut triggers).await, server.methods()),
        (vec!["web".to_owned()], vec!["GET".to_owned()])
    );
}

#[tokio::test(start_paused = true)]
async fn no_sync_is_older_than_a_write_to_a_child_or_the_owner_and_none_asks_the_server() {
    let mut fixture = Fixture::new();
    let (pods, pools) = (fixture.named::<Pod>(fixture.watch()), fixture.wiring().owners());
    fixture.server.cluster.add(pod("a/p").controlled_by(&fixture.pool)).unwrap();
    let _running = fixture.start().await;
    *fixture.server.lag.lock() = Duration::from_secs(3);
    let own_pods = Api::<Pod>::namespaced(fixture.server.cluster.client(), "a");
    let own_pools = Api::<PodPool>::namespaced(fixture.server.cluster.client(), "a");

    for way in 0..6 {
        let before = fixture.latest_pool();
        let mine = pods.sync(&before).await.unwrap().unwrap();
        let label = Patch::Merge(json!({"metadata": {"labels": {"way": way.to_string()}}}));
        match way {
            0 => drop(mine.patch(mine.named("p").unwrap(), &label).await.unwrap()),
            1 => mine.report(&own_pods.patch("p", &Default::default(), &label).await.unwrap()),
            2 => drop(pools.patch(&before, &label).await.unwrap()),
            3 => drop(
                pools
                    .patch_status(&before, &Patch::Merge(json!({"status": {"a": 1}})))
                    .await
                    .unwrap(),
            ),
            4 => assert!(!pools.ensure_finalizer(&before, "example.com/f").await.unwrap()),
            _ => pools.report(&own_pools.patch("web", &Default::default(), &label).await.unwrap()),
        }
        pass(2).await;
        assert!(pods.sync(&before).await.unwrap().is_none(), "way {way}");
        pass(2).await;
        assert_eq!(pods.sync(&before).await.unwrap().is_some(), way < 2, "way {way}");
    }
    assert_eq!(fixture.server.count("GET"), 0);
    let patch = Patch::Merge(json!({"spec": {"replicas": 9}}));
    assert!(pools.patch(&fixture.pool.clone().with_uid("a predecessor"), &patch).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn a_child_that_has_changed_or_been_replaced_is_left_alone_on_request() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<Pod>(fixture.watch());
    fixture.server.cluster.add(pod("a/p").controlled_by(&fixture.pool)).unwrap();
    let _running = fixture.start().await;
    let mine = fixture.sync(&pods).await;
    fixture.server.edit::<Pod>("p", json!({"metadata": {"labels": {"busy": ""}}})).await;
    assert!(!mine.delete_if_unchanged(&mine[0]).await.unwrap());
    let predecessor = Pod::clone(&mine[0]).with_uid("earlier");
    let operations = parse(json!([{"op": "remove", "path": "/metadata/labels"}]));
    for patch in [Patch::Merge(json!({"metadata": {"labels": null}})), Patch::Json(operations)] {
        assert!(mine.patch(&predecessor, &patch).await.is_err());
    }

    let mine = fixture.sync(&pods).await;
    assert!(
        mine[0].labels().contains_key("busy") && mine.delete_if_unchanged(&mine[0]).await.unwrap()
    );
    assert_eq!(fixture.server.pods(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_terminating_owner_reads_and_deletes_and_makes_nothing() {
    let mut fixture = Fixture::new();
    let (pods, pools) = (fixture.named::<Pod>(fixture.watch()), fixture.wiring().owners());
    fixture.server.cluster.add(pod("a/p").controlled_by(&fixture.pool)).unwrap();
    let _running = fixture.start().await;
    pools.ensure_finalizer(&fixture.pool, "example.com/f").await.unwrap();
    fixture.server.delete_pool(DeleteParams::background()).await;
    pass(1).await;

    let pool = fixture.latest_pool();
    let mine = pods.remaining(&pool).await.unwrap().unwrap();
    assert!(
        mine.create(&Pod::default()).await.is_err() && mine.apply(&named_pod("q")).await.is_err()
    );
    mine.delete(&mine[0]).await.unwrap();
    assert_eq!(fixture.server.pods(), 0);
    pools.remove_finalizer(&pool, "example.com/f").await.unwrap();
    assert!(fixture.server.cluster.list::<PodPool>().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_woken_by_just_the_objects_that_it_names_now() {
    let mut fixture = Fixture::new();
    let watch = fixture.watch::<Secret>();
    let secrets = fixture.wiring().references(watch, |pool| {
        [ObjectRef::new(&format!("s{}", pool.spec.replicas)), ObjectRef::new("ca").within("b")]
    });
    let monitor = fixture.wiring().monitor();
    fixture.server.cluster.add(object::<Secret>("b/ca")).unwrap();
    let mut triggers = fixture.wiring.take().unwrap().start().1;
    let found = secrets.read(&fixture.pool).await.unwrap();
    assert!(found.get(Some("a"), "s0").is_none() && found.get(Some("a"), "ca").is_none());
    assert!(found.get(Some("b"), "ca").is_some());
    let exist = found.iter().map(|(name, secret)| (name.to_string(), secret.is_some()));
    assert_eq!(Vec::from_iter(exist), [("a/s0".into(), false), ("b/ca".into(), true)]);
    assert_eq!(monitor.snapshots()[1].0, "Secret");
    woken(&mut triggers).await;

    for (path, wakes) in [("a/s1", 0), ("b/s0", 0), ("a/s0", 1)] {
        fixture.server.cluster.add(object::<Secret>(path)).unwrap();
        assert_eq!(woken(&mut triggers).await.len(), wakes, "{path}");
    }
    fixture.server.edit::<PodPool>("web", json!({"spec": {"replicas": 1}})).await;
    woken(&mut triggers).await;
    for (name, wakes) in [("s0", 0), ("s1", 1)] {
        fixture.server.edit::<Secret>(name, json!({"data": {"a": "?"}})).await;
        assert_eq!(woken(&mut triggers).await.len(), wakes, "{name}");
    }
    assert!(matches!(secrets.read(&fixture.latest_pool()).await, Err(Error::Undecodable { .. })));
    Api::<PartialObjectMeta<Secret>>::namespaced(fixture.server.cluster.client(), "a")
        .delete("s1", &Default::default())
        .await
        .unwrap();
    assert_eq!(woken(&mut triggers).await, ["web"]);
}

/// Leaves them scaled to zero, on loan to a pool that no longer exists.
async fn strand_deployments(server: &Server) {
    let mut holder = server.cluster.list::<PodPool>().unwrap().remove(0);
    holder.metadata = object::<ConfigMap>("a/gone").metadata;
    let holder = server.cluster.add(holder).unwrap();
    let mut wiring = Wiring::new("test", Watch::<PodPool>::new(server.client()));
    let loans = wiring.loans(Watch::<Deployment>::new(server.client()), "example.com/loan", |it| {
        Ok(Terms::match_everything(it, &())?.set(["spec", "replicas"], 0)?)
    });
    let running = wiring.start();
    pass(1).await;
    assert_eq!(loans.sync(&holder).await.unwrap().unwrap().held.len(), 1);
    drop(running);

    server.edit::<PodPool>("gone", json!({"metadata": {"finalizers": null}})).await;
    let pools = Api::<PodPool>::namespaced(server.cluster.client(), "a");
    pools.delete("gone", &DeleteParams::background()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_standby_writes_nothing_and_catches_up_before_it_leads() {
    let mut fixture = Fixture::new();
    let deployment = json!({"metadata": {"namespace": "a", "name": "d"}, "spec": {"replicas": 3}});
    fixture.server.cluster.add::<Deployment>(parse(deployment)).unwrap();
    strand_deployments(&fixture.server).await;
    let replicas = |server: &Server| {
        json!(server.cluster.list::<Deployment>().unwrap())[0]["spec"]["replicas"].take()
    };

    let (pods, pools) = (fixture.named::<Pod>(fixture.watch()), fixture.wiring().owners());
    let watch = fixture.watch::<Deployment>();
    let loans = fixture
        .wiring()
        .loans(watch, "example.com/loan", |it| Ok(Terms::new(it, &(), selector("none"))?));
    let leadership = fixture.wiring().stand_by();
    let mut triggers = fixture.start().await;
    pass(200).await;
    assert!(
        pods.sync(&fixture.pool).await.unwrap().is_none()
            && loans.sync(&fixture.pool).await.unwrap().is_none()
    );
    assert!(pools.patch(&fixture.pool, &Patch::Merge(json!({}))).await.unwrap_err().is_transient());
    assert_eq!((fixture.server.methods().len(), replicas(&fixture.server)), (0, json!(0)));

    // The last leader's write, which the watch is slow to deliver.
    *fixture.server.lag.lock() = Duration::from_secs(1000);
    fixture.server.cluster.add(pod("a/p").controlled_by(&fixture.pool)).unwrap();
    leadership.lead_until(tokio::time::Instant::now() + Duration::from_secs(3600));
    leadership.stand_by();
    pass(1).await;
    assert!(!leadership.is_leading());
    fixture.server.cluster.add(pod("a/q").controlled_by(&fixture.pool)).unwrap();
    woken(&mut triggers).await;
    fixture.server.cluster.add(pod("a/r").controlled_by(&fixture.pool)).unwrap();
    leadership.lead_until(tokio::time::Instant::now() + Duration::from_secs(3600));
    assert!(woken(&mut triggers).await.contains(&"web".to_owned()) && leadership.is_leading());
    let mine = fixture.sync(&pods).await;
    assert_eq!((mine.len(), replicas(&fixture.server)), (3, json!(3)));

    leadership.stand_by();
    assert!(mine.delete(&mine[0]).await.is_err());
    leadership.lead_until(tokio::time::Instant::now() + Duration::from_secs(3600));
    pass(1).await;
    assert!(mine.create(&Pod::default()).await.is_err(), "its count is from an earlier term");
    assert_eq!(fixture.server.pods(), 3);
}
