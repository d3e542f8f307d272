//! A cluster in memory, for unit tests of reconcilers.

mod request;
mod store;

use std::{convert::Infallible, fmt, hash::Hash, sync::Arc};

use kube_client::{Client, client::Body};
use kube_core::Resource;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use self::{request::Target, store::Store};
use crate::runtime::{reconcile::Wiring, watch::decode::Watchable};

/// Just enough of an API server to test a reconciler, with no cluster and no socket. Each write is
/// in the wiring's indexes by the time that it is answered, so a test never has to wait.
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// use podindex::{Selector, claim::Rules, runtime::{FakeCluster, Watch, Wiring}};
/// use serde_json::{from_value, json};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = FakeCluster::new();
/// let metadata = json!({"metadata": {"namespace": "shop", "name": "web", "labels": {"app": "web"}}});
/// let owner = cluster.add(from_value::<ConfigMap>(metadata.clone())?)?;
/// cluster.add(from_value::<Pod>(metadata)?)?;
///
/// let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
/// let pods = wiring.claims(Watch::<Pod>::new(cluster.client()), |owner| {
///     Ok(Rules::new(owner, &(), "app=web".parse::<Selector>()?)?)
/// });
/// cluster.start(wiring);
///
/// // Call your reconciler here.
/// assert_eq!(pods.sync(&owner).await?.unwrap().len(), 1);
/// # Ok(()) }
/// ```
///
/// Its client can get, list, create, replace, patch and delete any kind, and it honours UIDs,
/// resource versions, finalizers, dry runs and label selectors. It has no defaults, validation or
/// garbage collector, and no watches but a wiring's. A strategic or apply patch is taken for a
/// merge patch, and `/status` for the object itself.
#[derive(Clone, Default)]
pub struct FakeCluster(Arc<Mutex<Store>>);

impl FakeCluster {
    /// An empty cluster.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stores `object`, and returns it with a resource version and, unless it has one, a UID. For a
    /// dynamic kind, create it through the [`client`](Self::client).
    ///
    /// # Errors
    /// If it has no name, or that name is taken.
    pub fn add<K>(&self, object: K) -> kube_client::Result<K>
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let path = K::url_path(&(), object.meta().namespace.as_deref());
        let object = serde_json::to_value(object).map_err(kube_client::Error::SerdeError)?;
        let stored = self.0.lock().create(&Target::parse(&path, ""), object);
        K::deserialize(stored.map_err(kube_client::Error::Api)?)
            .map_err(kube_client::Error::SerdeError)
    }

    /// A client of this cluster.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn client(&self) -> Client {
        let cluster = self.clone();
        let service = tower::service_fn(move |request: http::Request<Body>| {
            let cluster = cluster.clone();
            async move { Ok::<_, Infallible>(request::answer(&cluster.0, request).await) }
        });
        Client::new(service, "default")
    }

    /// Takes the place of [`Wiring::start`]. Its indexes are ready at once, and nothing is
    /// reconciled until you call the reconciler.
    pub fn start<O: Watchable<DynamicType: Eq + Hash>>(&self, wiring: Wiring<O>) {
        wiring.into_feeds().into_iter().for_each(|feed| self.0.lock().connect(feed));
    }
}

impl fmt::Debug for FakeCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeCluster").finish_non_exhaustive()
    }
}
