//! A child that is applied only when needed, beside a twin that is force-applied every time.

mod kinds;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use fastrand::Rng;
use futures::{FutureExt, future::join_all};
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::CronJob,
    core::v1::{ConfigMap, Pod, Secret, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
    rbac::v1::Role,
};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams},
    core::ApiResource,
};
use podindex::runtime::{Error, Watch, Watchable};
use serde::Serialize;
use serde_json::{Value, json};

use self::kinds::Kind;
use crate::{
    harness::{cluster::*, faults::*, operator::Operator},
    replicas_example::PodPool,
    support::*,
};

const STEPS: usize = 30;

#[derive(Default)]
struct Network {
    loses_replies: AtomicBool,
    writes: AtomicUsize,
}

fn client(cluster: &Cluster, network: &Arc<Network>) -> Client {
    let network = Arc::clone(network);
    through(cluster.client.clone(), move |request, client| {
        let is_lost = request.method() == "PATCH" && network.loses_replies.load(Relaxed);
        network.writes.fetch_add(usize::from(request.method() != "GET"), Relaxed);
        async move {
            let answer = client.send(request).await?;
            if is_lost && answer.status().is_success() { reply(502) } else { Ok(answer) }
        }
    })
}

/// What is not the server's own bookkeeping.
async fn values(api: &Api<DynamicObject>) -> Value {
    let Some(object) = api.get_opt("it").await.unwrap() else { return Value::Null };
    let mut values = object.data;
    json_patch::merge(&mut values, &json!({"status": null, "labels": object.metadata.labels}));
    if let Some(spec) = values["spec"].as_object_mut() {
        spec.retain(|field, _| !field.starts_with("clusterIP"));
    }
    values
}

fn random_desired(kind: &Kind, resource: &ApiResource, random: &mut Rng) -> Value {
    let mut desired = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": {"name": "it"}});
    json_patch::merge(&mut desired, &kind.base);
    for option in kind.options.iter().filter(|_| random.u8(..3) == 0) {
        json_patch::merge(&mut desired, option);
    }
    desired
}

async fn play<K>(seed: u64, kind: Kind, resource: ApiResource, dyntype: K::DynamicType)
where
    K: Watchable + Serialize,
{
    let mut random =
        Rng::with_seed(seed ^ u64::from(resource.kind.bytes().map(u32::from).sum::<u32>()) << 32);
    let (cluster, other) = (Cluster::new("ours").await, Cluster::new("twin").await);
    let [ours, twin] = [&cluster, &other].map(|it| {
        Api::<DynamicObject>::namespaced_with(it.client.clone(), &it.namespace, &resource)
    });
    let network = Arc::new(Network::default());
    let client = client(&cluster, &network);
    let keeps_managed_fields = random.bool();
    let start = || {
        let watch =
            Watch::<K>::new_with(client.clone(), dyntype.clone()).namespaces([&cluster.namespace]);
        Operator::start(
            &cluster,
            &client,
            if keeps_managed_fields { watch.keep_managed_fields() } else { watch },
        )
    };
    let mut operator = start().await;
    let mut history = vec![random_desired(&kind, &resource, &mut random)];
    let mut story = format!("{} with seed {seed}:", resource.kind);
    let mut has_lost_a_reply = false;

    for step in 0..STEPS {
        let action = if step == 0 { 0 } else { random.u8(..12) };
        match action {
            0..2 => history.push(random_desired(&kind, &resource, &mut random)),
            2..5 => history.push(history[history.len() - 2].clone()),
            5 => (operator, has_lost_a_reply) = (start().await, false),
            6 => {}
            _ => {
                let edit = random.choice(&kind.edits).unwrap();
                story += &format!("\nedit {edit}");
                for api in [&ours, &twin] {
                    api.patch("it", &Default::default(), &Patch::Merge(edit)).await.unwrap();
                }
            }
        }
        eventually(async || {
            let listed = ours
                .list(&kube::api::ListParams::default().fields("metadata.name=it"))
                .await
                .unwrap()
                .items
                .into_iter()
                .map(|it| parse::<K>(json!(it)));
            let cached = operator.children.index().owned_by(&owner(&operator.parent));
            comparable(listed) == comparable(cached.iter().map(|it| K::clone(it)))
        })
        .await;

        let desired: K = parse(history.last().unwrap().clone());
        let is_lost = step > 0 && action < 5 && random.u8(..5) == 0;
        story += &format!("\naction {action}, reply lost: {is_lost}, desired {}", json!(desired));
        let before = values(&twin).await;
        twin.patch("it", &PatchParams::apply("test").force(), &Patch::Apply(&desired))
            .await
            .expect(&story);

        let mine = operator.sync().await;
        network.loses_replies.store(is_lost, Relaxed);
        network.writes.store(0, Relaxed);
        let mut outcome = mine.apply(&desired).await;
        while let Err(Error::Contested { .. }) = outcome {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            outcome = mine.apply(&desired).await;
        }
        assert!(is_lost || outcome.is_ok(), "{outcome:?} for {story}");
        has_lost_a_reply |= outcome.is_err();

        let expected = values(&twin).await;
        assert_eq!(values(&ours).await, expected, "{story}");
        // After an edit, an apply also takes back a field that has kept its value.
        if action == 6 && before == expected && !has_lost_a_reply {
            assert_eq!(network.writes.load(Relaxed), 0, "{story}");
        }
    }
}

fn comparable<K: Serialize>(objects: impl Iterator<Item = K>) -> Vec<Value> {
    let noise = json!({"apiVersion": null, "kind": null, "metadata": {"managedFields": null}});
    let mut objects = Vec::from_iter(objects.map(|it| json!(it)));
    objects.iter_mut().for_each(|object| json_patch::merge(object, &noise));
    objects.sort_by_key(|object| object["metadata"]["name"].to_string());
    objects
}

async fn typed<K>(seed: u64, kind: Kind)
where
    K: Watchable<DynamicType = ()> + Serialize,
{
    play::<K>(seed, kind, ApiResource::erase::<K>(&()), ()).await;
}

async fn dynamic<K: Object>(seed: u64, kind: Kind) {
    let resource = ApiResource::erase::<K>(&());
    play::<DynamicObject>(seed, kind, resource.clone(), resource).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_child_equals_its_twin_and_the_cache_a_fresh_list() {
    Cluster::new("twins").await.install::<PodPool>().await;
    for seed in 0..std::env::var("SEEDS").map_or(2, |it| it.parse().unwrap()) {
        join_all([
            typed::<ConfigMap>(seed, kinds::config_map()).boxed_local(),
            typed::<Secret>(seed, kinds::secret()).boxed_local(),
            typed::<Service>(seed, kinds::service()).boxed_local(),
            typed::<Deployment>(seed, kinds::controller(json!({"replicas": 0, "paused": true})))
                .boxed_local(),
            typed::<Pod>(seed, kinds::pod()).boxed_local(),
            typed::<PodPool>(seed, kinds::pod_pool()).boxed_local(),
            dynamic::<StatefulSet>(seed, kinds::controller(json!({"replicas": 0}))).boxed_local(),
            dynamic::<DaemonSet>(
                seed,
                kinds::controller(json!({"template": {"spec": {"nodeName": "none"}}})),
            )
            .boxed_local(),
            dynamic::<CronJob>(seed, kinds::cron_job()).boxed_local(),
            dynamic::<PodDisruptionBudget>(seed, kinds::budget()).boxed_local(),
            dynamic::<Role>(seed, kinds::role()).boxed_local(),
            dynamic::<NetworkPolicy>(seed, kinds::network_policy()).boxed_local(),
            dynamic::<HorizontalPodAutoscaler>(seed, kinds::autoscaler()).boxed_local(),
        ])
        .await;
    }
}
