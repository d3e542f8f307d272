//! The entry point for loans, without a cluster.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment},
    core::v1::{ConfigMap, Node},
};
use kube::{Api, Client, ResourceExt, api::Patch, core::PartialObjectMeta};
use podindex::{
    Selector,
    loan::{MARK_KEY, RECORD_KEY, Terms},
    runtime::{Error, FakeCluster, Loans, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::support::*;

struct Fixture<K> {
    cluster: FakeCluster,
    loans: Loans<Node, K>,
    requests: Arc<AtomicUsize>,
}

impl<K: Watchable<DynamicType = ()> + serde::Serialize> Fixture<K> {
    /// Holders are nodes, since those reach every namespace. Their selector is an annotation.
    fn new(field: [&'static str; 2], value: Value) -> Self {
        let (cluster, requests) = (FakeCluster::new(), Arc::new(AtomicUsize::new(0)));
        let (inner, counter) = (cluster.client(), Arc::clone(&requests));
        let counting = tower::service_fn(move |request| {
            let inner = inner.clone();
            counter.fetch_add(1, Relaxed);
            async move { inner.send(request).await }
        });
        let client = Client::new(counting, "home");
        let mut wiring = Wiring::new("test", Watch::<Node>::new(client.clone()));
        let loans = wiring.loans(Watch::new(client), "example.com/give-back", move |holder| {
            let selector: Selector =
                holder.annotations().get("selector").map_or("none", |it| it).parse()?;
            Ok(Terms::new(holder, &(), selector)?.set(field, value.clone())?)
        });
        cluster.start(wiring);
        Self { cluster, loans, requests }
    }

    fn holders(&self) -> Api<Node> {
        Api::all(self.cluster.client())
    }

    async fn open(&self, name: &str) -> Result<Vec<String>, Error> {
        self.cluster.add(object::<Node>(name).with_uid(name).with_annotation("selector", "app"))?;
        self.sync(name).await
    }

    async fn sync(&self, name: &str) -> Result<Vec<String>, Error> {
        let holdings = self.loans.sync(&self.holders().get(name).await?).await?.unwrap_or_default();
        let taken = holdings.taken.iter().map(|(object, holder)| format!("{object} by {holder}"));
        Ok(holdings.held.iter().map(ToString::to_string).chain(taken).collect())
    }

    async fn close(&self, name: &str) -> Result<(), Error> {
        self.holders().delete(name, &Default::default()).await?;
        self.sync(name).await.map(drop)
    }

    async fn copies(&self) -> Vec<ControllerRevision> {
        Api::all(self.cluster.client()).list(&Default::default()).await.unwrap().items
    }

    fn add_deployment(&self) {
        let metadata = object::<Deployment>("a/web").with_label("app", "").metadata;
        let deployment = json!({"metadata": metadata, "spec": {"replicas": 3}});
        self.cluster.add::<Deployment>(parse(deployment)).unwrap();
    }

    async fn edit(&self, patch: Value) -> Value {
        let api = Api::<Deployment>::namespaced(self.cluster.client(), "a");
        json!(api.patch("web", &Default::default(), &Patch::Merge(patch)).await.unwrap())
    }

    async fn replicas(&self) -> Value {
        self.edit(json!({})).await["spec"]["replicas"].take()
    }
}

fn scaling<K: Watchable<DynamicType = ()> + serde::Serialize>() -> Fixture<K> {
    let fixture = Fixture::new(["spec", "replicas"], json!(0));
    fixture.add_deployment();
    fixture
}

#[tokio::test]
async fn a_loan_needs_only_cached_metadata_and_a_settled_reconcile_sends_nothing() {
    let fixture = scaling::<PartialObjectMeta<Deployment>>();
    assert_eq!(fixture.open("w").await.unwrap(), ["a/web"]);
    assert_eq!(fixture.replicas().await, 0);

    fixture.requests.store(0, Relaxed);
    assert_eq!(fixture.sync("w").await.unwrap(), ["a/web"]);
    assert_eq!(fixture.requests.load(Relaxed), 0);

    assert_eq!(fixture.open("second").await.unwrap(), ["a/web by Node/w"]);
    fixture.close("w").await.unwrap();
    assert_eq!((fixture.replicas().await, fixture.copies().await), (json!(3), vec![]));
    assert!(fixture.holders().get_opt("w").await.unwrap().is_none());
    assert_eq!(fixture.sync("second").await.unwrap(), ["a/web"]);
}

#[tokio::test]
async fn the_record_the_mark_and_the_copy_each_mend_the_others() {
    let damage = [
        json!({"annotations": null}),
        json!({"annotations": {RECORD_KEY: "{"}}),
        json!({"labels": {MARK_KEY: null}}),
        Value::Null,
    ];
    for metadata in damage {
        let fixture = scaling::<Deployment>();
        fixture.open("w").await.unwrap();
        if metadata.is_null() {
            let copies = Api::<ControllerRevision>::namespaced(fixture.cluster.client(), "a");
            copies
                .delete(&fixture.copies().await[0].name_any(), &Default::default())
                .await
                .unwrap();
        } else {
            fixture.edit(json!({"metadata": metadata})).await;
        }
        assert_eq!(fixture.sync("w").await.unwrap(), ["a/web"]);
        assert_eq!(fixture.copies().await.len(), 1);

        fixture.edit(json!({"metadata": {"annotations": null}})).await;
        fixture.close("w").await.unwrap();
        assert_eq!((fixture.replicas().await, fixture.copies().await), (json!(3), vec![]));
    }
}

#[tokio::test]
async fn with_the_record_and_the_copy_both_gone_the_holder_stays_until_a_person_acts() {
    let fixture = scaling::<Deployment>();
    fixture.open("w").await.unwrap();
    let copies = Api::<ControllerRevision>::namespaced(fixture.cluster.client(), "a");
    copies.delete(&fixture.copies().await[0].name_any(), &Default::default()).await.unwrap();
    fixture.edit(json!({"metadata": {"annotations": null}})).await;

    for error in [fixture.sync("w").await.unwrap_err(), fixture.close("w").await.unwrap_err()] {
        assert!(error.to_string().starts_with("a/web: it is on loan") && !error.is_transient());
    }
    fixture.edit(json!({"metadata": {"labels": {MARK_KEY: null}}})).await;
    fixture.sync("w").await.unwrap();
    assert!(fixture.holders().get_opt("w").await.unwrap().is_none());
}

#[tokio::test]
async fn invalid_terms_change_nothing_and_do_not_keep_a_holder_from_closing() {
    let fixture = scaling::<Deployment>();
    fixture.open("w").await.unwrap();
    let typo = Patch::Merge(json!({"metadata": {"annotations": {"selector": "app,"}}}));
    fixture.holders().patch("w", &Default::default(), &typo).await.unwrap();
    assert!(matches!(fixture.sync("w").await, Err(Error::Selector(_))));
    assert_eq!(fixture.replicas().await, 0);
    fixture.close("w").await.unwrap();
    assert_eq!(fixture.replicas().await, 3);
}

#[tokio::test]
async fn the_copy_for_a_cluster_scoped_object_goes_into_the_clients_namespace() {
    let fixture = Fixture::<Node>::new(["spec", "unschedulable"], json!(true));
    fixture.cluster.add(object::<Node>("worker").with_label("app", "")).unwrap();
    assert_eq!(fixture.open("w").await.unwrap(), ["worker"]);
    assert_eq!(fixture.copies().await[0].namespace().unwrap(), "home");
    fixture.close("w").await.unwrap();
    assert_eq!(fixture.holders().get("worker").await.unwrap().spec, None);
}

/// Written by 0.2.0. Never edit this: every release must read it.
#[tokio::test]
async fn a_stored_copy_is_read() {
    let fixture = Fixture::<ConfigMap>::new(["data", "mode"], json!("paused"));
    let record = concat!(
        r#"{"version":2,"objectUid":"6f0c","mark":"w.0123456789abcdef","#,
        r#""holder":{"apiVersion":"v1","kind":"Node","name":"w","uid":"w"},"#,
        r#""fields":[{"path":"/data/mode","original":{"value":"live"},"override":"paused"}]}"#,
    );
    let copy = json!({
        "metadata": {"namespace": "a", "name": "podindex-loan-6f0c-0123456789abcdef", "labels": {"podindex/holder": "w"}},
        "revision": 1,
        "data": {
            "object": {"group": "", "kind": "ConfigMap", "namespace": "a", "name": "settings", "uid": "6f0c"},
            "record": record,
        },
    });
    fixture.cluster.add::<ControllerRevision>(parse(copy)).unwrap();
    let mut settings = object::<ConfigMap>("a/settings").with_uid("6f0c");
    settings.data = parse(json!({"mode": "paused"}));
    fixture.cluster.add(settings.with_label(MARK_KEY, "w.0123456789abcdef")).unwrap();

    fixture.open("w").await.unwrap();
    let settings = fixture.loans.index().get(Some("a"), "settings").unwrap();
    assert_eq!(settings.data.as_ref().unwrap()["mode"], "live");
}
