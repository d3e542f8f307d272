//! Loans under a running controller, when others meddle and the server rewrites.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::{
    apps::v1::{ControllerRevision, Deployment},
    core::v1::ConfigMap,
};
use kube::{
    Api, ResourceExt,
    runtime::{applier, controller::Action, watcher::Config},
};
use podindex::{
    loan::{MARK_KEY, RECORD_KEY, Terms},
    runtime::{Error, Loans, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::{harness::server::*, support::*};

/// The holders are the ConfigMaps that are labelled `pause`.
fn run<K>(server: &Server, overrides: fn(Terms) -> Terms) -> Loans<ConfigMap, K>
where
    K: Watchable<DynamicType = ()> + serde::Serialize,
{
    let pauses = Watch::<ConfigMap>::new(server.client()).config(Config::default().labels("pause"));
    let mut wiring = Wiring::new("test", pauses);
    let loans = wiring.loans(Watch::new(server.client()), "example.com/give-back", move |pause| {
        Ok(overrides(Terms::new(pause, &(), selector("app"))?))
    });
    let (store, triggers) = wiring.start();
    let errors = Arc::clone(&server.errors);
    let retry = move |_, error: &Error, _| {
        errors.lock().push(error.to_string());
        Action::requeue(Duration::from_secs(5))
    };
    let reconciler = |pause: Arc<ConfigMap>, loans: Arc<Loans<ConfigMap, K>>| {
        async move { loans.sync(&pause).await.map(|_| Action::await_change()) }.boxed()
    };
    let context = Arc::new(loans.clone());
    tokio::spawn(applier(reconciler, retry, context, store, triggers, Default::default()).count());
    loans
}

fn to_zero(terms: Terms) -> Terms {
    terms.set(["spec", "replicas"], 0).unwrap()
}

impl Server {
    /// With the Deployment `web`, which has two replicas.
    fn lending(overrides: fn(Terms) -> Terms) -> Self {
        let server = Self::new();
        server.add_deployment("web");
        run::<Deployment>(&server, overrides);
        server
    }

    fn add_deployment(&self, name: &str) {
        let metadata = json!({"namespace": "a", "name": name, "labels": {"app": ""}});
        let spec = json!({"replicas": 2, "template": {"spec": {"nodeSelector": {"disk": "ssd"}}}});
        self.cluster.add::<Deployment>(parse(json!({"metadata": metadata, "spec": spec}))).unwrap();
    }

    fn web(&self) -> Value {
        json!(self.cluster.list::<Deployment>().unwrap().last())
    }

    fn copies(&self) -> Vec<ControllerRevision> {
        self.cluster.list().unwrap()
    }

    async fn open(&self) {
        let metadata = json!({"namespace": "a", "name": "w", "labels": {"pause": ""}});
        self.cluster.add::<ConfigMap>(parse(json!({"metadata": metadata}))).unwrap();
        pass(3).await;
    }

    async fn close(&self) {
        let pauses = Api::<ConfigMap>::namespaced(self.cluster.client(), "a");
        pauses.delete("w", &Default::default()).await.unwrap();
        pass(3).await;
    }

    fn is_closed(&self) -> bool {
        self.cluster.list::<ConfigMap>().unwrap().is_empty() && self.copies().is_empty()
    }
}

#[tokio::test(start_paused = true)]
async fn a_mark_that_says_returned_goes_though_its_record_and_holder_went_first() {
    let server = Server::lending(to_zero);
    server
        .edit::<Deployment>("web", json!({"metadata": {"labels": {MARK_KEY: "gone.returned"}}}))
        .await;
    pass(3).await;
    assert_eq!(server.web()["metadata"]["labels"], json!({"app": ""}));
}

#[tokio::test(start_paused = true)]
async fn the_loans_of_a_holder_that_vanishes_without_its_finalizer_are_given_back() {
    let server = Server::lending(to_zero);
    server.open().await;
    assert_eq!(server.web()["spec"]["replicas"], 0);
    // Without its label, the controller cannot put the finalizer back.
    let vanishing = json!({"metadata": {"finalizers": null, "labels": null}});
    server.edit::<ConfigMap>("w", vanishing).await;
    server.close().await;
    pass(10).await;
    assert_eq!((&server.web()["spec"]["replicas"], server.is_closed()), (&json!(2), true));
}

#[tokio::test(start_paused = true)]
async fn a_vanished_holders_record_that_is_lost_damaged_or_ended_restores_nothing() {
    let earlier = Server::lending(to_zero);
    earlier.open().await;
    let mut borrowed = earlier.web();
    borrowed["metadata"]["managedFields"].take();
    let (record, mark) = ("/metadata/annotations", "/metadata/labels");
    let cases = [
        (mark, borrowed["metadata"]["labels"].clone(), 2),
        (record, Value::Null, 0),
        (record, json!({RECORD_KEY: "{"}), 0),
        (mark, json!({"app": ""}), 0),
    ];
    for (row, (path, value, replicas)) in cases.into_iter().enumerate() {
        let mut object = borrowed.clone();
        *object.pointer_mut(path).unwrap() = value;
        let server = Server::new();
        let before = json!(server.cluster.add::<Deployment>(parse(object)).unwrap());
        run::<Deployment>(&server, to_zero);
        pass(120).await;
        assert_eq!(server.web()["spec"]["replicas"], replicas, "row {row}");
        // Only the first record is intact.
        assert_eq!(server.web() == before, row > 0, "row {row}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_webhook_that_strips_the_mark_stops_the_loan_at_its_dry_run() {
    let server = Server::lending(to_zero);
    *server.admission.lock() = |_, body| {
        let is_mark = |it: &Value| it["path"] == "/metadata/labels/podindex~1loan";
        body.as_array_mut().into_iter().for_each(|patch| patch.retain(|it| !is_mark(it)));
        None
    };
    server.open().await;
    assert!(
        server.errors.lock()[0]
            .contains("a webhook or a policy removes or rewrites /metadata/labels")
    );
    assert_eq!((&server.web()["spec"]["replicas"], server.copies()), (&json!(2), vec![]));
}

fn untraced() -> Value {
    json!({"metadata": {"annotations": null, "labels": {MARK_KEY: null}}})
}

#[tokio::test(start_paused = true)]
async fn a_removed_field_comes_back_though_the_mark_and_the_record_are_gone() {
    let server = Server::lending(|it| {
        it.set(["spec", "template", "spec", "nodeSelector"], Value::Null).unwrap()
    });
    let before = server.web();
    server.open().await;
    assert_ne!(server.web()["spec"], before["spec"]);
    server.edit::<Deployment>("web", untraced()).await;
    server.close().await;
    assert!(server.web()["spec"] == before["spec"] && server.is_closed());
}

#[tokio::test(start_paused = true)]
async fn an_override_that_nobody_owns_is_an_error_and_one_that_another_has_set_stays() {
    for is_set_by_hand in [false, true] {
        let server = Server::lending(to_zero);
        server.open().await;
        let mut wiped = untraced();
        wiped["metadata"]["managedFields"] = json!([{"manager": "other", "operation": "Update", "apiVersion": "apps/v1",
            "fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {if is_set_by_hand { "f:replicas" } else { "f:template" }: {}}}}]);
        server.edit::<Deployment>("web", wiped).await;
        server.close().await;
        assert_eq!(
            (&server.web()["spec"]["replicas"], server.is_closed()),
            (&json!(0), is_set_by_hand)
        );
        let is_named = |error: &String| error.starts_with("a/web: the ControllerRevision");
        assert_eq!(server.errors.lock().iter().any(is_named), !is_set_by_hand);
    }
}

#[tokio::test(start_paused = true)]
async fn a_dump_from_an_earlier_loan_never_brings_back_its_original() {
    let server = Server::lending(to_zero);
    server.open().await;
    let dump = server.web()["metadata"].take();
    server.close().await;
    server.edit::<Deployment>("web", json!({"spec": {"replicas": 5}})).await;
    server.open().await;
    let metadata = json!({"labels": dump["labels"], "annotations": dump["annotations"]});
    server.edit::<Deployment>("web", json!({"metadata": metadata})).await;
    pass(3).await;
    server.close().await;
    assert_eq!((&server.web()["spec"]["replicas"], server.is_closed()), (&json!(0), false));
    let error = server.errors.lock().pop().unwrap();
    assert!(
        error.starts_with("a/web") && error.contains(&server.copies()[0].name_any()),
        "{error}"
    );

    server.edit::<Deployment>("web", json!({"spec": {"replicas": 5}})).await;
    pass(10).await;
    assert_eq!((&server.web()["spec"]["replicas"], server.is_closed()), (&json!(5), true));
    assert_eq!(server.web()["metadata"]["labels"], json!({"app": ""}));
}

#[tokio::test(start_paused = true)]
async fn a_holder_outside_the_watch_keeps_its_loans_until_it_is_deleted() {
    let no_loans = |it: Terms| it.set_if(["spec", "replicas"], 0, |_| false).unwrap();
    for (overrides, during) in [(to_zero as fn(_) -> _, 0), (no_loans, 2)] {
        let server = Server::lending(overrides);
        server.open().await;
        server.edit::<ConfigMap>("w", json!({"metadata": {"labels": null}})).await;
        pass(600).await;
        server.close().await;
        // Another replica has the first turn.
        pass(10).await;
        assert_eq!(
            (&server.web()["spec"]["replicas"], server.is_closed()),
            (&json!(during), false)
        );
        // With the 13 so far, the guide's 80 seconds.
        pass(67).await;
        assert_eq!((&server.web()["spec"]["replicas"], server.is_closed()), (&json!(2), true));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_that_a_condition_declines_is_read_again_only_when_it_changes() {
    let note = ["metadata", "annotations", "note"];
    let server = Server::lending(|it| {
        it.set_if(["metadata", "annotations", "note"], "lent", |it| it == "yes").unwrap()
    });
    (0..20).for_each(|number| server.add_deployment(&number.to_string()));
    server.open().await;
    server.methods();
    for number in 0..5 {
        server.edit::<Deployment>("web", json!({"spec": {"replicas": 10 + number}})).await;
        pass(2).await;
    }
    assert_eq!(server.methods(), ["GET"; 5]);

    server.edit::<Deployment>("web", json!({"metadata": {"annotations": {"note": "yes"}}})).await;
    pass(2).await;
    assert_eq!(note.iter().fold(&server.web(), |it, key| &it[key]), "lent");
}

#[tokio::test(start_paused = true)]
async fn holdings_name_the_fields_that_others_have_set_whatever_the_cache_holds() {
    async fn check<K: Watchable<DynamicType = ()> + serde::Serialize>() {
        let server = Server::new();
        server.add_deployment("untouched");
        server.add_deployment("web");
        let loans = run::<K>(&server, to_zero);
        server.open().await;
        server.edit::<Deployment>("web", json!({"spec": {"replicas": 7}})).await;
        pass(2).await;
        server.methods();
        let holder = server.cluster.list::<ConfigMap>().unwrap().remove(0);
        let holdings = loans.sync(&holder).await.unwrap().unwrap();
        let [(object, fields)] = &holdings.changed_by_others[..] else { panic!("{holdings:?}") };
        assert_eq!(
            (holdings.held.len(), object.name(), fields[0].as_str()),
            (2, "web", "/spec/replicas")
        );
        assert_eq!(server.methods(), [""; 0]);
    }
    check::<Deployment>().await;
    check::<kube::core::PartialObjectMeta<Deployment>>().await;
}
