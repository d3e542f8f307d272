//! Applying a set of children, and what a delete does to dependents.

use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{ResourceExt, api::PropagationPolicy};
use podindex::claim::Rules;
use podindex::runtime::{ChildProblem, Error, Watch};
use serde_json::json;

use crate::{
    server::{Fate, Server, pass},
    support::*,
};

fn wanted(names: &[&str]) -> Vec<Secret> {
    names.iter().map(|name| parse(json!({"metadata": {"name": name}}))).collect()
}

fn names(server: &Server) -> Vec<String> {
    let named = server
        .cluster
        .list::<Secret>()
        .unwrap()
        .into_iter()
        .filter(|it| it.metadata.generate_name.is_none());
    named.map(|it| it.name_any()).collect()
}

#[tokio::test(start_paused = true)]
async fn a_refused_child_stops_no_other_and_only_a_whole_set_prunes() {
    let server = Server::new();
    server.cluster.add(object::<Secret>("a/taken")).unwrap();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    let apply_all = async |names: &[&str]| {
        pass(1).await;
        secrets.sync(&parent).await.unwrap().unwrap().apply_all(&wanted(names)).await
    };
    // These rules adopt all that is there.
    assert_eq!(apply_all(&["b", "c"]).await.ok().map(|it| it.len()), Some(2));
    pass(1).await;
    secrets.sync(&parent).await.unwrap().unwrap().create(&Secret::default()).await.unwrap();

    let nameless = apply_all(&["", "d"]).await;
    assert!(matches!(nameless, Err(Error::NotAChild { problem: ChildProblem::Nameless, .. })));
    let repeated = apply_all(&["d", "d"]).await;
    assert!(matches!(repeated, Err(Error::NotAChild { problem: ChildProblem::Repeated, .. })));
    assert_eq!(names(&server), ["b", "c", "d"]);

    let refused = apply_all(&["Bad", "e", "Worse"]).await;
    assert!(matches!(refused, Err(Error::Several(errors)) if errors.len() == 2));
    assert_eq!(names(&server), ["e"]);
    assert_eq!(server.cluster.list::<Secret>().unwrap().len(), 2);

    server.methods();
    apply_all(&["e"]).await.unwrap();
    assert_eq!(server.methods(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_was_orphaned_meanwhile_is_not_pruned() {
    let server = Server::new();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    secrets.sync(&parent).await.unwrap().unwrap().apply_all(&wanted(&["b"])).await.unwrap();
    pass(1).await;
    let mine = secrets.sync(&parent).await.unwrap().unwrap();
    server.edit::<Secret>("b", json!({"metadata": {"ownerReferences": null}})).await;
    mine.apply_all(&wanted(&[])).await.unwrap();
    assert_eq!(names(&server), ["b"]);
}

#[tokio::test(start_paused = true)]
async fn a_delete_takes_its_dependents_leaves_them_or_waits_for_them() {
    use PropagationPolicy::*;
    for (policy, child_stays, dependent_goes) in
        [(Background, false, true), (Orphan, false, false), (Foreground, true, true)]
    {
        let server = Server::new();
        let (parent, secrets, _running) =
            server.children(Watch::<Secret>::new(server.client())).await;
        let mine = secrets.sync(&parent).await.unwrap().unwrap();
        let child = mine.apply_all(&wanted(&["b"])).await.unwrap().remove(0);
        let mut dependent = pod("a/dependent").controlled_by(&*child);
        dependent.owner_references_mut()[0].block_owner_deletion = Some(true);
        dependent.finalizers_mut().push("example.com/slow".into());
        server.cluster.add(dependent).unwrap();

        mine.delete_with(&child, policy).await.unwrap();
        let is_going =
            server.cluster.list::<Pod>().unwrap()[0].metadata.deletion_timestamp.is_some();
        assert_eq!((!names(&server).is_empty(), is_going), (child_stays, dependent_goes));
        pass(1).await;
        assert!(secrets.sync(&parent).await.unwrap().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_pruned_for_an_outdated_spec_nor_when_its_successor_has_failed_for_now() {
    let server = Server::new();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    secrets.sync(&parent).await.unwrap().unwrap().apply_all(&wanted(&["old"])).await.unwrap();
    pass(1).await;
    let mine = secrets.sync(&parent).await.unwrap().unwrap();
    *server.network.lock() =
        |line| if line.contains("/new") { Fate::Answered(503) } else { Fate::Served };
    mine.apply_all(&wanted(&["new"])).await.unwrap_err();
    server.edit::<ConfigMap>("parent", json!({"data": {"old": "is wanted again"}})).await;
    pass(1).await;
    mine.apply_all(&wanted(&[])).await.unwrap();
    assert_eq!(names(&server), ["old"]);
}

#[tokio::test(start_paused = true)]
async fn a_child_that_another_role_counts_is_not_pruned() {
    let mut fixture = crate::fixture::Fixture::new();
    for name in ["a/mine", "a/theirs"] {
        fixture.server.cluster.add(object::<Secret>(name).controlled_by(&fixture.pool)).unwrap();
    }
    let (all, watch) = (fixture.named(fixture.watch::<Secret>()), fixture.watch::<Secret>());
    let _other = fixture.wiring().claims(watch, |it| {
        Ok(Rules::named(it, &())?.require(|it: &Secret| it.name_any() == "theirs"))
    });
    let _running = fixture.start().await;
    fixture.sync(&all).await.apply_all(&wanted(&[])).await.unwrap();
    assert_eq!(names(&fixture.server), ["theirs"]);
}

#[tokio::test(start_paused = true)]
async fn a_takeover_leaves_a_loans_fields_alone() {
    for manager in ["test", "old"] {
        let mut fixture = crate::fixture::Fixture::new();
        fixture
            .server
            .cluster
            .add(object::<ConfigMap>("a/it").controlled_by(&fixture.pool))
            .unwrap();
        let loan = json!({"metadata": {"labels": {podindex::loan::MARK_KEY: "it"}}, "data": {"lent": "0"}});
        let maps = kube::Api::<ConfigMap>::namespaced(fixture.server.cluster.client(), "a");
        maps.patch("it", &kube::api::PatchParams::apply(manager), &kube::api::Patch::Merge(loan))
            .await
            .unwrap();
        fixture.wiring().former_field_manager(manager);
        let maps = fixture.named(fixture.watch::<ConfigMap>());
        let _running = fixture.start().await;
        let wanted: ConfigMap = parse(json!({"metadata": {"name": "it"}, "data": {"own": "1"}}));
        let applied = fixture.sync(&maps).await.apply(&wanted).await.unwrap().unwrap();
        assert_eq!(json!(applied.data), json!({"lent": "0", "own": "1"}));
    }
}
