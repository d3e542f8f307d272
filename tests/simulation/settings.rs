//! Two replicas apply a Secret and keep three pods for one owner, whose desired object goes back and forth.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret};
use kube::{
    Api, Client,
    api::Patch,
    runtime::{applier, controller::Action},
};
use podindex::{
    claim::Rules,
    runtime::{Children, Error, FakeCluster, Watch, Wiring, simulation::Simulation},
};
use serde_json::json;

use crate::{Outcome, ensure, pause, support::*};

type Context = Arc<(Children<ConfigMap, Secret>, Children<ConfigMap, Pod>)>;

async fn reconcile(owner: Arc<ConfigMap>, context: Context) -> Result<Action, Error> {
    if let (Some(secrets), Some(pods)) =
        (context.0.sync(&owner).await?, context.1.sync(&owner).await?)
    {
        secrets
            .apply(&parse::<Secret>(json!({"metadata": {"name": "s"}, "stringData": owner.data})))
            .await?;
        pods.scale_to(3, &Pod::default()).await?;
    }
    Ok(Action::await_change())
}

async fn run(client: Client, elects: bool) {
    let mut wiring = Wiring::new("test", Watch::new(client.clone()));
    let secrets = Watch::new(client.clone());
    let secrets = wiring.claims(secrets, |it| Ok(Rules::named(it, &())?));
    let pods = wiring.claims(Watch::new(client), |it| Ok(Rules::named(it, &())?));
    if elects {
        wiring.elect("test");
    }
    let (store, triggers) = wiring.start();
    let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(3));
    let reconciler = |owner, context| reconcile(owner, context).boxed();
    applier(reconciler, retry, Arc::new((secrets, pods)), store, triggers, Default::default())
        .count()
        .await;
}

async fn meddle(cluster: FakeCluster, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let owners = Api::<ConfigMap>::namespaced(cluster.client(), "a");
    let secrets = Api::<Secret>::namespaced(cluster.client(), "a");
    cluster.add(object::<ConfigMap>("a/owner"))?;
    for _ in 0..random.usize(2..20) {
        let data = json!({"a": random.choice(["1", "2"]), "b": random.choice([None, Some("1")])});
        owners.patch("owner", &Default::default(), &Patch::Merge(json!({"data": data}))).await?;
        pause(&mut random).await;
        if random.u8(..4) == 0 && !cluster.list::<Secret>()?.is_empty() {
            secrets
                .patch("s", &Default::default(), &Patch::Merge(json!({"data": {"a": "eA=="}})))
                .await?;
        }
    }
    Ok(())
}

/// It has no goal of its own, and so leaves a missed apply to the simulation's restart.
fn simulation(elects: bool) -> Simulation {
    Simulation::new(move |client| run(client, elects))
        .with_two_replicas()
        .scenario(meddle)
        .always(|cluster| ensure(cluster.list::<Pod>()?.len() <= 3, || "too many pods".into()))
}

#[test]
fn one_replica_writes_at_a_time_and_misses_no_change_to_the_spec() {
    simulation(true).run(0..40).unwrap();
    simulation(true).with_rewind().run(0..15).unwrap();
}

/// The last desired object is an earlier one, and comes back before a failed apply of the one between is retried.
fn rollback() -> Simulation {
    Simulation::new(|client| run(client, false)).scenario(async |cluster, _| {
        let owners = Api::<ConfigMap>::namespaced(cluster.client(), "a");
        cluster.add(object::<ConfigMap>("a/owner"))?;
        for (value, seconds) in [("1", 60), ("2", 2), ("1", 0)] {
            owners
                .patch("owner", &Default::default(), &Patch::Merge(json!({"data": {"a": value}})))
                .await?;
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
        Ok(())
    })
}

#[test]
fn a_quick_rollback_is_not_missed() {
    rollback().run(0..200).unwrap();
}

#[test]
fn two_replicas_without_an_election_are_found_out() {
    assert_eq!(
        simulation(false).run(0..100).unwrap_err().reason,
        "an invariant broke: too many pods"
    );
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("rollback", rollback());
    crate::soak("settings", simulation(true));
    crate::soak("settings and a rewind", simulation(true).with_rewind());
}
