//! The entry point for controllers.

mod claims;
mod loans;
mod monitor;
mod owners;
mod registry;
mod triggers;

use std::{fmt, hash::Hash, sync::Arc};

use futures::future::BoxFuture;
use kube_runtime::reflector::Store;

pub use self::{
    claims::{Children, Claimed},
    loans::{Holdings, Loans},
    monitor::Monitor,
    triggers::Triggers,
};
use self::{owners::Owners, triggers::Queue};
use super::{
    Error, Watch, Watchable,
    cache::store::{Cache, CacheEvent},
    execute::endpoint::Endpoint,
    watch::follower::FeedTask,
};
use crate::{
    rules::{claim::Rules, loan::Terms},
    sync::index::Index,
};

/// The watches of a controller that reconciles objects of kind `O`, in the right order: an owner is
/// woken only by a change that its reconciler can already read.
///
/// ```no_run
/// # use std::{sync::Arc, time::Duration};
/// # use futures::StreamExt;
/// # use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
/// # use kube::runtime::{applier, controller::Action};
/// use podindex::{claim::Rules, runtime::{Children, Error, Watch, Wiring}};
///
/// async fn reconcile(set: Arc<ReplicaSet>, pods: Arc<Children<ReplicaSet, Pod>>) -> Result<Action, Error> {
///     let Some(mine) = pods.sync(&set).await? else { return Ok(Action::await_change()) };
///     println!("{} pods", mine.len());
///     Ok(Action::await_change())
/// }
///
/// # async fn run(client: kube::Client) {
/// let mut wiring = Wiring::new("my-controller", Watch::new(client.clone()));
/// let pods = wiring.claims(Watch::new(client), |set| Ok(Rules::of_workload(set)?));
///
/// let (store, triggers) = wiring.start();
/// let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(5));
/// applier(|set, pods| Box::pin(reconcile(set, pods)), retry, Arc::new(pods), store, triggers, Default::default())
///     .for_each(async |result| println!("{result:?}"))
///     .await;
/// # }
/// ```
///
/// With the `unstable-controller` feature, `into_controller` gives kube's `Controller` instead.
///
/// The owners' watch is ours too. So it can cover a set of namespaces, survives an owner that does
/// not decode, and reconciles one that was created while the watch was down. The price is a second
/// copy of each owner, in the [`Store`] that kube needs.
#[must_use = "nothing is watched until this is started"]
pub struct Wiring<O: Watchable<DynamicType: Eq + Hash>> {
    owners: Arc<Owners<O>>,
    index: Index<O>,
    endpoint: Endpoint,
    field_manager: Arc<str>,
    queue: Arc<Queue>,
    monitor: Monitor,
    feeds: Vec<Box<dyn FeedTask>>,
    /// Tasks other than feeds.
    chores: Vec<BoxFuture<'static, ()>>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Reconciles what `owners` watches. Every write is made as `field_manager`.
    pub fn new(field_manager: &str, owners: Watch<O>) -> Self {
        let (field_manager, queue) = (Arc::from(field_manager), Arc::<Queue>::default());
        let endpoint = owners.endpoint(&field_manager);
        let mirror = Arc::new(Owners::new(owners.dyntype.clone(), Arc::clone(&queue)));
        let (cache, feeds) = owners.open({
            let mirror = Arc::clone(&mirror);
            move |event| mirror.follow(event)
        });
        let monitor = Monitor::default();
        monitor.add(&cache);
        let (index, chores) = (cache.index, Vec::new());
        Self { owners: mirror, index, endpoint, field_manager, queue, monitor, feeds, chores }
    }

    /// Makes the objects of `children` claimable, under the rules that `rules_of` gives for each
    /// owner. Call it once for each kind of child.
    ///
    /// An owner is woken when one of its children changes, and when an orphan becomes one that it
    /// would adopt. An error from `rules_of` changes nothing, and comes out of [`Children::sync`].
    pub fn claims<K: Watchable>(
        &mut self,
        children: Watch<K>,
        rules_of: impl Fn(&O) -> Result<Rules<K>, Error> + Send + Sync + 'static,
    ) -> Children<O, K> {
        Children::new(self, children, Arc::new(rules_of))
    }

    /// Makes the objects of `objects` borrowable, on the terms that `terms_of` gives for each
    /// holder. Call it once for each kind, each time with another `finalizer`.
    ///
    /// A holder is woken when an object that it selects or holds changes, other than in its status,
    /// and when a record is damaged, mended or removed. The objects of a holder that vanishes
    /// without its finalizer are given back by a task of the wiring's own.
    pub fn loans<K: Watchable + serde::Serialize>(
        &mut self,
        objects: Watch<K>,
        finalizer: &str,
        terms_of: impl Fn(&O) -> Result<Terms, Error> + Send + Sync + 'static,
    ) -> Loans<O, K> {
        Loans::new(self, objects, finalizer, Arc::new(terms_of))
    }

    /// The owners. Like all indexes of a wiring, it fills once that is started.
    pub fn index(&self) -> &Index<O> {
        &self.index
    }

    /// The health of all of this wiring's watches, those added later included.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Starts the watches, and returns the store and the queue for kube's `applier`.
    ///
    /// The store counts as ready once any namespace has been listed.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(self) -> (Store<O>, Triggers<O>) {
        let tasks = self.feeds.into_iter().map(FeedTask::run).chain(self.chores);
        (self.owners.store(), Triggers::new(self.queue, self.owners.dyntype.clone(), tasks))
    }

    /// Starts the watches, and returns kube's `Controller`, to which you can add your own
    /// `watches`, configuration and shutdown. Needs the `unstable-controller` feature, which turns
    /// on kube's `unstable-runtime-reconcile-on` and `unstable-runtime-stream-control`.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    #[cfg(feature = "unstable-controller")]
    pub fn into_controller(self) -> kube_runtime::Controller<O> {
        use futures::{StreamExt, stream};

        let dyntype = self.owners.dyntype.clone();
        let (store, triggers) = self.start();
        kube_runtime::Controller::for_stream_with(stream::empty(), store, dyntype)
            .reconcile_on(triggers.map(|Ok(owner)| owner))
    }

    pub(super) fn into_feeds(self) -> Vec<Box<dyn FeedTask>> {
        self.feeds
    }

    fn add_watch<K: Watchable>(
        &mut self,
        watch: Watch<K>,
        on_event: impl Fn(&CacheEvent<K>) + Clone + Send + 'static,
    ) -> Cache<K> {
        let (cache, feeds) = watch.open(on_event);
        self.feeds.extend(feeds);
        self.monitor.add(&cache);
        cache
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
