use anyhow::{Result, ensure};
use futures::{TryStreamExt, future};
use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::{Api, Client, ResourceExt, runtime::watcher};
use podindex::{
    Index, Scope,
    restarts::{Planner, Policy, Report},
    runtime::{self, Failures},
};

#[derive(Clone, Copy)]
pub enum Mode {
    Print,
    Evict,
}

/// What became of each pod, and any evictions that failed unexpectedly.
pub async fn run(
    client: Client,
    policy: &Policy,
    mode: Mode,
) -> Result<(Report, Result<(), Failures>)> {
    // The library leaves nodes to its caller. These are the descheduler's rules.
    let nodes = Api::<Node>::all(client.clone()).list(&Default::default()).await?;
    let ready: Vec<_> = nodes.iter().filter(|node| is_ready(node)).map(Node::name_any).collect();
    ensure!(ready.len() >= 2, "with fewer than two ready nodes, pods have nowhere to go");

    let (api, pods) = (Api::<Pod>::all(client), Index::new());
    let changes =
        runtime::feed_index(pods.writer(Scope::All)?, watcher(api.clone(), Default::default()));
    tokio::select! {
        result = changes.try_for_each(|_| future::ok(())) => result?,
        result = pods.wait_until_ready() => result?,
    }

    let mut plan =
        Planner::new(policy).on_nodes(ready).plan(&pods.list(Scope::All), Timestamp::now());
    Ok(match mode {
        Mode::Print => (plan.preview(), Ok(())),
        Mode::Evict => {
            let result = runtime::evict(&api, &mut plan).await;
            (plan.report().clone(), result)
        }
    })
}

fn is_ready(node: &Node) -> bool {
    let mut conditions = node.status.iter().flat_map(|status| &status.conditions).flatten();
    conditions.all(|condition| condition.type_ != "Ready" || condition.status == "True")
}
