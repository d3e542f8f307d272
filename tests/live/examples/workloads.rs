//! `examples/workloads`, on pods that real controllers made.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::{apps::v1::Deployment, batch::v1::CronJob},
    jiff::{SignedDuration, Timestamp},
};
use kube::api::Patch;
use parking_lot::Mutex;
use serde_json::json;

use crate::{harness::cluster::*, support::*, workloads_example};

pub async fn start_cron_job(cluster: &Cluster, name: &str) -> CronJob {
    let mut pod = pod_spec();
    pod["restartPolicy"] = json!("Never");
    let job = json!({"spec": {"template": {"spec": pod}}});
    let spec = json!({"schedule": "* * * * *", "concurrencyPolicy": "Forbid", "jobTemplate": job});
    cluster.create::<CronJob>(json!({"metadata": {"name": name}, "spec": spec})).await;
    // A missed run starts at once, which saves waiting for the next minute.
    let missed = (Timestamp::now() - SignedDuration::from_mins(2)).to_string();
    let status = Patch::Merge(json!({"status": {"lastScheduleTime": missed}}));
    cluster.api().patch_status(name, &Default::default(), &status).await.unwrap()
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn pods_resolve_to_their_real_deployment_and_cron_job() {
    let cluster = Cluster::new("workloads").await;
    let client = cluster.client_for(include_str!("../../../examples/workloads/main.rs")).await;
    let seen = Arc::new(Mutex::new(Vec::new()));
    let (noted, namespace) = (Arc::clone(&seen), cluster.namespace.clone());
    let watching = workloads_example::run(client, move |pod, workload| {
        if pod.namespace() == namespace {
            noted
                .lock()
                .push((pod.name().split('-').next().unwrap().to_owned(), workload.cloned()));
        }
    });

    beside(watching, async {
        cluster.create_pod(json!({"name": "bare"})).await;
        let web: Deployment = cluster.create(deployment("web", "web", 1)).await;
        let sync = start_cron_job(&cluster, "sync").await;

        let expected = [("bare", None), ("sync", Some(owner(&sync))), ("web", Some(owner(&web)))];
        let expected = BTreeMap::from(expected.map(|(pod, workload)| (pod.to_owned(), workload)));
        eventually(async || BTreeMap::from_iter(seen.lock().clone()).len() == 3).await;
        for (pod, workload) in seen.lock().iter() {
            assert_eq!(workload, &expected[pod]);
        }
    })
    .await;
}
