//! Each row of `docs/permissions.md` is enough for its call, and has no verb to spare.

use std::{convert::identity, pin::pin, sync::Arc, time::Duration};

use futures::{
    StreamExt,
    future::{Either, select},
    stream,
};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        coordination::v1::Lease,
        core::v1::{ConfigMap, Pod, ResourceQuota as Owner},
    },
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, api::Patch, runtime::reflector::ObjectRef};
use podindex::{
    Scope,
    claim::Rules,
    loan::Terms,
    related::Kind,
    restarts::Planner,
    runtime::{Wiring, evict, plan_restarts, read_related},
};
use serde_json::{Value, json};
use tokio::{sync::Notify, time::sleep};

use crate::{
    evict::{one_eviction, restarting, two_nodes},
    harness::cluster::*,
    support::*,
};

type Grant = (&'static str, &'static str);

fn rows() -> Vec<(&'static str, Vec<Grant>)> {
    let table = include_str!("../../docs/permissions.md").split("\n\n").nth(2).unwrap();
    let row = |line: &'static str| {
        let (call, needs) = line.trim_matches(['|', ' ']).split_once(" | ").unwrap();
        let parts = needs.split("; ").map(|part| part.split_once(": ").unwrap());
        let grants = parts
            .flat_map(|(on, verbs)| verbs.split(", ").map(move |it| (on, it.trim_matches('`'))));
        (call, grants.collect())
    };
    table.lines().skip(2).map(row).collect()
}

/// The rows that one has to add to come as far as `call`.
fn before(call: &str) -> &'static [&'static str] {
    match call {
        "`Watch`" | "`Wiring::new`" | "`read_related`" | "`evict`" => &[],
        _ if call.starts_with("`Claimed")
            || call.starts_with("`Children") && call != "`Children::sync`" =>
        {
            &["`Wiring::new`", "`Children::sync`"]
        }
        _ => &["`Wiring::new`"],
    }
}

fn rule((on, verb): Grant) -> Value {
    let resource = on.replace("owners", "resourcequotas").replace("objects", "configmaps");
    json!({"apiGroups": ["", "apps", "coordination.k8s.io"], "resources": [resource], "verbs": [verb]})
}

/// Whether any request was forbidden.
async fn is_refused(call: &str, grants: Vec<Grant>) -> bool {
    let cluster = Cluster::new("roles").await;
    // The first rule is what shows that the role has arrived.
    let rules = [("limitranges", "get")].into_iter().chain(grants).map(rule).collect();
    let user = Client::try_from(cluster.config_with(rules).await).unwrap();
    let forbidden = Arc::new(Notify::new());
    let signal = Arc::clone(&forbidden);
    let service = tower::service_fn(move |request| {
        let (user, signal) = (user.clone(), Arc::clone(&signal));
        async move {
            let reply = user.send(request).await?;
            if reply.status() == 403 {
                signal.notify_one();
                std::future::pending::<()>().await;
            }
            kube::Result::<_>::Ok(reply)
        }
    });
    let run = make(call, &cluster, Client::new(service, &cluster.namespace));
    matches!(select(pin!(forbidden.notified()), Box::pin(run)).await, Either::Left(_))
}

async fn make(call: &str, cluster: &Cluster, client: Client) {
    let owner: Owner = cluster.create(json!({"metadata": {"name": "owner"}})).await;
    let mut map = object::<ConfigMap>(&format!("{}/it", cluster.namespace)).with_label("app", "it");
    if call != "`Children::sync`, to adopt" {
        map = map.controlled_by(&owner);
    }
    map.metadata.resource_version = None;
    let map: ConfigMap = cluster.create(json!(map)).await;
    let new: ConfigMap = parse(json!({"metadata": {"name": "new", "labels": {"app": "it"}}}));
    let note = Patch::Merge(json!({"metadata": {"annotations": {"a": ""}}}));
    let mut wiring = Wiring::new("test", cluster.watch::<Owner>(&client));
    let (owners, monitor) = (wiring.owners(), wiring.monitor());
    let start = async |wiring: Wiring<Owner>| {
        let index = wiring.index().clone();
        let running = wiring.start();
        eventually(async || monitor.is_healthy()).await;
        // Only a watch brings this.
        merge(&cluster.api::<Owner>(), "owner", json!({"metadata": {"labels": {"seen": ""}}}))
            .await;
        eventually(async || index.list(Scope::All).iter().any(|it| !it.labels().is_empty())).await;
        sleep(Duration::from_millis(500)).await;
        (running, move || index.list(Scope::All).into_iter().next().unwrap())
    };

    match call {
        "`Watch`" => {
            let maps = cluster.watch::<ConfigMap>(&client).spawn();
            maps.wait_until_ready().await.unwrap();
            cluster.create::<ConfigMap>(json!(new)).await;
            eventually(async || maps.get(Some(&cluster.namespace), "new").is_some()).await;
        }
        "`Wiring::new`" => drop(start(wiring).await),
        "`References::read`" => {
            let maps = wiring.references(wiring.watch::<ConfigMap>(), |_| [ObjectRef::new("it")]);
            let _running = start(wiring).await;
            assert!(maps.read(&owner).await.unwrap().pop().is_some());
        }
        "`Owners::patch`" => {
            let _running = start(wiring).await;
            owners.patch(&owner, &note).await.unwrap();
        }
        "`Owners::patch_status`" => {
            let _running = start(wiring).await;
            owners.patch_status(&owner, &Patch::Merge(json!({"status": {}}))).await.unwrap();
        }
        "`Wiring::elect`" => {
            wiring.elect("it");
            let _running = start(wiring).await;
            let version =
                async || cluster.list::<Lease>().await.pop().and_then(|it| it.resource_version());
            eventually(async || version().await.is_some()).await;
            let first = version().await;
            eventually(async || version().await != first).await;
        }
        "`Loans::sync`" => {
            let loans = wiring.loans(wiring.watch::<ConfigMap>(), "example.com/loan", |it| {
                Ok(Terms::new(it, &(), selector("app=it"))?.set(["data", "a"], "1")?)
            });
            let (_running, latest) = start(wiring).await;
            eventually(
                async || matches!(loans.sync(&latest()).await, Ok(Some(it)) if it.held.len() == 1),
            )
            .await;
            merge(
                &cluster.api::<ConfigMap>(),
                "it",
                json!({"metadata": {"labels": {"app": null}}}),
            )
            .await;
            eventually(async || {
                loans.sync(&latest()).await.is_ok()
                    && cluster.list::<ControllerRevision>().await.is_empty()
            })
            .await;
        }
        "`read_related`" => drop(read_related(&client, [Kind::Node]).await.unwrap()),
        "`evict`" => {
            restarting(cluster, &two_nodes(cluster).await, "p", 9).await;
            let (pods, policy) =
                (cluster.snapshot::<Pod>().await.list(Scope::All), one_eviction(cluster));
            let planner = Planner::with_policy(&policy);
            let mut plan =
                plan_restarts(&cluster.client, &planner, &pods, Timestamp::now()).await.unwrap();
            evict(&Api::all(client), &mut plan).await.unwrap();
            assert_eq!(plan.report().evicted.len(), 1);
        }
        _ => {
            let maps = wiring.claims(wiring.watch::<ConfigMap>(), |it| {
                Ok(Rules::new(it, &(), selector("app=it"))?)
            });
            let (_running, latest) = start(wiring).await;
            let mine = maps.sync(&latest()).await.unwrap().unwrap();
            assert_eq!(mine.len(), 1);
            match call {
                "`Children::sync`" | "`Children::sync`, to adopt" => {}
                "`Children::let_go`" => maps.let_go(&owner).await.unwrap(),
                "`Claimed::create`" => drop(mine.create(&new).await.unwrap()),
                "`Claimed::apply`" => drop(mine.apply(&new).await.unwrap()),
                "`Claimed::patch`" => drop(mine.patch(&map, &note).await.unwrap()),
                "`Claimed::delete`" => mine.delete(&map).await.unwrap(),
                _ => panic!("nothing tries {call}"),
            }
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn each_call_needs_exactly_the_verbs_that_the_manual_lists() {
    let rows = rows();
    let mut trials = Vec::new();
    for (call, needs) in &rows {
        let earlier = rows.iter().filter(|(other, _)| before(call).contains(other));
        let all = Vec::from_iter(earlier.flat_map(|(_, needs)| needs).chain(needs).copied());
        for withheld in needs.iter().map(Some).chain([None]) {
            let grants = all.iter().copied().filter(|it| Some(it) != withheld).collect();
            trials.push(async move {
                assert_eq!(
                    is_refused(call, grants).await,
                    withheld.is_some(),
                    "{call} without {withheld:?}"
                );
            });
        }
    }
    assert!(trials.len() > 50);
    stream::iter(trials).for_each_concurrent(6, identity).await;
}
