//! Loans while others roll back, replace, edit and relabel the objects, and strip their marks.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io,
    sync::{Arc, Once},
    time::Duration,
};

use k8s_openapi::api::apps::v1::{ControllerRevision, Deployment};
use kube::{Api, ResourceExt, api::Patch};
use podindex::{
    loan::{MARK_KEY, RECORD_KEY},
    runtime::{FakeCluster, Watch, simulation::Simulation},
};
use serde_json::{Value, json};

use crate::{
    Outcome, ensure,
    maintenance_example::{self, MaintenanceWindow},
    pause,
    support::*,
};

/// The last number of replicas that someone else gave each Deployment.
type Given = Arc<parking_lot::Mutex<BTreeMap<String, Vec<Value>>>>;

fn simulation() -> Simulation {
    let given = Given::default();
    let checked = Arc::clone(&given);
    Simulation::new(|client| {
        maintenance_example::run(Watch::new(client.clone()), Watch::new(client))
    })
    .scenario(move |cluster, seed| meddle(cluster, seed, Arc::clone(&given)))
    .eventually(move |cluster| all_is_back(cluster, &checked))
}

async fn meddle(cluster: FakeCluster, seed: u64, given: Given) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let deployments = Api::<Deployment>::namespaced(cluster.client(), "a");
    let windows = Api::<MaintenanceWindow>::namespaced(cluster.client(), "a");
    let open = |name: String| {
        let spec = json!({"selector": {"matchLabels": {"tier": "web"}}});
        cluster.add::<MaintenanceWindow>(parse(
            json!({"metadata": {"namespace": "a", "name": name}, "spec": spec}),
        ))
    };
    let give = |name: &str, replicas: Value| given.lock().insert(name.to_owned(), vec![replicas]);
    for name in ["one", "two"] {
        let metadata = json!({"namespace": "a", "name": name, "labels": {"tier": "web"}});
        cluster.add::<Deployment>(parse(json!({"metadata": metadata, "spec": {"replicas": 2}})))?;
        give(name, json!(2));
    }
    open("first".into())?;

    let mut originals = BTreeMap::new();
    let mut dumps = BTreeMap::<&str, Deployment>::new();
    for step in 0..random.usize(2..10) {
        pause(&mut random).await;
        let name = ["one", "two"][random.usize(..2)];
        let edit = async |patch| {
            deployments.patch(name, &Default::default(), &Patch::Merge(patch)).await.map(drop)
        };
        originals.extend(originals_by_mark(&cluster)?);
        let earlier = dumps.insert(name, deployments.get(name).await?);
        let window = random.choice(cluster.list::<MaintenanceWindow>()?).map(|it| it.name_any());
        match (random.u8(..8), earlier, window) {
            (0, ..) => {
                edit(json!({"spec": {"replicas": 10 + step}})).await?;
                give(name, json!(10 + step));
            }
            (1, ..) => {
                edit(json!({"metadata": {"labels": {"tier": (["web", "db"][random.usize(..2)])}}}))
                    .await?
            }
            (2, ..) => {
                edit(json!({"metadata": {"annotations": null, "labels": {MARK_KEY: null}}})).await?
            }
            (3, Some(earlier), _) => {
                let mut rolled_back = deployments.get(name).await?;
                rolled_back.metadata.annotations = earlier.metadata.annotations;
                deployments.replace(name, &Default::default(), &rolled_back).await?;
            }
            (4, Some(mut dump), _) => {
                // What the dump holds or has saved is as much someone else's word as the last edit.
                let saved = dump.labels().get(MARK_KEY).and_then(|mark| originals.get(mark));
                let words = saved.cloned().into_iter().chain([json!(dump.spec)["replicas"].take()]);
                given.lock().entry(name.to_owned()).or_default().extend(words);
                dump.metadata.resource_version = None;
                dump.metadata.managed_fields = None;
                deployments.replace(name, &Default::default(), &dump).await?;
            }
            (5 | 6, _, Some(window)) => close(&windows, &window).await?,
            _ => drop(open(format!("w{step}"))?),
        }
    }
    pause(&mut random).await;
    for window in cluster.list::<MaintenanceWindow>()? {
        close(&windows, &window.name_any()).await?;
    }

    // A person answers each error as its message asks.
    for _ in 0..3 {
        LOG.take();
        tokio::time::sleep(Duration::from_secs(100)).await;
        for name in named_in_errors() {
            let patch = json!({"metadata": {"labels": {MARK_KEY: null}}, "spec": {"replicas": 99}});
            deployments.patch(name, &Default::default(), &Patch::Merge(patch)).await?;
            give(name, json!(99));
        }
    }
    Ok(())
}

/// One that was terminating may have gone since it was listed.
async fn close(windows: &Api<MaintenanceWindow>, name: &str) -> kube::Result<()> {
    match windows.delete(name, &Default::default()).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        reply => reply.map(drop),
    }
}

fn originals_by_mark(cluster: &FakeCluster) -> kube::Result<Vec<(String, Value)>> {
    let (copies, deployments) =
        (cluster.list::<ControllerRevision>()?, cluster.list::<Deployment>()?);
    let copied =
        copies.iter().filter_map(|it| json!(it.data)["record"].as_str().map(str::to_owned));
    let attached = deployments.iter().filter_map(|it| it.annotations().get(RECORD_KEY).cloned());
    let records = copied.chain(attached).map(|text| serde_json::from_str::<Value>(&text).unwrap());
    Ok(records
        .map(|it| (parse(it["mark"].clone()), it["fields"][0]["original"]["value"].clone()))
        .collect())
}

thread_local! {
    static LOG: RefCell<Vec<u8>> = RefCell::default();
}

struct Log;

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The Deployments that have been logged since the last call as needing a person.
fn named_in_errors() -> Vec<&'static str> {
    let log = String::from_utf8(LOG.take()).unwrap();
    let needs_a_person = |name: &&str| {
        ["the ControllerRevision", "it is on loan", "a rollback has"]
            .iter()
            .any(|it| log.contains(&format!("a/{name}: {it}")))
    };
    ["one", "two"].into_iter().filter(needs_a_person).collect()
}

/// For the whole process, since `tracing` may silence a line that another thread reaches first.
fn logged<T>(run: impl FnOnce() -> T) -> T {
    let warnings =
        tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(|| Log);
    static ONCE: Once = Once::new();
    ONCE.call_once(|| warnings.init());
    run()
}

fn all_is_back(cluster: &FakeCluster, given: &Given) -> Outcome {
    for deployment in cluster.list::<Deployment>()? {
        let (name, replicas) = (deployment.name_any(), json!(deployment.spec)["replicas"].take());
        let allowed = given.lock()[&name].clone();
        ensure(allowed.contains(&replicas), || {
            format!("{name} has {replicas}, not one of {allowed:?}")
        })?;
        ensure(!deployment.labels().contains_key(MARK_KEY), || format!("{name} is still marked"))?;
    }
    ensure(cluster.list::<MaintenanceWindow>()?.is_empty(), || "a window hangs".into())?;
    ensure(cluster.list::<ControllerRevision>()?.is_empty(), || "a copy is left".into())
}

#[test]
fn every_object_ends_at_what_others_last_gave_it_or_is_named_in_an_error() {
    logged(|| simulation().run((0..200).chain([2842, 3750, 3964]))).unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak() {
    logged(|| crate::soak("meddling", simulation()));
}
