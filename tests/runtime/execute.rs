use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use axum::http::{Request, Response};
use k8s_openapi::{
    api::{
        apps::v1::ReplicaSet,
        core::v1::{Node, Pod},
    },
    jiff::Timestamp,
};
use kube::{Api, Client, client::Body};
use parking_lot::Mutex;
use podindex::{
    Scope,
    claim::Rules,
    restarts::{EvictorArgs, Limits, Plan, Planner, Policy, RestartArgs},
    runtime::{self, Failure, Failures},
};
use serde_json::{Value, json};

use crate::support::*;

/// Gives its replies in order, with no socket, and then never answers again.
#[derive(Clone, Default)]
pub struct Server {
    replies: Arc<Mutex<VecDeque<(u16, Value)>>>,
    requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Server {
    pub fn replying(replies: impl IntoIterator<Item = (u16, Value)>) -> Self {
        Self { replies: Arc::new(Mutex::new(replies.into_iter().collect())), ..Self::default() }
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| server.clone().answer(request)), "unused")
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let line = format!("{} {}", request.method(), request.uri().path());
        let body = request.into_body().collect_bytes().await.unwrap();
        self.requests.lock().push((line, serde_json::from_slice(&body).unwrap_or_default()));
        let Some((code, body)) = self.replies.lock().pop_front() else {
            return std::future::pending().await;
        };
        Ok(Response::builder().status(code).body(body.to_string().into_bytes().into()).unwrap())
    }

    fn lines(&self) -> Vec<String> {
        self.requests.lock().iter().map(|(line, _)| line.clone()).collect()
    }
}

fn status(code: u16) -> (u16, Value) {
    (code, json!({"code": code, "message": format!("status {code}")}))
}

fn ok(object: impl serde::Serialize) -> (u16, Value) {
    (200, json!(object))
}

fn set() -> ReplicaSet {
    object("a/web")
}

fn rules() -> Rules<Pod> {
    Rules::new(&set(), &(), selector("app")).unwrap()
}

fn orphan(path: &str) -> Pod {
    pod(path).with_label("app", "")
}

fn stray(path: &str) -> Pod {
    pod(path).controlled_by(&set())
}

async fn claim(
    server: &Server,
    pods: impl IntoIterator<Item = Pod>,
) -> Result<Vec<Arc<Pod>>, Failures> {
    let plan = rules().plan(&pods.into_iter().map(Arc::new).collect::<Vec<_>>());
    runtime::claim(&Api::<ReplicaSet>::all(server.client()), &Api::all(server.client()), plan).await
}

#[tokio::test]
async fn the_owner_is_read_once_and_only_for_adoptions() {
    let server = Server::replying([ok(set()), ok(pod("a/p")), status(404)]);
    let pods = [orphan("a/kept").controlled_by(&set()), orphan("a/p"), orphan("a/gone")];
    assert_eq!(names(claim(&server, pods).await.unwrap()), ["a/kept", "a/p"]);
    assert_eq!(
        server.lines(),
        [
            "GET /apis/apps/v1/namespaces/a/replicasets/web",
            "PATCH /api/v1/namespaces/a/pods/p",
            "PATCH /api/v1/namespaces/a/pods/gone",
        ]
    );

    let server =
        Server::replying([status(404), status(422), listed(pod("a/replaced").with_uid("2"))]);
    assert!(claim(&server, [stray("a/gone"), stray("a/replaced")]).await.is_ok());
    assert_eq!(server.lines().len(), 3);
}

#[tokio::test]
async fn a_failed_owner_check_stops_adoptions_but_not_releases() {
    for owner in [status(404), status(500), ok(set().terminating()), ok(set().with_uid("2"))] {
        let server = Server::replying([ok(pod("a/r")), owner]);
        let failures = claim(&server, [orphan("a/p"), stray("a/r")]).await.unwrap_err();
        assert!(matches!(failures[..], [Failure::OwnerRead { .. } | Failure::StaleOwner(_)]));
        assert_eq!(server.lines().len(), 2);
    }
}

#[tokio::test]
async fn one_failure_does_not_stop_the_rest() {
    let server =
        Server::replying([status(500), ok(set()), status(403), status(400), ok(pod("a/s"))]);
    let pods = [stray("a/r"), orphan("a/p"), orphan("a/q"), orphan("a/s")];
    let message = claim(&server, pods).await.unwrap_err().to_string();
    assert!(
        message.starts_with("cannot release a/r: ") && message.ends_with("(and 2 more)"),
        "{message}"
    );
    assert_eq!(server.lines().len(), 5);
}

fn listed(pod: Pod) -> (u16, Value) {
    ok(json!({"items": [pod]}))
}

#[tokio::test]
async fn after_a_conflict_the_newer_version_decides() {
    let (newer, adopted) = (orphan("a/p").with_version(2), orphan("a/p").controlled_by(&set()));
    let cases = [
        (vec![listed(newer.clone()), ok(set()), ok(&adopted)], Ok(1)),
        (vec![listed(adopted)], Ok(1)),
        (vec![ok(json!({"items": []}))], Ok(0)),
        (vec![listed(pod("a/p"))], Err("status 409")),
        (vec![listed(newer.clone().with_uid("successor"))], Err("status 409")),
        (vec![listed(newer.clone()), ok(set()), status(422), listed(newer)], Err("status 422")),
    ];
    for (row, (replies, expected)) in cases.into_iter().enumerate() {
        let server = Server::replying([ok(set()), status(409)].into_iter().chain(replies));
        match (claim(&server, [orphan("a/p")]).await, expected) {
            (Ok(claimed), Ok(count)) => assert_eq!(claimed.len(), count, "row {row}"),
            (Err(failures), Err(text)) => assert!(failures.to_string().contains(text), "row {row}"),
            (result, _) => panic!("row {row}: {result:?}"),
        }
        assert!(server.replies.lock().is_empty(), "row {row}");
    }
}

#[tokio::test]
async fn a_filter_that_may_read_anything_keeps_the_resource_version_as_its_precondition() {
    let newer = listed(orphan("a/p").with_version(2));
    let server = Server::replying([ok(set()), status(409), newer, ok(set()), ok(pod("a/p"))]);
    let plan = rules().require(|_| true).plan(&[Arc::new(orphan("a/p"))]);
    let (sets, pods) = (Api::<ReplicaSet>::all(server.client()), Api::all(server.client()));
    runtime::claim(&sets, &pods, plan).await.unwrap();
    let (_, patch) = server.requests.lock().pop().unwrap();
    assert_eq!(
        patch[1],
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": "2"})
    );
}

#[tokio::test]
async fn a_patch_that_the_caller_has_edited_is_never_replaced() {
    let server = Server::replying([status(409)]);
    let mut plan = rules().let_go(&[Arc::new(stray("a/p"))]);
    plan.release[0].patch.0.push(parse(json!({"op": "add", "path": "/spec", "value": {}})));
    assert!(runtime::let_go(&Api::all(server.client()), plan).await.is_err());
    assert_eq!(server.lines().len(), 1);
}

#[tokio::test]
async fn requests_go_to_each_objects_own_namespace() {
    let node = object::<Node>("n");
    let server = Server::replying([ok(&node), ok(pod("b/p"))]);
    let plan = index_of([pod("b/p")]).0.claim(&Rules::match_everything(&node, &()).unwrap());
    let pods = Api::namespaced(server.client(), "namespaces");
    runtime::claim(&Api::<Node>::all(server.client()), &pods, plan).await.unwrap();
    assert_eq!(server.lines(), ["GET /api/v1/nodes/n", "PATCH /api/v1/namespaces/b/pods/p"]);
}

#[tokio::test]
async fn letting_go_does_not_excuse_a_refused_release() {
    let unchanged = || listed(stray("a/refused"));
    let server =
        Server::replying([status(404), status(422), unchanged(), status(422), unchanged()]);
    let plan = rules().let_go(&["a/gone", "a/refused"].map(stray).map(Arc::new));
    let failures = runtime::let_go(&Api::all(server.client()), plan).await.unwrap_err();
    assert!(
        matches!(&failures[..], [Failure::Request { object, .. }] if object.name() == "refused")
    );
}

/// Six pods, of which one may be evicted.
fn one_of_six() -> Plan {
    let restarting = |n: i32| Pod {
        status: Some(parse(json!({"containerStatuses": [{"restartCount": 100 - n}]}))),
        ..on_node(stray(&format!("a/{n}")), "n")
    };
    let mut limits = Limits::default();
    limits.total = Some(1);
    let mut policy =
        json!(Policy::new(&RestartArgs::new(1), &EvictorArgs::default(), limits).unwrap());
    policy["gracePeriodSeconds"] = json!(7);
    let pods = index_of((0..6).map(restarting)).0.list(Scope::All);
    Planner::new(&parse(policy)).plan(&pods, Timestamp::UNIX_EPOCH)
}

fn caused(code: u16, cause: &str) -> (u16, Value) {
    (code, json!({"code": code, "details": {"causes": [{"reason": cause}]}}))
}

fn failures_of(plan: &Plan) -> Vec<String> {
    plan.report().failed.iter().map(|it| it.failure.unwrap().to_string()).collect()
}

#[tokio::test]
async fn each_refused_eviction_passes_its_slot_on() {
    let (budget, going) = (caused(429, "DisruptionBudget"), caused(403, "NamespaceTerminating"));
    let server =
        Server::replying([status(404), status(409), budget, status(403), going, status(200)]);
    let mut plan = one_of_six();
    let failures = runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();

    assert!(matches!(&failures[..], [Failure::Request { object, .. }] if object.name() == "3"));
    assert_eq!(failures_of(&plan), ["gone", "replaced", "budget", "error", "gone"]);
    assert_eq!(names(plan.report().evicted.iter().map(|it| &it.pod)), ["a/5"]);
    let (line, body) = server.requests.lock().pop().unwrap();
    assert_eq!(line, "POST /api/v1/namespaces/a/pods/5/eviction");
    assert_eq!(
        body["deleteOptions"],
        json!({"gracePeriodSeconds": 7, "preconditions": {"uid": "uid-a/5"}})
    );
}

#[tokio::test]
async fn an_unknown_outcome_uses_up_its_slot() {
    for code in [500, 502, 503, 504] {
        let (server, mut plan) = (Server::replying(vec![status(code); 6]), one_of_six());
        runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
        assert_eq!((server.lines().len(), failures_of(&plan)), (1, vec!["unknown".to_owned()]));
    }
}

#[tokio::test(start_paused = true)]
async fn throttling_is_waited_out_and_fails_the_run_if_it_lasts() {
    let (server, mut plan) = (Server::replying([429, 429, 200].map(status)), one_of_six());
    let start = tokio::time::Instant::now();
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap();
    assert_eq!(names(plan.report().evicted.iter().map(|it| &it.pod)), ["a/0"]);
    assert_eq!(start.elapsed().as_secs(), 1 + 2);

    let (server, mut plan) = (Server::replying(vec![status(429); 24]), one_of_six());
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
    assert_eq!((server.lines().len(), failures_of(&plan)), (4, vec!["throttled".to_owned()]));
}

#[tokio::test]
async fn a_webhooks_429_refuses_one_pod_and_the_next_goes() {
    let message = r#"admission webhook "guard.example.com" denied the request: not now"#;
    let replies = [(429, json!({"code": 429, "message": message})), status(201)];
    let (server, mut plan) = (Server::replying(replies), one_of_six());
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
    assert_eq!(failures_of(&plan), ["error"]);
    assert_eq!(names(plan.report().evicted.iter().map(|it| &it.pod)), ["a/1"]);
}
