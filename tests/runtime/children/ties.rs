//! Children that are tied to their owner by a label.

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret},
    rbac::v1::ClusterRole,
};
use kube::{Api, ResourceExt, api::DeleteParams};
use podindex::{
    claim::Rules,
    runtime::{ChildProblem, Children, Error, Watchable},
};
use serde_json::json;

use crate::{
    harness::{fixture::*, server::*},
    replicas_example::PodPool,
    support::*,
};

/// As a release stored them on `a/settings`, for the pool `a/web`. They never change.
const LABEL: &str = "90e83efd342fd1cd";
const ANNOTATION: &str = r#"{"group":"example.com","kind":"PodPool","name":"web","namespace":"a","object":"a/settings"}"#;

fn tied<K: Watchable<DynamicType = ()>>(fixture: &mut Fixture) -> Children<PodPool, K> {
    let watch = fixture.watch();
    fixture.wiring().claims(watch, |pool| Ok(Rules::tied(pool, &())?))
}

fn with_stored_tie(path: &str) -> ConfigMap {
    let map = object::<ConfigMap>(path).with_label("podindex/owner", LABEL);
    map.with_annotation("podindex/owner", ANNOTATION)
}

#[tokio::test(start_paused = true)]
async fn a_tied_child_survives_a_foreground_deletion_and_is_found_by_a_successor() {
    let mut fixture = Fixture::new();
    let maps = tied::<ConfigMap>(&mut fixture);
    let _running = fixture.start().await;
    let child = fixture.sync(&maps).await.apply(&settings(json!({}))).await.unwrap().unwrap();
    let tie = [&child.labels()["podindex/owner"], &child.annotations()["podindex/owner"]];
    assert_eq!(tie, [LABEL, ANNOTATION]);
    assert_eq!(child.owner_references(), []);

    fixture.server.delete_pool(DeleteParams::foreground()).await;
    fixture.pool = fixture.server.add_pool(0);
    let mine = fixture.sync(&maps).await;
    assert_eq!(mine[0].uid(), child.uid());
    mine.apply_all::<ConfigMap>(&[]).await.unwrap();
    assert_eq!(fixture.server.cluster.list::<ConfigMap>().unwrap().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_stored_tie_holds_and_wakes_the_owner_but_a_copied_one_does_not() {
    let mut fixture = Fixture::new();
    let maps = tied::<ConfigMap>(&mut fixture);
    let mut triggers = fixture.start().await;
    for path in ["a/copy", "b/settings"] {
        fixture.server.cluster.add(with_stored_tie(path)).unwrap();
    }
    assert_eq!(woken(&mut triggers).await, NONE);
    fixture.server.cluster.add(with_stored_tie("a/settings")).unwrap();
    assert_eq!(woken(&mut triggers).await, ["web"]);
    assert_eq!(names(fixture.sync(&maps).await.iter()), ["a/settings"]);
}

#[tokio::test(start_paused = true)]
async fn no_other_owner_adopts_a_tied_child() {
    let server = Server::new();
    server.cluster.add(with_stored_tie("a/settings")).unwrap();
    let watch = podindex::runtime::Watch::<ConfigMap>::new(server.client());
    let (parent, maps, _running) = server.children(watch).await;
    assert_eq!(maps.sync(&parent).await.unwrap().unwrap().len(), 0);
}

#[tokio::test(start_paused = true)]
async fn only_rules_for_anywhere_reach_other_namespaces_and_a_finalizer_cleans_those_up() {
    let mut fixture = Fixture::new();
    let at_home = tied::<ConfigMap>(&mut fixture);
    let (secrets, roles) = (fixture.watch::<Secret>(), fixture.watch::<ClusterRole>());
    let secrets = fixture.wiring().claims(secrets, |pool| Ok(Rules::tied_anywhere(pool, &())?));
    let roles = fixture.wiring().claims(roles, |pool| Ok(Rules::tied_anywhere(pool, &())?));
    let owners = fixture.wiring().owners();
    let _running = fixture.start().await;
    let error = fixture.sync(&at_home).await.apply(&object::<ConfigMap>("b/m")).await.unwrap_err();
    assert!(matches!(error, Error::NotAChild { problem: ChildProblem::OtherNamespace, .. }));
    fixture.sync(&secrets).await.apply(&object::<Secret>("b/s")).await.unwrap();
    fixture.sync(&roles).await.apply(&object::<ClusterRole>("r")).await.unwrap();

    owners.ensure_finalizer(&fixture.pool, "example.com/clean-up").await.unwrap();
    let pools = Api::<PodPool>::namespaced(fixture.server.cluster.client(), "a");
    pools.delete("web", &DeleteParams::default()).await.unwrap();
    pass(1).await;
    let pool = fixture.latest_pool();
    let secrets = secrets.remaining(&pool).await.unwrap().unwrap();
    let roles = roles.remaining(&pool).await.unwrap().unwrap();
    assert_eq!([names(secrets.iter()), names(roles.iter())], [["b/s"], ["r"]]);
    secrets.delete(&secrets[0]).await.unwrap();
    roles.delete(&roles[0]).await.unwrap();
    assert_eq!(fixture.server.cluster.list::<ClusterRole>().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn sync_removes_a_reference_to_the_owner_that_was_added_to_a_tied_child() {
    let mut fixture = Fixture::new();
    let plain = kube::Resource::owner_ref(&fixture.pool, &()).unwrap();
    fixture.server.cluster.add(with_stored_tie("a/settings").with_reference(plain)).unwrap();
    let maps = tied::<ConfigMap>(&mut fixture);
    let _running = fixture.start().await;
    assert_eq!(fixture.sync(&maps).await[0].owner_references(), []);
}

#[tokio::test(start_paused = true)]
async fn a_tied_child_that_a_filter_leaves_out_loses_a_reference_to_its_owner_and_nothing_else() {
    let filters: [fn(Rules<ConfigMap>) -> Rules<ConfigMap>; 2] =
        [|rules| rules.require(|_| false), |rules| rules.ignore(|_| true)];
    for filter in filters {
        let mut fixture = Fixture::new();
        let watch = fixture.watch();
        let rules = move |pool: &_| Ok(filter(Rules::tied(pool, &())?.finalizer("example.com/f")));
        let maps = fixture.wiring().claims(watch, rules);
        let plain = kube::Resource::owner_ref(&fixture.pool, &()).unwrap();
        for path in ["a/settings", "a/copy"] {
            fixture
                .server
                .cluster
                .add(with_stored_tie(path).with_reference(plain.clone()))
                .unwrap();
        }
        let _running = fixture.start().await;

        assert_eq!(fixture.sync(&maps).await.len(), 0);
        fixture.server.delete_pool(DeleteParams::background()).await;
        let left = fixture.server.cluster.list::<ConfigMap>().unwrap();
        assert_eq!(Vec::from_iter(left.iter().map(ResourceExt::name_any)), ["settings"]);
        assert_eq!(left[0].finalizers(), NONE);
    }
}
