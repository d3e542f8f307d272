//! The loop that keeps one writer up to date.

use std::{
    any::Any,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
    future::{self, BoxFuture, Either, select},
};
use kube_client::Client;
use kube_runtime::watcher;
use serde_json::Value;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, timeout},
};

use super::{
    backlog::Backlog, ready_timeout::ReadyTimeout, sink::Sink, source::Source,
    undecodable::Recorder,
};
use crate::{
    health::status::OutageEnd,
    runtime::protocol::{
        Command, Fault, Input, Protocol, Update,
        connection::Connection,
        decode::{Decoded, Decoder, Watchable},
        discovery::is_removed,
    },
};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// A [`Follower`] of any kind, which has its writer and has not started.
pub(crate) trait FeedTask: Send {
    /// Follows the server for ever. Errors are logged on the way, and show in the feed's health.
    fn run(self: Box<Self>) -> BoxFuture<'static, ()> {
        self.run_beside(Box::pin(future::pending()))
    }

    /// The same together with `other`. A panic in either aborts the
    /// feed, and is then passed on.
    fn run_beside(self: Box<Self>, other: BoxFuture<'static, ()>) -> BoxFuture<'static, ()>;

    /// The URL path that it would watch, and how.
    fn target(&self) -> (&str, &watcher::Config);

    /// Takes an update from a fake cluster, in place of running.
    fn take(&mut self, update: Update<&Value>, version: Option<String>);

    /// The same for a refusal.
    fn take_fault(&mut self, fault: &Fault);
}

/// The tasks of `feeds`, and one for `upkeep`, which calls the same listeners. It outlasts any feed, and
/// a panic in it aborts the first, so that health gives the cause.
pub(crate) fn with_upkeep(
    feeds: Vec<Box<dyn FeedTask>>,
    upkeep: BoxFuture<'static, ()>,
) -> Vec<BoxFuture<'static, ()>> {
    let (report, reported) = oneshot::channel();
    let upkeep = async {
        if let Err(payload) = AssertUnwindSafe(upkeep).catch_unwind().await {
            // If the feed is gone, it has been aborted already.
            _ = report.send(payload);
        }
    };
    let repeat_panic = reported.map(|payload| payload.map_or((), |it| panic::resume_unwind(it)));
    let mut feeds = feeds.into_iter();
    let first = feeds.next().map(|feed| feed.run_beside(repeat_panic.boxed()));
    first.into_iter().chain(feeds.map(FeedTask::run)).chain([upkeep.boxed()]).collect()
}

/// Asks one feed for a new list.
#[derive(Clone)]
pub(crate) struct Relister {
    pub namespace: Option<String>,
    requests: mpsc::UnboundedSender<oneshot::Sender<()>>,
}

impl Relister {
    /// Ends once a list that began after this call has been announced. A feed that has ended, or that
    /// a fake cluster keeps up to date, has nothing to wait for.
    pub fn relist(&self) -> impl Future<Output = ()> + use<> {
        let (done, is_done) = oneshot::channel();
        drop(self.requests.unbounded_send(done));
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
    ready_timeout: ReadyTimeout,
    pub backlog: Option<Arc<Backlog>>,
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
        let (requests, relist_requests) = mpsc::unbounded();
        let relister = Relister { namespace: scope.namespace().map(str::to_owned), requests };
        let unwatchable = source.check(scope).err();
        let follower = Self {
            source,
            ready_timeout: ReadyTimeout::default(),
            path: K::url_path(dyntype, scope.namespace()),
            subject: format!("{} in {scope}", K::kind(dyntype)),
            decoder,
            sink: Recorder::new(sink, &K::kind(dyntype)),
            staged: Default::default(),
            announce: Box::new(announce),
            backlog: None,
            relister,
            relist_requests,
        };
        if let Some(reason) = unwatchable {
            follower.abort(reason);
        }
        follower
    }

    fn abort(&self, reason: String) {
        tracing::error!("not watching {}: {reason}", self.subject);
        self.sink.feed().abort(reason);
    }

    async fn follow(&mut self) {
        let mut start = Instant::now();
        let mut protocol = Protocol::new(self.source.config.clone(), fastrand::Rng::new());
        let mut connection = Connection::new(self.source.client.clone(), self.path.clone());
        protocol.step(Input::Deadline, start.elapsed());
        let mut awaiting_list = Vec::new();
        loop {
            let busy = Instant::now();
            while let Some(command) = protocol.next_command() {
                let is_absence = matches!(&command, Command::Failing(fault) if self.is_absence(fault))
                    && protocol.is_listing()
                    && is_missing(&self.source.client, &self.path).await;
                let is_commit = is_absence || matches!(command, Command::Update(Update::Commit, _));
                let changes = if is_absence {
                    self.commit_absence()
                } else {
                    self.obey(command, &mut connection)
                };
                for change in changes {
                    (self.announce)(change);
                    // A list's changes are all ready at once, and would keep other tasks waiting.
                    consume_budget().await;
                }
                if is_commit {
                    // Dropping a sender is what ends its wait.
                    awaiting_list.clear();
                }
            }
            if let Some(backlog) = &self.backlog {
                backlog.wait_for_room().await;
            }
            // The protocol's clock stands still meanwhile, since the listeners' time is not the server's.
            start += busy.elapsed();
            if protocol.is_backing_off() && !self.sink.feed().has_listed() {
                self.ready_timeout.note_failure();
            }
            if self.ready_timeout.has_ended() {
                self.ready_timeout.suspend();
                self.sink.feed().mark_overdue();
            }

            let due = start + protocol.deadline();
            let wake = self.ready_timeout.end().map_or(due, |end| end.min(due));
            let input = pin!(connection.next(&self.decoder, wake));
            match select(input, self.relist_requests.select_next_some()).await {
                Either::Left((Input::Deadline, _)) if wake < due => {}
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
            Update::BeginList => self.decoder.begin_list(),
            Update::Commit => self.decoder.end_list(),
            Update::Stage(_) => self.ready_timeout.suspend(),
            _ => {}
        }
        self.sink.update(&mut self.staged, update, version).unwrap_or_else(|error| {
            tracing::warn!("watching {}: {error}", self.subject);
            Vec::new()
        })
    }

    fn is_absence(&self, fault: &Fault) -> bool {
        self.source.is_optional && fault.is_not_found()
    }

    /// An empty list stands for the kind until there is a real one.
    fn commit_absence(&mut self) -> Vec<S::Change> {
        let status = self.sink.feed().status();
        if status.is_absent() {
            status.still_absent();
            return Vec::new();
        }
        tracing::info!("watching {}: the server does not have this kind", self.subject);
        status.committing_absence();
        self.update(Update::Commit, None)
    }

    fn report(&mut self, fault: &Fault) {
        tracing::warn!("watching {}: {fault}", self.subject);
        self.sink.feed().status().failed(
            fault.to_string(),
            fault.is_passing(),
            OutageEnd::Reported,
        );
        self.sink.feed().excuse();
    }
}

impl<K, S> FeedTask for Follower<K, S>
where
    K: Watchable,
    S: Sink<Decoded<K>, Change: Send, Staged: Send> + Send + 'static,
{
    fn run_beside(mut self: Box<Self>, other: BoxFuture<'static, ()>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if self.sink.feed().is_aborted() {
                self.relist_requests.close();
                while self.relist_requests.next().await.is_some() {}
                // Its listeners hold what kube's `applier` reads, and that fails once they are dropped.
                return future::pending().await;
            }
            let work = AssertUnwindSafe(future::join(self.follow(), other));
            if let Err(payload) = work.catch_unwind().await {
                self.abort(format!("a closure panicked: {}", message_of(&*payload)));
                panic::resume_unwind(payload);
            }
        })
    }

    fn target(&self) -> (&str, &watcher::Config) {
        (&self.path, &self.source.config)
    }

    fn take(&mut self, update: Update<&Value>, version: Option<String>) {
        self.relist_requests.close();
        if self.sink.feed().is_aborted() {
            return;
        }
        match update.try_map(|object| self.decoder.value(object)) {
            Ok(update) => {
                for change in self.update(update, version) {
                    (self.announce)(change);
                }
            }
            Err(error) => self.report(&Fault::malformed(error)),
        }
    }

    fn take_fault(&mut self, fault: &Fault) {
        self.take(Update::BeginList, None);
        if !self.is_absence(fault) {
            return self.report(fault);
        }
        for change in self.commit_absence() {
            (self.announce)(change);
        }
    }
}

/// A 404 can also mean another version or scope, or a server that is starting.
async fn is_missing(client: &Client, collection: &str) -> bool {
    let answer = timeout(DISCOVERY_TIMEOUT, is_removed(client, collection)).await;
    let failure = match answer {
        Ok(Ok(is_missing)) => return is_missing,
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!("cannot tell whether the server has {collection}: {failure}");
    false
}

pub(crate) fn message_of(panic: &(dyn Any + Send)) -> &str {
    let formatted = panic.downcast_ref::<String>().map(String::as_str);
    formatted.or(panic.downcast_ref::<&str>().copied()).unwrap_or("it gave no message")
}
