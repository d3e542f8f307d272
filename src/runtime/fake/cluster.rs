//! [`FakeCluster`]: an in-memory API server for tests of a reconciler.

use std::{fmt, hash::Hash, sync::Arc};

use kube_client::Client;
use kube_core::Resource;
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};

use super::{
    collector::collect,
    ownership::Operation,
    routes::{answer, client},
    store::Store,
    target::Target,
    update::add,
};
use crate::runtime::{protocol::decode::Watchable, wiring::Wiring};

/// Just enough of an API server to test a reconciler, with no cluster and no socket. Each write is
/// in the wiring's indexes by the time that it is answered, so a test never has to wait.
///
/// ```
/// use k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// use podindex::{Selector, claim::Rules, runtime::{FakeCluster, Watch, Wiring}};
/// use serde_json::{from_value, json};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = FakeCluster::strict();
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
/// Its client can get, list, watch, create, replace, patch and delete any kind, and evict pods. So
/// a [`Watch`](crate::runtime::Watch), kube's `watcher` or a whole controller runs on it too. It
/// honours UIDs, resource versions, finalizers, label selectors and the common field selectors, and
/// answers what it does not implement with 405. That includes a field selector with an escaped
/// value.
///
/// As on a server:
///
/// - A server-side apply creates, owns, conflicts and removes, and a strategic merge patch merges
///   the common lists by key.
/// - `status`, `generation` and `managedFields` are kept up, and a list's `limit` gives pages.
/// - A delete honours its dry run, preconditions, grace period and policy. Garbage is collected at
///   once, and a deleted Namespace takes its contents with it and refuses new ones.
/// - Invalid names and labels are refused. So are changes to a workload's selector, the template of
///   a Job that is not suspended, a pod's containers and volumes, a cluster IP, a `roleRef` and
///   immutable data.
/// - A Secret's `stringData` becomes `data`, and the built-in workloads have a `scale`.
/// - Discovery lists the common built-in kinds, and those of the CRDs that you add.
///
/// # Limits
///
/// - There are no defaults, schemas, admission, roles or controllers, and no other validation. No
///   kubelet ends a terminating pod: delete it again with a grace period of zero.
/// - An empty map or a zero in a built-in kind is kept, where the server may drop it. Only empty
///   metadata and `data` go. A map whose last key goes loses its manager, which the server may
///   keep.
/// - A namespace need not exist unless it was deleted, nor a kind's definition unless it was
///   [uninstalled](Self::uninstall). Each API version of a kind has objects of its own.
/// - A deleted definition goes at once with its objects, whatever their finalizers.
/// - Discovery is not aggregated, and lists no subresources. A `scale` has no selector, and takes
///   no server-side apply. A Service's name may start with a digit, as only newer servers allow.
/// - Every kind has a status subresource, through which no metadata changes. A custom resource's
///   lists are replaced whole, and a merged list keeps its old order.
/// - A kind whose group ends in `.k8s.io` counts as built-in, even if it has a CRD. Discovery
///   prefers the first version in alphabetical order.
/// - The garbage collector takes every kind to be served, unless its group ends in `.invalid`.
/// - Replies are whole objects in JSON, and a watch can go back 10,000 changes.
#[derive(Clone)]
pub struct FakeCluster(pub(crate) Arc<Mutex<Store>>);

impl FakeCluster {
    /// An empty cluster that behaves as an API server does.
    pub fn strict() -> Self {
        let mut store = Store::default();
        // A watch reads resource version 0 as "any version", so counting starts at 1.
        store.version = 1;
        Self(Arc::new(Mutex::new(store)))
    }

    /// Stores `object` with its status, and returns it with a resource version and, unless it has
    /// one, a UID. For a dynamic kind, create it through the [`client`](Self::client).
    ///
    /// # Errors
    /// If the object has no valid name, that name is taken, or its kind or namespace is gone.
    pub fn add<K>(&self, object: K) -> kube_client::Result<K>
    where
        K: Resource<DynamicType = ()> + Serialize + DeserializeOwned,
    {
        let path = K::url_path(&(), object.meta().namespace.as_deref());
        let object = serde_json::to_value(object).map_err(kube_client::Error::SerdeError)?;
        let store = &mut *self.0.lock();
        let stored = Target::parse(&path, "").and_then(|target| {
            store.check_installed(&target.collection)?;
            let stored = add(store, &target, object, &Operation::Update)?;
            collect(store).map(|()| stored)
        });
        K::deserialize(stored.map_err(kube_client::Error::Api)?)
            .map_err(kube_client::Error::SerdeError)
    }

    /// Every object of kind `K`, sorted by namespace and name.
    ///
    /// # Errors
    /// If a stored object does not decode as `K`.
    pub fn list<K>(&self) -> kube_client::Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + DeserializeOwned,
    {
        let target = Target::parse(&K::url_path(&(), None), "").map_err(kube_client::Error::Api)?;
        let objects = self.0.lock().selected(&target);
        let decoded = objects.iter().map(|(_, object)| K::deserialize(&**object));
        decoded.collect::<Result<_, _>>().map_err(kube_client::Error::SerdeError)
    }

    /// Stops serving a kind, and removes its objects, as deleting its CRD does. `name` is the
    /// CRD's, such as `widgets.example.com`. To install the kind, [`add`](Self::add) its CRD.
    ///
    /// # Errors
    /// If a dependent of those objects is so invalid that it cannot be collected.
    pub fn uninstall(&self, name: &str) -> kube_client::Result<()> {
        let store = &mut *self.0.lock();
        store.uninstall(name);
        collect(store).map_err(kube_client::Error::Api)
    }

    /// A client of this cluster.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn client(&self) -> Client {
        let store = Arc::clone(&self.0);
        client(move |request| std::future::ready(Ok(answer(&store, &request))))
    }

    /// Takes the place of [`Wiring::start`]. The wiring's indexes are ready at once, and nothing is
    /// reconciled until you call the reconciler.
    ///
    /// # Panics
    /// If a watch has a selector that this cluster does not take.
    pub fn start<O: Watchable<DynamicType: Eq + Hash>>(&self, wiring: Wiring<O>) {
        for feed in wiring.into_feeds() {
            let connected = self.0.lock().connect(feed);
            connected.unwrap_or_else(|status| panic!("{}", status.message));
        }
    }
}

impl fmt::Debug for FakeCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FakeCluster").finish_non_exhaustive()
    }
}
