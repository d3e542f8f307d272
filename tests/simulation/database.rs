//! A database is rolled for its image, its config and its Secret, and its children are tampered with.

use std::{cell::Cell, rc::Rc, time::Duration};

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, Patch},
};
use podindex::runtime::{
    FakeCluster,
    simulation::{Simulation, run_workloads},
};
use serde_json::json;

use crate::{
    Outcome,
    database_example::{self, Database},
    database_support::*,
    ensure, pause,
    support::*,
};

pub fn simulation() -> Simulation {
    let is_rolling = Rc::new(Cell::new(false));
    let counts = Rc::clone(&is_rolling);
    let controller = async |client| {
        let (wiring, context) = database_example::wire(client, &[]);
        wiring.run(database_example::reconcile, context).await;
    };
    Simulation::new(controller)
        .stand_in(run_workloads)
        .scenario(move |cluster, seed| meddle(cluster, seed, Rc::clone(&is_rolling)))
        .always(move |cluster| {
            ensure(!counts.get() || up(cluster)? >= 2, || "two pods are down".into())
        })
        .eventually(is_as_wished)
}

/// Two replicas, under a spec that keeps going back to what it was.
pub fn rollbacks() -> Simulation {
    let controller = async |client| {
        let (mut wiring, context) = database_example::wire(client, &[]);
        wiring.elect("database-operator");
        wiring.run(database_example::reconcile, context).await;
    };
    Simulation::new(controller)
        .stand_in(run_workloads)
        .with_two_replicas()
        .scenario(roll_back)
        .eventually(is_as_wished)
}

async fn roll_back(cluster: FakeCluster, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let databases = Api::<Database>::namespaced(cluster.client(), "a");
    cluster.add::<Database>(parse(database("a")))?;
    cluster.add::<Secret>(parse(secret("a")))?;
    let configs =
        [json!({"a": "1", "b": "1"}), json!({"a": "2", "b": "1"}), json!({"a": "1", "b": null})];
    for step in 0..random.usize(2..12) {
        pause(&mut random).await;
        let config = &configs[if step % 2 == 0 { random.usize(1..3) } else { 0 }];
        databases
            .patch("db", &Default::default(), &Patch::Merge(json!({"spec": {"config": config}})))
            .await?;
    }
    Ok(())
}

fn up(cluster: &FakeCluster) -> kube::Result<usize> {
    Ok(cluster.list::<Pod>()?.iter().filter(|pod| is_up(pod)).count())
}

async fn meddle(cluster: FakeCluster, seed: u64, is_rolling: Rc<Cell<bool>>) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let client = cluster.client();
    let (pods, databases) = (
        Api::<Pod>::namespaced(client.clone(), "a"),
        Api::<Database>::namespaced(client.clone(), "a"),
    );
    let params = Default::default();
    is_rolling.set(false);
    cluster.add::<Database>(parse(database("a")))?;
    pause(&mut random).await;
    cluster.add::<Secret>(parse(secret("a")))?;
    while up(&cluster)? < 3 {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
    // On a node, a pod is terminating for a while before it is gone.
    pods.patch("db-2", &params, &Patch::Merge(json!({"spec": {"nodeName": "n"}}))).await?;

    is_rolling.set(true);
    for step in 0..random.usize(1..4) {
        let value = step.to_string();
        match random.u8(..5) {
            0 => drop(
                databases
                    .patch("db", &params, &Patch::Merge(json!({"spec": {"image": value}})))
                    .await?,
            ),
            1 => {
                let config = Patch::Merge(json!({"spec": {"config": {"a": value, "b": null}}}));
                databases.patch("db", &params, &config).await?;
            }
            2 => {
                let rotated = Patch::Merge(json!({"data": {value: "MQ=="}}));
                Api::<Secret>::namespaced(client.clone(), "a")
                    .patch("password", &params, &rotated)
                    .await?;
            }
            3 => {
                let edit =
                    Patch::Merge(json!({"metadata": {"labels": null}, "data": {"a": "by hand"}}));
                Api::<ConfigMap>::namespaced(client.clone(), "a")
                    .patch("db", &params, &edit)
                    .await?;
            }
            _ => {
                let services = Api::<Service>::namespaced(client.clone(), "a");
                services.delete_collection(&Default::default(), &Default::default()).await?;
            }
        }
        pause(&mut random).await;
    }
    match random.u8(..4) {
        0 => {
            is_rolling.set(false);
            let failed = Patch::Merge(json!({"status": {"phase": "Failed"}}));
            pods.patch_status(&cluster.list::<Pod>()?[0].name_any(), &params, &failed).await?;
        }
        1 => {
            is_rolling.set(false);
            let cascades = [DeleteParams::background(), DeleteParams::foreground()];
            databases.delete("db", &cascades[random.usize(..2)]).await?;
        }
        _ => {}
    }
    Ok(())
}

fn is_as_wished(cluster: &FakeCluster) -> Outcome {
    ensure(cluster.list::<PersistentVolumeClaim>()?.len() == 3, || "a volume is gone".into())?;
    let pods = cluster.list::<Pod>()?;
    let Some(db) = cluster.list::<Database>()?.pop() else {
        return ensure(pods.is_empty(), || "pods are left".into());
    };
    let revision = |pod: &Pod| pod.annotations()["example.com/revision"].clone();
    let is_current = |pod: &Pod| {
        is_up(pod) && image(pod) == db.spec.image && revision(pod) == revision(&pods[0])
    };
    ensure(pods.iter().filter(|pod| is_current(pod)).count() == 3, || {
        "the roll is not done".into()
    })?;
    let config = cluster.list::<ConfigMap>()?.remove(0);
    ensure(config.data == Some(db.spec.config) && !config.labels().is_empty(), || {
        format!("{config:?}")
    })?;
    ensure(cluster.list::<Service>()?.len() == 1, || "there is no Service".into())?;
    ensure(db.metadata.deletion_timestamp.is_none(), || "the database hangs".into())?;
    ensure(json!(db.status) == json!({"ready": 3, "problem": null}), || format!("{:?}", db.status))
}

#[test]
fn a_database_rolls_one_pod_at_a_time_and_keeps_its_volumes() {
    simulation().run(0..100).unwrap();
}

#[test]
fn no_rollback_is_missed_by_either_replica() {
    rollbacks().run(0..15).unwrap();
}

#[test]
fn no_rollback_is_missed_when_the_cluster_is_restored_from_a_backup() {
    rollbacks().with_rewind().run(0..8).unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak_of_rollbacks() {
    crate::soak("rollbacks", rollbacks());
    crate::soak("rollbacks and a rewind", rollbacks().with_rewind());
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("database", simulation());
}
