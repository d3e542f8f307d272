//! `examples/database`, with its documented roles.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Client, ResourceExt, api::DeleteParams, runtime::watcher};
use serde_json::json;

use crate::{
    controller::{self, Database},
    database_support::*,
    harness::{cluster::*, faults::*},
};

struct Fixture {
    cluster: Cluster,
    /// With the documented roles, and this test's namespace as its default.
    config: kube::Config,
}

impl Fixture {
    async fn new(test: &str) -> Self {
        let cluster = Cluster::new(test).await;
        cluster.install::<Database>().await;
        cluster.create::<Secret>(secret(&cluster.namespace)).await;
        cluster.create::<Database>(database(&cluster.namespace)).await;
        tokio::spawn(kubelet(cluster.api(), Duration::from_millis(700)));
        let mut config = cluster
            .config_with(documented_rules(include_str!("../../../examples/database/main.rs")))
            .await;
        config.default_namespace.clone_from(&cluster.namespace);
        Self { cluster, config }
    }

    /// With the number of its writes, those to the lease aside.
    fn client(&self) -> (Client, Arc<AtomicUsize>) {
        let writes = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&writes);
        let client = intercepted(Client::try_from(self.config.clone()).unwrap(), move |request| {
            let is_write = request.method() != "GET" && !request.uri().path().contains("/leases");
            counter.fetch_add(is_write.into(), Relaxed);
            Some(request)
        });
        let service = tower::service_fn(move |request| {
            let client = client.clone();
            async move { client.send(request).await }
        });
        (Client::new(service, &self.cluster.namespace), writes)
    }

    fn operator(&self) -> (impl Future<Output = ()> + use<>, Arc<AtomicUsize>) {
        let (client, writes) = self.client();
        let (wiring, context) =
            controller::wire(client, std::slice::from_ref(&self.cluster.namespace));
        (wiring.run(controller::reconcile, context), writes)
    }

    async fn uids(&self) -> Vec<String> {
        self.cluster
            .list::<Pod>()
            .await
            .iter()
            .filter(|pod| is_up(pod))
            .flat_map(Pod::uid)
            .collect()
    }

    /// Until three pods are up that are not among `old`, and the status says so.
    async fn replaces(&self, old: &[String]) {
        eventually(async || self.uids().await.iter().filter(|uid| !old.contains(uid)).count() == 3)
            .await;
        eventually(async || {
            json!(self.cluster.list::<Database>().await)[0]["status"]["ready"] == 3
        })
        .await;
    }

    /// Follows every change to the pods, and ends if two are down.
    async fn two_are_down(&self) {
        let (store, writer) = kube::runtime::reflector::store();
        let events = kube::runtime::reflector(
            writer,
            watcher(self.cluster.api::<Pod>(), Default::default()),
        );
        let mut events = events.boxed();
        while let Some(event) = events.try_next().await.unwrap() {
            let up = store.state().iter().filter(|pod| is_up(pod)).count();
            if matches!(event, watcher::Event::Apply(_) | watcher::Event::Delete(_)) && up < 2 {
                return;
            }
        }
    }
}

async fn run_as_replica(client: Client, namespaces: &[String]) {
    let (mut wiring, context) = controller::wire(client, namespaces);
    wiring.elect("database-operator");
    wiring.run(controller::reconcile, context).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_database_rolls_its_pods_fixes_drift_and_then_writes_nothing() {
    let fixture = Fixture::new("database").await;
    let cluster = &fixture.cluster;
    let (operator, writes) = fixture.operator();
    beside(operator, async {
        fixture.replaces(&[]).await;
        beside(fixture.two_are_down(), async {
            for spec in [json!({"image": "db:2"}), json!({"config": {"b": null}}), json!(null)] {
                let old = fixture.uids().await;
                if spec.is_null() {
                    merge(&cluster.api::<Secret>(), "password", json!({"data": {"p": "Mg=="}}))
                        .await;
                } else {
                    merge(&cluster.api::<Database>(), "db", json!({"spec": spec})).await;
                }
                fixture.replaces(&old).await;
            }
        })
        .await;

        let (maps, pods) = (cluster.api::<ConfigMap>(), cluster.api::<Pod>());
        merge(&maps, "db", json!({"data": {"a": "by hand"}})).await;
        merge(&cluster.api::<PodDisruptionBudget>(), "db", json!({"metadata": {"labels": null}}))
            .await;
        cluster.api::<Service>().delete("db", &Default::default()).await.unwrap();
        let failed = pods.get("db-1").await.unwrap().uid().unwrap();
        let status = kube::api::Patch::Merge(json!({"status": {"phase": "Failed"}}));
        pods.patch_status("db-1", &Default::default(), &status).await.unwrap();
        fixture.replaces(&[failed]).await;
        assert_eq!(json!(maps.get("db").await.unwrap().data), json!({"a": "1"}));
        assert_eq!(
            (
                cluster.list::<PodDisruptionBudget>().await[0].labels().len(),
                cluster.list::<Service>().await.len()
            ),
            (1, 1)
        );

        tokio::time::sleep(Duration::from_secs(2)).await;
        writes.store(0, Relaxed);
        merge(&pods, "db-2", json!({"metadata": {"annotations": {"wakes": "it"}}})).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(writes.load(Relaxed), 0);
    })
    .await;

    let (restarted, writes) = fixture.operator();
    beside(restarted, async {
        eventually(async || writes.load(Relaxed) >= 3).await;
        tokio::time::sleep(Duration::from_secs(3)).await;
    })
    .await;
    assert_eq!(writes.load(Relaxed), 3, "one for each applied child");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_successor_takes_what_an_orphaning_delete_has_left_and_a_foreground_one_leaves_the_volumes()
 {
    let fixture = Fixture::new("successor").await;
    let (cluster, databases) = (&fixture.cluster, fixture.cluster.api::<Database>());
    beside(fixture.operator().0, async {
        fixture.replaces(&[]).await;
        let pods = fixture.uids().await;
        databases.delete("db", &DeleteParams::orphan()).await.unwrap();
        eventually(async || cluster.list::<Database>().await.is_empty()).await;
        cluster.create::<Database>(database(&cluster.namespace)).await;
        fixture.replaces(&[]).await;
        assert_eq!(fixture.uids().await, pods);

        databases.delete("db", &DeleteParams::foreground()).await.unwrap();
        eventually(async || cluster.list::<Database>().await.is_empty()).await;
        let volumes = cluster.list::<PersistentVolumeClaim>().await;
        assert_eq!(
            volumes
                .iter()
                .filter(|it| it.metadata.deletion_timestamp.is_none()
                    && it.owner_references().is_empty())
                .count(),
            3
        );
    })
    .await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_standby_finishes_a_roll_whose_leader_was_killed() {
    let fixture = Fixture::new("leader").await;
    let namespaces = [fixture.cluster.namespace.clone()];
    let mut leader = Box::pin(run_as_replica(fixture.client().0, &namespaces));
    beside(&mut leader, fixture.replaces(&[])).await;
    let old = fixture.uids().await;

    let (client, writes) = fixture.client();
    let roll = async {
        beside(leader, async {
            merge(&fixture.cluster.api::<Database>(), "db", json!({"spec": {"image": "db:2"}}))
                .await;
            eventually(async || fixture.uids().await.iter().any(|uid| !old.contains(uid))).await;
        })
        .await;
        assert!(
            writes.load(Relaxed) == 0 && fixture.uids().await.iter().any(|uid| old.contains(uid))
        );
        fixture.replaces(&old).await;
    };
    beside(run_as_replica(client, &namespaces), beside(fixture.two_are_down(), roll)).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_child_that_was_created_is_applied_from_then_on() {
    use podindex::{claim::Rules, runtime::Wiring};

    let cluster = Cluster::new("upgrade").await;
    let parent: Secret = cluster.create(json!({"metadata": {"name": "parent"}})).await;
    let mut wiring = Wiring::<Secret>::new("test", cluster.watch(&cluster.client));
    let maps =
        wiring.claims(cluster.watch::<ConfigMap>(&cluster.client), |it| Ok(Rules::named(it, &())?));
    let _running = wiring.start();
    eventually(async || maps.sync(&parent).await.is_ok_and(|mine| mine.is_some())).await;
    let mine = maps.sync(&parent).await.unwrap().unwrap();
    let map =
        |data| crate::support::parse::<ConfigMap>(json!({"metadata": {"name": "m"}, "data": data}));
    mine.create(&map(json!({"a": "1", "b": "1"}))).await.unwrap();
    let applied = mine.apply(&map(json!({"a": "2"}))).await.unwrap().unwrap();
    assert_eq!((json!(applied.data), managers(&*applied)), (json!({"a": "2"}), vec!["test"; 2]));
}
