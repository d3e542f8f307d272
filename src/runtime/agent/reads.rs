//! Reads pods' owners, namespaces and node one by one, where a watch of all would cost more. Each
//! read is a list with a field selector on the name, so it needs no `get` permission.

use std::{collections::VecDeque, time::Duration};

use ahash::AHashMap;
use futures::{StreamExt, channel::mpsc, future::join_all};
use kube_core::{ApiResource, PartialObjectMetaExt, Resource};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use super::{
    directory::{Stamp, Wanted},
    sinks::Target,
};
use crate::{
    health::{
        feeds::Feed,
        registry::{FeedKey, ListState},
    },
    object::syntax::is_subdomain,
    owners::Record,
    runtime::{
        protocol::{
            Fault,
            decode::{Bare, Decoder},
            fault::{FailureBackoff, MAX_RETRY_AFTER},
            once::read_by_name,
        },
        watch::source::Source,
    },
};

/// An object of an unwatched kind is read again after a random time of one to two times this.
const REREAD: Duration = Duration::from_mins(20);

/// How long a read waits for a watch to deliver the object, or for more pods that name it. It is
/// also the shortest pause after a failure.
pub(super) const GRACE: Duration = Duration::from_secs(1);

const READS_AT_ONCE: usize = 8;

pub(super) enum Mode {
    /// The kind is not watched, so the reads report their own health through this feed.
    Alone(Feed),
    /// The kind has this watch. Owners that it has not delivered are read, to see if they exist.
    BesideWatch(FeedKey),
}

/// Reads one kind in one scope.
pub(super) struct Reader {
    source: Source,
    kind: ApiResource,
    mode: Mode,
    target: Target,
    due: AHashMap<Wanted, Instant>,
    /// The objects whose reads have failed. They are retried one at a time under one backoff, so
    /// that thousands of agents do not overload a recovering server.
    failed: VecDeque<Wanted>,
    backoff: FailureBackoff,
    retry_at: Option<Instant>,
}

impl Reader {
    pub fn new(source: Source, kind: ApiResource, mode: Mode, target: Target) -> Self {
        let (due, failed, retry_at) = Default::default();
        let backoff = FailureBackoff::new(fastrand::Rng::new());
        Self { source, kind, mode, target, due, failed, backoff, retry_at }
    }

    /// Reads each object when it is due. Waits for the pod list first, so that pods share a read.
    pub async fn run(
        mut self,
        mut requests: mpsc::UnboundedReceiver<(Wanted, Instant)>,
        mut are_pods_listed: watch::Receiver<bool>,
    ) -> Option<()> {
        are_pods_listed.wait_for(|&is_listed| is_listed).await.ok()?;
        loop {
            while let Ok((wanted, due)) = requests.try_recv() {
                self.schedule(wanted, due);
            }
            self.read_due().await;
            let next = self.due.values().copied().chain(self.retry_at).min();
            let next = next.unwrap_or_else(|| Instant::now() + REREAD);
            if let Ok(request) = timeout_at(next, requests.next()).await {
                let (wanted, due) = request?;
                self.schedule(wanted, due);
            }
        }
    }

    pub fn schedule(&mut self, wanted: Wanted, due: Instant) {
        if self.failed.contains(&wanted) {
            return;
        }
        let earliest = self.due.entry(wanted).or_insert(due);
        *earliest = due.min(*earliest);
    }

    /// Makes the reads that are due, including one retry if the backoff has passed.
    async fn read_due(&mut self) {
        let (now, writer) = (Instant::now(), &self.target.writer);
        let is_watched = matches!(self.mode, Mode::BesideWatch(_));
        let is_needed = |wanted: &Wanted| writer.lock().needs(wanted, is_watched);
        // While the watch is not live, its silence about an owner means nothing.
        if let Mode::BesideWatch(watch) = &self.mode
            && !self.target.directory.feeds.is_live(watch)
        {
            self.due.retain(|wanted, _| is_needed(wanted));
            return sleep(GRACE).await;
        }
        let due = self.due.extract_if(|_, due| *due <= now).map(|(wanted, _)| wanted);
        let mut due = Vec::from_iter(due.filter(is_needed));
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.failed.retain(is_needed);
            if self.failed.is_empty() {
                self.backoff.reset();
            }
            due.extend(self.failed.front().filter(|&retried| !due.contains(retried)).cloned());
        }
        let mut at_once = READS_AT_ONCE;
        while !due.is_empty() {
            let batch = due.split_off(due.len().saturating_sub(at_once));
            let outcomes = join_all(batch.iter().map(|wanted| self.read(wanted))).await;
            let faults = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
            let pause = faults.filter(|fault| fault.is_transient()).map(Fault::retry_after).max();
            for (wanted, outcome) in batch.into_iter().zip(outcomes) {
                self.record_outcome(wanted, outcome);
            }
            // After a transient error, the remaining reads go one at a time, with pauses.
            at_once = if pause.is_some() { 1 } else { READS_AT_ONCE };
            if let Some(pause) = pause {
                sleep(pause.clamp(GRACE, MAX_RETRY_AFTER)).await;
            }
        }
        match &self.mode {
            _ if !self.failed.is_empty() => {
                self.retry_at.get_or_insert_with(|| Instant::now() + self.backoff.wait(GRACE));
            }
            Mode::Alone(feed) if feed.has_listed() => feed.mark_working(),
            Mode::Alone(feed) => feed.mark_listed(ListState::Listed, None),
            Mode::BesideWatch(_) => {}
        }
    }

    /// Records the outcome of a read, and schedules the retry or the next periodic read.
    fn record_outcome(&mut self, wanted: Wanted, outcome: Result<(), Fault>) {
        let position = self.failed.iter().position(|failed| *failed == wanted);
        let has_failed_before = position.and_then(|index| self.failed.remove(index)).is_some();
        let Err(fault) = outcome else {
            if has_failed_before {
                self.backoff.reset();
                self.due.extend(self.failed.iter().map(|failed| (failed.clone(), Instant::now())));
            }
            if let Mode::Alone(_) = self.mode {
                self.due.insert(wanted, Instant::now() + REREAD.mul_f64(1.0 + fastrand::f64()));
            }
            return;
        };
        tracing::warn!("reading a {}: {fault}", self.kind.kind);
        if let Mode::Alone(feed) = &self.mode {
            feed.mark_failing(fault.to_string(), fault.is_transient(), None);
            feed.stop_blocking_readiness();
        }
        // A first transient failure is retried before reads that may keep failing.
        if fault.is_transient() && !has_failed_before {
            self.failed.push_front(wanted);
        } else {
            self.failed.push_back(wanted);
        }
    }

    /// Reads an owner or a namespace into the directory. For a node, it only checks that the name
    /// given to `on_node` exists, as far as permissions allow.
    async fn read(&self, wanted: &Wanted) -> Result<(), Fault> {
        let Target { writer, directory, .. } = &self.target;
        match wanted {
            Wanted::Owner(owner) => {
                let found = self.get(owner.namespace(), owner.name()).await?;
                let record = found.and_then(|found| Record::of(&found, &self.kind).ok());
                let is_watched = matches!(self.mode, Mode::BesideWatch(_));
                writer.lock().owner_read(owner, record.as_ref(), is_watched);
            }
            Wanted::Namespace(name) => {
                let live_pod = || writer.lock().live_pod_in(name, Stamp::default());
                while let Some(witness) = live_pod() {
                    let found = self.get(None, name).await?;
                    let labels = found.map(|found| self.target.labels_of(found.meta()));
                    let mut writer = writer.lock();
                    // The namespace may have been recreated during the read, unless this pod is
                    // still live.
                    if directory.by_uid(witness.uid()).is_some_and(|pod| pod.is_live()) {
                        writer.put_namespace(name, labels);
                        // The call above copied the labels to the pods. Forget the namespace
                        // itself, since no watch would report if it were recreated.
                        writer.put_namespace(name, None);
                        break;
                    }
                }
            }
            Wanted::Node(name) => {
                let sees_all = self.source.namespaces.is_none() && !self.source.is_selective();
                let problem = match self.get(None, name).await {
                    Ok(None) => format!("there is no node {name:?}"),
                    Err(fault) if fault.is_transient() => return Err(fault),
                    Err(fault) if sees_all && directory.health().objects == 0 => {
                        format!("node {name:?} has no pods, and may not exist: {fault}")
                    }
                    _ => return Ok(()),
                };
                return Err(Fault::NoNode(problem));
            }
        }
        Ok(())
    }

    async fn get(&self, namespace: Option<&str>, name: &str) -> Result<Option<Bare>, Fault> {
        // An owner reference can hold any text. No object has an invalid name, so skip the request.
        if !is_subdomain(name) {
            return Ok(None);
        }
        let (client, path) = (self.source.client.clone(), Bare::url_path(&self.kind, namespace));
        let found = read_by_name(client, path, name, None, &Decoder::<Bare>::new()).await?;
        Ok(found.map(|found| found.meta().clone().into_response_partial()))
    }
}
