//! Starting watches that keep an index or a graph up to date by themselves.

pub(super) mod cache;
mod graph;
mod running;
pub(super) mod source;

use std::{
    fmt::{self, Debug},
    sync::Arc,
};

use kube_client::Client;
use kube_core::{NamespaceScope, Resource};
use kube_runtime::watcher;
use serde::de::DeserializeOwned;

use self::{
    cache::{Cache, CacheEvent},
    source::{FeedTask, Source},
};
pub use self::{graph::GraphWatch, running::Running};
use super::execute::endpoint::Endpoint;
use crate::{
    data::change::Change,
    sync::index::{Builder, Index},
};

/// What kube's watcher asks of a type. Every derived or built-in resource has it.
pub trait Watchable:
    Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Watchable for K where
    K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

type OnChange<K> = Arc<dyn Fn(&Change<K>) + Send + Sync>;

/// Which objects of kind `K` to keep in an index. [`spawn`](Self::spawn) it to read them, or give
/// it to a [`Wiring`](super::Wiring) to reconcile them. Needs `list` and `watch`.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use podindex::{Scope, runtime::Watch};
/// # async fn agent(client: kube::Client) -> Result<(), podindex::WriterDropped> {
/// let pods = Watch::<Pod>::new(client).namespaces(["shop", "blog"]).spawn();
///
/// pods.wait_until_ready_in(Scope::Namespace("shop")).await?;
/// println!("{:?}", pods.get(Some("shop"), "web-1"));
/// # Ok(()) }
/// ```
///
/// Each namespace has its own watcher and backoff, so one that fails holds up no other. Errors are
/// logged with their kind and namespace, and show in [`Index::health`].
///
/// An object that does not fit `K` is logged by name and counted there, and the rest are served.
/// The index keeps the last version of it that did fit, if any, until it is mended or deleted.
#[must_use = "nothing is watched until this is spawned or wired"]
pub struct Watch<K: Resource> {
    pub(super) source: Source,
    pub(super) dyntype: K::DynamicType,
    pub(super) indexes: Builder<K>,
    on_change: Vec<OnChange<K>>,
}

impl<K: Watchable> Watch<K> {
    /// Every object, in all namespaces.
    pub fn new(client: Client) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(client, K::DynamicType::default())
    }

    /// The same for a kind that is known only at run time, such as a `DynamicObject`'s.
    pub fn new_with(client: Client, dyntype: K::DynamicType) -> Self {
        Self::from_source(Source::new(client), dyntype)
    }

    pub(super) fn from_source(source: Source, dyntype: K::DynamicType) -> Self {
        Self { source, dyntype, indexes: Index::builder(), on_change: Vec::new() }
    }

    /// Keeps to `namespaces`, so that a Role in each is enough. As with a flag that is left out,
    /// naming none means all.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self
    where
        K::Scope: NamespaceScope,
    {
        self.source.keep_to(namespaces);
        self
    }

    /// Sets the watchers' selectors, page size and timeout.
    pub fn config(mut self, config: watcher::Config) -> Self {
        self.source.config = config;
        self
    }

    /// Builds the index from `builder`, whose custom indexes then find the watched objects.
    pub fn indexes(mut self, builder: Builder<K>) -> Self {
        self.indexes = builder;
        self
    }

    /// Calls `listener` with each change once it is readable, those of the first list included. It
    /// runs on the watch's task with no lock held, and holds the watch up until it returns.
    pub fn on_change(mut self, listener: impl Fn(&Change<K>) + Send + Sync + 'static) -> Self {
        self.on_change.push(Arc::new(listener));
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<Index<K>> {
        let (cache, feeds) = self.open(|_| {});
        Running::spawn(cache.index, feeds.into_iter().map(FeedTask::watch).collect())
    }

    pub(super) fn endpoint(&self, field_manager: &Arc<str>) -> Endpoint {
        Endpoint::new::<K>(self.source.client.clone(), self.dyntype.clone(), field_manager)
    }

    /// The empty cache, and the tasks that feed it.
    pub(super) fn open(
        self,
        on_event: impl Fn(&CacheEvent<K>) + Clone + Send + 'static,
    ) -> (Cache<K>, Vec<FeedTask>) {
        let cache = Cache::new(&K::kind(&self.dyntype), self.indexes.build());
        let feeds = self.source.scopes().into_iter().map(|scope| {
            let (on_event, listeners) = (on_event.clone(), self.on_change.clone());
            let announce = move |event: CacheEvent<K>| {
                on_event(&event);
                if let CacheEvent::Object(change) = &event {
                    listeners.iter().for_each(|listener| listener(change));
                }
            };
            self.source.task::<K, _>(&self.dyntype, cache.writer(scope), announce)
        });
        let feeds = feeds.collect();
        (cache, feeds)
    }
}

impl<K: Resource> Debug for Watch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch")
            .field("kind", &K::kind(&self.dyntype))
            .field("namespaces", &self.source.namespaces)
            .field("config", &self.source.config)
            .finish_non_exhaustive()
    }
}
