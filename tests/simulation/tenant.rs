//! A tenant is edited while its optional kind comes and goes.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    batch::v1::Job,
    core::v1::{ConfigMap, Pod},
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, CustomResourceExt, ResourceExt, api::Patch, runtime::controller::Action};
use podindex::{
    pod::PodView,
    runtime::{
        FakeCluster, Watch, Wiring,
        simulation::{Simulation, run_workloads},
    },
};
use serde_json::json;

use crate::{
    Outcome, ensure, pause,
    support::*,
    tenant_support::{
        manifests::{PodMonitor, Tenant},
        *,
    },
};

fn simulation() -> Simulation {
    let mut done = BTreeMap::new();
    let no_job_runs_again = move |cluster: &FakeCluster| {
        for job in cluster.list::<Job>()? {
            let set_up_for = cluster.list::<Tenant>()?.pop().and_then(|it| it.status?.set_up_for);
            let is_recorded = set_up_for.is_some_and(|it| job.name_any() == format!("setup-{it}"));
            if is_recorded || done.contains_key(&job.name_any()) {
                let first = done.entry(job.name_any()).or_insert(job.uid());
                ensure(*first == job.uid(), || format!("{} runs again", job.name_any()))?;
            }
        }
        Ok(())
    };
    Simulation::new(operator)
        .stand_in(run_workloads)
        .scenario(meddle)
        .always(no_job_runs_again)
        .eventually(is_as_wished)
}

async fn meddle(cluster: FakeCluster, seed: u64) -> Outcome {
    let mut random = fastrand::Rng::with_seed(seed);
    cluster.uninstall(MONITORS).unwrap();
    cluster.add::<Tenant>(parse(tenant("shop")))?;
    let tenants = Api::<Tenant>::all(cluster.client());
    for step in 0..random.usize(2..8) {
        pause(&mut random).await;
        let spec = match random.u8(..5) {
            0 => json!({"image": format!("app:{step}"), "replicas": step}),
            1 => json!({"tier": format!("t{}", step % 2)}),
            2 => json!({"configs": {"one": null, format!("c{step}"): {}}}),
            _ if cluster.list::<CustomResourceDefinition>()?.is_empty() => {
                cluster.add(PodMonitor::crd())?;
                continue;
            }
            _ => {
                Api::<CustomResourceDefinition>::all(cluster.client())
                    .delete(MONITORS, &Default::default())
                    .await?;
                continue;
            }
        };
        tenants.patch("shop", &Default::default(), &Patch::Merge(json!({"spec": spec}))).await?;
    }
    Ok(())
}

fn is_as_wished(cluster: &FakeCluster) -> Outcome {
    let tenant = cluster.list::<Tenant>()?.remove(0);
    let configs = Vec::from_iter(cluster.list::<ConfigMap>()?.iter().map(|it| it.name_any()));
    ensure(configs.iter().eq(tenant.spec.configs.keys()), || {
        format!("the ConfigMaps are {configs:?}")
    })?;
    let app = cluster.list::<Deployment>()?.pop().map(|it| it.spec);
    ensure(app == Some(tenant.deployment()?.spec), || format!("the Deployment is {app:?}"))?;
    let monitors = cluster.list::<PodMonitor>()?.len();
    ensure(monitors == cluster.list::<CustomResourceDefinition>()?.len(), || {
        format!("{monitors} monitors")
    })?;
    let wanted = json!({"setUpFor": tenant.metadata.generation, "available": tenant.spec.replicas});
    ensure(json!(tenant.status) == wanted, || format!("{:?}", tenant.status))
}

#[test]
fn a_tenant_gets_what_it_asks_for_and_no_job_runs_again() {
    simulation().run(0..30).unwrap();
}

#[test]
fn the_stand_in_carries_on_after_a_rewind() {
    let idle =
        Simulation::new(|_| std::future::pending::<()>()).stand_in(run_workloads).with_rewind();
    // A pod comes each second until the outage, so any backup has some that are not ready.
    let busy = idle.scenario(async |cluster, _| {
        for number in 0..120 {
            cluster.add(pod(&format!("a/p{number}")))?;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        Ok(())
    });
    busy.eventually(|it| ensure(it.list::<Pod>()?.iter().all(Pod::is_ready), String::new))
        .run(0..2)
        .unwrap();
}

#[test]
#[ignore = "a soak"]
fn soak() {
    crate::soak("tenant", simulation());
}

#[test]
fn the_stand_in_makes_workloads_ready_and_its_failure_fails_the_run() {
    let idle = || Simulation::new(|_| std::future::pending::<()>());
    let ready = idle().stand_in(run_workloads).scenario(async |cluster, _| {
        cluster.add(pod("a/p"))?;
        cluster.add(object::<StatefulSet>("a/s"))?;
        Ok(())
    });
    let ready = ready.eventually(|cluster| {
        let set = json!(cluster.list::<StatefulSet>()?[0]);
        ensure(
            cluster.list::<Pod>()?[0].is_ready() && set["status"]["readyReplicas"] == 1,
            String::new,
        )
    });
    ready.run([0]).unwrap();
    let failure = idle().stand_in(async |_| Err("no".into())).run([0]).unwrap_err();
    assert_eq!(failure.reason, "a stand-in failed: no");
}

#[test]
fn a_write_that_changes_nothing_is_restless_only_if_it_is_frequent() {
    let with_period = |seconds| {
        let controller = move |client: kube::Client| {
            let reconcile = move |_: Arc<ConfigMap>, maps: Arc<Api<ConfigMap>>| async move {
                maps.patch("it", &Default::default(), &Patch::Merge(json!({"data": {"a": ""}})))
                    .await?;
                kube::Result::<_>::Ok(Action::requeue(Duration::from_secs(seconds)))
            };
            Wiring::new("test", Watch::new(client.clone()))
                .run(reconcile, Arc::new(Api::namespaced(client, "a")))
        };
        let simulation = Simulation::new(controller).scenario(async |cluster, _| {
            cluster.add(object::<ConfigMap>("a/it"))?;
            Ok(())
        });
        simulation.run(0..2).map_err(|it| it.reason)
    };
    assert_eq!(with_period(30), Ok(()));
    assert_eq!(with_period(3).unwrap_err(), "the controller never goes quiet");
}
