//! The index: lookups, writes and relists.

mod concurrency;
mod readiness;
mod subscriptions;

use std::{
    hash::{Hash, Hasher},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use futures::FutureExt;
use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject, PartialObjectMeta},
};
use podindex::{
    IdentityField, Index, Owner, Scope, Selector,
    index::{Changes, WriteError, Writer},
};

use crate::support::*;

fn relist(writer: &mut Writer<Pod>, pods: impl IntoIterator<Item = Pod>) -> Changes<Pod> {
    let mut relist = writer.relist();
    pods.into_iter().for_each(|pod| relist.apply(pod).unwrap());
    relist.commit()
}

#[test]
fn orphans_are_kept_per_namespace() {
    let (index, _) = index_of([pod("a/p"), pod("b/q")]);
    assert_eq!(names(index.orphans(Scope::Namespace("a"))), ["a/p"]);
}

#[test]
fn a_uid_alone_does_not_make_an_owner() {
    let web = object::<ReplicaSet>("a/web").with_uid("u");
    let (index, _) = index_of([
        pod("a/real").controlled_by(&web),
        pod("a/other-group").with_reference(reference("x/v1", "ReplicaSet", "web", "u")),
        pod("a/other-kind").with_reference(reference("apps/v1", "DaemonSet", "web", "u")),
        pod("a/other-name").with_reference(reference("apps/v1", "ReplicaSet", "db", "u")),
        pod("b/other-namespace").controlled_by(&web),
    ]);
    assert_eq!(names(index.owned_by(&owner(&web))), ["a/other-group", "a/real"]);
    assert_eq!(index.by_controller_uid("u").len(), 5);
}

#[test]
fn keys_that_would_join_to_the_same_text_stay_apart() {
    let (one, other) = (reference("v1", "K", "a/b", "c"), reference("v1", "K", "a", "b/c"));
    let (index, _) = index_of([
        pod("n/one").with_reference(one.clone()),
        pod("n/other").with_reference(other),
        pod("n/blank").with_reference(reference("", "", "", "")),
    ]);
    assert_eq!(names(index.owned_by(&Owner::from_reference(Some("n"), &one))), ["n/one"]);
    assert_eq!(names(index.orphans(Scope::All)), NONE);
}

#[test]
fn a_cluster_scoped_owner_reaches_every_namespace() {
    let node = object::<Node>("n1");
    let (index, _) = index_of([
        pod("a/p").controlled_by(&node),
        pod("b/q").controlled_by(&node),
        pod("c/r").with_label("app", "x"),
        pod("c/s"),
    ]);
    let candidates = index.candidates(&owner(&node), &selector("app=x"));
    assert_eq!(names(candidates.iter()), ["a/p", "b/q", "c/r"]);
}

#[test]
fn an_incomplete_owner_is_refused_by_field() {
    let missing = |set: ReplicaSet| Owner::of(&set, &()).unwrap_err().missing;
    assert_eq!(missing(object("web")), IdentityField::Namespace);
    assert_eq!(missing(object("a/")), IdentityField::Name);
    assert_eq!(missing(object::<ReplicaSet>("a/web").with_uid("")), IdentityField::Uid);
}

#[test]
fn the_first_controller_reference_counts() {
    let [first, second] = ["a/first", "a/second"].map(object::<ReplicaSet>);
    let bystander = OwnerReference { controller: None, ..reference("v1", "K", "y", "y") };
    let odd = pod("a/p").with_reference(bystander).controlled_by(&first).controlled_by(&second);
    let (index, _) = index_of([odd]);
    assert_eq!(names(index.owned_by(&owner(&first))), ["a/p"]);
    assert_eq!(names(index.owned_by(&owner(&second))), NONE);
}

#[test]
fn a_late_delete_leaves_the_successor() {
    let (index, mut writer) = index_of([pod("a/db-0").with_uid("1")]);
    let changes = writer.apply(pod("a/db-0").with_uid("2")).unwrap();
    assert_eq!(format!("{changes:?}"), "[Removed(a/db-0), Added(a/db-0)]");

    assert!(writer.delete(&pod("a/db-0").with_uid("1")).unwrap().is_empty());
    assert_eq!(index.get(Some("a"), "db-0").unwrap().uid().unwrap(), "2");
}

#[test]
fn refused_objects_are_named_and_change_nothing() {
    let index = Index::<Pod>::new();
    let mut writer = index.writer(Scope::Namespace("a")).unwrap();
    let mut nameless = pod("a/");
    nameless.metadata.generate_name = Some("web-".into());

    assert!(matches!(writer.delete(&nameless), Err(WriteError::Nameless(_))));
    assert_eq!(
        writer.apply(nameless).unwrap_err().to_string(),
        r#"object "a/web-" has no metadata.name"#
    );
    assert_eq!(
        writer.apply(pod("b/p")).unwrap_err().to_string(),
        r#"object "b/p" is outside this writer's namespace "a""#
    );
    assert!(index.is_empty());
}

#[test]
fn a_relist_reports_differences_and_keeps_unchanged_objects() {
    let (index, mut writer) = index_of(["a/same", "a/newer", "a/reborn", "a/gone"].map(pod));
    let before = index.get(Some("a"), "same").unwrap();

    let listed = [pod("a/same"), pod("a/newer").with_version(2), pod("a/reborn").with_uid("2")];
    let changes = relist(&mut writer, listed);

    let story = |name: &str| -> Vec<String> {
        changes.iter().map(|change| format!("{change:?}")).filter(|it| it.contains(name)).collect()
    };
    assert_eq!(story("gone"), ["Removed(a/gone)"]);
    assert_eq!(story("newer"), ["Updated(a/newer)"]);
    assert_eq!(story("reborn"), ["Removed(a/reborn)", "Added(a/reborn)"]);
    assert_eq!(changes.len(), 4);
    assert!(Arc::ptr_eq(&before, &index.get(Some("a"), "same").unwrap()));
}

#[test]
fn a_relist_of_any_size_touches_only_its_own_namespace() {
    let index = Index::new();
    let [mut a, mut b] = ["a", "b"].map(|it| index.writer(Scope::Namespace(it)).unwrap());
    relist(&mut a, [pod("a/p")]);
    for size in [1, 3000, 2000, 5, 0] {
        let pods = (0..size).map(|n| pod(&format!("b/{n}")).with_label("n", &n.to_string()));
        relist(&mut b, pods);
        assert_eq!(index.len(), size + 1);
        assert_eq!(index.select(Scope::All, &selector("n=4")).len(), usize::from(size > 4));
        assert_eq!(names(index.list(Scope::Namespace("a"))), ["a/p"]);
    }
}

#[test]
fn writers_cannot_overlap() {
    let index = Index::<Pod>::new();
    let a = index.writer(Scope::Namespace("a")).unwrap();
    let refusal = index.writer(Scope::All).unwrap_err();
    assert_eq!(refusal.to_string(), r#"there is already a writer for namespace "a""#);
    assert!(index.writer(Scope::Namespace("a")).is_err());
    drop(a);
    assert!(index.writer(Scope::All).is_ok());
}

#[test]
fn readiness_covers_every_writer_and_an_empty_list_counts() {
    let index = Index::<Pod>::new();
    assert!(!index.is_ready());
    let [mut a, mut b] = ["a", "b"].map(|it| index.writer(Scope::Namespace(it)).unwrap());
    let mut ready = Box::pin(index.wait_until_ready());

    relist(&mut a, []);
    assert_eq!((&mut ready).now_or_never(), None);
    relist(&mut b, []);
    assert_eq!(ready.now_or_never(), Some(Ok(())));
    drop((a, b));
    assert!(index.is_ready() && index.is_empty());
}

#[test]
fn readiness_fails_until_a_dropped_writer_is_replaced() {
    let index = Index::<Pod>::new();
    drop(index.writer(Scope::Namespace("a")));
    let error = index.wait_until_ready().now_or_never().unwrap().unwrap_err();
    assert!(error.to_string().contains(r#"namespace "a""#), "{error}");

    relist(&mut index.writer(Scope::Namespace("a")).unwrap(), []);
    assert!(index.is_ready());
}

#[test]
fn a_custom_index_follows_keys_as_they_change() {
    let mut builder = Index::<Pod>::builder();
    let by_label = builder.add_index::<str>(|pod, emit| {
        pod.labels().keys().chain(pod.labels().keys()).for_each(|key| emit(key));
    });
    let mut writer = builder.build().writer(Scope::All).unwrap();

    writer.apply(pod("a/p").with_label("x", "")).unwrap();
    writer.apply(pod("a/p").with_label("x", "").with_label("y", "")).unwrap();
    assert_eq!((by_label.get("x").len(), by_label.get("y").len()), (1, 1));
    writer.apply(pod("a/p").with_label("y", "")).unwrap();
    assert_eq!((by_label.get("x").len(), by_label.get("y").len()), (0, 1));
}

#[test]
fn custom_keys_with_equal_hashes_stay_apart() {
    #[derive(PartialEq, Eq)]
    struct Unhashed(String);
    impl Hash for Unhashed {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    let mut builder = Index::<Pod>::builder();
    let by_name = builder.add_index(|pod, emit| emit(&Unhashed(pod.name_any())));
    let mut writer = builder.build().writer(Scope::All).unwrap();
    relist(&mut writer, [pod("a/p"), pod("a/q")]);
    assert_eq!(names(by_name.get(&Unhashed("q".into()))), ["a/q"]);
}

#[test]
fn a_panicking_key_function_changes_nothing() {
    let mut builder = Index::<Pod>::builder();
    let by_name = builder.add_index::<str>(|pod, emit| {
        emit(&pod.name_any());
        assert!(pod.labels().is_empty());
    });
    let index = builder.build();
    let mut writer = index.writer(Scope::All).unwrap();
    writer.apply(pod("a/p")).unwrap();

    let poisoned = || pod("a/p").with_version(2).with_label("boom", "");
    assert!(catch_unwind(AssertUnwindSafe(|| writer.apply(poisoned()))).is_err());
    assert!(catch_unwind(AssertUnwindSafe(|| relist(&mut writer, [poisoned()]))).is_err());

    writer.apply(pod("a/q")).unwrap();
    assert_eq!(*index.get(Some("a"), "p").unwrap(), pod("a/p"));
    assert_eq!((by_name.get("p").len(), index.len()), (1, 2));
}

#[test]
fn dynamic_objects_and_bare_metadata_need_no_glue() {
    let resource = ApiResource::erase::<ReplicaSet>(&());
    let set = DynamicObject::new("web", &resource).within("a").with_uid("u");
    let set_owner = Owner::of(&set, &resource).unwrap();
    let child = pod("a/p").with_reference(reference("apps/v1", "ReplicaSet", "web", "u"));

    let metadata = PartialObjectMeta::<Pod> { metadata: child.metadata, ..Default::default() };
    let (partial, _) = index_of([metadata]);
    let (dynamic, _) = index_of([set]);

    assert_eq!(names(partial.candidates(&set_owner, &Selector::everything()).owned), ["a/p"]);
    assert_eq!(names(dynamic.orphans(Scope::All)), ["a/web"]);
}

#[test]
fn debug_output_stays_short() {
    let index = Index::new();
    let pods = (0..1000).map(|n| pod(&format!("a/{n}")));
    let changes = relist(&mut index.writer(Scope::All).unwrap(), pods);
    assert!(format!("{index:?} {changes:?} {:?}", index.list(Scope::All)).len() < 300);
}
