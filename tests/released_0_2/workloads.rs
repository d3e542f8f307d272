use std::collections::HashMap;

use k8s_openapi::api::core::v1::Pod;
use kube::{Client, core::PartialObjectMeta};
use podindex::{
    ObjectName, Owner,
    index::Change,
    owners::Workload,
    runtime::{GraphWatch, Watch},
};
use tokio::sync::mpsc;

enum News {
    Pod(Change<PartialObjectMeta<Pod>>),
    Owner(Owner),
}

pub async fn run(client: Client, mut report: impl FnMut(&ObjectName, Option<&Owner>)) {
    // A send fails only once this function has been dropped.
    let (of_pods, mut news) = mpsc::unbounded_channel();
    let of_owners = of_pods.clone();
    let pods = Watch::new(client.clone())
        .on_change(move |change| drop(of_pods.send(News::Pod(change.clone()))))
        .spawn();
    let graph = GraphWatch::new(client)
        .on_change(move |owner| drop(of_owners.send(News::Owner(owner.clone()))))
        .spawn();

    let mut reported = HashMap::new();
    while let Some(item) = news.recv().await {
        let affected = match item {
            News::Pod(Change::Added(pod) | Change::Updated { new: pod, .. }) => vec![pod],
            News::Owner(owner) => Vec::from_iter(graph.descendants([&owner], &pods)),
            News::Pod(Change::Removed(pod)) => {
                reported.remove(&pod.metadata.uid);
                continue;
            }
        };
        for pod in affected {
            let workload = match graph.chain(&*pod).workload() {
                Workload::Found(owner) => Some(owner.clone()),
                Workload::None => None,
                // The owner's arrival brings this pod up again.
                Workload::Pending(_) => continue,
            };
            let earlier = reported.insert(pod.metadata.uid.clone(), workload.clone());
            if earlier.as_ref() != Some(&workload) {
                report(&ObjectName::of(&*pod), workload.as_ref());
            }
        }
    }
}
