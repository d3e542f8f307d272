//! [`Watch`], the builder of the list-and-watch tasks that keep an index up to date.

use std::{
    fmt::{self, Debug},
    mem,
    ops::Deref,
    sync::Arc,
};

use futures::future::BoxFuture;
use kube_client::Client;
use kube_core::Resource;
use kube_runtime::watcher;
use tokio::task::JoinSet;

use super::{
    cache::{Cache, CacheEvent, CacheWriter, KeepRules},
    reflector::Reflector,
    shared::SharedFeeds,
    source::{Source, is_cluster_scoped},
    task::FeedTask,
};
use crate::{
    index::{Builder, Change, Index},
    runtime::protocol::{Decoder, Watchable},
};

type OnChange<K> = Arc<dyn Fn(&Change<K>) + Send + Sync>;

/// Which objects of kind `K` to keep in an index. [`spawn`](Self::spawn) it to read them, or give
/// it to a [`Wiring`](crate::runtime::Wiring) to reconcile them. Needs `list` and `watch`.
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use podindex::{Scope, runtime::Watch};
/// # async fn agent(client: kube::Client) -> Result<(), podindex::NotReady> {
/// let pods = Watch::<Pod>::new(client).namespaces(["shop", "blog"]).spawn();
///
/// pods.wait_until_ready_in(Scope::Namespace("shop")).await?;
/// println!("{:?}", pods.get(Some("shop"), "web-1"));
/// # Ok(()) }
/// ```
///
/// A spawned watch keeps every object. So does one in a wiring that is [`shared`](Self::shared), or
/// has [`indexes`](Self::indexes) or a [listener](Self::on_change). Otherwise `claims`,
/// `references` and `loans` keep whole only the objects that concern an owner, and decode at most
/// the metadata of the rest.
///
/// Each namespace has its own watch and backoff, so one that fails holds up no other. Errors are
/// logged with their kind and namespace, and show in [`Index::health`], as does a request that gets
/// no answer. Built-in kinds and metadata are read as protobuf, unless that could give another
/// result than JSON.
///
/// An object that does not fit `K` is logged by name and counted in the health, and the rest are
/// served. The index keeps the last version that did fit, if any, until the object is fixed or
/// deleted. The same goes for one that holds over 100,000 JSON objects and arrays, which would take
/// far more memory than it has bytes.
#[must_use = "nothing is watched until this is spawned or wired"]
pub struct Watch<K: Resource> {
    pub(crate) source: Source,
    pub(crate) dyntype: K::DynamicType,
    pub(crate) indexes: Builder<K>,
    pub(crate) decoder: Decoder<K>,
    on_change: Vec<OnChange<K>>,
    /// Whether the caller reads the objects too, so that a wiring has to keep all of them.
    pub(super) is_read_by_caller: bool,
    has_indexes: bool,
    pub(crate) is_wired: bool,
    /// Whether the namespaces came from a shared watch, so that `namespaces` replaces them.
    pub(super) inherits_namespaces: bool,
    /// Which objects to keep. `None` keeps all of them whole.
    keep_rules: Option<KeepRules>,
    /// The shared watch to subscribe to, instead of sending requests.
    pub(super) shared: Option<Arc<SharedFeeds<K>>>,
}

impl<K: Watchable> Watch<K> {
    /// Watches every object of the kind, in all namespaces.
    pub fn new(client: Client) -> Self
    where
        K::DynamicType: Default,
    {
        Self::new_with(client, K::DynamicType::default())
    }

    /// As [`new`](Self::new), for a kind known only at run time, such as a `DynamicObject`'s.
    pub fn new_with(client: Client, dyntype: K::DynamicType) -> Self {
        Self::from_source(Source::new(client), dyntype)
    }

    pub(crate) fn from_source(source: Source, dyntype: K::DynamicType) -> Self {
        Self {
            source,
            dyntype,
            indexes: Index::builder(),
            decoder: Decoder::new(),
            on_change: Vec::new(),
            is_read_by_caller: false,
            has_indexes: false,
            is_wired: false,
            inherits_namespaces: false,
            keep_rules: None,
            shared: None,
        }
    }

    /// Watches only these namespaces, so that a Role in each is enough. Without this call it
    /// watches all, and a second call adds to the first.
    ///
    /// An empty list watches nothing. That, an invalid name or a cluster-scoped kind shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        if is_cluster_scoped::<K>() {
            self.source.mistake = Some("`namespaces` was called for a cluster-scoped kind");
        }
        if mem::take(&mut self.inherits_namespaces) {
            self.source.namespaces = None;
        }
        self.source.add_namespaces(namespaces);
        self.unshared()
    }

    /// Sets the selectors, the page size, the timeout and the way of listing, as for kube's
    /// `watcher`.
    pub fn config(mut self, config: watcher::Config) -> Self {
        self.source.config = config;
        self.unshared()
    }

    /// Lets the kind be missing from the server, as a custom resource is until its definition is
    /// installed.
    ///
    /// The watch is then ready, healthy and empty, and its state is
    /// [`Absent`](crate::health::FeedState::Absent). A reconciler asks
    /// [`is_installed`](crate::runtime::Claimed::is_installed). The watch notices within a minute
    /// that the kind has been installed. It needs `list` permission even before, since the server
    /// checks that first. The kind counts as missing only if API discovery has it in no version. If
    /// the server has it in another version or scope, or discovery cannot be read, the watch fails.
    pub fn optional(mut self) -> Self {
        self.source.is_optional = true;
        self.unshared()
    }

    /// Runs `trim` on each object before it is stored, to drop what you never read.
    ///
    /// ```
    /// # use k8s_openapi::api::apps::v1::Deployment;
    /// # use podindex::runtime::Watch;
    /// # fn watch(client: kube::Client) -> Watch<Deployment> {
    /// Watch::<Deployment>::new(client).trim(|deployment| deployment.status = None)
    /// # }
    /// ```
    ///
    /// Of the metadata, `trim` can drop only `managedFields` and the annotations that this crate's
    /// rules do not read. The rest is restored, as are a `Pod`'s phase and node. Leave whatever
    /// else your rules read, and never `replace` an object with a trimmed one.
    pub fn trim(mut self, trim: impl Fn(&mut K) + Send + Sync + 'static) -> Self {
        self.decoder.trim.closures.push(Arc::new(trim));
        self.unshared()
    }

    /// Keeps `metadata.managedFields`, which more than doubles the memory of a typical pod. Without
    /// this call they are never decoded. An update that lacks them leaves the server's as they are.
    pub fn keep_managed_fields(mut self) -> Self {
        self.decoder.keep_managed_fields();
        self.unshared()
    }

    /// Builds the index from `builder`, whose custom indexes then find the watched objects. Add
    /// them all to one builder: a second call shows as
    /// [`Aborted`](crate::health::FeedState::Aborted).
    pub fn indexes(mut self, builder: Builder<K>) -> Self {
        if mem::replace(&mut self.has_indexes, true) {
            self.source.mistake = Some("`indexes` was called twice, and takes only one builder");
        }
        self.indexes = builder;
        self.is_read_by_caller = true;
        self.unshared()
    }

    /// Calls `listener` with each change once it is readable, those of the first list included. It
    /// runs on the watch's task, and holds the watch up until it returns. The index is not locked
    /// meanwhile. For one [user of a shared watch](super::SharedWatch::watch), it runs on that
    /// user's task instead.
    pub fn on_change(mut self, listener: impl Fn(&Change<K>) + Send + Sync + 'static) -> Self {
        self.on_change.push(Arc::new(listener));
        self.is_read_by_caller = true;
        self
    }

    /// Starts watching, on tasks that last until the result and its clones are dropped.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn spawn(self) -> Running<Index<K>> {
        let (cache, feeds) = self.open(|_| {});
        Running::spawn(cache.index, feeds.into_iter().map(FeedTask::run).collect())
    }

    /// Keeps only what `keep_rules` ask for, unless the caller reads the objects too.
    pub(crate) fn keeping(self, keep_rules: KeepRules) -> Self {
        Self { keep_rules: (!self.is_read_by_caller).then_some(keep_rules), ..self }
    }

    pub(crate) fn unshared(self) -> Self {
        Self { shared: None, ..self }
    }

    /// Returns the empty cache, and the tasks that will fill it: one for each watched scope.
    pub(crate) fn open(
        self,
        on_event: impl Fn(&CacheEvent<K>) + Send + Sync + 'static,
    ) -> (Cache<K>, Vec<Box<dyn FeedTask>>) {
        let listener = Arc::new(move |event: &CacheEvent<K>| {
            on_event(event);
            if let CacheEvent::Object(change) = event {
                self.on_change.iter().for_each(|listener| listener(change));
            }
        });
        if let Some(shared) = self.shared {
            return shared.join(listener, self.is_wired);
        }
        let mut cache =
            Cache::new(&K::kind(&self.dyntype), self.indexes.build(), self.keep_rules.clone());
        let mut decoder = self.decoder;
        decoder.digests = Some(Default::default());
        if let Some(keep_rules) = self.keep_rules {
            decoder = decoder.only(keep_rules.whole);
        }
        let mut feeds: Vec<Box<dyn FeedTask>> = Vec::new();
        let mut relisters = Vec::new();
        for scope in self.source.feed_scopes() {
            let listener = Arc::clone(&listener);
            let announce = move |event| listener(&event);
            let writer = CacheWriter::new(&cache, scope);
            let feed =
                Reflector::new(&self.source, &self.dyntype, decoder.clone(), writer, announce);
            relisters.push(feed.relister.clone());
            feeds.push(Box::new(feed));
        }
        cache.index.feeds.mark_complete();
        cache.relisters = relisters;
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

/// An index, a graph or a directory, to which this dereferences, and the tasks that feed it.
///
/// Clones are cheap. The tasks stop when the last is dropped, and a clone of the index alone then
/// reports its feeds as ended, unless they are shared.
#[derive(Clone, Debug)]
#[must_use = "the watches stop when this is dropped"]
pub struct Running<T> {
    fed: T,
    _tasks: Arc<JoinSet<()>>,
}

impl<T> Running<T> {
    pub(crate) fn spawn(fed: T, feeds: Vec<BoxFuture<'static, ()>>) -> Self {
        Self { fed, _tasks: Arc::new(JoinSet::from_iter(feeds)) }
    }
}

impl<T> Deref for Running<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.fed
    }
}
