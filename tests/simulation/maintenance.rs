//! Windows open, overlap and close, while Deployments come, change their labels and are rolled back.

use k8s_openapi::api::apps::v1::{ControllerRevision, Deployment};
use kube::{Api, ResourceExt, api::Patch};
use podindex::{
    loan::{MARK_KEY, RECORD_KEY},
    runtime::{FakeCluster, Watch, simulation::Simulation},
};
use serde_json::json;

use crate::{
    Outcome, ensure,
    maintenance_example::{self, MaintenanceWindow},
    pause,
    support::*,
};

const TIERS: [&str; 2] = ["web", "batch"];

pub fn simulation() -> Simulation {
    Simulation::new(|client| {
        maintenance_example::run(Watch::new(client.clone()), Watch::new(client))
    })
    .scenario(meddle)
    .always(no_original_is_lost)
    .eventually(exactly_the_selected_are_held)
}

/// Its name is its number of replicas.
fn deployment(replicas: usize, tier: &str) -> Deployment {
    let metadata =
        json!({"namespace": "a", "name": replicas.to_string(), "labels": {"tier": tier}});
    parse(json!({"metadata": metadata, "spec": {"replicas": replicas}}))
}

fn window(name: &str, tier: &str) -> MaintenanceWindow {
    let spec = json!({"selector": {"matchLabels": {"tier": tier}}});
    parse(json!({"metadata": {"namespace": "a", "name": name}, "spec": spec}))
}

async fn meddle(cluster: FakeCluster, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let deployments = Api::<Deployment>::namespaced(cluster.client(), "a");
    let windows = Api::<MaintenanceWindow>::namespaced(cluster.client(), "a");
    for replicas in 1..=3 {
        cluster.add(deployment(replicas, TIERS[replicas % 2]))?;
    }
    cluster.add(window("first", "batch"))?;

    for step in 0..random.usize(1..8) {
        pause(&mut random).await;
        let tier = TIERS[random.usize(..2)];
        let victim = random.usize(1..=3).to_string();
        let edit = async |metadata| {
            let patch = Patch::Merge(json!({"metadata": metadata}));
            deployments.patch(&victim, &Default::default(), &patch).await.map(drop)
        };
        let open = random.choice(cluster.list::<MaintenanceWindow>()?).map(|it| it.name_any());
        match (random.u8(..7), open) {
            (0, _) => drop(cluster.add(deployment(4 + step, tier))?),
            (1, _) => edit(json!({"labels": {"tier": tier}})).await?,
            // As a rollback does.
            (2, _) => edit(json!({"annotations": null})).await?,
            (3 | 4, Some(name)) => drop(windows.delete(&name, &Default::default()).await?),
            (5, Some(name)) => {
                windows.delete(&name, &Default::default()).await?;
                let forced = Patch::Merge(json!({"metadata": {"finalizers": null}}));
                if windows.get_opt(&name).await?.is_some() {
                    windows.patch(&name, &Default::default(), &forced).await?;
                }
            }
            _ => drop(cluster.add(window(&format!("w{step}"), tier))?),
        }
    }
    Ok(())
}

fn replicas(deployment: &Deployment) -> String {
    json!(deployment.spec)["replicas"].to_string()
}

fn no_original_is_lost(cluster: &FakeCluster) -> Outcome {
    let copies = cluster.list::<ControllerRevision>()?;
    for deployment in cluster.list::<Deployment>()? {
        let name = deployment.name_any();
        let original = format!(r#""original":{{"value":{name}}}"#);
        let records =
            copies.iter().filter_map(|copy| json!(copy.data)["record"].as_str().map(str::to_owned));
        let mut records = records.chain(deployment.annotations().get(RECORD_KEY).cloned());
        let is_safe = replicas(&deployment) == name || records.any(|it| it.contains(&original));
        ensure(is_safe, || format!("the original of {name} is lost"))?;
    }
    Ok(())
}

fn exactly_the_selected_are_held(cluster: &FakeCluster) -> Outcome {
    let windows = cluster.list::<MaintenanceWindow>()?;
    ensure(windows.iter().all(|it| it.metadata.deletion_timestamp.is_none()), || {
        "a window hangs".into()
    })?;
    let mut held = 0;
    for deployment in cluster.list::<Deployment>()? {
        let selects = |window: &MaintenanceWindow| {
            json!(window.spec)["selector"]["matchLabels"]["tier"] == deployment.labels()["tier"]
        };
        let is_selected = windows.iter().any(selects);
        let name = deployment.name_any();
        let wanted = if is_selected { "0" } else { &name };
        ensure(replicas(&deployment) == wanted, || format!("{name} is not at {wanted}"))?;
        let is_marked = deployment.labels().contains_key(MARK_KEY);
        ensure(is_marked == is_selected, || format!("{name} has the wrong mark"))?;
        held += usize::from(is_selected);
    }
    let copies = cluster.list::<ControllerRevision>()?.len();
    ensure(copies == held, || format!("{held} loans have {copies} copies"))
}

#[test]
fn windows_hold_what_they_select_and_never_lose_an_original() {
    // In these two, a mark outlives its holder, and a patch lands after its holder has gone.
    simulation().run((0..200).chain([1640, 4116])).unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("maintenance", simulation());
}
