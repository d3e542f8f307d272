//! Reading 40 objects by name from a server that takes 50 other writes a second.

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::runtime::reflector::ObjectRef;
use podindex::{claim::Rules, runtime::Wiring};
use serde_json::json;

use crate::{cluster::*, support::*};

fn names() -> impl Iterator<Item = String> {
    (0..40).map(|number| format!("n{number}"))
}

/// In milliseconds.
async fn time(work: impl Future) -> f64 {
    let start = Instant::now();
    work.await;
    start.elapsed().as_secs_f64() * 1e3
}

pub async fn compare(rounds: usize) {
    let cluster = &Cluster::new("references").await;
    let owner: ServiceAccount = cluster.create(json!({"metadata": {"name": "owner"}})).await;
    for name in names() {
        cluster.create::<Secret>(json!({"metadata": {"name": name}})).await;
    }
    let maps =
        Vec::from_iter(names().map(|name| parse::<ConfigMap>(json!({"metadata": {"name": name}}))));
    let other_writes = async {
        for number in 0.. {
            let labels = json!({"metadata": {"labels": {"write": number.to_string()}}});
            merge(&cluster.api::<ServiceAccount>(), "owner", labels).await;
            tokio::time::sleep(Duration::from_millis(15)).await;
        }
    };

    let mut samples = [(); 3].map(|()| Vec::new());
    let measure = async {
        // The first round makes the children, and is not counted.
        for _ in 0..=rounds {
            let mut wiring = Wiring::new("bench", cluster.watch::<ServiceAccount>(&cluster.client));
            let secrets = wiring
                .references(wiring.watch::<Secret>(), |_| names().map(|it| ObjectRef::new(&it)));
            let children =
                wiring.claims(wiring.watch::<ConfigMap>(), |it| Ok(Rules::named(it, &())?));
            let (monitor, _running) = (wiring.monitor(), wiring.start());
            eventually(async || monitor.is_healthy()).await;
            let mine = children.sync(&owner).await.unwrap().unwrap();
            let get_each = async {
                for name in names() {
                    cluster.api::<Secret>().get(&name).await.unwrap();
                }
            };
            samples[0].push(time(get_each).await);
            samples[1].push(time(async { secrets.read(&owner).await.unwrap() }).await);
            samples[2].push(time(async { mine.apply_all(&maps).await.unwrap() }).await);
        }
    };
    beside(other_writes, measure).await;

    let [gets, read, applied] = samples.map(|mut times| {
        times[1..].sort_by(f64::total_cmp);
        times[1 + rounds / 2]
    });
    let verdict = if read <= gets { "met" } else { "MISSED" };
    println!(
        "40 GETs take {gets:.0} ms, `References::read` {read:.0} ms, and a first `apply_all` with its 40 writes {applied:.0} ms; a read no slower than the GETs is {verdict}"
    );
}
