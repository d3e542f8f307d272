//! One kube watcher for each namespace, each feeding a writer from a task of its own.

use std::{collections::BTreeSet, pin::pin, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc::UnboundedReceiver, future::BoxFuture, stream::BoxStream};
use kube_client::{Api, Client, client::Body};
use kube_core::Resource;
use kube_runtime::{
    WatchStreamExt,
    watcher::{self, Event, watcher},
};
use serde::Deserialize;
use serde_json::Value;

use super::Watchable;
use crate::{
    data::{meta::MetaExt, scope::Scope, selector::Selector},
    runtime::{
        decode::Decoded,
        feed::{Sink, feed},
    },
    sync::feeds::{Feed, FeedStatus, Recovery},
};

/// A server accepts a watch at once. kube's client may be resending it behind our back, for minutes.
const WATCH_ACCEPTED_WITHIN: Duration = Duration::from_secs(10);

/// Where objects come from, whatever their kind.
#[derive(Clone)]
pub(crate) struct Source {
    pub client: Client,
    /// Empty for all.
    pub namespaces: BTreeSet<String>,
    pub config: watcher::Config,
}

impl Source {
    pub fn new(client: Client) -> Self {
        Self { client, namespaces: BTreeSet::new(), config: watcher::Config::default() }
    }

    pub fn keep_to(&mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) {
        self.namespaces.extend(namespaces.into_iter().map(Into::into));
    }

    pub fn scopes(&self) -> Vec<Scope<'_>> {
        if self.namespaces.is_empty() {
            return vec![Scope::All];
        }
        self.namespaces.iter().map(|namespace| Scope::Namespace(namespace)).collect()
    }

    /// The namespaces to list for all that is watched within `scope`. `None` stands for all.
    pub fn namespaces_within<'a>(&'a self, scope: Scope<'a>) -> Vec<Option<&'a str>> {
        match scope {
            Scope::All => self.scopes().into_iter().map(Scope::namespace).collect(),
            Scope::Namespace(namespace) => vec![Some(namespace)],
        }
    }

    /// As far as can be told: only the server can apply a field selector.
    pub fn would_see(&self, object: &impl Resource) -> bool {
        let labels = self.config.label_selector.as_deref().unwrap_or_default();
        let namespace = object.meta().namespace().unwrap_or_default();
        (self.namespaces.is_empty() || self.namespaces.contains(namespace))
            && labels.parse::<Selector>().is_ok_and(|selector| selector.matches(object))
    }

    /// A task that feeds `writer` for ever. Errors are logged on the way and show in its health.
    pub fn task<K, W>(
        &self,
        dyntype: &K::DynamicType,
        writer: W,
        mut on_change: impl FnMut(W::Change) + Send + 'static,
    ) -> FeedTask
    where
        K: Watchable,
        W: Sink<Decoded<K>, Change: Send, Staged: Send> + Send + 'static,
    {
        let (source, dyntype) = (self.clone(), dyntype.clone());
        let path = K::url_path(&dyntype, writer.feed().scope().namespace());
        let start = move |script: Option<Script>| {
            let events = match script {
                None => source.events::<K>(&dyntype, writer.feed()),
                Some(script) => script.map(decode).boxed(),
            };
            let changes = feed(writer, K::kind(&dyntype).into_owned(), Recovery::Reported, events);
            let mut changes = changes.boxed();
            Box::pin(async move {
                while let Some(change) = changes.next().await {
                    change.into_iter().for_each(&mut on_change);
                    // A list's changes are all ready at once, and would keep other tasks waiting.
                    tokio::task::coop::consume_budget().await;
                }
            }) as BoxFuture<'static, ()>
        };
        FeedTask { path, labels: self.config.label_selector.clone(), start: Box::new(start) }
    }

    fn events<K: Watchable>(&self, dyntype: &K::DynamicType, feed: &Feed) -> Events<K> {
        let what = format!("{} in {}", K::kind(dyntype), feed.scope());
        let client = reporting(self.client.clone(), Arc::clone(feed.status()), what);
        let api = match feed.scope() {
            Scope::All => Api::<Decoded<K>>::all_with(client, dyntype),
            Scope::Namespace(namespace) => Api::namespaced_with(client, namespace, dyntype),
        };
        watcher(api, self.config.clone()).default_backoff().boxed()
    }
}

type Events<K> = BoxStream<'static, watcher::Result<Event<Decoded<K>>>>;

/// Events that take the place of a watcher's, in a fake cluster.
type Script = UnboundedReceiver<Event<Value>>;

/// A feed that has its writer and has not started.
pub(crate) struct FeedTask {
    /// The URL path and the label selector that it watches.
    pub path: String,
    pub labels: Option<String>,
    start: Box<dyn FnOnce(Option<Script>) -> BoxFuture<'static, ()> + Send>,
}

impl FeedTask {
    pub fn watch(self) -> BoxFuture<'static, ()> {
        (self.start)(None)
    }

    pub fn follow(self, script: Script) -> BoxFuture<'static, ()> {
        (self.start)(Some(script))
    }
}

fn decode<K: Watchable>(event: Event<Value>) -> watcher::Result<Event<Decoded<K>>> {
    let failed = |error| watcher::Error::WatchFailed(kube_client::Error::SerdeError(error));
    let decode = |object| Decoded::deserialize(object).map_err(failed);
    Ok(match event {
        Event::Apply(object) => Event::Apply(decode(object)?),
        Event::Delete(object) => Event::Delete(decode(object)?),
        Event::InitApply(object) => Event::InitApply(decode(object)?),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}

/// kube's watcher reconnects without an event, so only its requests show that it is back.
fn reporting(client: Client, status: Arc<FeedStatus>, what: String) -> Client {
    let namespace = client.default_namespace().to_owned();
    let service = tower::service_fn(move |request: http::Request<Body>| {
        let (client, status, what) = (client.clone(), Arc::clone(&status), what.clone());
        let mut parameters = request.uri().query().unwrap_or_default().split('&');
        let is_watch = parameters.any(|parameter| parameter == "watch=true");
        async move {
            let mut reply = pin!(client.send(request));
            if !is_watch {
                return reply.await;
            }
            let reply = match tokio::time::timeout(WATCH_ACCEPTED_WITHIN, &mut reply).await {
                Ok(reply) => reply?,
                Err(_) => {
                    let reason = format!("not accepted within {WATCH_ACCEPTED_WITHIN:?}");
                    tracing::warn!("watching {what}: {reason}");
                    status.failed(reason, Recovery::Reported);
                    reply.await?
                }
            };
            if reply.status().is_success() {
                status.watching();
            }
            kube_client::Result::<_>::Ok(reply)
        }
    });
    Client::new(service, namespace)
}
