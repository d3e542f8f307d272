//! Packed objects in a watch, a wiring and kube's own store.

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, reflector, watcher},
};
use podindex::{Packed, runtime::Watch};
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

#[tokio::test(start_paused = true)]
async fn a_watch_and_a_store_give_back_what_the_server_has() {
    let server = Server::new();
    let api = Api::<ConfigMap>::namespaced(server.client(), "a");
    let desired = Patch::Apply(settings(json!({"b": "2"})));
    api.patch("settings", &PatchParams::apply("test"), &desired).await.unwrap();
    let watch = || Watch::<Packed<ConfigMap>>::new(server.client());
    let (unmanaged, managed) = (watch().spawn(), watch().keep_managed_fields().spawn());
    let (store, writer) = reflector::store::<Packed<ConfigMap>>();
    tokio::spawn(watcher(Api::all(server.client()), Default::default()).reflect(writer).count());
    pass(1).await;
    server.edit::<ConfigMap>("settings", json!({"data": {"a": "1"}})).await;
    pass(1).await;

    let mut stored = server.cluster.list::<ConfigMap>().unwrap().remove(0);
    assert_eq!(store.state()[0].unpack().unwrap(), stored);
    assert_eq!(managed.get(Some("a"), "settings").unwrap().unpack().unwrap(), stored);
    assert!(stored.metadata.managed_fields.take().is_some());
    assert_eq!(unmanaged.get(Some("a"), "settings").unwrap().unpack().unwrap(), stored);
}

#[tokio::test(start_paused = true)]
async fn an_apply_is_skipped_while_others_edit_other_fields() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<Packed<ConfigMap>>(fixture.watch());
    let _running = fixture.start().await;
    let desired = settings(json!({"a": "ours"}));
    fixture.sync(&maps).await.apply(&desired).await.unwrap();
    fixture.server.methods();
    for (edit, requests) in [("b", &["GET"][..]), ("a", &["GET", "PATCH"])] {
        fixture.server.edit::<ConfigMap>("settings", json!({"data": {edit: "theirs"}})).await;
        let applied = fixture.sync(&maps).await.apply(&desired).await.unwrap().unwrap();
        assert_eq!(json!(applied.unpack().unwrap().data), json!({"a": "ours", "b": "theirs"}));
        assert_eq!(fixture.server.methods(), requests);
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_pod_is_no_replica() {
    let mut fixture = Fixture::new();
    let pods = fixture.named::<Packed<Pod>>(fixture.watch());
    let _running = fixture.start().await;
    fixture.server.cluster.add(pod("a/failed").controlled_by(&fixture.pool)).unwrap();
    fixture.server.edit::<Pod>("failed", json!({"status": {"phase": "Failed"}})).await;
    fixture.sync(&pods).await.scale_to_by(1, &Pod::default(), |_| {}).await.unwrap();
    assert_eq!(fixture.server.pods(), 2);
}
