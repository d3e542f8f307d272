//! The record on an applied child. The samples are as a release stored them, and never change.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use podindex::{
    claim::Rules,
    runtime::{Error, NotRecreated, Watch, Wiring},
};
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    support::*,
};

const KEY: &str = "podindex/applied";

const VERSION_1: &str = r#"{"author":{"manager":"test","ownerUid":"uid-a/owner","role":"main"},"digest":"78ac66b2a1d675d7","object":"a/settings","version":1}"#;

#[tokio::test(start_paused = true)]
async fn a_version_1_child_record_is_written_unchanged_and_allows_a_prune_unless_it_is_altered() {
    let cases = [
        ("", "", true),
        (r#""version":1"#, r#""version":2"#, false),
        ("a/settings", "a/other", false),
        ("uid-a/owner", "another", false),
        (r#""test""#, r#""another""#, false),
        ("main", "another", false),
        ("{", "", false),
    ];
    for (from, to, is_pruned) in cases {
        let server = Server::new();
        let owner = server.cluster.add(object::<Secret>("a/owner")).unwrap();
        let mut wiring = Wiring::new("test", Watch::<Secret>::new(server.client()));
        let maps = wiring
            .claims(wiring.watch::<ConfigMap>(), |it| Ok(Rules::named(it, &())?.role("main")));
        server.cluster.start(wiring);
        let mine = maps.sync(&owner).await.unwrap().unwrap();
        let child = mine.apply(&settings(json!({"a": "1"}))).await.unwrap().unwrap();
        assert_eq!(child.annotations()[KEY], VERSION_1);

        let record = VERSION_1.replace(from, to);
        server
            .edit::<ConfigMap>("settings", json!({"metadata": {"annotations": {KEY: record}}}))
            .await;
        maps.sync(&owner).await.unwrap().unwrap().apply_all::<ConfigMap>(&[]).await.unwrap();
        assert_eq!(server.cluster.list::<ConfigMap>().unwrap().is_empty(), is_pruned, "{to}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_secrets_record_does_not_depend_on_its_data() {
    let mut fixture = Fixture::new();
    let secrets = fixture.named::<Secret>(fixture.watch());
    let _running = fixture.start().await;
    let mut records = Vec::new();
    for data in [json!({"stringData": {"a": "1"}}), json!({"data": {"b": "Mg=="}})] {
        let mut desired: Secret = parse(data);
        desired.metadata.name = Some("s".to_owned());
        let applied = fixture.sync(&secrets).await.apply(&desired).await.unwrap().unwrap();
        records.push(applied.annotations()[KEY].clone());
    }
    assert_eq!(records[0], records[1]);
}

#[tokio::test(start_paused = true)]
async fn a_child_without_a_record_gets_one_in_place_and_is_not_recreated_before_that() {
    let mut fixture = Fixture::new();
    let mut frozen = settings(json!({"a": "1"}));
    frozen.immutable = Some(true);
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let old = fixture.sync(&maps).await.create(&frozen).await.unwrap();
    let changed = ConfigMap { data: parse(json!({"a": "2"})), ..frozen.clone() };

    let error = fixture.sync(&maps).await.apply_or_recreate(&changed).await.unwrap_err();
    assert!(matches!(error, Error::Immutable { reason: NotRecreated::NoRecord, .. }), "{error}");
    let kept = fixture.sync(&maps).await.apply_or_recreate(&frozen).await.unwrap().unwrap();
    assert!(kept.uid() == old.uid() && kept.annotations().contains_key(KEY));
    let new = fixture.sync(&maps).await.apply_or_recreate(&changed).await.unwrap().unwrap();
    assert!(new.uid() != old.uid() && new.data == changed.data);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_someone_else_has_frozen_is_not_recreated() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let desired = settings(json!({"a": "1"}));
    fixture.sync(&maps).await.apply_or_recreate(&desired).await.unwrap();
    let edit = json!({"immutable": true, "data": {"a": "theirs"}});
    fixture.server.edit::<ConfigMap>("settings", edit).await;
    let before = fixture.server.cluster.list::<ConfigMap>().unwrap();
    fixture.sync(&maps).await.apply_or_recreate(&desired).await.unwrap_err();
    assert_eq!(fixture.server.cluster.list::<ConfigMap>().unwrap(), before);
}

#[tokio::test(start_paused = true)]
async fn a_former_managers_fields_are_taken_over_only_once() {
    let mut fixture = Fixture::new();
    let child = object::<ConfigMap>("a/settings").controlled_by(&fixture.pool);
    fixture.server.cluster.add(child).unwrap();
    let api = Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
    let set = async |key: &str| {
        let patch = Patch::Merge(json!({"data": {key: "1"}}));
        api.patch("settings", &PatchParams::apply("former"), &patch).await.unwrap();
    };
    set("before").await;
    fixture.wiring().former_field_manager("former");
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    fixture.sync(&maps).await.apply(&settings(json!({"a": "1"}))).await.unwrap();
    set("after").await;
    let applied = fixture.sync(&maps).await.apply(&settings(json!({"a": "2"}))).await.unwrap();
    assert_eq!(json!(applied.unwrap().data), json!({"a": "2", "after": "1"}));
}

#[tokio::test(start_paused = true)]
async fn a_renamed_clone_of_a_stored_object_is_applied_as_a_new_one() {
    let mut fixture = Fixture::new();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let mine = fixture.sync(&maps).await;
    let original = mine.apply(&settings(json!({"a": "1"}))).await.unwrap().unwrap();
    let mut clone = ConfigMap::clone(&original);
    clone.metadata.name = Some("clone".to_owned());
    let copy = mine.apply(&clone).await.unwrap().unwrap();
    assert!(copy.uid() != original.uid() && copy.data == original.data);
    assert_eq!(fixture.server.methods(), ["PATCH", "PATCH"]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_cites_the_owner_without_the_controller_flag_is_adopted_by_name() {
    let mut fixture = Fixture::new();
    let plain = fixture.pool.owner_ref(&()).unwrap();
    fixture.server.cluster.add(object::<ConfigMap>("a/settings").with_reference(plain)).unwrap();
    let maps = fixture.named::<ConfigMap>(fixture.watch());
    let _running = fixture.start().await;
    let applied = fixture.sync(&maps).await.apply(&settings(json!({}))).await.unwrap().unwrap();
    assert!(owner(&fixture.pool).controls(&*applied) && applied.owner_references().len() == 1);
}

#[tokio::test(start_paused = true)]
async fn sync_moves_references_to_the_owners_api_version() {
    let mut fixture = Fixture::new();
    let mut child = pod("a/p").controlled_by(&fixture.pool);
    let current = child.owner_references().to_vec();
    child.owner_references_mut()[0].api_version += "alpha1";
    fixture.server.cluster.add(child).unwrap();
    let pods = fixture.named::<Pod>(fixture.watch());
    let _running = fixture.start().await;
    fixture.sync(&pods).await;
    assert_eq!(fixture.server.cluster.list::<Pod>().unwrap()[0].owner_references(), current);
}

#[tokio::test(start_paused = true)]
async fn a_child_is_not_recreated_at_the_cost_of_another_managers_metadata() {
    let edits = [json!({"labels": {"backup": "yes"}}), json!({"managedFields": [{}]})];
    for metadata in edits {
        let mut fixture = Fixture::new();
        let maps = fixture.named::<ConfigMap>(fixture.watch());
        let _running = fixture.start().await;
        let frozen = |value| ConfigMap { immutable: Some(true), ..settings(json!({"a": value})) };
        fixture.sync(&maps).await.apply(&frozen("1")).await.unwrap();
        fixture.server.edit::<ConfigMap>("settings", json!({"metadata": metadata})).await;
        let outcome = fixture.sync(&maps).await.apply_or_recreate(&frozen("2")).await;
        assert!(
            matches!(outcome, Err(Error::Clash { .. } | Error::Immutable { .. })),
            "{outcome:?}"
        );
    }
}
