use std::collections::HashMap;

use kube::Client;
use podindex::{
    Owner,
    owners::Workload,
    runtime::{
        Resolver,
        agent::{Change, PodInfo},
    },
};

/// Calls `report` with each pod once its workload is known, and again if that changes.
pub async fn run(
    client: Client,
    mut report: impl FnMut(&PodInfo, Option<&Owner>) + Send + 'static,
) {
    let mut reported = HashMap::new();
    let follow = move |change: &Change| match change {
        Change::Pod(pod) => {
            let workload = match pod.workload() {
                Workload::Found(owner) => Some(owner.clone()),
                Workload::None => None,
                // The owner's arrival brings this pod up again.
                Workload::Pending(_) => return,
            };
            let earlier = reported.insert(pod.uid().to_owned(), workload.clone());
            if earlier.as_ref() != Some(&workload) {
                report(pod, workload.as_ref());
            }
        }
        Change::Forgotten(pod) => {
            reported.remove(pod.uid());
        }
        _ => {}
    };
    let resolver = Resolver::new(client).keep_labels(|_| false).keep_annotations(|_| false);
    let _pods = resolver.on_change(follow).spawn();
    std::future::pending().await
}
