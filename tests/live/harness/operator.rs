//! One owner's children of one kind, with the watches running and no reconciler.

use k8s_openapi::api::core::v1::ServiceAccount;
use kube::Client;
use podindex::{
    claim::Rules,
    runtime::{Children, Claimed, Triggers, Watch, Watchable, Wiring},
};
use serde_json::json;

use super::cluster::*;

pub struct Operator<K> {
    pub parent: ServiceAccount,
    pub children: Children<ServiceAccount, K>,
    _running: Triggers<ServiceAccount>,
}

impl<K: Watchable> Operator<K> {
    /// A second call in one namespace is a restart.
    pub async fn start(cluster: &Cluster, client: &Client, children: Watch<K>) -> Self {
        let parent = match cluster.api().get_opt("parent").await.unwrap() {
            Some(parent) => parent,
            None => cluster.create(json!({"metadata": {"name": "parent"}})).await,
        };
        let mut wiring = Wiring::new("test", cluster.watch(client));
        let children = wiring.claims(children, |it| Ok(Rules::named(it, &())?));
        Self { parent, children, _running: wiring.start().1 }
    }

    pub async fn sync(&self) -> Claimed<'_, K> {
        sync(&self.children, &self.parent).await
    }
}

/// Tries until the caches have caught up.
pub async fn sync<'a, K: Watchable>(
    children: &'a Children<ServiceAccount, K>,
    parent: &ServiceAccount,
) -> Claimed<'a, K> {
    let mut mine = None;
    eventually(async || {
        mine = children.sync(parent).await.ok().flatten();
        mine.is_some()
    })
    .await;
    mine.unwrap()
}
