//! One kind that a controller watches: its cache, its endpoint, and whether the cache is ready.

use std::sync::Arc;

use ahash::AHashMap;
use futures::{
    FutureExt,
    future::{BoxFuture, join_all},
};
use kube_core::ObjectMeta;
use kube_runtime::watcher::Config;
use parking_lot::Mutex;

use crate::{
    health::FeedState,
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::decode::{Bare, Decoded, Decoder, Watchable},
        requests::{
            endpoint::Endpoint,
            gate::Gate,
            tracker::ObjectVersion,
            writes::{Observer, Stored, Writes},
        },
        watch::{
            Watch,
            cache::{Cache, CacheEvent, Stub, same_object},
            follower::FeedTask,
            source::Source,
        },
    },
    selector::Selector,
};

pub(crate) struct WatchedKind<K> {
    pub cache: Cache<K>,
    pub source: Source,
    pub endpoint: Endpoint,
    pub api_version: String,
    /// Decodes the objects that are read outside the watch.
    pub decoder: Decoder<K>,
    /// For the owners' kind: the kinds from `Wiring::watches`, which every reconcile waits for.
    pub(super) related: Mutex<Vec<Arc<dyn AnyKind>>>,
    pub(super) is_of_owners: bool,
    pub(super) gate: Arc<Gate>,
    /// The latest term of leadership in which each namespace has been listed.
    pub(super) listed_in: Mutex<AHashMap<Option<String>, u64>>,
}

impl<K: Watchable> WatchedKind<K> {
    /// Returns the kind, and the watch tasks that will fill its cache.
    pub fn open(
        mut watch: Watch<K>,
        field_manager: &Arc<str>,
        gate: &Arc<Gate>,
        on_event: impl Fn(&CacheEvent<K>) + Send + Sync + 'static,
    ) -> (Self, Vec<Box<dyn FeedTask>>) {
        let source = watch.source.clone();
        let api_version = K::api_version(&watch.dyntype).into_owned();
        let endpoint =
            Endpoint::new::<K>(source.client.clone(), watch.dyntype.clone(), field_manager)
                .behind(Arc::clone(gate));
        let decoder = watch.decoder.clone();
        watch.is_wired = true;
        let (cache, feeds) = watch.open(on_event);
        let kind = Self {
            cache,
            source,
            endpoint,
            api_version,
            decoder,
            related: Mutex::default(),
            is_of_owners: false,
            gate: Arc::clone(gate),
            listed_in: Mutex::default(),
        };
        (kind, feeds)
    }

    /// Returns an endpoint that records its writes in one owner's expectations.
    pub fn writing_for(self: &Arc<Self>, writes: &Arc<Writes>) -> Endpoint {
        self.endpoint.tracked(Arc::clone(writes), Arc::<Self>::clone(self))
    }

    /// Reads from the server the whole object behind `stub`, or its successor if the watch would
    /// show that. The stub remembers the answer, so each version is read only once.
    pub async fn read_whole(&self, stub: &Stub<K>) -> Result<Option<Decoded<K>>, Error> {
        let mut read = stub.read.lock().await;
        if read.is_some() {
            return Ok(read.clone());
        }
        let name = ObjectName::of(stub);
        let current = self.endpoint.read(&name, stub.metadata.resource_version(), &self.decoder);
        let current = current.await.map_err(|error| Error::request("read", &name, error))?;
        *read = current.clone().filter(|current| stub.is_version_of(current.meta()));
        Ok(current.filter(|current| self.source.would_see(current.meta())))
    }

    /// Reads the whole objects behind all stubs that `selector` matches, in one list per namespace.
    pub async fn read_matching(&self, owner: &Owner, selector: &Selector) -> Result<(), Error> {
        let note = |object: Decoded<K>| {
            if let Some(stub) = same_object(&self.cache.stubs, object.meta())
                && stub.is_version_of(object.meta())
                && let Some(mut read) = stub.read.try_lock()
            {
                read.get_or_insert(object);
            }
        };
        let fail = |error| Error::request("list the orphans for", &owner.object_name(), error);
        for namespace in self.namespaces_for(owner)? {
            let selectors = Config::default().labels(&selector.to_string());
            self.endpoint.list(namespace, selectors, &self.decoder, note).await.map_err(fail)?;
        }
        Ok(())
    }

    /// Whether the kind is optional, and the server does not have it.
    pub fn is_absent(&self, scope: Scope<'_>) -> bool {
        self.source.is_optional && self.cache.index.feeds.progress(scope).is_absent
    }

    /// Whether the cache is live, has no selector, and shows every write made for `owner`.
    pub fn shows_all_of(&self, owner: &Owner, writes: &Writes) -> bool {
        let feeds = self.cache.index.feeds.covering(owner.scope());
        !self.source.is_selective()
            && self.is_ready_for(owner).unwrap_or(false)
            && feeds.iter().all(|feed| feed.state == FeedState::Live)
            && writes.are_all_shown()
    }

    /// The namespaces to list to find all of `owner`'s objects. `None` means all namespaces.
    pub fn namespaces_for<'a>(&'a self, owner: &'a Owner) -> Result<Vec<Option<&'a str>>, Error> {
        match owner.scope() {
            Scope::Namespace(namespace) => Ok(vec![Some(namespace)]),
            // A watch of no namespaces finds nothing, which must not pass for "no objects".
            Scope::All if self.source.scopes().is_empty() => {
                Err(Error::NotWatched { kind: self.cache.kind.clone(), owner: owner.clone() })
            }
            Scope::All => Ok(self.source.scopes().into_iter().map(Scope::namespace).collect()),
        }
    }

    /// Whether all within the reach of `owner` has been listed, and on a leader, listed since it took
    /// the lead. If not, the owner is woken when it has.
    pub fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error> {
        self.is_ready_in(owner.scope(), owner)
    }

    pub async fn wait_until_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<(), Error> {
        loop {
            let progressed = self.cache.index.feeds.listen(scope);
            if self.is_ready_in(scope, owner)? {
                return Ok(());
            }
            progressed.await;
        }
    }

    /// Whether this replica leads, and has not listed `namespace` since it took the lead.
    fn is_behind(&self, namespace: &Option<String>) -> bool {
        let listed_in = self.listed_in.lock().get(namespace).copied().unwrap_or(0);
        self.gate.open_term().is_some_and(|term| listed_in < term)
    }

    /// Whether all of `scope` has been listed, and on a leader, listed since it took the lead. If
    /// not, `owner` is woken when it has. Fails if a watch is down, or none covers `scope`.
    pub fn is_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<bool, Error> {
        let Cache { kind, index, .. } = &self.cache;
        let mut is_ready = index.is_ready_in(scope);
        let feeds = index.feeds.covering(scope);
        if feeds.is_empty() {
            return Err(Error::NotWatched { kind: kind.clone(), owner: owner.clone() });
        }
        for feed in feeds {
            let is_behind = self.is_behind(&feed.namespace);
            is_ready &= !is_behind;
            let is_down = match feed.state {
                FeedState::Failing { .. } => {
                    is_behind || !index.is_ready_in(Scope::of(feed.namespace.as_deref()))
                }
                _ => matches!(feed.state, FeedState::Ended | FeedState::Aborted { .. }),
            };
            if is_down {
                let namespace = feed.namespace;
                let state = feed.state;
                return Err(Error::WatchDown { kind: kind.clone(), namespace, state });
            }
        }
        Ok(is_ready)
    }
}

impl<K: Watchable> Observer for WatchedKind<K> {
    fn is_of_owners(&self) -> bool {
        self.is_of_owners
    }

    fn reached(&self, namespace: Option<&str>) -> Option<String> {
        self.cache.index.feeds.covering(Scope::of(namespace)).pop()?.resource_version
    }

    fn cached(&self, object: &ObjectName, uid: Option<&str>) -> Option<ObjectVersion> {
        // A webhook may have renamed the object, so look for its UID too.
        let entry = self.cache.get(object).or_else(|| self.cache.by_uid(uid?))?;
        Some(entry.meta().into())
    }

    fn stored<'a>(&'a self, object: &'a ObjectName) -> BoxFuture<'a, Stored> {
        Box::pin(async move {
            let stored = self.endpoint.read(object, None, &Decoder::<Bare>::new()).await?;
            let would_show =
                |it: &&ObjectMeta| self.source.would_see(it) && self.cache.would_keep(it);
            Ok(stored.as_ref().map(Decoded::meta).filter(would_show).map(ObjectVersion::from))
        })
    }
}

impl<K: Watchable> AnyKind for WatchedKind<K> {
    fn catch_up<'a>(&'a self, term: u64, on_caught_up: &'a OnCaughtUp) -> BoxFuture<'a, ()> {
        // Each namespace catches up by itself, so that one that fails holds up no other.
        let feeds = self.cache.relisters.iter().map(move |relister| async move {
            relister.relist().await;
            let namespace = relister.namespace.as_deref();
            let raise = |latest: &mut u64| *latest = term.max(*latest);
            raise(self.listed_in.lock().entry(relister.namespace.clone()).or_default());
            self.cache.index.feeds.notify(Scope::of(namespace));
            on_caught_up(namespace, self.is_of_owners);
        });
        join_all(feeds).map(drop).boxed()
    }

    fn is_all_ready(&self, owner: &Owner) -> Result<bool, Error> {
        self.is_ready_in(Scope::All, owner)
    }

    fn is_under_way(&self) -> bool {
        let feeds = self.cache.index.feeds.covering(Scope::All);
        feeds.iter().any(|it| {
            matches!(it.state, FeedState::Listing | FeedState::Live)
                && self.is_behind(&it.namespace)
        })
    }
}

/// Called when a watch has relisted a namespace (`None` for all), with whether it is the owners'.
pub(super) type OnCaughtUp = Arc<dyn Fn(Option<&str>, bool) + Send + Sync>;

/// A watched kind, whatever its Rust type.
pub(super) trait AnyKind: Send + Sync {
    /// Lists again at the start of a `term` of leadership.
    fn catch_up<'a>(&'a self, term: u64, on_caught_up: &'a OnCaughtUp) -> BoxFuture<'a, ()>;

    /// Whether every namespace has been listed, and on a leader, listed since it took the lead.
    fn is_all_ready(&self, owner: &Owner) -> Result<bool, Error>;

    /// Whether a new leader's relist is still under way, and is not failing.
    fn is_under_way(&self) -> bool;
}
