use std::{convert::Infallible, sync::Arc};

use futures::{Stream, StreamExt, TryStreamExt, future, stream};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Namespace, Pod},
};
use kube::{
    Api, Resource, ResourceExt,
    runtime::{
        Controller,
        controller::Action,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use podindex::{
    Selector,
    index::Change,
    loan::Terms,
    runtime::{wake_holders, wake_owners},
};
use serde_json::json;

use crate::{execute::Server, support::*};

fn store<O: Resource<DynamicType = ()> + Clone>(owners: impl IntoIterator<Item = O>) -> Store<O> {
    let (store, mut writer) = reflector::store();
    owners.into_iter().for_each(|owner| writer.apply_watcher_event(&watcher::Event::Apply(owner)));
    store
}

/// Each owner selects the pods labelled with its name.
fn selector_of(owner: &impl Resource) -> Option<Selector> {
    Some(selector(&format!("app={}", owner.name_any())))
}

fn set(path: &str) -> ReplicaSet {
    object(path)
}

fn change(
    old: Option<Pod>,
    new: Option<Pod>,
) -> impl Stream<Item = Result<Change<Pod>, Infallible>> {
    stream::iter([Ok(match (old.map(Arc::new), new.map(Arc::new)) {
        (Some(old), Some(new)) => Change::Updated { old, new },
        (Some(old), None) => Change::Removed(old),
        (_, new) => Change::Added(new.unwrap()),
    })])
}

async fn sorted<O: Resource>(
    woken: impl Stream<Item = Result<ObjectRef<O>, Infallible>>,
) -> String {
    let name = |it: ObjectRef<O>| format!("{}/{}", it.namespace.unwrap_or_default(), it.name);
    let mut names: Vec<_> = woken.map_ok(name).try_collect().await.unwrap();
    names.sort();
    names.join(" ")
}

#[tokio::test]
async fn old_new_and_would_be_owners_wake() {
    let labelled = |app| pod("a/p").with_label("app", app);
    let under = |path| labelled("db").controlled_by(&set(path));
    let cases = [
        (None, Some(under("a/web")), "a/web"),
        (Some(under("a/web")), Some(under("a/web")), "a/web"),
        (Some(under("a/web")), None, "a/web"),
        (Some(under("a/web")), Some(under("a/db")), "a/db a/web"),
        (Some(under("a/web")), Some(labelled("db")), "a/db a/web"),
        (None, Some(labelled("web")), "a/web"),
        (Some(labelled("web")), Some(labelled("db")), "a/db"),
        (Some(labelled("web")), Some(labelled("web").with_version(2)), ""),
        (Some(labelled("web")), None, ""),
        (None, Some(pod("a/p").controlled_by(&set("a/web").with_uid("predecessor"))), ""),
        (None, Some(pod("a/p").with_reference(reference("v1", "Other", "web", "uid-a/web"))), ""),
    ];
    for (row, (old, new, expected)) in cases.into_iter().enumerate() {
        let owners = store(["a/web", "a/db", "b/web"].map(set));
        let woken = wake_owners(change(old, new), owners, (), selector_of);
        assert_eq!(sorted(woken).await, expected, "row {row}");
    }
}

#[tokio::test]
async fn a_cluster_scoped_owner_wakes_without_a_namespace() {
    let tenant = object::<Namespace>("n");
    for pod in [pod("a/p").controlled_by(&tenant), pod("b/p").with_label("app", "n")] {
        let woken = wake_owners(change(None, Some(pod)), store([tenant.clone()]), (), selector_of);
        assert_eq!(sorted(woken).await, "/n");
    }
}

#[tokio::test]
async fn a_return_wakes_the_holder_and_the_next_borrower() {
    let free = pod("a/p").with_label("app", "db").controlled_by(&set("a/operator"));
    let terms = Terms::match_everything(&set("a/web"), &()).unwrap();
    let borrowed = patched(&free, &terms.plan([&Arc::new(free.clone())]).borrow[0].patch).unwrap();
    let holders = store(["a/web", "a/db", "a/operator"].map(set));
    let woken = wake_holders(change(Some(borrowed), Some(free)), holders, (), selector_of);
    assert_eq!(sorted(woken).await, "a/db a/web");
}

#[tokio::test]
async fn errors_pass_through() {
    let changes = stream::iter([Err::<Change<Pod>, _>("lost")]);
    let woken = wake_owners(changes, store([set("a/web")]), (), selector_of);
    assert_eq!(woken.collect::<Vec<_>>().await, [Err("lost")]);
}

#[tokio::test]
async fn the_stream_drives_a_controller_through_reconcile_on() {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [set("a/web")]});
    let server = Server::replying([(200, list)]);
    let controller = Controller::new(Api::<ReplicaSet>::all(server.client()), Default::default());
    let (sender, changes) = futures::channel::mpsc::unbounded::<Result<_, Infallible>>();
    let woken = wake_owners(changes, controller.store(), (), selector_of);

    let reconcile = async |_, _| Ok::<_, Infallible>(Action::await_change());
    let reconciled = controller
        .reconcile_on(woken.filter_map(|item| future::ready(item.ok())))
        .run(reconcile, |_, _, _| Action::await_change(), Arc::new(()));
    let mut reconciled = Box::pin(reconciled);

    assert_eq!(reconciled.next().await.unwrap().unwrap().0.name, "web");
    sender
        .unbounded_send(Ok(Change::Added(Arc::new(pod("a/p").with_label("app", "web")))))
        .unwrap();
    let again = tokio::time::timeout(std::time::Duration::from_secs(30), reconciled.next()).await;
    assert_eq!(again.unwrap().unwrap().unwrap().0.name, "web");
}

#[tokio::test]
async fn damaging_mending_or_removing_a_record_wakes_whoever_it_could_belong_to() {
    let free = pod("a/p").with_label("app", "db");
    let damaged = free.clone().with_annotation(podindex::loan::RECORD_KEY, r#"{"uid":"uid-a/web"#);
    let cases = [
        (free.clone(), damaged.clone(), "a/db a/web"),
        (damaged.clone(), free, "a/db a/web"),
        (damaged.clone(), damaged.with_version(2), ""),
    ];
    for (old, new, expected) in cases {
        let holders = store(["a/web", "a/db", "a/other"].map(set));
        let woken = wake_holders(change(Some(old), Some(new)), holders, (), selector_of);
        assert_eq!(sorted(woken).await, expected);
    }
}

#[tokio::test]
async fn a_first_list_asks_each_owner_for_its_selector_once_and_lets_other_tasks_run() {
    let size = 5000;
    let orphan = |n| {
        Ok::<_, Infallible>(Change::Added(Arc::new(pod("a/p").with_label("app", &format!("s{n}")))))
    };
    let asked = std::cell::Cell::new(0);
    let counting = |owner: &ReplicaSet| {
        asked.set(asked.get() + 1);
        selector_of(owner)
    };
    let owners = store((0..size).map(|n| set(&format!("a/s{n}"))));
    let mut woken = wake_owners(stream::iter((0..size).map(orphan)), owners, (), counting);

    assert!(futures::FutureExt::now_or_never(woken.next()).is_none());
    assert_eq!((woken.count().await, asked.get()), (size, size));
}
