//! An apply is skipped only if it would change nothing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::http::{Request, Response};
use k8s_openapi::api::{
    core::v1::{ConfigMap, Pod, Secret},
    rbac::v1::ClusterRole,
};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    client::Body,
};
use podindex::{
    SlimPod,
    claim::Rules,
    runtime::{ChildProblem, Error, Watch},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

fn stored(fixture: &Fixture) -> serde_json::Value {
    json!(fixture.server.cluster.list::<ConfigMap>().unwrap()[0].data)
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_applied_after_a_write_whose_reply_was_lost() {
    for two in [json!({"a": "two"}), json!({"a": "one", "b": "added"})] {
        let mut fixture = Fixture::new();
        let maps = fixture.named::<ConfigMap>(fixture.watch());
        let _running = fixture.start().await;
        let one = settings(json!({"a": "one"}));
        fixture.sync(&maps).await.apply(&one).await.unwrap();
        *fixture.server.network.lock() =
            |it| if it.starts_with("PATCH") { Fate::StoredAndAnswered(502) } else { Fate::Served };
        fixture.sync(&maps).await.apply(&settings(two)).await.unwrap_err();
        *fixture.server.network.lock() = |_| Fate::Served;
        fixture.sync(&maps).await.apply(&one).await.unwrap();
        assert_eq!(stored(&fixture), json!({"a": "one"}));
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_forgets_what_it_applied_in_an_earlier_term() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let leadership = fixture.wiring().stand_by();
    let _running = fixture.start().await;
    let one = settings(json!({"a": "one"}));
    leadership.lead_until(Instant::now() + Duration::from_secs(10));
    let mut two = ConfigMap::clone(&fixture.sync(&maps).await.apply(&one).await.unwrap().unwrap());
    pass(15).await;

    two.data = parse(json!({"a": "one", "b": "the other leader's"}));
    let api = Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
    two.metadata.managed_fields = None;
    api.patch("settings", &PatchParams::apply("test"), &Patch::Apply(two)).await.unwrap();
    leadership.lead_until(Instant::now() + Duration::from_secs(10));
    fixture.sync(&maps).await.apply(&one).await.unwrap();
    assert_eq!(stored(&fixture), json!({"a": "one"}));
}

#[tokio::test(start_paused = true)]
async fn string_data_is_revoked_and_fixed_as_data_is() {
    let mut fixture = Fixture::new();
    let secrets = fixture.named::<Secret>(fixture.watch());
    let _running = fixture.start().await;
    let apply = async |texts| {
        let desired: Secret = parse(json!({"metadata": {"name": "s"}, "stringData": texts}));
        json!(fixture.sync(&secrets).await.apply(&desired).await.unwrap().unwrap().data)
    };
    assert_eq!(apply(json!({"a": "1", "b": "2"})).await, json!({"a": "MQ==", "b": "Mg=="}));
    assert_eq!(apply(json!({"a": "1"})).await, json!({"a": "MQ=="}));
    fixture.server.edit::<Secret>("s", json!({"data": {"a": "eA=="}})).await;
    assert_eq!(apply(json!({"a": "1"})).await, json!({"a": "MQ=="}));
}

#[tokio::test(start_paused = true)]
async fn a_first_apply_keeps_what_a_patch_has_set() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let mine = fixture.sync(&maps).await;
    let child = mine.create(&settings(json!({"a": "1", "dropped": "1"}))).await.unwrap();
    mine.patch(&child, &Patch::Merge(json!({"data": {"b": "2"}}))).await.unwrap();
    let applied = json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {"c": "3"}});
    mine.patch(&child, &Patch::Apply(applied)).await.unwrap();
    mine.apply(&settings(json!({"a": "1"}))).await.unwrap();
    assert_eq!(stored(&fixture), json!({"a": "1", "b": "2", "c": "3"}));
}

#[tokio::test(start_paused = true)]
async fn an_apply_sees_a_write_of_the_same_reconcile() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let desired = settings(json!({"a": "1"}));
    fixture.sync(&maps).await.apply(&desired).await.unwrap();
    let mine = fixture.sync(&maps).await;
    *fixture.server.lag.lock() = Duration::from_secs(100);
    mine.patch(&mine[0], &Patch::Merge(json!({"data": {"a": "2"}}))).await.unwrap();
    mine.apply(&desired).await.unwrap();
    assert_eq!(stored(&fixture), json!({"a": "1"}));
    mine.delete(&mine[0]).await.unwrap();
    assert_ne!(mine.apply(&desired).await.unwrap().unwrap().uid(), mine[0].uid());
}

#[tokio::test(start_paused = true)]
async fn a_slim_cache_notices_an_edit_to_the_spec_and_ignores_the_status() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<SlimPod>(fixture.watch());
    let _running = fixture.start().await;
    let mut desired = named_pod("p");
    desired.spec.as_mut().unwrap().active_deadline_seconds = Some(9);
    let requests = async || {
        fixture.sync(&pods).await.apply(&desired).await.unwrap();
        fixture.server.methods()
    };
    requests().await;
    fixture.server.edit::<Pod>("p", json!({"status": {"phase": "Running"}})).await;
    assert_eq!(requests().await, NONE);
    fixture.server.edit::<Pod>("p", json!({"spec": {"activeDeadlineSeconds": 5}})).await;
    assert_eq!(requests().await, ["GET", "PATCH"]);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_over_a_field_slows_down_and_names_the_other_manager() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let mut triggers = fixture.start().await;
    let api = Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
    let rival = PatchParams { field_manager: Some("rival".to_owned()), ..Default::default() };
    let desired = settings(json!({"a": "ours"}));
    let mut error = None;
    for _ in 0..70 {
        error = fixture.sync(&maps).await.apply(&desired).await.err().or(error);
        api.patch("settings", &rival, &Patch::Merge(json!({"data": {"a": "theirs"}})))
            .await
            .unwrap();
    }
    assert_eq!(fixture.server.count("PATCH"), 1 + 5 + 6);
    let error = error.unwrap();
    assert!(
        matches!(&error, Error::Contested { manager: Some(name), .. } if name == "rival"),
        "{error}"
    );

    fixture.sync(&maps).await.apply(&desired).await.unwrap_err();
    woken(&mut triggers).await;
    pass(60).await;
    assert_eq!(woken(&mut triggers).await, ["web"]);
    fixture.sync(&maps).await.apply(&desired).await.unwrap();
    assert_eq!(stored(&fixture), json!({"a": "ours"}));
}

#[tokio::test(start_paused = true)]
async fn recreating_a_child_slows_down_only_if_someone_else_keeps_deleting_it() {
    for is_ours in [false, true] {
        let mut fixture = Fixture::new();
        let maps = fixture.named::<ConfigMap>(fixture.watch());
        let _running = fixture.start().await;
        let api = Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
        let mut made = 0;
        for _ in 0..30 {
            let mine = fixture.sync(&maps).await;
            let Ok(Some(child)) = mine.apply(&settings(json!({}))).await else { continue };
            made += 1;
            pass(1).await;
            if is_ours {
                mine.delete(&child).await.unwrap()
            } else {
                drop(api.delete("settings", &Default::default()).await.unwrap())
            }
        }
        assert_eq!(made, if is_ours { 30 } else { 1 + 5 + 4 });
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_woken_when_a_taken_name_is_free_even_if_the_watch_hides_the_holder() {
    for labels in ["", "app=web"] {
        let mut fixture = Fixture::new();
        let config = kube::runtime::watcher::Config::default().labels(labels);
        let maps = fixture.named::<ConfigMap>(fixture.watch().config(config));
        fixture.server.cluster.add(object::<ConfigMap>("a/settings")).unwrap();
        let mut triggers = fixture.start().await;
        let taken = fixture.sync(&maps).await.apply(&settings(json!({}))).await;
        assert!(matches!(taken, Err(Error::NameTaken { .. })));
        assert_eq!(woken(&mut triggers).await, NONE);

        let api = Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
        api.delete("settings", &DeleteParams::default()).await.unwrap();
        pass(if labels.is_empty() { 0 } else { 5 }).await;
        assert_eq!(woken(&mut triggers).await, ["web"]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_name_changes_how_a_reply_is_read() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let mine = fixture.sync(&maps).await;
    let desired: ConfigMap = parse(json!({"metadata": {"name": "a-precondition"}}));
    fixture.server.cluster.add(object::<ConfigMap>("a/a-precondition")).unwrap();
    assert!(matches!(mine.create(&desired).await, Err(Error::NameTaken { .. })));

    *fixture.server.admission.lock() = |_, _| Some((500, "failed to create typed patch object"));
    assert!(!mine.apply(&settings(json!({}))).await.unwrap_err().is_transient());
    *fixture.server.admission.lock() =
        |_, _| Some((500, "etcd has lost \"failed to create typed patch\""));
    assert!(mine.apply(&settings(json!({}))).await.unwrap_err().is_transient());
}

#[tokio::test(start_paused = true)]
async fn a_named_pod_that_is_evicted_now_and_then_is_made_again_at_once() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<Pod>(fixture.watch());
    let _running = fixture.start().await;
    let api = Api::<Pod>::namespaced(fixture.server.cluster.client(), "a");
    for _ in 0..20 {
        fixture.sync(&pods).await.create_if_missing(&named_pod("p")).await.unwrap().unwrap();
        pass(49).await;
        api.delete("p", &DeleteParams::default().grace_period(0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_named_pod_that_keeps_failing_at_once_is_made_again_ever_more_slowly() {
    let mut fixture = Fixture::new();
    let watch = fixture.watch::<Pod>();
    let pods = fixture.wiring().claims(watch, |it| Ok(Rules::named(it, &())?.ignore_inactive()));
    let _running = fixture.start().await;
    let mut made = 0;
    for _ in 0..120 {
        if fixture.sync(&pods).await.create_if_missing(&named_pod("p")).await.unwrap().is_some() {
            made += 1;
            fixture.server.edit::<Pod>("p", json!({"status": {"phase": "Failed"}})).await;
        }
    }
    assert_eq!(made, 7);
}

#[tokio::test(start_paused = true)]
async fn an_edit_that_the_childs_rust_type_hides_is_undone() {
    #[derive(Clone, Debug, kube::Resource, serde::Deserialize, serde::Serialize)]
    #[resource(inherit = ClusterRole)]
    struct FewFields {
        metadata: kube::api::ObjectMeta,
        rules: Vec<Verbs>,
    }
    #[derive(Clone, Debug, serde::Deserialize, serde::Serialize)]
    struct Verbs {
        verbs: Vec<String>,
    }

    let mut fixture = Fixture::new();
    let watch = fixture.watch::<FewFields>();
    let roles = fixture.wiring().claims(watch, |it| Ok(Rules::tied_anywhere(it, &())?));
    let _running = fixture.start().await;
    let desired: FewFields =
        parse(json!({"metadata": {"name": "r"}, "rules": [{"verbs": ["get"]}]}));
    fixture.sync(&roles).await.apply(&desired).await.unwrap();
    let api = Api::<ClusterRole>::all(fixture.server.cluster.client());
    let edit = json!({"rules": [{"verbs": ["get"], "resources": ["secrets"]}]});
    api.patch("r", &Default::default(), &Patch::Merge(edit)).await.unwrap();
    fixture.sync(&roles).await.apply(&desired).await.unwrap();
    assert_eq!(json!(api.get("r").await.unwrap().rules), json!([{"verbs": ["get"]}]));
}

#[tokio::test(start_paused = true)]
async fn a_child_that_the_watch_would_not_see_is_never_sent() {
    let mut fixture = Fixture::new();
    let config = kube::runtime::watcher::Config::default().labels("shard=1");
    let maps = fixture.named::<ConfigMap>(fixture.watch().config(config));
    let _running = fixture.start().await;
    let error = fixture.sync(&maps).await.apply(&settings(json!({}))).await.unwrap_err();
    assert!(matches!(error, Error::NotAChild { problem: ChildProblem::NotWatched, .. }), "{error}");
    assert_eq!(fixture.server.methods(), NONE);
}

#[tokio::test(start_paused = true)]
async fn an_endless_reply_to_an_apply_is_cut_off_at_the_limit() {
    let mut fixture = Fixture::new();
    let (server, mebibytes) = (fixture.server.clone(), Arc::new(AtomicUsize::new(0)));
    let counted = Arc::clone(&mebibytes);
    let service = tower::service_fn(move |request: Request<Body>| {
        let (server, counted) = (server.clone(), Arc::clone(&counted));
        async move {
            if request.method() != "PATCH" {
                return server.answer(request).await;
            }
            let chunks = futures::stream::iter((0..200).map(move |_| {
                counted.fetch_add(1, Relaxed);
                Ok::<_, std::io::Error>(vec![b' '; 1 << 20])
            }));
            Ok(Response::new(axum::body::Body::from_stream(chunks)))
        }
    });
    let maps = fixture.named(Watch::<ConfigMap>::new(kube::Client::new(service, "a")));
    let _running = fixture.start().await;
    fixture.sync(&maps).await.apply(&settings(json!({}))).await.unwrap_err();
    assert_eq!(mebibytes.load(Relaxed), 17);
}
