//! The task that lists and watches one kind in one namespace, called a feed. It drives the
//! `Protocol` state machine, writes the updates to a `Sink`, and reports the feed's health.

use std::{
    mem,
    panic::{self, AssertUnwindSafe},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use ahash::AHashSet;
use futures::{
    FutureExt, StreamExt,
    channel::{mpsc, oneshot},
    future::{self, BoxFuture, Either, select},
};
use kube_client::Client;
use kube_core::ObjectMeta;
use kube_runtime::watcher;
use serde_json::Value;
use tokio::{
    task::coop::consume_budget,
    time::{Instant, timeout},
};

use super::{
    backlog::Backlog,
    source::Source,
    task::{FeedTask, PANICKED, Relister, message_of},
};
use crate::{
    health::{feeds::Feed, registry::ListState},
    index::WriteError,
    object::{MetaExt, ObjectName},
    runtime::protocol::{
        Command, Connection, Decoded, Decoder, Fault, Input, Protocol, Update, Watchable,
        is_removed,
    },
};

type Written<C> = Result<Vec<C>, WriteError>;

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);

/// The list and watch of kind `K` in one namespace, or in all.
pub(crate) struct Reflector<K: Watchable, S: Sink<Decoded<K>>> {
    client: Client,
    config: watcher::Config,
    /// Whether the server may lack the kind.
    is_optional: bool,
    /// Whether the other feeds can be ready without this one, once it has failed.
    pub is_dispensable: bool,
    path: String,
    kind: String,
    /// The kind and the scope, for the log.
    subject: String,
    decoder: Decoder<K>,
    sink: S,
    staged: S::Staged,
    /// The names of the objects that do not decode: in the sink, and in the list under way.
    undecodable: AHashSet<ObjectName>,
    staged_undecodable: AHashSet<ObjectName>,
    announce: Box<dyn FnMut(S::Change) + Send>,
    ready_timeout: ReadyTimeout,
    /// The queue of an agent's listeners. The watch pauses while that is too long.
    pub backlog: Option<Arc<Backlog>>,
    pub relister: Relister,
    relist_requests: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
}

impl<K: Watchable, S: Sink<Decoded<K>>> Reflector<K, S> {
    /// `announce` is called with each change once the change is readable.
    pub fn new(
        source: &Source,
        dyntype: &K::DynamicType,
        decoder: Decoder<K>,
        sink: S,
        announce: impl FnMut(S::Change) + Send + 'static,
    ) -> Self {
        let scope = sink.feed().scope();
        let (requests, relist_requests) = mpsc::unbounded();
        let relister = Relister { namespace: scope.namespace().map(str::to_owned), requests };
        let unwatchable = source.check(scope).err();
        let reflector = Self {
            client: source.client.clone(),
            config: source.config.clone(),
            is_optional: source.is_optional,
            is_dispensable: false,
            ready_timeout: ReadyTimeout::default(),
            path: K::url_path(dyntype, scope.namespace()),
            kind: K::kind(dyntype).into_owned(),
            subject: format!("{} in {scope}", K::kind(dyntype)),
            decoder,
            sink,
            staged: Default::default(),
            undecodable: AHashSet::new(),
            staged_undecodable: AHashSet::new(),
            announce: Box::new(announce),
            backlog: None,
            relister,
            relist_requests,
        };
        if let Some(reason) = unwatchable {
            reflector.abort(reason);
        }
        reflector
    }

    fn abort(&self, reason: String) {
        tracing::error!("not watching {}: {reason}", self.subject);
        self.sink.feed().abort(reason);
    }

    /// Carries out the state machine's commands, and waits for its next input, for ever.
    async fn follow(&mut self) {
        let mut start = Instant::now();
        let mut protocol = Protocol::new(self.config.clone(), fastrand::Rng::new());
        let mut connection = Connection::new(self.client.clone(), self.path.clone());
        protocol.step(Input::Deadline, start.elapsed());
        let mut awaiting_list = Vec::<oneshot::Sender<()>>::new();
        loop {
            let busy = Instant::now();
            while let Some(command) = protocol.next_command() {
                // An optional kind is absent if its list gets a 404 and discovery lacks it too.
                let is_absence = matches!(&command, Command::Failing(fault) if self.is_absence(fault))
                    && protocol.is_listing()
                    && is_missing(&self.client, &self.path, &self.kind).await;
                let is_commit = is_absence || matches!(command, Command::Update(Update::Commit, _));
                let changes = if is_absence {
                    self.commit_absence()
                } else {
                    self.execute(command, &mut connection)
                };
                for change in changes {
                    (self.announce)(change);
                    // Yield now and then, or a long list's changes would starve other tasks.
                    consume_budget().await;
                }
                if is_commit {
                    self.sink.feed().set_announcing(false);
                    // Dropping the senders tells the callers of `relist` that the list is done.
                    awaiting_list.clear();
                }
            }
            if let Some(backlog) = &self.backlog {
                backlog.wait_for_room().await;
            }
            // Stop the protocol's clock while listeners run, so that a slow one causes no timeout.
            start += busy.elapsed();
            if protocol.is_backing_off() && !self.sink.feed().has_listed() {
                self.ready_timeout.note_failure();
            }
            if self.ready_timeout.has_ended() {
                self.ready_timeout.suspend();
                self.sink.feed().mark_overdue();
            }

            let due = start + protocol.deadline();
            let wake = self.ready_timeout.end.map_or(due, |end| end.min(due));
            let input = pin!(connection.next(&self.decoder, wake));
            match select(input, self.relist_requests.select_next_some()).await {
                Either::Left((Input::Deadline, _)) if wake < due => {}
                Either::Left((input, _)) => protocol.step(input, start.elapsed()),
                Either::Right((waiting, _)) => {
                    awaiting_list.retain(|earlier| !earlier.is_canceled());
                    awaiting_list.push(waiting);
                    protocol.relist(start.elapsed());
                }
            }
            consume_budget().await;
        }
    }

    fn execute(
        &mut self,
        command: Command<Decoded<K>>,
        connection: &mut Connection,
    ) -> Vec<S::Change> {
        match command {
            Command::Update(update, version) => return self.update(update, version),
            Command::Open(request) => connection.open(&request, &self.decoder),
            Command::SendAhead(request) => connection.send_ahead(request, &self.decoder),
            Command::Close => connection.close(),
            Command::Recovered => self.sink.feed().mark_working(),
            Command::Failing(fault) => self.report(&fault),
            Command::Interrupted(fault) => tracing::info!("watching {}: {fault}", self.subject),
        }
        Vec::new()
    }

    fn update(&mut self, update: Update<Decoded<K>>, version: Option<String>) -> Vec<S::Change> {
        let written = match update {
            Update::BeginList => {
                self.sink.feed().mark_listing();
                if let Some(digests) = &mut self.decoder.digests {
                    digests.begin_list();
                }
                (self.staged, self.staged_undecodable) = Default::default();
                return Vec::new();
            }
            Update::Commit => return self.commit(ListState::Listed, version),
            Update::Stage(object) => self.stage(object).map(|()| Vec::new()),
            Update::Apply(object) => self.apply(object, version),
            Update::Delete(object) => self.delete(&object, version),
            Update::Bookmark => {
                self.set_version(version);
                return Vec::new();
            }
        };
        written.unwrap_or_else(|error| {
            tracing::warn!("watching {}: {error}", self.subject);
            Vec::new()
        })
    }

    fn stage(&mut self, object: Decoded<K>) -> Result<(), WriteError> {
        self.ready_timeout.suspend();
        let undecodable = self.validate(&object)?;
        self.staged_undecodable.extend(undecodable);
        self.sink.stage(&mut self.staged, object)
    }

    fn apply(&mut self, object: Decoded<K>, version: Option<String>) -> Written<S::Change> {
        match self.validate(&object)? {
            Some(name) => _ = self.undecodable.insert(name),
            None => self.forget_undecodable(object.meta()),
        }
        let changes = self.sink.apply(object);
        self.set_version(version);
        changes
    }

    fn delete(&mut self, object: &Decoded<K>, version: Option<String>) -> Written<S::Change> {
        WriteError::check(object.meta(), self.sink.feed().scope())?;
        self.forget_undecodable(object.meta());
        if let Some((digests, uid)) = self.decoder.digests.as_mut().zip(object.meta().uid()) {
            digests.forget(uid);
        }
        let changes = self.sink.delete(object);
        self.set_version(version);
        changes
    }

    /// Publishes the resource version. Call this only after the update has become readable.
    fn set_version(&self, version: Option<String>) {
        self.sink.feed().set_version(version, self.undecodable.len());
    }

    /// Validates `object`. If it does not decode, returns its name and logs it the first time.
    fn validate(&self, object: &Decoded<K>) -> Result<Option<ObjectName>, WriteError> {
        WriteError::check(object.meta(), self.sink.feed().scope())?;
        let Decoded::Undecodable(bad) = object else { return Ok(None) };
        let name = ObjectName::of(&**bad);
        if !self.undecodable.contains(&name) {
            tracing::warn!("watching {}: cannot decode {name}: {}", self.subject, bad.reason);
        }
        Ok(Some(name))
    }

    fn forget_undecodable(&mut self, object: &ObjectMeta) {
        if !self.undecodable.is_empty() {
            self.undecodable.remove(&ObjectName::of_metadata(object));
        }
    }

    fn commit(&mut self, list_state: ListState, version: Option<String>) -> Vec<S::Change> {
        if let Some(digests) = &mut self.decoder.digests {
            digests.end_list();
        }
        self.undecodable = mem::take(&mut self.staged_undecodable);
        let mut changes = self.sink.commit(mem::take(&mut self.staged));
        let feed = self.sink.feed();
        if feed.list_state() != list_state {
            changes.extend(self.sink.on_ready());
        }
        // After a first list, `wait_until_ready` also waits for the listeners to receive it.
        feed.set_announcing(!feed.has_listed());
        self.set_version(version.clone());
        feed.mark_listed(list_state, version);
        changes
    }

    fn is_absence(&self, fault: &Fault) -> bool {
        self.is_optional && fault.is_not_found()
    }

    /// Commits an empty list for an optional kind that the server does not have.
    fn commit_absence(&mut self) -> Vec<S::Change> {
        if self.sink.feed().list_state() == ListState::Absent {
            self.sink.feed().mark_working();
            return Vec::new();
        }
        tracing::info!("watching {}: the server does not have this kind", self.subject);
        (self.staged, self.staged_undecodable) = Default::default();
        self.commit(ListState::Absent, None)
    }

    fn report(&mut self, fault: &Fault) {
        let mut reason = fault.to_string();
        // The server's own 404 names nothing, and is the same for each of these mistakes.
        if fault.is_not_found() {
            reason += &format!(
                "; check that the kind is installed with the version, scope and plural in {}",
                self.path
            );
        }
        tracing::warn!("watching {}: {reason}", self.subject);
        self.sink.feed().mark_failing(reason, fault.is_transient(), None);
        if self.is_dispensable {
            self.sink.feed().stop_blocking_readiness();
        }
    }

    fn announce_at_once(&mut self, changes: Vec<S::Change>) {
        changes.into_iter().for_each(&mut self.announce);
        self.sink.feed().set_announcing(false);
    }
}

impl<K, S> FeedTask for Reflector<K, S>
where
    K: Watchable,
    S: Sink<Decoded<K>, Change: Send, Staged: Send> + Send + 'static,
{
    fn run(mut self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            if self.sink.feed().is_aborted() {
                self.relist_requests.close();
                while self.relist_requests.next().await.is_some() {}
                // Ending would drop the writer of the owners' `Store`, which stops kube's
                // `applier`.
                return future::pending().await;
            }
            if let Err(payload) = AssertUnwindSafe(self.follow()).catch_unwind().await {
                self.abort(format!("{PANICKED}{}", message_of(&*payload)));
                panic::resume_unwind(payload);
            }
        })
    }

    fn path_and_config(&self) -> (&str, &watcher::Config) {
        (&self.path, &self.config)
    }

    fn apply_from_fake(&mut self, update: Update<&Value>, version: Option<String>) {
        self.relist_requests.close();
        if self.sink.feed().is_aborted() {
            return;
        }
        match update.try_map(|object| self.decoder.json(&mut object.to_string().as_bytes())) {
            Ok(update) => {
                let changes = self.update(update, version);
                self.announce_at_once(changes);
            }
            Err(error) => self.report(&Fault::malformed(error)),
        }
    }

    fn fail_from_fake(&mut self, fault: &Fault) {
        self.apply_from_fake(Update::BeginList, None);
        if !self.is_absence(fault) {
            return self.report(fault);
        }
        let changes = self.commit_absence();
        self.announce_at_once(changes);
    }
}

/// Whether discovery lacks the kind. A 404 may just be a wrong version or scope, or server startup.
async fn is_missing(client: &Client, collection: &str, kind: &str) -> bool {
    let answer = timeout(DISCOVERY_TIMEOUT, is_removed(client, collection, kind)).await;
    let failure = match answer {
        Ok(Ok(is_missing)) => return is_missing,
        Ok(Err(error)) => error.to_string(),
        Err(elapsed) => elapsed.to_string(),
    };
    tracing::warn!("cannot tell whether the server has {collection}: {failure}");
    false
}

/// The destination of a feed's updates: a cache, an owner graph or an agent's directory. A list is
/// staged object by object, and then committed. Each write returns the changes to announce.
pub(crate) trait Sink<T> {
    type Change;
    type Staged: Default;

    fn feed(&self) -> &Feed;
    fn apply(&mut self, object: T) -> Result<Vec<Self::Change>, WriteError>;
    fn delete(&mut self, object: &T) -> Result<Vec<Self::Change>, WriteError>;
    fn stage(&mut self, staged: &mut Self::Staged, object: T) -> Result<(), WriteError>;
    fn commit(&mut self, staged: Self::Staged) -> Vec<Self::Change>;

    /// The change to announce after the first list, and when an optional kind has come or gone.
    fn on_ready(&self) -> Option<Self::Change> {
        None
    }
}

/// This is long enough for an API server to restart, or for a new role to take effect.
const READY_TIMEOUT: Duration = Duration::from_secs(30);

/// Tracks when a feed has failed for so long that `wait_until_ready` should give up.
#[derive(Default)]
pub(super) struct ReadyTimeout {
    first_failure: Option<Instant>,
    end: Option<Instant>,
}

impl ReadyTimeout {
    pub fn note_failure(&mut self) {
        self.end = Some(*self.first_failure.get_or_insert_with(Instant::now) + READY_TIMEOUT);
    }

    /// Stops the timeout until the next failure, since a list that is arriving may take any time.
    pub fn suspend(&mut self) {
        self.end = None;
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some_and(|end| end <= Instant::now())
    }
}
