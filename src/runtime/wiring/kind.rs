//! One watched kind: its cache, and the way to its objects on the server.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_core::Resource;

use crate::{
    health::FeedState,
    object::{ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::decode::{Metadata, Watchable},
        requests::{
            endpoint::Endpoint,
            gate::Gate,
            tracker::ObjectVersion,
            writes::{Observer, Stored, Writes},
        },
        watch::{
            Watch,
            cache::{Cache, CacheEvent},
            shared::Feeds,
            source::Source,
        },
    },
};

pub(crate) struct WatchedKind<K> {
    pub cache: Cache<K>,
    pub source: Source,
    pub endpoint: Endpoint,
    pub api_version: String,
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
        let (cache, feeds) = watch.open(on_event);
        (Arc::new(Self { cache, source, endpoint, api_version }), feeds)
    }

    /// An endpoint whose writes count as those of one owner.
    pub fn writing_for(self: &Arc<Self>, writes: &Arc<Writes>) -> Endpoint {
        self.endpoint.tracked(Arc::clone(writes), Arc::<Self>::clone(self))
    }

    /// Whether all within the reach of `owner` has been listed. If not, [`CacheEvent::Ready`] follows.
    pub fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error> {
        self.is_ready_in(owner.scope(), owner)
    }

    pub fn is_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<bool, Error> {
        let Cache { kind, index, .. } = &self.cache;
        let is_ready = index.is_ready_in(scope);
        let feeds = index.feeds.covering(scope);
        if feeds.is_empty() {
            return Err(Error::NotWatched { kind: kind.clone(), owner: owner.clone() });
        }
        for feed in feeds {
            let is_down = match feed.state {
                FeedState::Failing { .. } => {
                    !index.is_ready_in(Scope::of(feed.namespace.as_deref()))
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
        find(&self.cache.undecodable, object, uid).or_else(|| find(&self.cache.index, object, uid))
    }

    fn stored<'a>(&'a self, object: &'a ObjectName) -> BoxFuture<'a, Stored> {
        Box::pin(async move {
            let stored =
                self.endpoint.current(object).await?.map(Metadata::of_reply).transpose()?;
            Ok(stored.filter(|it| self.source.would_see(it)).map(|it| ObjectVersion::from(&it.0)))
        })
    }
}
