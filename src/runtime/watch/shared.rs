//! [`SharedWatch`]: one list and watch for several users, each with a subscription to its changes.

use std::{
    fmt::{self, Debug},
    panic::{self, AssertUnwindSafe},
    sync::Arc,
};

use futures::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use kube_runtime::watcher;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::{JoinSet, coop::consume_budget, yield_now};

use super::{
    Watch,
    cache::{Cache, CacheEvent, Stub},
    source::Source,
    task::{FeedTask, PANICKED, message_of},
};
use crate::{
    health::{
        FeedState,
        feeds::{Feed, Feeds},
        registry::{FeedKey, ListState},
    },
    index::{Event, Subset},
    object::Scope,
    runtime::protocol::{Decoder, Fault, Update, Watchable},
};

type IdleReflector = Mutex<Option<Box<dyn FeedTask>>>;
pub(super) type Listener<K> = Arc<dyn Fn(&CacheEvent<K>) + Send + Sync>;

/// One list and watch for several users, from [`Watch::shared`]. Clones are cheap.
///
/// ```
/// # use k8s_openapi::api::core::v1::{ConfigMap, Service};
/// # use podindex::{Selector, claim::Rules, runtime::{Watch, Wiring}};
/// # fn wire(wiring: &mut Wiring<ConfigMap>, client: kube::Client) {
/// let services = Watch::<Service>::new(client).shared();
/// let [writable, readable] = ["role=rw", "role=ro"].map(|selector| {
///     wiring.claims(services.watch(), |map| Ok(Rules::new(map, &(), selector.parse::<Selector>()?)?))
/// });
/// # }
/// ```
///
/// The watch starts with the first of its users, and runs until this value and all users have been
/// dropped. Each user's listeners run on that user's own tasks, so one that falls behind or panics
/// stops no other.
#[derive(Clone)]
pub struct SharedWatch<K: Watchable> {
    dyntype: K::DynamicType,
    decoder: Decoder<K>,
    feeds: Arc<SharedFeeds<K>>,
}

/// The cache and the tasks that all users of a shared watch keep alive.
pub(super) struct SharedFeeds<K> {
    cache: Cache<K>,
    /// For each watched namespace: the URL path, and the reflector until a user has started it.
    reflectors: Vec<(String, IdleReflector)>,
    source: Source,
    running: Mutex<JoinSet<()>>,
}

impl<K: Watchable> Watch<K> {
    /// Lets several roles, references and wirings share one list and watch, and one cache.
    pub fn shared(self) -> SharedWatch<K> {
        let (source, dyntype) = (self.source.clone(), self.dyntype.clone());
        let decoder = self.decoder.clone();
        let (cache, reflectors) = self.unshared().open(|_| {});
        let idle = |reflector: Box<dyn FeedTask>| {
            (reflector.path_and_config().0.to_owned(), Mutex::new(Some(reflector)))
        };
        let reflectors = reflectors.into_iter().map(idle).collect();
        let feeds = Arc::new(SharedFeeds { cache, reflectors, source, running: Mutex::default() });
        SharedWatch { dyntype, decoder, feeds }
    }
}

impl<K: Watchable> SharedWatch<K> {
    /// A watch of the shared objects, to spawn or to give to a wiring. It may have its own
    /// listeners. Any other setting, or use in [`loans`](crate::runtime::Wiring::loans), makes it a
    /// separate watch, without the shared one's listeners and indexes. The first call of
    /// [`namespaces`](Watch::namespaces) on it replaces the shared namespaces.
    pub fn watch(&self) -> Watch<K> {
        let mut watch = Watch::from_source(self.feeds.source.clone(), self.dyntype.clone());
        watch.decoder = self.decoder.clone();
        watch.shared = Some(Arc::clone(&self.feeds));
        watch.inherits_namespaces = true;
        watch.is_read_by_caller = true;
        watch
    }
}

impl<K: Watchable> Debug for SharedWatch<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedWatch").field(&self.watch()).finish()
    }
}

impl<K: Watchable> SharedFeeds<K> {
    /// Adds a user. Returns its view of the cache, and the tasks that call its `listener`. Changes
    /// are not merged for a wiring, whose reconciler may have read an object that came and went.
    pub fn join(
        self: Arc<Self>,
        listener: Listener<K>,
        is_wiring: bool,
    ) -> (Cache<K>, Vec<Box<dyn FeedTask>>) {
        let listeners = Arc::<Feeds>::default();
        let mut users: Vec<Box<dyn FeedTask>> = Vec::new();
        for (position, relister) in self.cache.relisters.iter().enumerate() {
            let scope = Scope::of(relister.namespace.as_deref());
            let (cache, subset) = (self.cache.clone(), Subset::all(scope));
            // Subscribe only when polled, or a user that never starts would keep every version.
            let events = async move {
                let objects = cache.index.subscribe_with(subset.clone(), is_wiring);
                let stubs = cache.stubs.subscribe_with(subset, is_wiring);
                stream::select(objects.map(Received::Object), stubs.map(Received::Stub))
            };
            users.push(Box::new(User {
                shared: Arc::clone(&self),
                position,
                is_wiring,
                events: events.flatten_stream().boxed(),
                listener: Arc::clone(&listener),
                progress: listeners.open(FeedKey::new(scope)).expect("the namespaces are distinct"),
                reflector: None,
            }));
        }
        let mut cache = self.cache.clone();
        cache.index.listeners = Some(listeners);
        (cache, users)
    }
}

enum Received<K> {
    Object(Event<K>),
    Stub(Event<Stub<K>>),
}

/// One user's subscription to one namespace of the shared watch.
struct User<K> {
    shared: Arc<SharedFeeds<K>>,
    position: usize,
    is_wiring: bool,
    events: BoxStream<'static, Received<K>>,
    listener: Listener<K>,
    /// Records whether the listener has received the first list, or has panicked.
    progress: Feed,
    /// On a fake cluster, the first user holds the shared reflector and passes updates on to it.
    reflector: Option<Box<dyn FeedTask>>,
}

impl<K: Watchable> User<K> {
    fn handle(&mut self, event: Received<K>) {
        match event {
            Received::Object(Event::Changed(change)) => {
                (self.listener)(&CacheEvent::Object(change))
            }
            Received::Object(Event::Ready) => {
                let namespace = self.progress.scope().namespace().map(str::to_owned);
                (self.listener)(&CacheEvent::Ready(namespace));
                self.progress.mark_listed(ListState::Listed, None);
            }
            Received::Stub(Event::Changed(change)) => {
                self.shared.cache.stub_event(change).iter().for_each(&*self.listener);
            }
            // If the settings are valid, a panic aborted the feed. Each user passes that panic on.
            Received::Object(Event::Stopped(FeedState::Aborted { reason }))
                if self.shared.source.check(self.progress.scope()).is_ok() =>
            {
                panic::resume_unwind(Box::new(reason))
            }
            Received::Object(Event::Stopped(_)) | Received::Stub(_) => {}
        }
    }

    fn idle_reflector(&self) -> Option<Box<dyn FeedTask>> {
        self.shared.reflectors[self.position].1.lock().take()
    }

    /// On a fake cluster: applies `update` to the shared cache, and calls the listener at once.
    fn pass_on(&mut self, update: impl FnOnce(&mut dyn FeedTask)) {
        self.reflector = self.reflector.take().or_else(|| self.idle_reflector());
        if let Some(reflector) = &mut self.reflector {
            update(&mut **reflector);
        }
        while let Some(event) = self.events.next().now_or_never().flatten() {
            self.handle(event);
        }
    }
}

impl<K: Watchable> FeedTask for User<K> {
    fn run(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        if let Some(reflector) = self.idle_reflector() {
            self.shared.running.lock().spawn(reflector.run());
        }
        Box::pin(async move {
            let handle_all = async {
                // Subscribe only to a ready feed, so that no change overtakes `Ready`. An owner
                // that was woken earlier would not be woken again.
                let feeds = &self.shared.cache.index.feeds;
                while let Err(error) = feeds.wait_until_ready(self.progress.scope()).await
                    && let FeedState::Failing { .. } = error.state()
                {}
                while let Some(event) = self.events.next().await {
                    self.handle(event);
                    // A wiring's changes are not merged, so it yields less often to keep pace.
                    if self.is_wiring { consume_budget().await } else { yield_now().await }
                }
            };
            if let Err(payload) = AssertUnwindSafe(handle_all).catch_unwind().await {
                let message = message_of(&*payload).trim_start_matches(PANICKED);
                tracing::error!("no longer listening to {}: {message}", self.shared.cache.kind);
                self.progress.abort(format!("{PANICKED}{message}"));
                panic::resume_unwind(payload);
            }
        })
    }

    fn path_and_config(&self) -> (&str, &watcher::Config) {
        (&self.shared.reflectors[self.position].0, &self.shared.source.config)
    }

    fn apply_from_fake(&mut self, update: Update<&Value>, version: Option<String>) {
        self.pass_on(|reflector| reflector.apply_from_fake(update, version));
    }

    fn fail_from_fake(&mut self, fault: &Fault) {
        self.pass_on(|reflector| reflector.fail_from_fake(fault));
    }
}
