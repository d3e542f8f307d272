//! One kind that a controller watches: its cache, and the reads that the cache cannot answer.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube_core::ObjectMeta;
use kube_runtime::watcher::Config;

use super::readiness::Readiness;
use crate::{
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::{Decoded, Decoder, Watchable},
        requests::{Endpoint, Expectations, Gate, ObjectVersion, Observer, Stored},
        watch::{Cache, CacheEvent, FeedTask, Source, Stub, Watch, same_object},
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
    pub readiness: Arc<Readiness>,
}

impl<K: Watchable> WatchedKind<K> {
    /// Returns the kind, and the watch tasks that will fill its cache.
    pub fn open(
        mut watch: Watch<K>,
        field_manager: &str,
        gate: &Arc<Gate>,
        is_reconciled_kind: bool,
        on_event: impl Fn(&CacheEvent<K>) + Send + Sync + 'static,
    ) -> (Arc<Self>, Vec<Box<dyn FeedTask>>) {
        let source = watch.source.clone();
        let api_version = K::api_version(&watch.dyntype).into_owned();
        let endpoint =
            Endpoint::new::<K>(source.client.clone(), watch.dyntype.clone(), field_manager)
                .with_gate(Arc::clone(gate));
        let decoder = watch.decoder.clone();
        watch.is_wired = true;
        let (cache, feeds) = watch.open(on_event);
        let readiness = Arc::new(Readiness::new(&cache, gate, is_reconciled_kind));
        (Arc::new(Self { cache, source, endpoint, api_version, decoder, readiness }), feeds)
    }

    /// Returns an endpoint that records its writes in one owner's expectations.
    pub fn endpoint_recording_in(self: &Arc<Self>, expectations: &Arc<Expectations>) -> Endpoint {
        self.endpoint.tracked(Arc::clone(expectations), Arc::<Self>::clone(self))
    }

    /// Reads the whole object that now has `stub`'s name. Returns `None` if the watch would show no
    /// such object. If the answer is the stub's own version, the stub keeps it for later reads.
    pub async fn read_whole(&self, stub: &Stub<K>) -> Result<Option<Decoded<K>>, Error> {
        let mut read = stub.read.lock().await;
        if read.is_some() {
            return Ok(read.clone());
        }
        let name = ObjectName::of(stub);
        let current =
            self.endpoint.api.read(&name, stub.metadata.resource_version(), &self.decoder);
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
            self.endpoint
                .api
                .list(namespace, selectors, &self.decoder, note)
                .await
                .map_err(fail)?;
        }
        Ok(())
    }

    /// Whether the kind is optional, and the server does not have it.
    pub fn is_absent(&self, scope: Scope<'_>) -> bool {
        self.source.is_optional && self.cache.index.feeds.progress(scope).is_absent
    }

    /// Whether the cache is live, has no selector, and shows every write made for `owner`.
    pub fn shows_all_of(&self, owner: &Owner, expectations: &Expectations) -> bool {
        !self.source.is_selective()
            && self.readiness.is_ready_for(owner).unwrap_or(false)
            && self.readiness.is_watch_healthy(owner.scope())
            && expectations.are_all_shown()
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
}

impl<K: Watchable> Observer for WatchedKind<K> {
    fn is_reconciled_kind(&self) -> bool {
        self.readiness.is_reconciled_kind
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
            let stored = self.endpoint.api.metadata_by_name(object).await?;
            let would_show =
                |meta: &ObjectMeta| self.source.would_see(meta) && self.cache.would_keep(meta);
            Ok(stored.filter(would_show).as_ref().map(ObjectVersion::from))
        })
    }
}
