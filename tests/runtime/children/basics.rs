//! The entry point, tested as a user's unit tests would test it.

use std::sync::Arc;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt, api::Patch, runtime::watcher};
use podindex::{
    Scope, Selector,
    claim::Rules,
    runtime::{ChildProblem, Children, Error, FakeCluster, Watch, Wiring},
};
use serde_json::{Value, json};

use crate::{
    harness::scripted::Server,
    replicas_example::{self, PodPool},
    support::*,
};

#[tokio::test]
async fn a_reconciler_is_tested_without_a_cluster() {
    let cluster = FakeCluster::strict();
    let template = json!({"metadata": {"labels": {"app": "web"}}});
    let spec = json!({"replicas": 3, "selector": "app=web", "template": template});
    let pool = json!({"metadata": {"namespace": "a", "name": "web"}, "spec": spec});
    let mut pool = cluster.add::<PodPool>(parse(pool)).unwrap();
    cluster.add(on_node(pod("a/stray").with_label("app", "web"), "n")).unwrap();
    let mut wiring = Wiring::new("test", Watch::new(cluster.client()));
    let pods = Arc::new(wiring.claims(Watch::new(cluster.client()), replicas_example::rules));
    cluster.start(wiring);

    for replicas in [3, 3, 1] {
        pool.spec.replicas = replicas;
        replicas_example::reconcile(Arc::new(pool.clone()), Arc::clone(&pods)).await.unwrap();
        assert_eq!(pods.index().owned_by(&owner(&pool)).len(), usize::from(replicas));
    }
    assert_eq!(names(pods.index().owned_by(&owner(&pool))), ["a/stray"]);
}

struct Fixture {
    cluster: FakeCluster,
    parent: ConfigMap,
    pods: Children<ConfigMap, Pod>,
}

impl Fixture {
    /// The parent's selector is in an annotation.
    fn new(configure: impl FnOnce(Watch<Pod>) -> Watch<Pod>) -> Self {
        let cluster = FakeCluster::strict();
        let parent = object::<ConfigMap>("a/parent").with_annotation("selector", "app");
        let parent = cluster.add(parent).unwrap();
        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
        let pods = wiring.claims(configure(Watch::new(cluster.client())), |parent| {
            let selector = parent.annotations()["selector"].parse::<Selector>()?;
            Ok(Rules::new(parent, &(), selector)?.finalizer("example.com/tracked"))
        });
        cluster.start(wiring);
        Self { cluster, parent, pods }
    }

    fn child(&self, path: &str) -> Pod {
        self.cluster.add(pod(path).with_label("app", "").controlled_by(&self.parent)).unwrap()
    }

    async fn count(&self) -> Result<usize, Error> {
        Ok(self.pods.sync(&self.parent).await?.unwrap().len())
    }

    /// The reply may not decode, so it is not read as a pod.
    async fn merge(&self, pod: &str, patch: Value) {
        let api = Api::<kube::core::PartialObjectMeta<Pod>>::namespaced(self.cluster.client(), "a");
        api.patch(pod, &Default::default(), &Patch::Merge(patch)).await.unwrap();
    }
}

fn template() -> Pod {
    Pod::default().with_label("app", "")
}

#[tokio::test]
async fn a_selector_with_a_typo_is_an_error_and_releases_nothing() {
    let fixture = Fixture::new(|watch| watch);
    fixture.child("a/p");
    let typo = fixture.parent.clone().with_annotation("selector", "app=web,");
    let error = fixture.pods.sync(&typo).await.unwrap_err();
    assert!(matches!(error, Error::Selector(_)) && !error.is_transient(), "{error}");
    assert_eq!(fixture.count().await.unwrap(), 1);
}

#[tokio::test]
async fn a_created_child_is_named_placed_and_tracked() {
    let fixture = Fixture::new(|watch| watch);
    let mine = fixture.pods.sync(&fixture.parent).await.unwrap().unwrap();
    let child = mine.create(&template()).await.unwrap();
    assert!(child.name_any().starts_with("parent-") && owner(&fixture.parent).controls(&child));
    assert_eq!(child.finalizers(), ["example.com/tracked"]);

    let mut long = template();
    long.metadata.generate_name = Some("x".repeat(100));
    assert_eq!(mine.create(&long).await.unwrap().name_any().len(), 63);
}

#[tokio::test]
async fn a_child_that_would_not_be_counted_is_never_sent() {
    let fixture = Fixture::new(|watch| watch);
    let mine = fixture.pods.sync(&fixture.parent).await.unwrap().unwrap();
    let cases = [
        (Pod::default(), ChildProblem::NotMatching),
        (pod("b/p").with_label("app", ""), ChildProblem::OtherNamespace),
        (template().controlled_by(&pod("a/rival")), ChildProblem::NotControlled),
    ];
    for (child, expected) in cases {
        let error = mine.create(&child).await.unwrap_err();
        assert!(
            matches!(&error, Error::NotAChild { problem, .. } if *problem == expected),
            "{error}"
        );
    }
    assert!(mine.delete(&pod("a/someone-elses")).await.is_err());
    let all = Api::<Pod>::all(fixture.cluster.client()).list(&Default::default()).await.unwrap();
    assert_eq!(all.items, []);
}

#[tokio::test]
async fn rules_that_release_by_label_refuse_a_watch_that_would_hide_the_child() {
    let fixture = Fixture::new(|watch| watch.config(watcher::Config::default().labels("app")));
    let error = fixture.pods.sync(&fixture.parent).await.unwrap_err();
    assert!(matches!(error, Error::WatchedByLabel { .. }), "{error}");
}

#[tokio::test]
async fn a_name_that_is_taken_is_an_error_that_stalls_nothing() {
    let fixture = Fixture::new(|watch| watch);
    fixture.cluster.add(pod("a/foreign")).unwrap();
    fixture.child("a/ours");
    for name in ["foreign", "ours"] {
        let mine = fixture.pods.sync(&fixture.parent).await.unwrap().unwrap();
        let mut namesake = template();
        namesake.metadata.name = Some(name.to_owned());
        let error = mine.create(&namesake).await.unwrap_err();
        assert!(error.to_string().contains("AlreadyExists"), "{error}");
        assert_eq!(fixture.count().await.unwrap(), 1);
    }
}

#[tokio::test]
async fn an_owner_with_an_undecodable_child_gets_no_count() {
    let fixture = Fixture::new(|watch| watch);
    fixture.child("a/p");
    let undecodable = || fixture.pods.index().health().feeds[0].undecodable;

    fixture.merge("p", json!({"spec": {"priority": "high"}})).await;
    let error = fixture.count().await.unwrap_err().to_string();
    assert!(error.starts_with("cannot decode a/p: spec.priority: invalid type"), "{error}");
    assert_eq!((fixture.pods.index().health().objects, undecodable()), (1, 1));

    // The index still has the version that named the owner.
    fixture.merge("p", json!({"metadata": {"ownerReferences": null}})).await;
    assert_eq!(fixture.count().await.unwrap(), 0);

    fixture.merge("p", json!({"spec": null})).await;
    assert_eq!((fixture.count().await.unwrap(), undecodable()), (1, 0));
}

#[tokio::test]
async fn an_owner_that_is_terminating_unknown_or_out_of_reach_gets_no_count() {
    let fixture = Fixture::new(|watch| watch.namespaces(["b"]));
    assert!(matches!(fixture.count().await, Err(Error::NotWatched { .. })));
    assert!(fixture.pods.sync(&fixture.parent.clone().terminating()).await.unwrap().is_none());
    let stranger = fixture.parent.clone().with_uid("2");
    assert!(matches!(fixture.pods.sync(&stranger).await, Err(Error::UnknownOwner(_))));
}

#[tokio::test]
async fn letting_go_releases_every_child() {
    let fixture = Fixture::new(|watch| watch.shared().watch());
    fixture.child("a/p");
    fixture.pods.let_go(&fixture.parent.clone().terminating()).await.unwrap();
    assert_eq!(names(fixture.pods.index().complete().unwrap().orphans(Scope::All)), ["a/p"]);
}

#[tokio::test]
async fn an_event_is_read_whatever_the_order_of_its_members() {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": []});
    let event = json!({"object": pod("a/p"), "type": "ADDED"});
    assert!(event.to_string().starts_with(r#"{"object""#));
    let (sender, mut changes) = futures::channel::mpsc::unbounded();
    let _pods = Watch::<Pod>::new(Server::replying([(200, list), (200, event)]).client())
        .on_change(move |change| sender.unbounded_send(format!("{change:?}")).unwrap())
        .spawn();
    assert_eq!(changes.next().await.unwrap(), "Added(a/p)");
}

#[tokio::test]
#[should_panic = "in the rules"]
async fn a_panic_on_a_watchs_task_reaches_the_controller() {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [pod("a/owner")]});
    let mut wiring =
        Wiring::new("test", Watch::<Pod>::new(Server::replying([(200, list)]).client()));
    wiring.claims(Watch::<Pod>::new(Server::default().client()), |_| panic!("in the rules"));
    wiring.start().1.next().await;
}

#[tokio::test]
async fn a_reconciler_can_run_on_another_task() {
    let fixture = Fixture::new(|watch| watch);
    let (pods, parent) = (fixture.pods.clone(), fixture.parent.clone());
    let reconciler = async move {
        let mine = pods.sync(&parent).await?.unwrap();
        let doomed = mine.create(&template()).await?;
        mine.create(&template()).await?;
        mine.delete(&doomed).await?;
        pods.let_go(&parent).await
    };
    tokio::spawn(reconciler).await.unwrap().unwrap();
    let left = fixture.cluster.list::<Pod>().unwrap();
    assert_eq!((left.len(), left[0].owner_references()), (1, &[][..]));
}

#[tokio::test(start_paused = true)]
async fn a_release_takes_off_the_finalizers_of_every_role() {
    let mut fixture = crate::harness::fixture::Fixture::new();
    let mut child = pod("a/child").controlled_by(&fixture.pool);
    child.metadata.finalizers = Some(vec!["example.com/role".into(), "example.com/theirs".into()]);
    fixture.server.cluster.add(child).unwrap();
    let [one, other] = [fixture.watch::<Pod>(), fixture.watch::<Pod>()];
    let plain = fixture.wiring().claims(one, |it| Ok(Rules::new(it, &(), selector("a=1"))?));
    let _holding = fixture.wiring().claims(other, |it| {
        Ok(Rules::new(it, &(), selector("a=2"))?.finalizer("example.com/role"))
    });
    let _running = fixture.start().await;
    fixture.sync(&plain).await;
    let released = fixture.server.cluster.list::<Pod>().unwrap().remove(0).metadata;
    assert_eq!(
        json!([released.owner_references, released.finalizers]),
        json!([null, ["example.com/theirs"]])
    );
}
