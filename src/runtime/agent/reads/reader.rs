//! The task that reads one kind in one scope.

use std::{
    collections::{BTreeMap, VecDeque},
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use ahash::AHashMap;
use futures::{StreamExt, channel::mpsc};
use kube_client::Client;
use kube_core::{ApiResource, PartialObjectMetaExt, Resource};
use tokio::{
    sync::Semaphore,
    time::{sleep, timeout_at},
};

use crate::{
    health::{
        feeds::Feed,
        registry::{Contents, FeedKey},
    },
    object::syntax::is_subdomain,
    owners::Record,
    runtime::{
        agent::{directory::Wanted, sinks::Target},
        protocol::{
            Fault,
            decode::{Bare, Decoder},
            fault::{LONGEST_ASKED, Outage},
            once::read_by_name,
        },
        requests::{concurrently::concurrently, writes::now},
    },
};

/// An object is read again after this, and up to as long again at random.
const REREAD: Duration = Duration::from_mins(20);

/// How long a watch is given to deliver the owner of a new pod.
const WATCH_GRACE: Duration = Duration::from_secs(2);

const BATCH: usize = 32;

pub(crate) enum Message {
    /// With whether it is unknown so far.
    Wanted(Wanted, bool),
    /// The pods have been listed. Nothing is read before, so that siblings share one read.
    Listed,
}

pub(crate) enum Mode {
    /// There is no watch of the kind, so the reads have its place in health.
    Alone(Arc<Feed>),
    /// Only an owner that the watch has not delivered is read, to tell whether it is gone.
    BesideWatch(FeedKey),
}

pub(crate) struct Reader {
    pub client: Client,
    pub kind: ApiResource,
    pub mode: Mode,
    pub target: Target,
    /// Bounds the requests of all readers together.
    pub permits: Arc<Semaphore>,
}

impl Reader {
    pub async fn run(self, mut messages: mpsc::UnboundedReceiver<Message>) {
        let mut schedule = Schedule::new();
        while let Some(Message::Wanted(wanted, is_unknown)) = messages.next().await {
            self.note(&mut schedule, wanted, is_unknown);
        }

        let mut retries = Retries::new();
        loop {
            while let Ok(message) = messages.try_recv() {
                if let Message::Wanted(wanted, is_unknown) = message {
                    self.note(&mut schedule, wanted, is_unknown);
                }
            }
            let due = schedule.next_due().into_iter().chain(retries.next_due()).min();
            if matches!(&self.mode, Mode::BesideWatch(watch) if !self.target.directory.feeds.is_live(watch))
                && due.is_some()
            {
                schedule.retain(|wanted| self.is_needed(wanted));
                sleep(WATCH_GRACE).await;
                continue;
            }

            let batch = self.take_due(&mut schedule, &mut retries);
            if !batch.is_empty() {
                self.read_all(&mut schedule, &mut retries, batch).await;
                continue;
            }
            if retries.is_empty() {
                self.report_idle();
            }
            if let Some(Message::Wanted(wanted, is_unknown)) = wait(&mut messages, due).await {
                self.note(&mut schedule, wanted, is_unknown);
            }
        }
    }

    fn is_beside_watch(&self) -> bool {
        matches!(self.mode, Mode::BesideWatch(_))
    }

    fn note(&self, schedule: &mut Schedule<Wanted>, wanted: Wanted, is_unknown: bool) {
        if !self.is_beside_watch() {
            schedule.add(wanted, now());
        } else if is_unknown {
            schedule.add(wanted, now() + WATCH_GRACE);
        }
    }

    /// It forgets those that no pod needs any more.
    fn take_due(
        &self,
        schedule: &mut Schedule<Wanted>,
        retries: &mut Retries<Wanted>,
    ) -> Vec<Wanted> {
        // One at a time while any fails, so that thousands of agents do not keep a server down.
        let most = if retries.is_empty() { BATCH } else { 1 };
        let mut batch = Vec::new();
        while batch.len() < most
            && let Some(wanted) = schedule.take_due(now()).or_else(|| retries.take_due(now()))
        {
            if self.is_needed(&wanted) {
                batch.push(wanted);
            } else {
                self.forget(schedule, &wanted);
            }
        }
        batch
    }

    fn is_needed(&self, wanted: &Wanted) -> bool {
        self.target.writer.lock().needs(wanted, self.is_beside_watch())
    }

    fn forget(&self, schedule: &mut Schedule<Wanted>, wanted: &Wanted) {
        schedule.forget(wanted);
        if let Wanted::Namespace(name) = wanted {
            self.target.writer.lock().put_namespace(name, None);
        }
    }

    /// After a fault, the reads that have not begun are put off too.
    async fn read_all(
        &self,
        schedule: &mut Schedule<Wanted>,
        retries: &mut Retries<Wanted>,
        batch: Vec<Wanted>,
    ) {
        let has_failed = AtomicBool::new(false);
        let read = async |wanted: &Wanted| {
            let _permit = self.permits.acquire().await;
            if has_failed.load(Relaxed) {
                return None;
            }
            Some(self.read(wanted).await.inspect_err(|_| has_failed.store(true, Relaxed)))
        };
        let outcomes = concurrently(batch.iter().map(read).collect()).await;
        let mut worst = None;
        for (wanted, outcome) in batch.into_iter().zip(outcomes) {
            match outcome {
                None => schedule.add(wanted, now()),
                Some(Err(fault)) => {
                    retries.add(wanted, fault.is_passing());
                    worst = worst.filter(Fault::is_passing).or(Some(fault));
                }
                Some(Ok(())) => {
                    retries.note_success(&wanted);
                    if self.is_beside_watch() {
                        schedule.forget(&wanted);
                    } else {
                        schedule.add(wanted, now() + REREAD.mul_f64(1.0 + fastrand::f64()));
                    }
                }
            }
        }
        if let Some(fault) = worst {
            retries.retain(|wanted| {
                let is_needed = self.is_needed(wanted);
                if !is_needed {
                    self.forget(schedule, wanted);
                }
                is_needed
            });
            self.report(&fault);
            let pause = retries.back_off(now(), fault.retry_after());
            // A missing role may be missing in only one namespace.
            if fault.is_passing() {
                sleep(pause).await;
            }
        }
    }

    async fn read(&self, wanted: &Wanted) -> Result<(), Fault> {
        let (namespace, name) = match wanted {
            Wanted::Owner(owner) => (owner.namespace(), owner.name()),
            Wanted::Namespace(name) => (None, name.as_str()),
        };
        // A reference can give any text, and no object has such a name.
        let mut found = None;
        if is_subdomain(name) {
            let path = Bare::url_path(&self.kind, namespace);
            found = read_by_name(self.client.clone(), path, name, None, &Decoder::<Bare>::new())
                .await?;
        }
        let found = found.map(|it| it.meta().clone());

        match wanted {
            Wanted::Owner(owner) => {
                let object: Option<Bare> = found.map(|it| it.into_response_partial());
                let record = object.and_then(|it| Record::of(&it, &self.kind).ok());
                self.target.writer.lock().owner_read(
                    owner,
                    record.as_ref(),
                    self.is_beside_watch(),
                );
            }
            Wanted::Namespace(name) => {
                let labels = found.map(|it| self.target.labels_of(&it));
                self.target.writer.lock().put_namespace(name, labels);
            }
        }
        Ok(())
    }

    fn report_idle(&self) {
        match &self.mode {
            Mode::Alone(feed) if feed.has_listed() => feed.mark_working(),
            Mode::Alone(feed) => feed.mark_listed(Contents::Listed, None),
            Mode::BesideWatch(_) => {}
        }
    }

    fn report(&self, fault: &Fault) {
        tracing::warn!("reading a {}: {fault}", self.kind.kind);
        if let Mode::Alone(feed) = &self.mode {
            feed.mark_failing(fault.to_string(), fault.is_passing(), None);
            feed.excuse();
        }
    }
}

/// For the next message, or until `due`.
async fn wait(
    messages: &mut mpsc::UnboundedReceiver<Message>,
    due: Option<Instant>,
) -> Option<Message> {
    // The writer has the sender, and lasts as long as any reader.
    match due {
        Some(due) => timeout_at(due.into(), messages.next()).await.ok()?,
        None => messages.next().await,
    }
}

/// However many new pods name an object, it is read no more often than this.
pub(super) const SPACING: Duration = Duration::from_secs(1);

/// The number keeps those of one moment in their order.
type Turn = (Instant, u64);

pub(super) struct Schedule<T> {
    queue: BTreeMap<Turn, T>,
    entries: AHashMap<T, Entry>,
    issued: u64,
}

#[derive(Default)]
struct Entry {
    turn: Option<Turn>,
    last_read: Option<Instant>,
}

impl<T: Clone + Eq + Hash> Schedule<T> {
    pub fn new() -> Self {
        Self { queue: BTreeMap::new(), entries: AHashMap::new(), issued: 0 }
    }

    /// Unless it is due sooner.
    pub fn add(&mut self, object: T, due: Instant) {
        let entry = self.entries.entry(object.clone()).or_default();
        let due = entry.last_read.map_or(due, |last| due.max(last + SPACING));
        if entry.turn.is_some_and(|(sooner, _)| sooner <= due) {
            return;
        }
        self.issued += 1;
        if let Some(later) = entry.turn.replace((due, self.issued)) {
            self.queue.remove(&later);
        }
        self.queue.insert((due, self.issued), object);
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first_key_value().map(|((due, _), _)| *due)
    }

    /// Afterwards, [`add`](Self::add) it again or [`forget`](Self::forget) it.
    pub fn take_due(&mut self, now: Instant) -> Option<T> {
        let object = self.queue.first_entry().filter(|first| first.key().0 <= now)?.remove();
        self.entries.insert(object.clone(), Entry { turn: None, last_read: Some(now) });
        Some(object)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.entries.retain(|object, _| keep(object));
        self.queue.retain(|_, object| self.entries.contains_key(object));
    }

    pub fn forget(&mut self, object: &T) {
        if let Some(turn) = self.entries.remove(object).and_then(|entry| entry.turn) {
            self.queue.remove(&turn);
        }
    }
}

/// The objects whose reads have failed. They take turns under one backoff, and hold up no other for long.
pub(super) struct Retries<T> {
    queue: VecDeque<T>,
    /// The one whose turn it was last.
    latest: Option<T>,
    outage: Outage,
    due: Option<Instant>,
}

impl<T: Clone + PartialEq> Retries<T> {
    pub fn new() -> Self {
        Self {
            queue: VecDeque::new(),
            latest: None,
            outage: Outage::new(fastrand::Rng::new()),
            due: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// One that was merely unlucky goes before those that may fail for good.
    pub fn add(&mut self, object: T, may_pass: bool) {
        self.queue.retain(|other| *other != object);
        if may_pass && self.latest.as_ref() != Some(&object) {
            self.queue.push_front(object);
        } else {
            self.queue.push_back(object);
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&T) -> bool) {
        self.queue.retain(keep);
    }

    pub fn note_success(&mut self, object: &T) {
        self.queue.retain(|other| other != object);
        if self.queue.is_empty() || self.latest.as_ref() == Some(object) {
            self.outage.end();
        }
    }

    /// Puts off the next turn. Returns how long all other reads are to wait.
    pub fn back_off(&mut self, now: Instant, asked: Duration) -> Duration {
        // A turn that is still to come is kept, or new failures could put it off for ever.
        if self.due.is_none_or(|due| due <= now) {
            self.due = Some(now + self.outage.wait(asked));
        }
        asked.clamp(SPACING, LONGEST_ASKED)
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due.filter(|_| !self.is_empty())
    }

    pub fn take_due(&mut self, now: Instant) -> Option<T> {
        self.next_due().filter(|&due| due <= now)?;
        self.latest = self.queue.pop_front();
        self.latest.clone()
    }
}
