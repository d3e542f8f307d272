//! One watched kind: its cache, and the way to its objects on the server.

use std::sync::Arc;

use ahash::AHashMap;
use futures::future::BoxFuture;
use kube_core::{Resource, params::ListParams};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    health::FeedState,
    object::{ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::{
            by_name::read_by_name,
            decode::{Decoded, Decoder, Metadata, Watchable},
            redaction::unreadable,
        },
        requests::{
            Failure,
            endpoint::Endpoint,
            gate::Gate,
            tracker::ObjectVersion,
            writes::{Observer, Stored, Writes},
        },
        watch::{
            Watch,
            cache::{Cache, CacheEvent, same_object},
            follower::Relister,
            shared::Feeds,
            source::Source,
            stubs::Stub,
        },
    },
    selector::Selector,
};

pub(crate) struct WatchedKind<K> {
    pub cache: Cache<K>,
    pub source: Source,
    pub endpoint: Endpoint,
    pub api_version: String,
    /// For what is read beside the watch.
    pub decoder: Decoder<K>,
    catch_up: Arc<CatchUp>,
}

impl<K: Watchable> WatchedKind<K> {
    /// With the tasks that feed it.
    pub fn open(
        watch: Watch<K>,
        field_manager: &Arc<str>,
        gate: &Arc<Gate>,
        on_event: impl Fn(&CacheEvent<K>) + Send + Sync + 'static,
    ) -> (Arc<Self>, Box<dyn Feeds>) {
        let source = watch.source.clone();
        let api_version = K::api_version(&watch.dyntype).into_owned();
        let endpoint =
            Endpoint::new::<K>(source.client.clone(), watch.dyntype.clone(), field_manager)
                .behind(Arc::clone(gate));
        let decoder = watch.decoder.clone();
        let (cache, feeds) = watch.open(on_event);
        let catch_up = CatchUp::new(Arc::clone(gate), cache.relisters.clone());
        (Arc::new(Self { cache, source, endpoint, api_version, decoder, catch_up }), feeds)
    }

    /// An endpoint whose writes count as those of one owner.
    pub fn writing_for(self: &Arc<Self>, writes: &Arc<Writes>) -> Endpoint {
        self.endpoint.tracked(Arc::clone(writes), Arc::<Self>::clone(self))
    }

    /// The object that `stub` stands for, or whatever the watch will come to show under that name. One
    /// version is read only once.
    pub async fn read_whole(&self, stub: &Arc<Stub>) -> Result<Option<Decoded<K>>, Failure> {
        let _reading = stub.reading.lock().await;
        if let Some(bad) = stub.undecodable.get() {
            return Ok(Some(Decoded::Undecodable(Arc::clone(bad))));
        }
        if let Some(filled) = same_object(&self.cache.index, &stub.metadata) {
            return Ok(Some(Decoded::Object(filled)));
        }

        let name = ObjectName::of(&**stub);
        let read = read_by_name(
            self.source.client.clone(),
            self.endpoint.path_of(&name),
            name.name(),
            &self.decoder,
        )
        .await;
        let Some(current) = read.map_err(|fault| Failure::request("read", &name, fault.into()))?
        else {
            return Ok(None);
        };
        match &current {
            Decoded::Object(object) => self.cache.fill(stub, object),
            Decoded::Undecodable(bad) if stub.is_version_of(&bad.metadata) => {
                stub.undecodable.get_or_init(|| Arc::clone(bad));
            }
            _ => {}
        }
        Ok(self.source.would_see(current.meta()).then_some(current))
    }

    /// Fills the stubs that `selector` matches within the reach of `owner`, but for any that have changed.
    pub async fn fill_matching(&self, owner: &Owner, selector: &Selector) -> Result<(), Error> {
        let mut fill = |object: Value| {
            // From text, so that the watch's limits hold.
            let decoded = self.decoder.listed_json(&mut object.to_string().as_bytes());
            if let Decoded::Object(object) = decoded.map_err(unreadable)?
                && let Some(stub) = same_object(&self.cache.stubs, object.meta())
            {
                self.cache.fill(&stub, &object);
            }
            Ok(())
        };
        for namespace in self.namespaces_for(owner)? {
            let params = ListParams::default().labels(&selector.to_string());
            let listed = self.endpoint.list_mentioning(namespace, params, "", &mut fill).await;
            listed
                .map_err(|it| Failure::request("list the orphans for", &owner.object_name(), it))?;
        }
        Ok(())
    }

    /// Whether the kind is optional, and the server does not have it.
    pub fn is_absent(&self, scope: Scope<'_>) -> bool {
        self.source.is_optional && self.cache.index.feeds.is_absent_in(scope)
    }

    /// Whether the cache shows all that has been written for `owner`, and its watch hides nothing.
    pub fn shows_all_of(&self, owner: &Owner, writes: &Writes) -> bool {
        let feeds = self.cache.index.feeds.covering(owner.scope());
        !self.source.is_selective()
            && self.is_ready_for(owner).unwrap_or(false)
            && feeds.iter().all(|feed| feed.state == FeedState::Live)
            && writes.are_all_shown()
    }

    /// The namespaces to list for all of `owner`'s objects. `None` stands for all.
    pub fn namespaces_for<'a>(&'a self, owner: &'a Owner) -> Result<Vec<Option<&'a str>>, Error> {
        match owner.scope() {
            Scope::Namespace(namespace) => Ok(vec![Some(namespace)]),
            // To find no objects in no namespaces does not mean that there are none.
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

    pub fn is_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<bool, Error> {
        let Cache { kind, index, .. } = &self.cache;
        let mut is_ready = index.is_ready_in(scope);
        let feeds = index.feeds.covering(scope);
        if feeds.is_empty() {
            return Err(Error::NotWatched { kind: kind.clone(), owner: owner.clone() });
        }
        for feed in feeds {
            let is_behind = self.catch_up.is_behind(&feed.namespace);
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
    fn reached(&self, namespace: Option<&str>) -> Option<String> {
        self.cache.index.feeds.covering(Scope::of(namespace)).pop()?.resource_version
    }

    fn cached(&self, object: &ObjectName, uid: Option<&str>) -> Option<ObjectVersion> {
        fn find<T: Resource>(
            index: &crate::Index<T>,
            object: &ObjectName,
            uid: Option<&str>,
        ) -> Option<ObjectVersion> {
            // A webhook may have given it another name.
            let found =
                index.get(object.namespace(), object.name()).or_else(|| index.by_uid(uid?))?;
            Some(found.meta().into())
        }
        let Cache { undecodable, index, stubs, .. } = &self.cache;
        find(undecodable, object, uid).or_else(|| {
            self.cache
                .in_one_state(|| find(index, object, uid).or_else(|| find(stubs, object, uid)))
        })
    }

    fn stored<'a>(&'a self, object: &'a ObjectName) -> BoxFuture<'a, Stored> {
        Box::pin(async move {
            let stored =
                self.endpoint.current(object).await?.map(Metadata::of_reply).transpose()?;
            let would_show =
                |it: &Metadata| self.source.would_see(&it.0) && self.cache.would_keep(&it.0);
            Ok(stored.filter(would_show).map(|it| ObjectVersion::from(&it.0)))
        })
    }
}

impl<K: Watchable> CatchingUp for WatchedKind<K> {
    fn start(&self, term: u64, on_caught_up: &OnCaughtUp) {
        self.catch_up.start(term, on_caught_up);
    }

    fn is_under_way(&self) -> bool {
        let feeds = self.cache.index.feeds.covering(Scope::All);
        feeds.iter().any(|it| {
            matches!(it.state, FeedState::Listing | FeedState::Live)
                && self.catch_up.is_behind(&it.namespace)
        })
    }
}

/// Hears of a namespace, or `None` for all, in which a watch has caught up.
pub(super) type OnCaughtUp = Arc<dyn Fn(Option<&str>) + Send + Sync>;

/// A watched kind, as a new leader sees it.
pub(super) trait CatchingUp: Send + Sync {
    fn start(&self, term: u64, on_caught_up: &OnCaughtUp);

    /// Whether a feed is behind, and is not failing.
    fn is_under_way(&self) -> bool;
}

/// The feeds of one kind. Each catches up by itself, so that one that fails holds up no other.
pub(super) struct CatchUp {
    gate: Arc<Gate>,
    relisters: Vec<Relister>,
    /// The latest term in which each namespace has been listed.
    listed_in: Mutex<AHashMap<Option<String>, u64>>,
}

impl CatchUp {
    pub fn new(gate: Arc<Gate>, relisters: Vec<Relister>) -> Arc<Self> {
        Arc::new(Self { gate, relisters, listed_in: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>, term: u64, on_caught_up: &OnCaughtUp) {
        for relister in &self.relisters {
            let listed = relister.relist();
            let namespace = relister.namespace.clone();
            let this = Arc::clone(self);
            let on_caught_up = Arc::clone(on_caught_up);
            tokio::spawn(async move {
                listed.await;
                this.note_listed(namespace.clone(), term);
                on_caught_up(namespace.as_deref());
            });
        }
    }

    /// Whether this replica leads, and the feed of `namespace` has not listed since it began to.
    pub fn is_behind(&self, namespace: &Option<String>) -> bool {
        let listed_in = self.listed_in.lock().get(namespace).copied().unwrap_or(0);
        self.gate.open_term().is_some_and(|term| listed_in < term)
    }

    fn note_listed(&self, namespace: Option<String>, term: u64) {
        let mut listed_in = self.listed_in.lock();
        let latest = listed_in.entry(namespace).or_default();
        *latest = term.max(*latest);
    }
}
