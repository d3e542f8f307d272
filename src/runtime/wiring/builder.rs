//! [`Wiring`], the entry point for controllers, and the [`Monitor`] of its health.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    hash::Hash,
    sync::Arc,
};

use futures::{
    FutureExt,
    future::{BoxFuture, pending},
};
use kube_core::{ClusterResourceScope, Resource};
use kube_runtime::{
    Predicate,
    reflector::{ObjectRef, Store},
};
use parking_lot::Mutex;

use super::{
    campaign::Campaign,
    kind::WatchedKind,
    leadership::Leadership,
    owner_store::OwnerStore,
    owners::{Owners, find},
    run::Settings,
    siblings::Siblings,
    triggers::{Triggers, changed},
};
use crate::{
    health::Health,
    index::Index,
    object::{MetaExt, ObjectName, Scope},
    runtime::{
        protocol::Watchable,
        watch::{Cache, CacheEvent, FeedTask, Source, Watch, is_cluster_scoped},
    },
};

/// The watches of a controller that reconciles objects of kind `O`, in the right order: an owner is
/// woken only by a change that its reconciler can already read.
///
/// ```no_run
/// # use std::sync::Arc;
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use kube::runtime::controller::Action;
/// use podindex::{claim::Rules, runtime::{Children, Error, Watch, Wiring}};
///
/// async fn reconcile(set: Arc<ReplicaSet>, pods: Arc<Children<ReplicaSet, Pod>>) -> Result<Action, Error> {
///     let Some(mine) = pods.sync(&set).await? else { return Ok(Action::await_change()) };
///     println!("{} pods", mine.len());
///     Ok(Action::await_change())
/// }
///
/// # async fn run(client: kube::Client) {
/// let mut wiring = Wiring::new("my-controller", Watch::new(client));
/// let pods = wiring.claims(wiring.watch(), |set| Ok(Rules::of_workload(set)?));
/// wiring.run(reconcile, Arc::new(pods)).await;
/// # }
/// ```
///
/// The wiring also runs the watch of the owners, in place of kube's. So it can cover a set of
/// namespaces, survives an owner that does not decode, and reconciles one that was created while
/// the watch was down. The price is a second copy of each owner, in the [`Store`] that kube needs.
#[must_use = "nothing is watched until this is started"]
pub struct Wiring<O: Watchable<DynamicType: Eq + Hash>> {
    pub(crate) owner_store: Arc<OwnerStore<O>>,
    pub(crate) owners: Arc<WatchedKind<O>>,
    pub(super) field_manager: Arc<str>,
    /// The namespaces of the watches that [`watch`](Self::watch) returns. `None` means all.
    namespaces: Option<BTreeSet<String>>,
    pub(super) monitor: Monitor,
    feeds: Vec<Box<dyn FeedTask>>,
    pub(super) leadership: Leadership,
    pub(super) campaign: Option<Campaign>,
    pub(super) settings: Settings,
    /// Shared with each `Children`, so that `former_field_manager` may be called after `claims`.
    pub(crate) former_managers: Arc<Mutex<Vec<String>>>,
    /// The roles that `claims` has made, by the group and the kind of their children.
    pub(crate) siblings: BTreeMap<(String, String), Arc<Siblings>>,
    /// The group and kind, and the finalizer, of each call of `loans`.
    pub(crate) loans: Vec<((String, String), String)>,
    /// Background tasks other than watches, such as the sweep of loans.
    pub(crate) tasks: Vec<BoxFuture<'static, ()>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Creates a wiring that reconciles what `owners` watches. Writes are made as `field_manager`,
    /// and patches of a child as that name with `-patch` added.
    pub fn new(field_manager: &str, owners: Watch<O>) -> Self {
        let field_manager = Arc::from(field_manager);
        let owner_store = Arc::new(OwnerStore::new(owners.dyntype.clone()));
        let store = Arc::clone(&owner_store);
        let follow = move |event: &_| store.follow(event);
        let gate = Arc::default();
        let (owners, feeds) = WatchedKind::open(owners, &field_manager, &gate, true, follow);
        let monitor = Monitor::default();
        monitor.add(&owners.cache);
        Self {
            namespaces: owners.source.namespaces.clone(),
            leadership: Leadership::new(gate, &field_manager, &owners, &owner_store),
            campaign: None,
            settings: Settings::default(),
            owner_store,
            owners,
            field_manager,
            monitor,
            feeds,
            former_managers: Arc::default(),
            siblings: BTreeMap::new(),
            loans: Vec::new(),
            tasks: Vec::new(),
        }
    }

    /// Limits each later [`watch`](Self::watch) to these namespaces, as [`Watch::namespaces`] does.
    /// It is for cluster-scoped owners, whose own watch has no namespaces to pass on.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self
    where
        O: Resource<Scope = ClusterResourceScope>,
    {
        self.namespaces.get_or_insert_default().extend(namespaces.into_iter().map(Into::into));
        self
    }

    /// A watch for `claims`, `references` or `loans`, with the client and the namespaces of the
    /// owners' watch. A cluster-scoped kind is watched across the cluster.
    pub fn watch<K: Watchable<DynamicType: Default>>(&self) -> Watch<K> {
        self.watch_with(K::DynamicType::default())
    }

    /// As [`watch`](Self::watch), for a kind that is known only at run time. A `DynamicObject` is
    /// assumed to be namespaced, so for a cluster-scoped kind use [`Watch::new_with`].
    pub fn watch_with<K: Watchable>(&self, dyntype: K::DynamicType) -> Watch<K> {
        let mut source = Source::new(self.owners.source.client.clone());
        if !is_cluster_scoped::<K>() {
            source.namespaces.clone_from(&self.namespaces);
        }
        Watch::from_source(source, dyntype)
    }

    /// The index of the owners. Like all indexes of a wiring, it fills once the wiring is started.
    pub fn index(&self) -> &Index<O> {
        &self.owners.cache.index
    }

    /// Wakes the owners that `mapper` gives for an object when that appears, changes or goes, and
    /// returns the index of all such objects. It maps both the old version and the new. A name
    /// without a namespace is in the object's. Needs `list` and `watch` on the kind.
    ///
    /// No owner is reconciled, and no `sync` succeeds, until the watch has listed all of its
    /// namespaces.
    pub fn watches<K: Watchable, I: IntoIterator<Item = ObjectRef<O>>>(
        &mut self,
        objects: Watch<K>,
        mapper: impl Fn(&K) -> I + Send + Sync + 'static,
    ) -> Index<K> {
        let (store, owners) = (Arc::clone(&self.owner_store), self.index().clone());
        let kind = K::kind(&objects.dyntype).into_owned();
        let related = self.add_watch(objects, move |event| match event {
            CacheEvent::Object(change) => {
                for object in change.before().into_iter().chain(change.after()) {
                    for owner in mapper(object) {
                        if let Some(name) = find(&owners, &owner, object.meta().namespace()) {
                            store.queue.push(name, changed(&kind, object.meta()));
                        }
                    }
                }
            }
            CacheEvent::Ready(_) => {
                for owner in owners.list(Scope::All) {
                    store.queue.push(ObjectName::of(&*owner), format_args!("{kind} was listed"));
                }
            }
            CacheEvent::Stub(_) | CacheEvent::Vacated(_) => {}
        });
        self.owners.readiness.mapped_kinds.lock().push(Arc::clone(&related.readiness));
        related.cache.index.clone()
    }

    /// The handle that writes to the owners.
    pub fn owners(&self) -> Owners<O> {
        Owners { owner_store: Arc::clone(&self.owner_store), kind: Arc::clone(&self.owners) }
    }

    /// Lets a change to an owner wake it only if the value of `predicate` changes, as kube's
    /// `predicates::generation` does with the spec. A second call replaces the first: join
    /// predicates with `combine`.
    ///
    /// An owner is still woken when it appears or starts terminating, and by a change that `sync`
    /// or [`Owners::ensure_finalizer`] has told the reconciler to wait for.
    pub fn predicate_filter(self, predicate: impl Predicate<O> + Send + Sync + 'static) -> Self {
        *self.owner_store.predicate.lock() = Some(Arc::new(predicate));
        self
    }

    /// Makes the wiring start as a standby, until you call [`Leadership::lead_until`].
    pub fn stand_by(&mut self) -> Leadership {
        self.leadership.gate.close();
        self.leadership.clone()
    }

    /// Names a field manager under which an earlier release wrote its children. The next
    /// [`apply`](crate::runtime::Claimed::apply) to each child takes over that manager's fields,
    /// and so removes those that it does not set. That happens once for each child. Finalizers,
    /// owner references and what was written through a subresource such as `scale` stay. The
    /// wiring's own name needs no call.
    ///
    /// A kube client that names no manager and sends no user agent writes as `unknown`. So does any
    /// other such client, and the takeover cannot tell their fields from yours.
    pub fn former_field_manager(&mut self, manager: &str) {
        self.former_managers.lock().push(manager.to_owned());
    }

    /// The health of all of this wiring's watches, those added later included.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Starts the watches, and returns the store and the queue for kube's `applier`.
    ///
    /// Use this to migrate an existing operator. Unlike [`run`](Self::run), `applier` calls your
    /// reconciler on a standby and with an outdated owner, so begin the reconciler with a `sync`.
    /// Stopping is up to you, and releases no Lease. The store counts as ready once any namespace
    /// has been listed.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(mut self) -> (Store<O>, Triggers<O>) {
        let campaign = self.campaign(pending().boxed());
        let tasks = self.feeds.into_iter().map(FeedTask::run).chain(self.tasks).chain(campaign);
        let OwnerStore { queue, dyntype, .. } = &*self.owner_store;
        (self.owner_store.store(), Triggers::new(Arc::clone(queue), dyntype.clone(), tasks))
    }

    /// Starts the watches, and returns kube's `Controller`, to which you can add your own
    /// `watches`, configuration and shutdown. Needs the `unstable-controller` feature, which turns
    /// on kube's `unstable-runtime-reconcile-on` and `unstable-runtime-stream-control`.
    ///
    /// What [`start`](Self::start) says of `applier` holds for `Controller` too.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[cfg(feature = "unstable-controller")]
    pub fn into_controller(self) -> kube_runtime::Controller<O> {
        use futures::{StreamExt, stream};

        let (dyntype, concurrency) = (self.owner_store.dyntype.clone(), self.settings.concurrency);
        let (store, triggers) = self.start();
        kube_runtime::Controller::for_stream_with(stream::empty(), store, dyntype)
            .reconcile_on(triggers.map(|Ok(owner)| owner))
            .with_config(kube_runtime::Config::default().concurrency(concurrency))
    }

    pub(crate) fn into_feeds(self) -> Vec<Box<dyn FeedTask>> {
        self.feeds
    }

    /// Adds a watch, which calls `on_event` once each change is readable.
    pub(crate) fn add_watch<K: Watchable>(
        &mut self,
        watch: Watch<K>,
        on_event: impl Fn(&CacheEvent<K>) + Send + Sync + 'static,
    ) -> Arc<WatchedKind<K>> {
        let Leadership { gate, kinds, .. } = &self.leadership;
        let (kind, feeds) = WatchedKind::open(watch, &self.field_manager, gate, false, on_event);
        self.feeds.extend(feeds);
        kinds.lock().push(Arc::clone(&kind.readiness));
        self.monitor.add(&kind.cache);
        kind
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> fmt::Debug for Wiring<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Wiring")
            .field("field_manager", &self.field_manager)
            .field("watches", &self.monitor)
            .finish_non_exhaustive()
    }
}

type Probe = Arc<dyn Fn() -> (String, Health) + Send + Sync>;

/// The health of each watch of a [`Wiring`](super::Wiring), for metrics and a readiness probe.
/// Clones are cheap.
///
/// ```
/// fn readiness(monitor: &podindex::runtime::Monitor) -> u16 {
///     if monitor.is_healthy() { 200 } else { 503 }
/// }
/// ```
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Vec<Probe>>>);

impl Monitor {
    /// Each watch's kind and health, the owners' first. An election shows as `Lease`.
    pub fn snapshots(&self) -> Vec<(String, Health)> {
        let probes = self.0.lock().clone();
        probes.iter().map(|probe| probe()).collect()
    }

    /// Whether every watch [is healthy](Health::is_healthy).
    pub fn is_healthy(&self) -> bool {
        self.snapshots().iter().all(|(_, health)| health.is_healthy())
    }

    pub(super) fn add<K: Watchable>(&self, cache: &Cache<K>) {
        let index = cache.index.clone();
        self.add_probe(cache.kind.clone(), move || index.health());
    }

    pub(super) fn add_probe(
        &self,
        kind: String,
        health: impl Fn() -> Health + Send + Sync + 'static,
    ) {
        self.0.lock().push(Arc::new(move || (kind.clone(), health())));
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.snapshots()).finish()
    }
}
