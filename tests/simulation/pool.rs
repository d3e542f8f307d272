//! Two pools grow and later shrink, while their pods fail, vanish and stray, and orphans appear.

use std::{cell::Cell, rc::Rc};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::Patch};
use podindex::runtime::{FakeCluster, Watch, simulation::Simulation};
use serde_json::{Value, json};

use crate::{
    Outcome, ensure, pause,
    replicas_example::{self, PodPool},
    support::*,
};

const POOLS: [&str; 2] = ["web", "db"];

pub fn pool(name: &str, replicas: u16) -> PodPool {
    let template = json!({"metadata": {"labels": {"app": name}}});
    let spec =
        json!({"replicas": replicas, "selector": format!("app={name}"), "template": template});
    parse(json!({"metadata": {"namespace": "a", "name": name}, "spec": spec}))
}

pub fn simulation() -> Simulation {
    // A late create can bring back a pod that was removed, so each removal allows one more.
    let allowed = Rc::new(Cell::new(0));
    let limit = Rc::clone(&allowed);
    Simulation::new(|client| replicas_example::run(Watch::new(client.clone()), Watch::new(client)))
        .scenario(move |cluster, seed| meddle(cluster, seed, Rc::clone(&allowed)))
        .always(move |cluster| {
            let pods = cluster.list::<Pod>()?;
            let made = pods.iter().filter(|pod| pod.metadata.generate_name.is_some()).count();
            ensure(made <= limit.get(), || format!("{made} pods were made for {}", limit.get()))
        })
        .eventually(each_pool_has_its_pods)
}

async fn meddle(cluster: FakeCluster, seed: u64, allowed: Rc<Cell<usize>>) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    let pods = Api::<Pod>::namespaced(cluster.client(), "a");
    let pools = Api::<PodPool>::namespaced(cluster.client(), "a");
    let scale = async |name, replicas: u16| {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        pools.patch(name, &Default::default(), &patch).await.map(drop)
    };
    let allow = |more: usize| allowed.set(allowed.get() + more);
    allowed.set(6);
    for name in POOLS {
        cluster.add(pool(name, 3))?;
    }
    let mut sizes = [3, 3];

    for step in 0..random.usize(..8) {
        pause(&mut random).await;
        let which = random.usize(..2);
        let victim = random.choice(cluster.list::<Pod>()?).map(|pod| pod.name_any());
        let merge = |patch: Value| Patch::Merge(patch);
        allow(1);
        match (random.u8(..5), victim) {
            (0, Some(pod)) => drop(pods.delete(&pod, &Default::default()).await?),
            (1, Some(pod)) => {
                let failed = merge(json!({"status": {"phase": "Failed"}}));
                pods.patch_status(&pod, &Default::default(), &failed).await?;
            }
            (2, Some(pod)) => {
                let moved = merge(json!({"metadata": {"labels": {"app": POOLS[which]}}}));
                pods.patch(&pod, &Default::default(), &moved).await?;
            }
            (3, _) => {
                drop(cluster.add(pod(&format!("a/stray-{step}")).with_label("app", POOLS[which]))?)
            }
            _ => {
                sizes[which] += 1;
                scale(POOLS[which], sizes[which]).await?;
            }
        }
    }
    pause(&mut random).await;
    scale("web", random.u16(..4)).await?;
    if random.bool() {
        let policies =
            [kube::api::DeleteParams::background(), kube::api::DeleteParams::foreground()];
        pools.delete("db", &policies[random.usize(..2)]).await?;
    }
    Ok(())
}

fn each_pool_has_its_pods(cluster: &FakeCluster) -> Outcome {
    let mut pods = cluster.list::<Pod>()?;
    pods.retain(|pod| json!(pod.status)["phase"] != "Failed");
    for pool in cluster.list::<PodPool>()? {
        let mut count = 0;
        for pod in &pods {
            let matches = pod.labels()["app"] == pool.name_any();
            let is_child = owner(&pool).controls(pod);
            ensure(matches == is_child, || format!("{} has the wrong owner", pod.name_any()))?;
            count += u16::from(is_child);
        }
        ensure(count == pool.spec.replicas, || format!("{} has {count} pods", pool.name_any()))?;
    }
    Ok(())
}

#[test]
fn pools_end_full_and_never_make_a_pod_too_many() {
    simulation().run(0..200).unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("pool", simulation());
}
