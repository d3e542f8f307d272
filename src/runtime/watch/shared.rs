//! One set of feeds for several subscribers.

use std::{mem, panic, sync::Arc};

use futures::{
    FutureExt,
    future::{BoxFuture, WeakShared},
};
use kube_core::Resource;
use parking_lot::Mutex;
use tokio::task::JoinSet;

use super::{
    cache::{Cache, CacheEvent},
    follower::FeedTask,
};
use crate::{index::Change, object::Scope};

/// What keeps a cache up to date, and has not started.
pub(crate) trait Feeds: Send {
    fn into_tasks(self: Box<Self>) -> Vec<BoxFuture<'static, ()>>;

    /// For a fake cluster to feed, in place of tasks.
    fn into_followers(self: Box<Self>) -> Vec<Box<dyn FeedTask>>;
}

impl Feeds for Vec<Box<dyn FeedTask>> {
    fn into_tasks(self: Box<Self>) -> Vec<BoxFuture<'static, ()>> {
        self.into_iter().map(FeedTask::run).collect()
    }

    fn into_followers(self: Box<Self>) -> Vec<Box<dyn FeedTask>> {
        *self
    }
}

pub(super) type Listener<K> = Arc<dyn Fn(&CacheEvent<K>) + Send + Sync>;

/// Those who hear of a shared cache's events. No lock is held while one is called.
pub(super) struct Subscribers<K>(Mutex<Vec<Arc<Subscriber<K>>>>);

struct Subscriber<K> {
    listener: Listener<K>,
    /// While it is told of the contents, the events that it is to hear of afterwards.
    backlog: Mutex<Option<Vec<CacheEvent<K>>>>,
}

impl<K> Subscribers<K> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn announce(&self, event: &CacheEvent<K>) {
        let subscribers = self.0.lock().clone();
        for subscriber in subscribers {
            if let Some(backlog) = &mut *subscriber.backlog.lock() {
                backlog.push(event.clone());
                continue;
            }
            (subscriber.listener)(event);
        }
    }
}

impl<K> Subscriber<K> {
    fn work_off_backlog(&self) {
        loop {
            let mut backlog = self.backlog.lock();
            let Some(events) = backlog.take().filter(|events| !events.is_empty()) else { return };
            *backlog = Some(Vec::new());
            drop(backlog);
            events.iter().for_each(|event| (self.listener)(event));
        }
    }
}

pub(super) struct SharedFeeds<K> {
    pub cache: Cache<K>,
    pub subscribers: Arc<Subscribers<K>>,
    /// The first subscriber to start takes them.
    pub followers: Mutex<Vec<Box<dyn FeedTask>>>,
    /// The feeds last for as long as any subscriber holds this.
    pub running: Mutex<Option<WeakShared<BoxFuture<'static, ()>>>>,
}

pub(super) struct Subscription<K> {
    pub shared: Arc<SharedFeeds<K>>,
    pub listener: Listener<K>,
}

impl<K: Resource> Subscription<K> {
    /// Tells the listener of what has been listed so far, as its own first list would have.
    fn join(&self) {
        let backlog = Mutex::new(Some(Vec::new()));
        let subscriber = Arc::new(Subscriber { listener: Arc::clone(&self.listener), backlog });
        self.shared.subscribers.0.lock().push(Arc::clone(&subscriber));

        let index = &self.shared.cache.index;
        for feed in index.health().feeds {
            let scope = Scope::of(feed.namespace.as_deref());
            if index.is_ready_in(scope) {
                for object in index.list(scope) {
                    (self.listener)(&CacheEvent::Object(Change::Added(object)));
                }
                (self.listener)(&CacheEvent::Ready(feed.namespace));
            }
        }
        subscriber.work_off_backlog();
    }
}

impl<K: Resource + Send + Sync + 'static> Feeds for Subscription<K> {
    fn into_tasks(self: Box<Self>) -> Vec<BoxFuture<'static, ()>> {
        // First, so that a listener that panics here is not called again.
        let leaving = Leaving(*self);
        let Leaving(subscription) = &leaving;
        subscription.join();
        let mut running = subscription.shared.running.lock();
        let feeds = running.as_ref().and_then(WeakShared::upgrade).unwrap_or_else(|| {
            run(mem::take(&mut *subscription.shared.followers.lock())).boxed().shared()
        });
        *running = feeds.downgrade();
        drop(running);
        vec![feeds.map(move |()| drop(leaving)).boxed()]
    }

    fn into_followers(self: Box<Self>) -> Vec<Box<dyn FeedTask>> {
        self.join();
        mem::take(&mut *self.shared.followers.lock())
    }
}

/// A panic in one feed reaches every subscriber.
async fn run(followers: Vec<Box<dyn FeedTask>>) {
    let mut tasks: JoinSet<()> = followers.into_iter().map(FeedTask::run).collect();
    while let Some(ended) = tasks.join_next().await {
        if let Some(payload) = ended.err().and_then(|error| error.try_into_panic().ok()) {
            panic::resume_unwind(payload);
        }
    }
}

struct Leaving<K>(Subscription<K>);

impl<K> Drop for Leaving<K> {
    fn drop(&mut self) {
        let Subscription { shared, listener } = &self.0;
        shared.subscribers.0.lock().retain(|other| !Arc::ptr_eq(&other.listener, listener));
    }
}
