//! What a run of evictions makes of each reply.

use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::Pod},
    jiff::Timestamp,
};
use kube::{Api, Client};
use podindex::{
    Scope,
    restarts::{EvictorArgs, Limits, Plan, Planner, Policy, RestartArgs},
    runtime::{self, Error},
};
use serde_json::{Value, json};
use tower::{Layer, retry::RetryLayer};

use crate::{harness::scripted::Server, support::*};

fn status(code: u16) -> (u16, Value) {
    (code, json!({"code": code, "message": format!("status {code}")}))
}

/// Six pods, of which one may be evicted.
fn one_of_six() -> Plan<Pod> {
    let mut limits = Limits::default();
    limits.total = Some(1);
    six(limits)
}

fn six(limits: Limits) -> Plan<Pod> {
    let set = object::<ReplicaSet>("a/web");
    let restarting = |n: i32| Pod {
        status: Some(parse(json!({"containerStatuses": [{"restartCount": 100 - n}]}))),
        ..on_node(pod(&format!("a/{n}")).controlled_by(&set), "n")
    };
    let mut policy =
        json!(Policy::new(&RestartArgs::new(1), &EvictorArgs::default(), limits).unwrap());
    policy["gracePeriodSeconds"] = json!(7);
    let pods = index_of((0..6).map(restarting)).0.list(Scope::All);
    Planner::with_policy(&parse(policy))
        .plan_with(&ready_nodes(), &pods, Timestamp::UNIX_EPOCH)
        .unwrap()
}

fn caused(code: u16, cause: &str) -> (u16, Value) {
    (code, json!({"code": code, "details": {"causes": [{"reason": cause}]}}))
}

fn listed(name: u8, uid: &str) -> (u16, Value) {
    let pod = json!({"metadata": {"namespace": "a", "name": name.to_string(), "uid": uid}});
    (200, json!({"metadata": {"resourceVersion": "1"}, "items": [pod]}))
}

fn failures_of(plan: &Plan<Pod>) -> Vec<String> {
    plan.report().failed.iter().map(|it| it.failure.unwrap().to_string()).collect()
}

#[tokio::test]
async fn each_refused_eviction_passes_its_slot_on() {
    let (budget, going) = (caused(429, "DisruptionBudget"), caused(403, "NamespaceTerminating"));
    let server = Server::replying([
        status(404),
        status(409),
        budget,
        listed(2, "uid-a/2"),
        status(403),
        listed(3, "uid-a/3"),
        going,
        status(200),
    ]);
    let mut plan = one_of_six();
    let failures = runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();

    assert!(
        matches!(&failures[..], [Error::Failed(failed)] if failed.object().unwrap().name() == "3")
    );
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
async fn a_budgets_refusal_counts_with_either_code_unless_the_pod_was_replaced() {
    let message =
        r#"poddisruptionbudget.policy "b" is forbidden: pdb disruptions allowed is negative"#;
    let (forbidden, budget) =
        ((403, json!({"code": 403, "message": message})), caused(429, "DisruptionBudget"));
    let replies = [
        forbidden,
        listed(0, "uid-a/0"),
        budget.clone(),
        listed(1, "new"),
        budget,
        status(403),
        status(201),
    ];
    let (server, mut plan) = (Server::replying(replies), one_of_six());
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap();
    assert_eq!(failures_of(&plan), ["budget", "replaced", "budget"]);
}

#[tokio::test]
async fn a_refusal_by_two_budgets_or_by_admission_is_no_error_if_the_pod_is_gone_or_replaced() {
    for (code, message) in [
        (500, "This pod has more than one PodDisruptionBudget"),
        (403, r#"admission webhook "w" denied the request"#),
        (403, "a built-in admission plugin forbids it"),
        (500, "Internal error occurred: failed calling webhook"),
    ] {
        let refusal = (code, json!({"code": code, "message": message}));
        let none = (200, json!({"metadata": {"resourceVersion": "1"}, "items": []}));
        let reads = [listed(0, "new"), none, listed(2, "uid-a/2")];
        let replies =
            reads.into_iter().flat_map(|read| [refusal.clone(), read]).chain([status(201)]);
        let (server, mut plan) = (Server::replying(replies), one_of_six());
        let failures = runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
        assert_eq!(failures_of(&plan), ["replaced", "gone", "error"]);
        assert_eq!(failures.len(), 1);
    }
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
    let denied = (429, json!({"code": 429, "message": message}));
    let replies = [denied, listed(0, "uid-a/0"), status(201)];
    let (server, mut plan) = (Server::replying(replies), one_of_six());
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
    assert_eq!(failures_of(&plan), ["error"]);
    assert_eq!(names(plan.report().evicted.iter().map(|it| &it.pod)), ["a/1"]);
}

#[tokio::test(start_paused = true)]
async fn a_client_that_retries_sends_each_eviction_once() {
    let server =
        Server::replying([caused(429, "DisruptionBudget"), listed(0, "uid-a/0"), status(504)]);
    let client = server.client();
    let sending = tower::service_fn(move |request| {
        let client = client.clone();
        async move { client.send(request).await.map_err(tower::BoxError::from) }
    });
    let retrying =
        Client::new(RetryLayer::new(crate::support::default_retries()).layer(sending), "a");
    let mut plan = one_of_six();
    runtime::evict(&Api::all(retrying), &mut plan).await.unwrap_err();
    assert_eq!(failures_of(&plan), ["budget", "unknown"]);
    assert_eq!(server.lines().iter().filter(|line| line.starts_with("POST")).count(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_never_answers_ends_the_run_in_forty_seconds() {
    let (server, start) = (Server::replying([]), tokio::time::Instant::now());
    let mut plan = six(Limits::default());
    runtime::evict(&Api::all(server.client()), &mut plan).await.unwrap_err();
    assert_eq!((start.elapsed().as_secs(), failures_of(&plan)), (40, vec!["unknown".to_owned()]));
    assert_eq!(plan.preview().evicted.len(), 5, "the rest stay in the plan");
}

#[tokio::test]
async fn a_server_that_cannot_be_reached_ends_the_run_at_the_first_pod() {
    let refusing = tower::service_fn(async |_| {
        let refused = anyhow::anyhow!("connection refused").context("cannot connect");
        Err::<axum::http::Response<String>, _>(refused)
    });
    let mut plan = six(Limits::default());
    let pods = Api::all(Client::new(refusing, "a"));
    let error = runtime::evict(&pods, &mut plan).await.unwrap_err().to_string();
    assert!(error.ends_with("cannot connect: connection refused"), "{error}");
    assert_eq!(failures_of(&plan), ["unknown"]);
    assert_eq!(plan.preview().evicted.len(), 5, "the rest stay in the plan");
}
