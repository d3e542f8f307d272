//! `Loans` for one object, in which the test takes the place of the reconciler.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::core::NamespaceResourceScope;
use podindex::{
    loan::Terms,
    runtime::{Error, Watch, Watchable, Wiring},
};

use super::*;
use crate::support::*;

pub trait Namespaced: Object<Scope = NamespaceResourceScope> + Watchable {}
impl<K: Object<Scope = NamespaceResourceScope> + Watchable> Namespaced for K {}

/// Adds a loan's fields to its terms.
pub trait Overrides: Fn(Terms) -> Result<Terms, Error> + Send + Sync + 'static {}
impl<F: Fn(Terms) -> Result<Terms, Error> + Send + Sync + 'static> Overrides for F {}

/// The parts of `path` are joined by dots.
pub fn setting(path: &str, value: Value) -> impl Overrides + use<> {
    let path = path.to_owned();
    move |terms: Terms| Ok(terms.set(path.split('.'), value.clone())?)
}

/// Lends the object named `it` to the ConfigMap `holder`, with the RBAC rules that `Loans` documents.
pub struct Lender {
    pub cluster: Cluster,
    client: Client,
}

impl Lender {
    pub async fn new(test: &str) -> Self {
        let cluster = Cluster::new(test).await;
        let rules = json!([
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "watch", "patch"]},
            {"apiGroups": ["apps"], "resources": ["controllerrevisions"], "verbs": ["create", "delete"]},
        ]);
        let client = Client::try_from(cluster.config_with(rules).await).unwrap();
        Self { cluster, client }
    }

    pub async fn create<K: Namespaced>(&self, mut object: Value) -> Value {
        object["metadata"] = json!({"name": "it", "labels": {"app": ""}});
        json!(self.cluster.create::<K>(object).await)
    }

    pub fn watch<K: Namespaced>(&self) -> Watch<K> {
        self.cluster.watch(&self.client)
    }

    pub async fn borrow<K: Namespaced>(&self, path: &str, value: Value) -> Result<(), Error> {
        self.open(self.watch::<K>(), setting(path, value)).await
    }

    /// Returns the object as it is afterwards.
    pub async fn give_back<K: Namespaced>(&self) -> Value {
        self.close(self.watch::<K>()).await.unwrap();
        let object = self.get::<K>().await;
        assert_eq!(object["metadata"]["labels"], json!({"app": ""}));
        object
    }

    /// Reconciles the holder, after creating it if need be.
    pub async fn open<K: Namespaced>(
        &self,
        watch: Watch<K>,
        overrides: impl Overrides,
    ) -> Result<(), Error> {
        if self.holder().await.is_none() {
            self.cluster.create::<ConfigMap>(json!({"metadata": {"name": "holder"}})).await;
        }
        self.reconcile(watch, Box::new(overrides)).await
    }

    /// Deletes the holder, and reconciles it.
    pub async fn close<K: Namespaced>(&self, watch: Watch<K>) -> Result<(), Error> {
        self.cluster.api::<ConfigMap>().delete("holder", &Default::default()).await?;
        self.reconcile(watch, Box::new(Ok)).await
    }

    /// Each time on new watches, so that the caches have all that the test has done.
    async fn reconcile<K: Namespaced>(
        &self,
        watch: Watch<K>,
        overrides: Box<dyn Overrides>,
    ) -> Result<(), Error> {
        let mut wiring = Wiring::new("lender", self.watch::<ConfigMap>());
        let loans = wiring.loans(watch, "example.com/give-back", move |holder| {
            overrides(Terms::new(holder, &(), selector("app"))?)
        });
        let monitor = wiring.monitor();
        let _running = wiring.start();
        eventually(async || monitor.is_healthy()).await;

        let mut outcome = Ok(None);
        eventually(async || {
            let Some(holder) = self.holder().await else { return true };
            outcome = loans.sync(&holder).await;
            !matches!(outcome, Ok(None))
        })
        .await;
        outcome.map(drop)
    }

    async fn holder(&self) -> Option<ConfigMap> {
        self.cluster.api().get_opt("holder").await.unwrap()
    }

    pub async fn get<K: Namespaced>(&self) -> Value {
        json!(self.cluster.api::<K>().get("it").await.unwrap())
    }

    pub async fn edit<K: Namespaced>(&self, operation: Value) {
        let patch = Patch::<()>::Json(parse(json!([operation])));
        self.cluster.api::<K>().patch("it", &Default::default(), &patch).await.unwrap();
    }
}
