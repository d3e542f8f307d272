use std::{collections::HashMap, fmt::Debug};

use anyhow::Result;
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    batch::v1::Job,
    core::v1::{Pod, ReplicationController},
};
use kube::{
    Api, Client, Resource,
    core::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher},
};
use podindex::{
    Index, ObjectName, Owner, OwnerGraph, Scope,
    index::Change,
    owners::Workload,
    runtime::{FeedError, feed_graph, feed_index},
};

enum News {
    Pod(Change<PartialObjectMeta<Pod>>),
    Owner(Owner),
}

pub async fn run(
    client: Client,
    mut report: impl FnMut(&ObjectName, Option<&Owner>),
) -> Result<()> {
    let (pods, graph) = (Index::new(), OwnerGraph::default());
    // Workloads themselves need no watch: the references of these kinds name them.
    let mut news = stream::select_all([
        feed_index(pods.writer(Scope::All)?, metadata(&client)).map_ok(News::Pod).boxed(),
        owners::<ReplicaSet>(&graph, &client)?,
        owners::<ReplicationController>(&graph, &client)?,
        owners::<Job>(&graph, &client)?,
    ]);

    let mut reported = HashMap::new();
    while let Some(item) = news.next().await {
        let affected = match item {
            Ok(News::Pod(Change::Added(pod) | Change::Updated { new: pod, .. })) => vec![pod],
            Ok(News::Owner(owner)) => Vec::from_iter(graph.descendants([&owner], &pods)),
            Ok(News::Pod(Change::Removed(pod))) => {
                reported.remove(&pod.metadata.uid);
                continue;
            }
            Err(error) => {
                tracing::warn!("{error}");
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
            if reported.insert(pod.metadata.uid.clone(), workload.clone()).as_ref()
                != Some(&workload)
            {
                report(&ObjectName::of(&*pod), workload.as_ref());
            }
        }
    }
    Ok(())
}

fn owners<K>(
    graph: &OwnerGraph,
    client: &Client,
) -> Result<BoxStream<'static, Result<News, FeedError>>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + Sync + 'static,
{
    Ok(feed_graph(graph.writer(Scope::All, ())?, metadata::<K>(client)).map_ok(News::Owner).boxed())
}

fn metadata<K>(
    client: &Client,
) -> impl Stream<Item = watcher::Result<watcher::Event<PartialObjectMeta<K>>>> + use<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
{
    watcher(Api::all(client.clone()), Default::default()).default_backoff()
}
