//! Adoptions and releases from a cache that is behind, with requests that fail.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, Request, Response};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Pod},
};
use kube::{Api, Client, ResourceExt, api::DeleteParams, client::Body};
use parking_lot::Mutex;
use podindex::{
    claim::{Rules, StaleOwner},
    runtime::{Children, Error, Triggers, Watch, Wiring},
};
use serde_json::{Value, json};

use crate::{harness::server::*, support::*};

/// How long the watches take to deliver a change.
const LAG: u64 = 30;

#[derive(Clone, Copy)]
enum Fault {
    Refusal(u16),
    /// The request is carried out, and answered with a 504.
    LostReply,
}

/// A request goes by its method and the end of its path, as in `PATCH p`.
#[derive(Default)]
struct Traffic {
    /// All but watches, each with its body.
    sent: Vec<(String, Value)>,
    /// Each befalls one request.
    faults: Vec<(&'static str, Fault)>,
}

async fn answer(
    server: Server,
    traffic: Arc<Mutex<Traffic>>,
    request: Request<Body>,
) -> kube::Result<Response<axum::body::Body>> {
    if request.uri().query().is_some_and(|query| query.contains("watch=true")) {
        return server.answer(request).await;
    }
    let name = format!("{} {}", request.method(), request.uri().path().rsplit('/').next().unwrap());
    let (head, body) = request.into_parts();
    let body = body.collect_bytes().await?;
    let fault = {
        let Traffic { sent, faults } = &mut *traffic.lock();
        sent.push((name.clone(), serde_json::from_slice(&body).unwrap_or_default()));
        faults.iter().position(|(it, _)| *it == name).map(|position| faults.remove(position).1)
    };
    let request = Request::from_parts(head, body.into());
    let code = match fault {
        None => return server.answer(request).await,
        Some(Fault::Refusal(code)) => code,
        Some(Fault::LostReply) => server.answer(request).await.map(|_| 504)?,
    };
    let status = json!({"code": code, "message": format!("status {code}")});
    Ok(Response::builder().status(code).body(status.to_string().into()).unwrap())
}

/// The ReplicaSet `a/web`, which selects the pods labelled `app`.
struct Fixture {
    server: Server,
    traffic: Arc<Mutex<Traffic>>,
    set: ReplicaSet,
    pods: Children<ReplicaSet, Pod>,
    _running: Triggers<ReplicaSet>,
}

impl Fixture {
    async fn new(pods: impl IntoIterator<Item = Pod>) -> Self {
        Self::with_rules(|rules| rules, pods).await
    }

    /// The caches have `pods`, and get each later change only after [`LAG`].
    async fn with_rules(
        refine: fn(Rules<Pod>) -> Rules<Pod>,
        pods: impl IntoIterator<Item = Pod>,
    ) -> Self {
        let (server, traffic) = (Server::new(), Arc::<Mutex<Traffic>>::default());
        let set = server.cluster.add(set()).unwrap();
        for pod in pods {
            server.cluster.add(pod).unwrap();
        }
        let service = tower::service_fn({
            let (server, traffic) = (server.clone(), Arc::clone(&traffic));
            move |request| answer(server.clone(), Arc::clone(&traffic), request)
        });
        let client = Client::new(service, "unused");
        let mut wiring = Wiring::new("test", Watch::new(client.clone()));
        let pods = wiring.claims(Watch::new(client), move |set: &ReplicaSet| {
            Ok(refine(Rules::new(set, &(), selector("app"))?))
        });
        let _running = wiring.start().1;
        pass(1).await;
        *server.lag.lock() = Duration::from_secs(LAG);
        traffic.lock().sent.clear();
        Self { server, traffic, set, pods, _running }
    }

    fn inject(&self, request: &'static str, fault: Fault) {
        self.traffic.lock().faults.push((request, fault));
    }

    /// The requests since the last call.
    fn requests(&self) -> Vec<String> {
        self.traffic.lock().sent.drain(..).map(|(name, _)| name).collect()
    }

    async fn claim(&self) -> Result<Vec<String>, Error> {
        Ok(names(self.pods.sync(&self.set).await?.unwrap().iter()))
    }

    async fn error(&self) -> Error {
        self.claim().await.unwrap_err()
    }

    async fn is_waiting(&self) -> bool {
        self.pods.sync(&self.set).await.unwrap().is_none()
    }

    /// The pods that the server has under the owner's control.
    fn controlled(&self) -> Vec<String> {
        let pods = self.server.cluster.list::<Pod>().unwrap();
        pods.iter().filter(|pod| owner(&self.set).controls(*pod)).map(Pod::name_any).collect()
    }

    async fn edit(&self, pod: &str, metadata: Value) {
        self.server.edit::<Pod>(pod, json!({"metadata": metadata})).await;
    }

    async fn delete(&self, pod: &str) {
        let pods = Api::<Pod>::namespaced(self.server.cluster.client(), "a");
        pods.delete(pod, &Default::default()).await.unwrap();
    }

    /// Gives the name of `pod` to a successor that is otherwise the same.
    async fn recreate(&self, pod: Pod) {
        self.delete(&pod.name_any()).await;
        self.server.cluster.add(pod.with_uid("successor")).unwrap();
    }

    async fn delete_owner(&self) {
        let sets = Api::<ReplicaSet>::namespaced(self.server.cluster.client(), "a");
        sets.delete("web", &DeleteParams::background()).await.unwrap();
    }
}

fn set() -> ReplicaSet {
    object("a/web")
}

fn orphan(path: &str) -> Pod {
    pod(path).with_label("app", "")
}

/// A child that no longer matches.
fn stray(path: &str) -> Pod {
    pod(path).controlled_by(&set())
}

#[tokio::test(start_paused = true)]
async fn the_owner_is_read_once_before_adoptions_and_an_orphan_that_is_gone_is_no_failure() {
    let pods = [orphan("a/kept").controlled_by(&set()), orphan("a/p"), orphan("a/gone")];
    let fixture = Fixture::new(pods).await;
    fixture.delete("gone").await;

    assert_eq!(fixture.claim().await.unwrap(), ["a/kept", "a/p"]);
    let mut requests = fixture.requests();
    requests[1..].sort();
    assert_eq!(requests, ["GET web", "GET pods", "PATCH gone", "PATCH p"]);
}

#[tokio::test(start_paused = true)]
async fn a_release_needs_no_read_of_the_owner_and_spares_a_successor() {
    let fixture = Fixture::new([stray("a/gone"), stray("a/replaced")]).await;
    fixture.delete("gone").await;
    fixture.recreate(stray("a/replaced")).await;

    assert_eq!(fixture.claim().await.unwrap(), NONE);
    let mut requests = fixture.requests();
    requests.sort();
    assert_eq!(requests, ["GET pods", "GET pods", "PATCH gone", "PATCH replaced"]);
    assert_eq!(fixture.controlled(), ["replaced"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_cannot_be_read_stops_adoptions_but_not_releases() {
    for code in [404, 500] {
        let fixture = Fixture::new([orphan("a/p"), stray("a/r")]).await;
        fixture.inject("GET web", Fault::Refusal(code));
        let error = fixture.error().await;
        assert!(error.to_string().starts_with("cannot confirm the owner a/web: "), "{error}");
        assert_eq!(error.status().unwrap().code, code);
        assert_eq!(fixture.requests(), ["PATCH r", "GET web"]);
        assert_eq!(fixture.controlled(), NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_is_terminating_by_now_stops_adoptions_but_not_releases() {
    let fixture = Fixture::new([orphan("a/p"), stray("a/r")]).await;
    let held = json!({"metadata": {"finalizers": ["example.com/held"]}});
    fixture.server.edit::<ReplicaSet>("web", held).await;
    fixture.delete_owner().await;

    assert!(matches!(fixture.error().await, Error::StaleOwner(StaleOwner::Terminating(_))));
    assert_eq!(fixture.requests(), ["PATCH r", "GET web"]);
}

#[tokio::test(start_paused = true)]
async fn an_owner_that_has_been_replaced_adopts_nothing() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.delete_owner().await;
    fixture.server.cluster.add(set().with_uid("successor")).unwrap();

    assert!(matches!(fixture.error().await, Error::StaleOwner(StaleOwner::Replaced(_))));
    assert_eq!(fixture.requests(), ["GET web"]);
}

#[tokio::test(start_paused = true)]
async fn one_failure_does_not_stop_the_rest() {
    let fixture = Fixture::new([stray("a/r"), orphan("a/p"), orphan("a/q"), orphan("a/s")]).await;
    for (request, code) in [("PATCH r", 500), ("PATCH p", 403), ("PATCH q", 400)] {
        fixture.inject(request, Fault::Refusal(code));
    }
    let error = fixture.error().await;
    let Error::Several(errors) = &error else { panic!("{error:?}") };
    let mut codes = Vec::from_iter(errors.iter().map(|error| error.status().unwrap().code));
    codes.sort();
    assert_eq!((codes, error.status().unwrap().code), (vec![400, 403, 500], 500));
    assert!(
        error.to_string().starts_with("cannot release a/r: status 500; cannot adopt a/"),
        "{error}"
    );
    assert_eq!(fixture.controlled(), ["r", "s"]);
}

#[tokio::test(start_paused = true)]
async fn after_a_conflict_that_does_not_matter_the_owner_is_read_and_the_patch_sent_again() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.edit("p", json!({"annotations": {"k": "v"}})).await;
    assert_eq!(fixture.claim().await.unwrap(), ["a/p"]);
    assert_eq!(fixture.requests(), ["GET web", "PATCH p", "GET pods", "GET web", "PATCH p"]);
    assert_eq!(fixture.controlled(), ["p"]);
}

/// The requests of an adoption that conflicts, and is not sent again.
const NOT_RESENT: [&str; 3] = ["GET web", "PATCH p", "GET pods"];

#[tokio::test(start_paused = true)]
async fn after_a_conflict_an_orphan_that_is_already_ours_counts() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.edit("p", json!({"ownerReferences": stray("a/p").owner_references()})).await;
    assert_eq!(fixture.claim().await.unwrap(), ["a/p"]);
    assert_eq!(fixture.requests(), NOT_RESENT);
}

#[tokio::test(start_paused = true)]
async fn after_a_conflict_an_orphan_that_is_gone_is_no_failure() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.inject("PATCH p", Fault::Refusal(409));
    fixture.delete("p").await;
    assert_eq!(fixture.claim().await.unwrap(), NONE);
    assert_eq!(fixture.requests(), NOT_RESENT);
}

#[tokio::test(start_paused = true)]
async fn an_orphan_that_was_relabelled_or_replaced_is_left_alone_with_a_transient_error() {
    let relabelled = Fixture::new([orphan("a/p")]).await;
    let replaced = Fixture::new([orphan("a/p")]).await;
    relabelled.edit("p", json!({"labels": null})).await;
    replaced.recreate(orphan("a/p")).await;
    for fixture in [relabelled, replaced] {
        assert!(fixture.claim().await.unwrap_err().is_transient());
        assert_eq!(fixture.requests(), NOT_RESENT);
        assert_eq!(fixture.controlled(), NONE);
    }
}

#[tokio::test(start_paused = true)]
async fn a_422_that_repeats_on_an_unchanged_orphan_is_a_refusal() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    *fixture.server.admission.lock() = |_, _| Some((422, "it is invalid"));
    assert_eq!(fixture.error().await.to_string(), "cannot adopt a/p: it is invalid");
    assert_eq!(fixture.server.count("PATCH"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_filter_that_may_read_anything_keeps_the_resource_version_as_its_precondition() {
    let fixture = Fixture::with_rules(|rules| rules.require(|_| true), [orphan("a/p")]).await;
    fixture.edit("p", json!({"annotations": {"k": "v"}})).await;
    let newer = fixture.server.cluster.list::<Pod>().unwrap()[0].resource_version();

    assert_eq!(fixture.claim().await.unwrap(), ["a/p"]);
    let (_, patch) = fixture.traffic.lock().sent.pop().unwrap();
    assert_eq!(
        patch[1],
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": newer})
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_sync_waits_until_an_adoption_shows() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.claim().await.unwrap();
    fixture.requests();

    assert!(fixture.is_waiting().await);
    pass(LAG + 1).await;
    assert_eq!(fixture.claim().await.unwrap(), ["a/p"]);
    assert_eq!(fixture.requests(), NONE);
}

#[tokio::test(start_paused = true)]
async fn after_a_lost_reply_the_server_is_asked_and_the_adoption_is_not_sent_again() {
    let fixture = Fixture::new([orphan("a/p")]).await;
    fixture.inject("PATCH p", Fault::LostReply);
    assert!(fixture.claim().await.unwrap_err().is_transient());
    fixture.requests();

    assert!(fixture.is_waiting().await);
    pass(LAG + 1).await;
    assert_eq!(fixture.claim().await.unwrap(), ["a/p"]);
    assert_eq!(fixture.requests(), ["GET pods"]);
}

#[tokio::test(start_paused = true)]
async fn letting_go_fails_on_a_refused_release_and_does_not_trust_a_404() {
    let fixture = Fixture::new([stray("a/p")]).await;
    *fixture.server.admission.lock() =
        |method, _| (method == Method::PATCH).then_some((422, "it is invalid"));
    let error = fixture.pods.let_go(&fixture.set).await.unwrap_err();
    assert_eq!(error.to_string(), "cannot release a/p: it is invalid");

    *fixture.server.admission.lock() = |_, _| None;
    fixture.inject("PATCH p", Fault::Refusal(404));
    fixture.pods.let_go(&fixture.set).await.unwrap();
    assert_eq!(fixture.controlled(), NONE);
}

#[tokio::test(start_paused = true)]
async fn requests_go_to_each_objects_own_namespace() {
    let server = Server::new();
    let node = server.cluster.add(object::<Node>("n")).unwrap();
    server.cluster.add(pod("b/p")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<Node>::new(server.client()));
    let pods = wiring
        .claims(Watch::<Pod>::new(server.client()), |it| Ok(Rules::match_everything(it, &())?));
    server.cluster.start(wiring);

    pods.sync(&node).await.unwrap();
    let requests = server.requests.lock();
    let paths = Vec::from_iter(requests.iter().map(|line| line.split('?').next().unwrap()));
    assert_eq!(paths, ["GET /api/v1/nodes/n", "PATCH /api/v1/namespaces/b/pods/p"]);
}
