//! Applying a set of children, and what a delete does to dependents.

use k8s_openapi::api::core::v1::{ConfigMap, Node, Pod, Secret};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PropagationPolicy},
};
use podindex::claim::Rules;
use podindex::runtime::{ChildProblem, Error, Watch, Wiring};
use serde_json::json;

use crate::{
    harness::{
        fixture::Fixture,
        server::{Fate, Server, pass},
    },
    support::*,
};

fn wanted(names: &[&str]) -> Vec<Secret> {
    names.iter().map(|name| parse(json!({"metadata": {"name": name}}))).collect()
}

fn names(server: &Server) -> Vec<String> {
    server.cluster.list::<Secret>().unwrap().iter().map(Secret::name_any).collect()
}

#[tokio::test(start_paused = true)]
async fn a_refused_child_stops_no_other_and_only_a_whole_set_prunes() {
    let server = Server::new();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    let apply_all = async |names: &[&str]| {
        pass(1).await;
        secrets.sync(&parent).await.unwrap().unwrap().apply_all(&wanted(names)).await
    };
    assert_eq!(apply_all(&["b", "c"]).await.ok().map(|it| it.len()), Some(2));

    let nameless = apply_all(&["", "d"]).await;
    assert!(matches!(nameless, Err(Error::NotAChild { problem: ChildProblem::Nameless, .. })));
    let repeated = apply_all(&["d", "d"]).await;
    assert!(matches!(repeated, Err(Error::NotAChild { problem: ChildProblem::Repeated, .. })));
    let refused = apply_all(&["Bad", "e", "Worse"]).await;
    assert!(matches!(refused, Err(Error::Several(errors)) if errors.len() == 2));
    assert_eq!(names(&server), ["b", "c", "d", "e"]);

    apply_all(&["e"]).await.unwrap();
    assert_eq!(names(&server), ["e"]);
    server.methods();
    apply_all(&["e"]).await.unwrap();
    assert_eq!(server.methods(), [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn what_was_adopted_created_or_copied_is_never_pruned() {
    let server = Server::new();
    // These rules adopt every orphan.
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    let mine = secrets.sync(&parent).await.unwrap().unwrap();
    let applied = mine.apply_all(&wanted(&["applied"])).await.unwrap().remove(0);
    mine.create(&wanted(&["created"])[0]).await.unwrap();
    mine.create_if_missing(&wanted(&["missing"])[0]).await.unwrap();
    server.cluster.add(object::<Secret>("a/adopted")).unwrap();
    let mut copied = object::<Secret>("a/copied").controlled_by(&parent);
    copied.metadata.annotations = applied.metadata.annotations.clone();
    server.cluster.add(copied).unwrap();

    pass(1).await;
    let mine = secrets.sync(&parent).await.unwrap().unwrap();
    assert_eq!(mine.len(), 5);
    mine.apply_all(&wanted(&[])).await.unwrap();
    assert_eq!(names(&server), ["adopted", "copied", "created", "missing"]);
}

#[tokio::test(start_paused = true)]
async fn what_an_earlier_owner_of_the_same_name_applied_is_never_pruned() {
    let server = Server::new();
    let (parent, secrets, _running) = server.children(Watch::<Secret>::new(server.client())).await;
    let mine = secrets.sync(&parent).await.unwrap().unwrap();
    mine.apply_all(&wanted(&["b", "c", "d"])).await.unwrap();
    let parents = Api::<ConfigMap>::namespaced(server.cluster.client(), "a");
    parents.delete("parent", &DeleteParams::orphan()).await.unwrap();
    let successor = server.cluster.add(object::<ConfigMap>("a/parent").with_uid("next")).unwrap();

    pass(1).await;
    let mine = secrets.sync(&successor).await.unwrap().unwrap();
    assert_eq!(mine.len(), 3);
    mine.apply_all(&wanted(&["b"])).await.unwrap();
    assert_eq!(names(&server), ["b", "c", "d"]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_in_one_namespace_holds_up_no_pruning_in_another() {
    let server = Server::new();
    let node = server.cluster.add(object::<Node>("n")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<Node>::new(server.client()));
    let secrets = wiring.claims(wiring.watch::<Secret>(), |node| Ok(Rules::named(node, &())?));
    server.cluster.start(wiring);
    let apply_all = async |paths: [&str; 2]| {
        secrets.sync(&node).await.unwrap().unwrap().apply_all(&paths.map(object::<Secret>)).await
    };
    apply_all(["a/a-old", "b/b-old"]).await.unwrap();
    *server.network.lock() =
        |line| if line.contains("/a-new") { Fate::Answered(403) } else { Fate::Served };
    apply_all(["a/a-new", "b/b-new"]).await.unwrap_err();
    assert_eq!(names(&server), ["a-old", "b-new"]);
}

#[tokio::test(start_paused = true)]
async fn a_pruned_child_that_the_roles_finalizer_holds_is_an_error_when_it_is_wanted_again() {
    let mut fixture = Fixture::new();
    let watch = fixture.watch::<Secret>();
    let secrets =
        fixture.wiring().claims(watch, |it| Ok(Rules::named(it, &())?.finalizer("example.com/f")));
    let _running = fixture.start().await;
    for names in [&["b"][..], &[]] {
        fixture.sync(&secrets).await.apply_all(&wanted(names)).await.unwrap();
    }
    let error = fixture.sync(&secrets).await.apply_all(&wanted(&["b"])).await.unwrap_err();
    assert!(matches!(error, Error::Finalizing { .. }), "{error}");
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
async fn roles_with_names_prune_their_own_and_roles_without_are_refused() {
    for roles in [["one", "two"], ["", ""]] {
        let mut fixture = Fixture::new();
        let [one, two] = roles.map(|role| {
            let watch = fixture.watch::<Secret>();
            fixture.wiring().claims(watch, move |it| Ok(Rules::named(it, &())?.role(role)))
        });
        let _running = fixture.start().await;
        fixture.sync(&one).await.apply_all(&wanted(&["one-old"])).await.unwrap();
        fixture.sync(&two).await.apply(&wanted(&["two"])[0]).await.unwrap();
        let outcome = fixture.sync(&one).await.apply_all(&wanted(&["one-new"])).await;
        if roles[0].is_empty() {
            assert!(outcome.unwrap_err().to_string().contains("`Rules::role`"));
            assert_eq!(names(&fixture.server), ["one-new", "one-old", "two"]);
        } else {
            outcome.unwrap();
            assert_eq!(names(&fixture.server), ["one-new", "two"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_takeover_leaves_a_loans_fields_alone() {
    for manager in ["test", "old"] {
        let mut fixture = Fixture::new();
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
