//! The loop that keeps one writer up to date.

use std::pin::pin;

use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
    future::{BoxFuture, Either, select},
};
use kube_runtime::watcher;
use serde_json::Value;
use tokio::{task::coop::consume_budget, time::Instant};

use super::{sink::Sink, source::Source, undecodable::Recorder};
use crate::{
    health::status::OutageEnd,
    runtime::protocol::{
        Command, Fault, Input, Protocol, Update,
        connection::Connection,
        decode::{Decoded, Decoder, Watchable},
    },
};

/// A [`Follower`] of any kind, which has its writer and has not started.
pub(crate) trait FeedTask: Send {
    /// Follows the server for ever. Errors are logged on the way, and show in the feed's health.
    fn run(self: Box<Self>) -> BoxFuture<'static, ()>;

    /// The URL path that it would watch, and how.
    fn target(&self) -> (&str, &watcher::Config);

    /// Takes an update from a fake cluster, in place of running.
    fn take(&mut self, update: Update<&Value>, version: Option<String>);
}

/// Asks one feed for a new list.
#[derive(Clone)]
pub(crate) struct Relister(mpsc::UnboundedSender<oneshot::Sender<()>>);

impl Relister {
    /// Ends once a list that began after this call has been announced. A feed that has ended, or that
    /// a fake cluster keeps up to date, has nothing to wait for.
    pub fn relist(&self) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        drop(self.0.unbounded_send(done));
        is_done.map(drop)
    }
}

pub(crate) struct Follower<K: Watchable, S: Sink<Decoded<K>>> {
    source: Source,
    path: String,
    /// The kind and the scope, for the log.
    subject: String,
    decoder: Decoder<K>,
    sink: Recorder<S>,
    staged: <Recorder<S> as Sink<Decoded<K>>>::Staged,
    announce: Box<dyn FnMut(S::Change) + Send>,
    pub relister: Relister,
    relist_requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
}

impl<K: Watchable, S: Sink<Decoded<K>>> Follower<K, S> {
    /// `announce` hears of each change once it is readable.
    pub fn new(
        source: Source,
        dyntype: &K::DynamicType,
        decoder: Decoder<K>,
        sink: S,
        announce: impl FnMut(S::Change) + Send + 'static,
    ) -> Self {
        let scope = sink.feed().scope();
        let (relister, relist_requests) = mpsc::unbounded();
        Self {
            source,
            path: K::url_path(dyntype, scope.namespace()),
            subject: format!("{} in {scope}", K::kind(dyntype)),
            decoder,
            sink: Recorder::new(sink, &K::kind(dyntype)),
            staged: Default::default(),
            announce: Box::new(announce),
            relister: Relister(relister),
            relist_requests,
        }
    }

    async fn follow(mut self) {
        let start = Instant::now();
        let mut protocol = Protocol::new(self.source.config.clone(), fastrand::Rng::new());
        let mut connection = Connection::new(self.source.client.clone(), self.path.clone());
        protocol.step(Input::Deadline, start.elapsed());
        let mut awaiting_list = Vec::new();
        loop {
            while let Some(command) = protocol.next_command() {
                let is_commit = matches!(command, Command::Update(Update::Commit, _));
                for change in self.obey(command, &mut connection) {
                    (self.announce)(change);
                    // A list's changes are all ready at once, and would keep other tasks waiting.
                    consume_budget().await;
                }
                if is_commit {
                    // Dropping a sender is what ends its wait.
                    awaiting_list.clear();
                }
            }
            let input = pin!(connection.next(&self.decoder, start + protocol.deadline()));
            match select(input, self.relist_requests.select_next_some()).await {
                Either::Left((input, _)) => protocol.step(input, start.elapsed()),
                Either::Right((waiting, _)) => {
                    awaiting_list.push(waiting);
                    protocol.relist(start.elapsed());
                }
            }
            consume_budget().await;
        }
    }

    fn obey(
        &mut self,
        command: Command<Decoded<K>>,
        connection: &mut Connection,
    ) -> Vec<S::Change> {
        match command {
            Command::Update(update, version) => return self.update(update, version),
            Command::Open(request) => connection.open(&request, &self.decoder),
            Command::SendAhead(request) => connection.send_ahead(request, &self.decoder),
            Command::Close => connection.close(),
            Command::Recovered => self.sink.feed().status().watching(),
            Command::Failing(fault) => self.report(&fault),
            Command::Interrupted(fault) => tracing::info!("watching {}: {fault}", self.subject),
        }
        Vec::new()
    }

    fn update(&mut self, update: Update<Decoded<K>>, version: Option<String>) -> Vec<S::Change> {
        match update {
            Update::BeginList if self.sink.feed().has_listed() => self.decoder.begin_relist(),
            Update::Commit => self.decoder.end_relist(),
            _ => {}
        }
        self.sink.update(&mut self.staged, update, version).unwrap_or_else(|error| {
            tracing::warn!("watching {}: {error}", self.subject);
            Vec::new()
        })
    }

    fn report(&mut self, fault: &Fault) {
        tracing::warn!("watching {}: {fault}", self.subject);
        self.sink.feed().status().failed(fault.to_string(), OutageEnd::Reported);
        if fault.denies_the_kind() {
            self.sink.feed().mark_refused();
        }
    }
}

impl<K, S> FeedTask for Follower<K, S>
where
    K: Watchable,
    S: Sink<Decoded<K>, Change: Send, Staged: Send> + Send + 'static,
{
    fn run(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.follow())
    }

    fn target(&self) -> (&str, &watcher::Config) {
        (&self.path, &self.source.config)
    }

    fn take(&mut self, update: Update<&Value>, version: Option<String>) {
        self.relist_requests.close();
        match update.try_map(|object| self.decoder.value(object)) {
            Ok(update) => {
                for change in self.update(update, version) {
                    (self.announce)(change);
                }
            }
            Err(error) => self.report(&Fault::malformed(error)),
        }
    }
}
