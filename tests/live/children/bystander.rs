//! Seeded applies, prunes and recreations, beside someone who copies objects and sets fields.

use std::collections::BTreeMap;

use fastrand::Rng;
use futures::future::join_all;
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Service, ServiceAccount},
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
    core::NamespaceResourceScope,
};
use podindex::{
    claim::Rules,
    runtime::{Children, Error, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::{
    harness::{cluster::*, operator::sync},
    support::*,
};

const STEPS: usize = 40;
const NAMES: [&str; 3] = ["a", "b", "c"];

fn service(name: &str, random: &mut Rng) -> Service {
    let mut ports = vec![json!({"name": "http", "port": random.u16(80..82)})];
    if random.u8(..3) == 0 {
        ports.push(json!({"name": "admin", "port": 90}));
    }
    parse(json!({"metadata": {"name": name, "labels": {"app": "ours"}}, "spec": {"ports": ports}}))
}

fn claim(name: &str, size: &str) -> PersistentVolumeClaim {
    parse(json!({"metadata": {"name": name, "labels": {"app": "ours"}}, "spec": claim_spec(size)}))
}

/// Rules that adopt every orphan with our label, so that the bystander's copies become children.
fn adopting<K>(wiring: &mut Wiring<ServiceAccount>) -> Children<ServiceAccount, K>
where
    K: Watchable<DynamicType = ()>,
{
    let rules = |it: &_| Ok(Rules::named(it, &())?.adopting(selector("app=ours"))?);
    wiring.claims(wiring.watch(), rules)
}

/// The objects that are not being deleted, by UID.
async fn live<K: Object<Scope = NamespaceResourceScope>>(cluster: &Cluster) -> BTreeMap<String, K> {
    let objects = cluster.list::<K>().await.into_iter();
    let live = objects.filter(|it| it.meta().deletion_timestamp.is_none());
    live.map(|it| (it.uid().unwrap(), it)).collect()
}

/// With the labels and annotations of `original`, and maybe its owner too.
async fn copy<K>(cluster: &Cluster, original: &K, spec: Value, random: &mut Rng) -> String
where
    K: Object<Scope = NamespaceResourceScope>,
{
    let metadata = json!({
        "generateName": "copy-",
        "labels": original.labels(),
        "annotations": original.annotations(),
        "ownerReferences": random.bool().then(|| original.owner_references()),
    });
    cluster.create::<K>(json!({"metadata": metadata, "spec": spec})).await.uid().unwrap()
}

/// Returns how often a child was pruned, a set was recreated and an apply clashed.
async fn play(seed: u64) -> [usize; 3] {
    let random = &mut Rng::with_seed(seed);
    let cluster = &Cluster::new("bystander").await;
    let parent: ServiceAccount = cluster.create(json!({"metadata": {"name": "parent"}})).await;
    let mut wiring = Wiring::new("test", cluster.watch(&cluster.client));
    let services = adopting::<Service>(&mut wiring);
    let claims = adopting::<PersistentVolumeClaim>(&mut wiring);
    let sets = adopting::<StatefulSet>(&mut wiring);
    let _running = wiring.start();

    let (mut copies, mut with_their_port) = (Vec::new(), Vec::new());
    let [mut pruned, mut recreated, mut clashed] = [0; 3];
    for step in 0..STEPS {
        let old_services = live::<Service>(cluster).await;
        let old_claims = live::<PersistentVolumeClaim>(cluster).await;
        let wanted = Vec::from_iter(NAMES.into_iter().filter(|_| random.u8(..4) > 0));
        let size = ["1Gi", "2Gi"][random.usize(..2)];
        let a_service = old_services.values().find(|it| it.name_any() == NAMES[step % 3]);
        let a_claim = old_claims.values().find(|it| it.name_any() == NAMES[step % 3]);
        let mut may_go = Vec::new();
        match (random.u8(..8), a_service, a_claim) {
            (0, Some(original), _) => {
                copies.push(copy(cluster, original, json!({"ports": [{"port": 1}]}), random).await);
            }
            (1, _, Some(original)) => {
                copies.push(copy(cluster, original, claim_spec(size), random).await);
            }
            (2, Some(target), _) => {
                let port = json!({"spec": {"ports": [{"name": "admin", "port": 9}]}});
                let (name, params) = (target.name_any(), PatchParams::apply("bystander"));
                if cluster
                    .api::<Service>()
                    .patch(&name, &params, &Patch::Strategic(port))
                    .await
                    .is_ok()
                {
                    with_their_port.push(target.uid().unwrap());
                }
            }
            (3, ..) => {
                let desired = Vec::from_iter(wanted.iter().map(|name| claim(name, "1Gi")));
                _ = sync(&claims, &parent).await.apply_all(&desired).await;
                may_go.extend(NAMES.into_iter().filter(|name| !wanted.contains(name)));
            }
            (4, ..) => _ = sync(&claims, &parent).await.apply_or_recreate(&claim("a", size)).await,
            (5, ..) => {
                let (old, set) = (live::<StatefulSet>(cluster).await, stateful_set("s", size));
                let mut new = None;
                eventually(async || {
                    let mine = sync(&sets, &parent).await;
                    new = mine.apply_or_recreate(&parse::<StatefulSet>(set.clone())).await.unwrap();
                    new.is_some()
                })
                .await;
                let uid = new.unwrap().uid().unwrap();
                recreated += old.keys().filter(|old| **old != uid).count();
            }
            _ => {
                let desired = Vec::from_iter(wanted.iter().map(|name| service(name, random)));
                let outcome = sync(&services, &parent).await.apply_all(&desired).await;
                clashed += usize::from(matches!(outcome, Err(Error::Clash { .. })));
            }
        }

        let story = format!("seed {seed}, step {step}");
        let new_services = live::<Service>(cluster).await;
        let new_claims = live::<PersistentVolumeClaim>(cluster).await;
        pruned += old_services.keys().filter(|uid| !new_services.contains_key(*uid)).count();
        for uid in &copies {
            assert!(new_services.contains_key(uid) || new_claims.contains_key(uid), "{story}");
        }
        for service in with_their_port.iter().filter_map(|uid| new_services.get(uid)) {
            let mut ports = service.spec.iter().flat_map(|spec| spec.ports.iter().flatten());
            assert!(ports.any(|port| port.port == 9), "{story}");
        }
        for (uid, claim) in &old_claims {
            assert!(
                new_claims.contains_key(uid) || may_go.contains(&&*claim.name_any()),
                "{story}"
            );
        }
    }
    [pruned, recreated, clashed]
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn nothing_of_a_bystander_is_lost_and_no_claim_that_is_still_wanted() {
    let seeds = std::env::var("SEEDS").map_or(4, |it| it.parse().unwrap());
    let counts = join_all((0..seeds).map(play)).await;
    assert!((0..3).all(|kind| counts.iter().any(|count| count[kind] > 0)), "{counts:?}");
}
