//! The `replicas` example keeps going, and never makes a pod too many.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{Json, Router, http::StatusCode, routing::post};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Client, Resource, ResourceExt,
    api::{Patch, PostParams},
    core::PartialObjectMeta,
};
use parking_lot::Mutex;
use podindex::runtime::Watch;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    harness::{admission::Webhooks, cluster::*, faults::*},
    replicas_example::{self, PodPool},
    support::*,
};

const EXAMPLE: &str = include_str!("../../../examples/replicas/main.rs");

async fn start(test: &str) -> (Cluster, Client) {
    let cluster = Cluster::new(test).await;
    cluster.install::<PodPool>().await;
    let client = cluster.client_for(EXAMPLE).await;
    (cluster, client)
}

fn controller(cluster: &Cluster, client: &Client) -> impl Future<Output = ()> + use<> {
    replicas_example::run(cluster.watch(client), cluster.watch(client))
}

async fn pool(cluster: &Cluster, name: &str, replicas: u16) -> PodPool {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod_spec()});
    let spec =
        json!({"replicas": replicas, "selector": format!("app={name}"), "template": template});
    cluster.create(json!({"metadata": {"name": name}, "spec": spec})).await
}

async fn pods_of(cluster: &Cluster, pool: &PodPool) -> Vec<PartialObjectMeta<Pod>> {
    let pods = cluster.api::<Pod>().list_metadata(&Default::default()).await.unwrap();
    pods.into_iter().filter(|pod| owner(pool).controls(pod)).collect()
}

/// Each poke is a reconcile, and so a chance to do too much.
async fn settle_at(cluster: &Cluster, pool: &PodPool, replicas: usize) {
    eventually(async || pods_of(cluster, pool).await.len() == replicas).await;
    for poke in 0..25 {
        let poke = json!({"metadata": {"annotations": {"poke": poke.to_string()}}});
        merge(&cluster.api::<PodPool>(), &pool.name_any(), poke).await;
        sleep(Duration::from_millis(100)).await;
    }
    assert_eq!(pods_of(cluster, pool).await.len(), replicas);
}

/// Counts the creates, patches and deletes that go through it.
fn counting(client: Client) -> (Client, impl Fn() -> [usize; 3]) {
    let counts = Arc::new(Mutex::new([0; 3]));
    let counted = Arc::clone(&counts);
    let client = intercepted(client, move |request| {
        if let Some(verb) =
            ["POST", "PATCH", "DELETE"].iter().position(|it| request.method() == *it)
        {
            counted.lock()[verb] += 1;
        }
        Some(request)
    });
    (client, move || *counts.lock())
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_watch_that_is_behind_causes_no_surplus_request() {
    let (cluster, client) = start("replicas").await;
    cluster.create_pod(json!({"name": "stray", "labels": {"app": "web"}})).await;
    let (client, requests) = counting(client);
    let (gate, behind) = Gate::before(client.clone(), is_watch);
    let controller = replicas_example::run(cluster.watch(&client), cluster.watch(&behind));

    beside(controller, async {
        let (web, pods) = (pool(&cluster, "web", 4).await, cluster.api::<Pod>());
        settle_at(&cluster, &web, 4).await;
        assert_eq!(requests(), [3, 1, 0]);
        let owned = pods_of(&cluster, &web).await;
        assert!(owned.iter().all(|pod| managers(pod).contains(&"podpool-controller")));

        gate.open();
        merge(&pods, "stray", json!({"metadata": {"labels": null}})).await;
        eventually(async || pods.get("stray").await.unwrap().owner_references().is_empty()).await;
        settle_at(&cluster, &web, 4).await;
        assert_eq!(requests(), [4, 2, 0]);

        merge(&cluster.api::<PodPool>(), "web", json!({"spec": {"replicas": 1}})).await;
        settle_at(&cluster, &web, 1).await;
        assert_eq!(requests(), [4, 2, 3]);

        cluster.create_pod(json!({"name": "late", "labels": {"app": "web"}})).await;
        eventually(async || requests() == [4, 3, 4]).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pool_fills_once_an_admission_webhook_is_back() {
    let (cluster, client) = start("outage").await;
    let is_up = Arc::new(AtomicBool::new(false));
    let admit = post({
        let is_up = Arc::clone(&is_up);
        async move |Json(mut review): Json<Value>| {
            review["response"] = json!({"uid": review["request"]["uid"], "allowed": true});
            is_up.load(Relaxed).then_some(Json(review)).ok_or(StatusCode::BAD_GATEWAY)
        }
    });
    let webhooks = Webhooks::serve(Router::new().route("/admit", admit)).await;
    webhooks.register(&cluster, &["admit"], "CREATE", "pods").await;
    let probe = parse(json!({"metadata": {"name": "probe"}, "spec": pod_spec()}));
    let dry_run = PostParams { dry_run: true, ..PostParams::default() };
    eventually(async || cluster.api::<Pod>().create(&dry_run, &probe).await.is_err()).await;

    let (client, requests) = counting(client);
    beside(controller(&cluster, &client), async {
        let web = pool(&cluster, "web", 5).await;
        eventually(async || requests()[0] >= 2).await;
        is_up.store(true, Relaxed);
        // Nothing but the error policy wakes it, and waiting out five minutes would fail this.
        settle_at(&cluster, &web, 5).await;
        assert_eq!(requests()[2], 0);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_create_that_is_stored_but_answered_504_is_made_once() {
    for resends in [0, 3] {
        let (cluster, client) = start("lost").await;
        let stored = Arc::new(AtomicUsize::new(0));
        let lossy = through(client, {
            let stored = Arc::clone(&stored);
            move |request, client| {
                let stored = Arc::clone(&stored);
                async move {
                    let response = client.send(request).await?;
                    if response.status() != StatusCode::CREATED {
                        return Ok(response);
                    }
                    stored.fetch_add(1, Relaxed);
                    reply(504)
                }
            }
        });
        // kube's own retry layer, as a default client has it.
        let policy = crate::support::retry_policy(Duration::from_millis(5), resends);
        let inner = tower::service_fn(move |request| {
            let lossy = lossy.clone();
            async move { lossy.send(request).await.map_err(tower::BoxError::from) }
        });
        let client = Client::new(tower::retry::Retry::new(policy, inner), "unused");

        let web = pool(&cluster, "web", 3).await;
        beside(controller(&cluster, &client), settle_at(&cluster, &web, 3)).await;
        assert_eq!(stored.load(Relaxed), 3);
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_create_that_lands_after_it_was_given_up_on_is_not_an_extra_pod() {
    let (cluster, client) = start("late").await;
    let late = Arc::new(Mutex::new(None));
    let delaying = through(client.clone(), {
        let (late, mut is_first) = (Arc::clone(&late), true);
        move |request, client| {
            let is_held = request.method() == "POST" && std::mem::take(&mut is_first);
            let late = Arc::clone(&late);
            async move {
                if !is_held {
                    return client.send(request).await;
                }
                *late.lock() = Some(request);
                reply(504)
            }
        }
    });
    let web = pool(&cluster, "web", 2).await;
    beside(controller(&cluster, &delaying), settle_at(&cluster, &web, 2)).await;

    let request = late.lock().take().unwrap();
    assert_eq!(client.send(request).await.unwrap().status(), StatusCode::CONFLICT);
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_pod_that_the_watch_never_shows_is_replaced_when_it_is_deleted() {
    let (cluster, client) = start("unseen").await;
    let (gate, behind) = Gate::before(client.clone(), is_watch);
    beside(replicas_example::run(cluster.watch(&client), cluster.watch(&behind)), async {
        // After the first list, whose end would wake the pool a second time.
        gate.holding(1).await;
        let web = pool(&cluster, "web", 1).await;
        eventually(async || pods_of(&cluster, &web).await.len() == 1).await;
        let first = pods_of(&cluster, &web).await[0].name_any();
        cluster.api::<Pod>().delete(&first, &Default::default()).await.unwrap();
        settle_at(&cluster, &web, 1).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_namespace_without_rbac_is_named_and_holds_up_no_other() {
    let (log, a, b) = (Log::start(), Cluster::new("allowed").await, Cluster::new("denied").await);
    a.install::<PodPool>().await;
    let rules = documented_rules(EXAMPLE);
    let client = Client::try_from(a.config_with(json!([rules[0], rules[1]])).await).unwrap();
    a.grant(&a.namespace, json!([rules[2]])).await;
    let both = [&a.namespace, &b.namespace];
    let pods = Watch::new(client.clone()).namespaces(both);
    let (in_a, in_b) = (pool(&a, "web", 2).await, pool(&b, "web", 2).await);

    beside(replicas_example::run(Watch::new(client).namespaces(both), pods), async {
        settle_at(&a, &in_a, 2).await;
        let scope = format!("watching Pod in namespace {:?}", b.namespace);
        assert!(log.has_line_with(&["WARN", &scope, "forbidden"]));
        assert!(pods_of(&b, &in_b).await.is_empty());

        b.grant(&a.namespace, json!([rules[2]])).await;
        eventually(async || pods_of(&b, &in_b).await.len() == 2).await;
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_undecodable_pod_is_named_never_replaced_and_seen_to_go() {
    let log = Log::start();
    let (cluster, client) = start("undecodable").await;
    let (bad, good) = (pool(&cluster, "bad", 1).await, pool(&cluster, "good", 1).await);
    let pods = cluster.api::<PartialObjectMeta<Pod>>();
    let spoil = async |name: &str| {
        let condition =
            json!({"type": "x", "status": "True", "lastProbeTime": "9999-12-31T23:59:59Z"});
        let status = Patch::Merge(json!({"status": {"conditions": [condition]}}));
        pods.patch_status(name, &Default::default(), &status).await.unwrap();
    };
    let owners = [bad.controller_owner_ref(&())];
    cluster
        .create_pod(json!({"name": "p", "labels": {"app": "bad"}, "ownerReferences": owners}))
        .await;
    spoil("p").await;

    beside(controller(&cluster, &client), async {
        settle_at(&cluster, &good, 1).await;
        // First one that was listed so, then one that turns so under a running watch.
        for _ in 0..2 {
            let name = pods_of(&cluster, &bad).await[0].name_any();
            spoil(&name).await;
            settle_at(&cluster, &bad, 1).await;
            let object = format!("cannot decode {}/{name}", cluster.namespace);
            assert!(log.has_line_with(&[&object, "status.conditions[0].lastProbeTime"]));

            pods.delete(&name, &Default::default()).await.unwrap();
            eventually(async || pods_of(&cluster, &bad).await.len() == 1).await;
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_owner_created_during_a_watch_gap_is_reconciled_after_a_paged_relist() {
    let (cluster, client) = start("gap").await;
    let (line, fragile) = Line::to(&cluster.config).await;
    let one_by_one = kube::runtime::watcher::Config::default().page_size(1);
    let pools = cluster.watch(&fragile).config(one_by_one);
    let last = pool(&cluster, "z", 1).await;

    beside(replicas_example::run(pools, cluster.watch(&client)), async {
        settle_at(&cluster, &last, 1).await;
        line.cut();
        line.forget_history();
        let first = pool(&cluster, "a", 1).await;
        line.reconnect();
        eventually(async || pods_of(&cluster, &first).await.len() == 1).await;
    })
    .await;
}
