//! A pool whose children a test reads and writes itself.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use podindex::{
    claim::Rules,
    runtime::{Children, Claimed, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};

use crate::{harness::server::*, replicas_example::PodPool, support::*};

pub struct Fixture {
    pub server: Server,
    pub pool: PodPool,
    pub wiring: Option<Wiring<PodPool>>,
}

impl Fixture {
    pub fn new() -> Self {
        let server = Server::new();
        let wiring = Some(Wiring::new("test", Watch::new(server.client())));
        Self { pool: server.add_pool(0), server, wiring }
    }

    pub fn wiring(&mut self) -> &mut Wiring<PodPool> {
        self.wiring.as_mut().unwrap()
    }

    pub fn watch<K: Watchable<DynamicType = ()>>(&self) -> Watch<K> {
        Watch::new(self.server.client())
    }

    pub fn named<K: Watchable>(&mut self, watch: Watch<K>) -> Children<PodPool, K> {
        self.wiring().claims(watch, |pool| Ok(Rules::named(pool, &())?))
    }

    pub async fn start(&mut self) -> podindex::runtime::Triggers<PodPool> {
        let mut triggers = self.wiring.take().unwrap().start().1;
        woken(&mut triggers).await;
        self.server.methods();
        triggers
    }

    /// Once the watches have had time.
    pub async fn sync<'a, K: Watchable>(
        &self,
        children: &'a Children<PodPool, K>,
    ) -> Claimed<'a, K> {
        pass(1).await;
        children.sync(&self.pool).await.unwrap().unwrap()
    }

    pub fn latest_pool(&self) -> PodPool {
        self.server.cluster.list().unwrap().remove(0)
    }
}

pub fn settings(data: Value) -> ConfigMap {
    parse(json!({"metadata": {"name": "settings", "labels": {"app": "web"}}, "data": data}))
}

pub fn named_pod(name: &str) -> Pod {
    parse(
        json!({"metadata": {"name": name}, "spec": {"nodeName": "n", "containers": [{"name": "a"}]}}),
    )
}
