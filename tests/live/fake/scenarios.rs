//! Scripted requests get the same answers from the fake cluster and from a real one.

use super::*;
use crate::harness::cluster::{eventually, pod_spec};

fn owned_by(owners: &[&str], blocks: bool) -> Value {
    let reference = |name| {
        let uid = format!("<uid of {name}>");
        json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "blockOwnerDeletion": blocks})
    };
    json!({"metadata": {"ownerReferences": Vec::from_iter(owners.iter().map(reference))}})
}

async fn running_pod(both: &mut Both, name: &str, app: &str) {
    let mut pod = json!({"metadata": {"labels": {"app": app}}, "spec": pod_spec()});
    pod["spec"]["nodeName"] = json!("n");
    both.create(POD, name, pod).await;
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
    both.merge(POD, &format!("{name}/status"), json!({"status": status})).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_test_for_null_passes_on_a_missing_key_and_fails_on_a_missing_map() {
    let mut both = Both::new().await;
    both.create(MAP, "m", json!({"data": {"a": "1"}})).await;
    for (path, code) in [
        ("/data/b", 200),
        ("/data/a", 422),
        ("/metadata/annotations", 200),
        ("/metadata/annotations/b", 422),
    ] {
        let patch = json!([{"op": "test", "path": path, "value": null}]);
        let sent = both.send("PATCH", MAP, "/m", "application/json-patch+json", patch);
        assert_eq!(sent.await, code, "{path}");
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_empty_name_is_generated_unless_the_prefix_is_empty_too() {
    let mut both = Both::new().await;
    assert_eq!(both.create(MAP, "", json!({"metadata": {"generateName": ""}})).await, 422);
    let map = MAP.object("", json!({"metadata": {"generateName": "web-"}}));
    for side in [&both.real, &both.fake] {
        let (code, made) = side.send("POST", MAP, "", JSON, &map).await;
        assert_eq!((code, made["metadata"]["name"].as_str().map(str::len)), (201, Some(9)));
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_apply_creates_owns_conflicts_and_removes() {
    let mut both = Both::new().await;
    let data = |data| json!({"data": data});
    assert_eq!(both.apply(MAP, "m", "one", data(json!({"a": "1", "b": "1"}))).await, 201);
    assert_eq!(both.apply(MAP, "m", "one", data(json!({"a": "1"}))).await, 200);
    assert_eq!(both.apply(MAP, "m", "two", data(json!({"a": "2"}))).await, 409);
    assert_eq!(both.apply(MAP, "m", "two&force=true", data(json!({"a": "2"}))).await, 200);

    both.create(MAP, "made", data(json!({"a": "1", "b": "1"}))).await;
    assert_eq!(both.apply(MAP, "made", "creator", data(json!({"a": "2"}))).await, 409);
    both.apply(MAP, "made", "creator&force=true", data(json!({"a": "2"}))).await;

    both.create(MAP, "owner", json!({})).await;
    both.apply(MAP, "m", "one", owned_by(&["owner"], true)).await;
    both.apply(MAP, "m", "one", json!({})).await;
    assert_eq!(both.apply(MAP, "absent", "one", json!({"metadata": {"uid": "x"}})).await, 409);
    assert_eq!(both.apply(MAP, "m", "one", json!({"metadata": {"uid": "x"}})).await, 422);
    assert_eq!(
        both.apply(MAP, "m", "one", json!({"metadata": {"resourceVersion": "1"}})).await,
        409
    );
    for code in [201, 409] {
        let only_new = json!({"metadata": {"resourceVersion": "1"}});
        assert_eq!(both.apply(MAP, "new", "one", only_new).await, code);
    }
    assert_eq!(both.apply(MAP, "m", "", json!({})).await, 422);

    both.apply(WIDGET, "w", "one", json!({"spec": {"a": "1"}})).await;
    for status in [json!({"a": "1", "b": "1"}), json!({"a": "2"})] {
        let status = WIDGET.object("w", json!({"status": status}));
        assert_eq!(
            both.send("PATCH", WIDGET, "/w/status?fieldManager=one", APPLY, status).await,
            200
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_refuses_what_a_server_refuses() {
    let mut both = Both::new().await;
    assert_eq!(both.create(MAP, "m", json!({"metadata": {"resourceVersion": "5"}})).await, 500);
    assert_eq!(both.create(MAP, "m", json!({"metadata": {"namespace": "other"}})).await, 400);
    both.create(WIDGET, "w", json!({"spec": {}})).await;
    assert_eq!(both.send("PATCH", WIDGET, "/w", STRATEGIC, json!({})).await, 415);
    assert_eq!(
        both.send("PUT", WIDGET, "/w", JSON, WIDGET.object("w", json!({"spec": {}}))).await,
        422
    );
    assert_eq!(both.merge(WIDGET, "w", json!({"metadata": {"uid": "x"}})).await, 422);
    assert_eq!(both.delete(WIDGET, "w", json!({"preconditions": {"uid": "x"}})).await, 409);

    let controller = |name| json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": name, "controller": true});
    let references = json!({"metadata": {"ownerReferences": [controller("a"), controller("b")]}});
    assert_eq!(both.merge(WIDGET, "w", references).await, 422);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_have_a_status_a_generation_and_a_grace_period() {
    let mut both = Both::new().await;
    let containers = json!([{"name": "a", "image": "1"}, {"name": "b", "image": "1"}]);
    both.create(
        POD,
        "unscheduled",
        json!({"spec": {"containers": containers}, "status": {"phase": "Running"}}),
    )
    .await;
    both.merge(POD, "unscheduled", json!({"status": {"phase": "Failed"}})).await;
    let image = json!({"spec": {"containers": [{"name": "b", "image": "2"}]}});
    both.send("PATCH", POD, "/unscheduled", STRATEGIC, image).await;
    for name in ["running", "failed"] {
        running_pod(&mut both, name, "web").await;
    }
    both.merge(POD, "failed/status", json!({"status": {"phase": "Failed"}})).await;
    assert_eq!(
        both.agree(POD, "?fieldSelector=spec.nodeName%3Dn,status.phase!%3DFailed").await,
        ["running"]
    );
    assert_eq!(both.agree(POD, "?labelSelector=!app").await, ["unscheduled"]);
    assert_eq!(both.agree(POD, "?limit=2").await, ["failed", "running"]);

    both.send("DELETE", POD, "", JSON, json!({})).await;
    assert_eq!(both.agree(POD, "").await, ["running"]);
    for (seconds, left) in [(100, 1), (10, 1), (0, 0)] {
        both.delete(POD, "running", json!({"gracePeriodSeconds": seconds})).await;
        assert_eq!(both.agree(POD, "").await.len(), left);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn garbage_is_collected_under_each_policy() {
    let cases = [
        ("Background", &["held", "owner-2", "shared"][..]),
        ("Foreground", &["held", "owner", "owner-2", "owner-child", "shared"]),
        ("Orphan", &["held", "leaf", "owner-2", "owner-child", "shared"]),
    ];
    for (policy, left) in cases {
        let mut both = Both::new().await;
        for name in ["owner", "owner-2"] {
            both.create(MAP, name, json!({})).await;
        }
        both.create(MAP, "owner-child", owned_by(&["owner"], true)).await;
        both.create(MAP, "leaf", owned_by(&["owner"], false)).await;
        both.create(MAP, "shared", owned_by(&["owner", "owner-2"], true)).await;
        let mut held = owned_by(&["owner-child"], true);
        held["metadata"]["finalizers"] = json!(["example.com/held"]);
        both.create(MAP, "held", held).await;
        // The real collector must have seen the dependents, or it would orphan none.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;

        both.delete(MAP, "owner", json!({"propagationPolicy": policy})).await;
        assert_eq!(both.agree(MAP, "").await, left);
        both.merge(MAP, "held", json!({"metadata": {"finalizers": null}})).await;
        both.create(MAP, "too-late", owned_by(&["owner-that-never-was"], true)).await;
        assert!(
            !both.agree(MAP, "").await.iter().any(|name| name == "owner" || name == "too-late")
        );
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn evictions_respect_budgets() {
    let mut both = Both::new().await;
    for (name, app) in [("a", "web"), ("b", "web"), ("c", "twice"), ("d", "free")] {
        running_pod(&mut both, name, app).await;
    }
    for (name, app, allowed) in [("web", "web", 1), ("one", "twice", 0), ("two", "twice", 0)] {
        let budget = BUDGET.object(
            name,
            json!({"spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}}}),
        );
        for side in [&both.real, &both.fake] {
            side.send("POST", BUDGET, "", JSON, &budget).await;
        }
        let path = format!("/{name}/status");
        let status = async || both.real.get(BUDGET, &path).await["status"].take();
        eventually(async || status().await["currentHealthy"] == allowed + 1).await;
        both.fake.send("PATCH", BUDGET, &path, MERGE, &json!({"status": status().await})).await;
    }
    let cases = [
        ("a", json!({"dryRun": ["All"]}), 201),
        ("a", json!({}), 201),
        ("b", json!({}), 429),
        ("c", json!({}), 500),
        ("d", json!({"preconditions": {"uid": "x"}}), 409),
        ("d", json!({"gracePeriodSeconds": 0, "dryRun": []}), 201),
        ("d", json!({}), 404),
    ];
    for (name, options, code) in cases {
        let kind = Kind { api_version: "policy/v1", name: "Eviction" };
        let eviction = kind.object(name, json!({"deleteOptions": options}));
        assert_eq!(
            both.send("POST", POD, &format!("/{name}/eviction"), JSON, eviction).await,
            code
        );
    }
    assert_eq!(both.agree(POD, "").await, ["a", "b", "c"]);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_fake_and_a_server_send_the_same_watch_events() {
    let mut both = Both::new().await;
    let labelled = |app| json!({"metadata": {"labels": {"app": app}}});
    both.create(MAP, "before", labelled("web")).await;
    let mut versions = Vec::new();
    for side in [&both.real, &both.fake] {
        versions.push(side.get(MAP, "/before").await["metadata"]["resourceVersion"].take());
    }
    both.create(MAP, "m", labelled("db")).await;
    for app in ["web", "web", "db", "web"] {
        both.merge(MAP, "m", labelled(app)).await;
    }
    both.merge(MAP, "m", json!({"data": {"a": ""}})).await;
    both.delete(MAP, "m", json!({})).await;

    let mut seen = Vec::new();
    for (side, version) in [&both.real, &both.fake].into_iter().zip(versions) {
        let query = "?watch=true&timeoutSeconds=2&labelSelector=app%3Dweb&resourceVersion=";
        let events = side.get(MAP, &format!("{query}{}", version.as_str().unwrap())).await;
        let event = |it: &Value| {
            json!([it["type"], it["object"]["metadata"]["labels"], it["object"]["data"]])
        };
        seen.push(Vec::from_iter(events.as_array().unwrap().iter().map(event)));
    }
    assert_eq!((&seen[0], seen[0].len()), (&seen[1], 5));
}
