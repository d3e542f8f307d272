//! A background task that gives back the objects borrowed by a holder that gets no reconcile: one
//! that is gone, as when its finalizer was removed by hand, or one that is deleted while it is
//! outside the watch or does not decode.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use ahash::AHashMap;
use futures::{StreamExt, channel::mpsc};
use kube_core::{ObjectMeta, PartialObjectMetaExt};
use kube_runtime::watcher::Config;
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use super::{
    caches::{DueObjects, LoanCaches, LoanKey, holder_token},
    sync::Shared,
    writer::LoanWriter,
};
use crate::{
    loan::{
        ErrorKind, Terms,
        intent::Intent,
        record::LoanRecord,
        state::{LoanState, token},
    },
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::{
        error::Error,
        protocol::{Bare, Decoded, Decoder, Watchable},
        requests::Expectations,
        retry::Backoff,
    },
};

/// Nothing announces the deletion of a holder outside the watch, so sweeps are also timed.
const INTERVALS: Backoff =
    Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(60) };

/// The pause after a sweep. Other controllers' loans trigger sweeps too, and each reads every loan.
const PAUSE: Duration = Duration::from_secs(1);

/// The least time between two reads of a live holder that is outside the watch and has no loans.
const POLL_INTERVAL: Duration = Duration::from_secs(30);

/// How long a terminating holder outside the watch is left to a replica that may serve it.
const GRACE: Duration = Duration::from_secs(15);

pub(super) struct Sweeper<O: Watchable, K> {
    shared: Arc<Shared<O, K>>,
    /// When each holder outside the watch was first seen terminating, by UID.
    terminating: AHashMap<String, Instant>,
    /// When each holder outside the watch was last read, by UID.
    polled: AHashMap<String, Instant>,
    /// The timer's backoff step. A requested sweep, a failure or a wait for `GRACE` resets it.
    idle_sweeps: u32,
    /// The latest term of leadership in which the holders outside the watch have been listed.
    listed_in: Option<u64>,
}

impl<O: Watchable, K: Watchable + Serialize> Sweeper<O, K> {
    pub fn new(shared: Arc<Shared<O, K>>) -> Self {
        Self {
            shared,
            terminating: AHashMap::new(),
            polled: AHashMap::new(),
            idle_sweeps: u32::MAX,
            listed_in: None,
        }
    }

    /// Sweeps on each of `wakes`, and on a timer that slows down while there are none.
    pub async fn run(mut self, mut wakes: mpsc::Receiver<()>) {
        loop {
            self.idle_sweeps = match timeout(INTERVALS.wait(self.idle_sweeps), wakes.next()).await {
                Ok(None) => return,
                Ok(Some(())) => 0,
                Err(_) => self.idle_sweeps.saturating_add(1),
            };
            if self.shared.holders.endpoint.is_leading() {
                self.sweep().await;
                sleep(PAUSE).await;
            }
        }
    }

    async fn sweep(&mut self) {
        let shared = Arc::clone(&self.shared);
        for bad in shared.holders.cache.undecodable(Scope::All) {
            if bad.metadata.is_terminating() {
                let outcome = self.finalize(bad.metadata.clone()).await;
                self.report(&ObjectName::of_metadata(&bad.metadata), outcome);
            }
        }

        let term = Some(shared.holders.endpoint.term());
        if self.listed_in != term {
            match self.find_departed().await {
                Ok(()) => self.listed_in = term,
                Err(error) => tracing::warn!("cannot list the holders outside the watch: {error}"),
            }
        }

        let is_known = |uid: &str| shared.role.state(uid).is_some();
        let mut orphaned = find_orphaned(&shared.caches, is_known);
        shared.departed.lock().retain(|uid, _| !is_known(uid));
        self.polled.retain(|_, at| at.elapsed() < POLL_INTERVAL);
        // A holder that has left the watch may have our finalizer, though it has no loan.
        for (uid, holder) in shared.departed.lock().iter() {
            if !self.polled.contains_key(uid) || self.terminating.contains_key(uid) {
                let without_loans = || (holder.clone(), DueObjects::default());
                orphaned.holders.entry(uid.clone()).or_insert_with(without_loans);
            }
        }
        self.terminating.retain(|uid, _| orphaned.holders.contains_key(uid));
        for (holder, due) in orphaned.holders.into_values() {
            let outcome = self.end_loans_if_deleted(&holder, due).await;
            self.report(&holder.object_name(), outcome);
        }

        if let Err(error) = self.sync(Intent::ClearReturned, orphaned.returned).await {
            tracing::warn!("cannot remove the mark of a finished loan: {error}");
            self.idle_sweeps = 0;
        }
    }

    /// Adds every holder that has our finalizer to `departed`; `sweep` then drops the watched ones.
    /// This finds the holders without loans that left the watch before this replica led.
    async fn find_departed(&self) -> Result<(), Error> {
        let Shared { holders, dyntype, finalizer, departed, .. } = &*self.shared;
        if !holders.source.is_selective() {
            return Ok(());
        }
        let note = |holder: Decoded<Bare>| {
            let meta = holder.meta();
            if meta.finalizers().contains(finalizer)
                && let Ok(holder) = Owner::of(&meta.clone().into_response_partial::<O>(), dyntype)
            {
                departed.lock().insert(holder.uid().to_owned(), holder);
            }
        };
        let decoder = Decoder::new();
        for scope in holders.source.scopes() {
            holders.endpoint.api.list(scope.namespace(), Config::default(), &decoder, note).await?;
        }
        Ok(())
    }

    /// Ends the loans of an uncached holder if the server shows it gone or terminating. The server
    /// is asked because the holder may be newer than our watch, or belong to another replica.
    async fn end_loans_if_deleted(&mut self, holder: &Owner, due: DueObjects) -> Result<(), Error> {
        let Shared { dyntype, finalizer, departed, .. } = &*self.shared;
        if holder.group() != O::group(dyntype) || holder.kind() != O::kind(dyntype) {
            return Ok(());
        }
        let current = self.read(holder).await?;
        self.polled.insert(holder.uid().to_owned(), Instant::now());
        let awaits_us = |holder: &ObjectMeta| holder.finalizers().contains(finalizer);
        if !current.as_ref().is_some_and(awaits_us) {
            departed.lock().remove(holder.uid());
        }
        let Some(current) = current else {
            return self.sync(Intent::GiveBack(holder.clone()), due).await;
        };
        if !current.is_terminating() || !awaits_us(&current) || !self.is_filtered_out(&current) {
            return Ok(());
        }
        let since = self.terminating.entry(holder.uid().to_owned()).or_insert_with(Instant::now);
        if since.elapsed() < GRACE {
            self.idle_sweeps = 0;
            return Ok(());
        }
        tracing::warn!("closing {holder}, which was deleted outside the watch");
        self.finalize(current).await
    }

    /// Reads the holder's metadata, or returns `None` if it is gone.
    async fn read(&self, holder: &Owner) -> Result<Option<ObjectMeta>, Error> {
        let name = holder.object_name();
        let current =
            self.shared.holders.endpoint.api.metadata_by_uid(&name, Some(holder.uid())).await;
        current.map_err(|error| Error::request("read", &name, error))
    }

    /// Whether `holder` is in a watched namespace, and a label or field selector may hide it.
    fn is_filtered_out(&self, holder: &ObjectMeta) -> bool {
        let source = &self.shared.holders.source;
        let is_selected = source.would_see(holder);
        source.scopes().iter().any(|scope| scope.covers(holder.namespace()))
            && (source.config.field_selector.is_some() || !is_selected)
    }

    /// Gives back all that a terminating `holder` has, and removes its finalizer.
    async fn finalize(&self, holder: ObjectMeta) -> Result<(), Error> {
        let holder = holder.into_response_partial::<O>();
        self.shared.finalize(&holder, Terms::of_nothing(&holder, &self.shared.dyntype)?).await
    }

    async fn sync(&self, intent: Intent, due: DueObjects) -> Result<(), Error> {
        let expectations =
            intent.holder().map_or_else(|| Expectations::new(|| {}), &self.shared.expectations_of);
        let writer = LoanWriter::new(&self.shared.caches, &expectations);
        writer.sync(&intent, due, &|| true).await.map(drop)
    }

    fn report(&mut self, holder: &ObjectName, outcome: Result<(), Error>) {
        if let Err(error) = outcome {
            tracing::warn!("cannot give back what {holder} held: {error}");
            self.idle_sweeps = 0;
        }
    }
}

/// The loans of the holders that are not in the watch.
#[derive(Default)]
struct OrphanedLoans {
    /// Each holder with its objects, by the holder's UID.
    holders: BTreeMap<String, (Owner, DueObjects)>,
    /// Objects that are restored, and have only a mark left of their loan.
    returned: DueObjects,
}

/// Finds in the caches the loans whose holder is unknown to the watch.
fn find_orphaned<K: Watchable + Serialize>(
    caches: &LoanCaches<K>,
    is_known: impl Fn(&str) -> bool,
) -> OrphanedLoans {
    let mut orphaned = OrphanedLoans::default();
    let mut by_token = AHashMap::<String, (Option<Owner>, DueObjects)>::new();
    for copy in &caches.copies.cache.index.list(Scope::All) {
        if let Some(Ok(record)) =
            caches.backups.open(copy).map(|contents| LoanRecord::parse(&contents.record))
        {
            let (holder, due) = by_token.entry(token(record.holder().uid())).or_default();
            due.add_copy(&caches.backups, copy);
            *holder = Some(record.holder());
        }
    }
    let held = caches.by_loan.get(&LoanKey::AnyHolder);
    let bad = caches.objects.cache.undecodable(Scope::All);
    for meta in
        held.iter().map(|object| object.meta()).chain(bad.iter().map(|object| &object.metadata))
    {
        let token = holder_token(meta).unwrap_or_default();
        if is_known(&token) {
            continue;
        }
        let (holder, due) = by_token.entry(token).or_default();
        let state = LoanState::of(meta);
        *holder = holder.take().or(state.holder());
        match state {
            LoanState::Unusable(error)
                if holder.is_none() || matches!(error, ErrorKind::CopiedRecord(_)) =>
            {
                let object = ObjectName::of_metadata(meta);
                tracing::warn!("{} {object}: {error}", caches.objects.cache.kind);
            }
            LoanState::Returned(None) if holder.is_none() => orphaned.returned.add(meta),
            LoanState::Free => {}
            _ => due.add(meta),
        }
    }
    for (holder, due) in by_token.into_values() {
        if let Some(holder) = holder.filter(|holder| !is_known(holder.uid())) {
            orphaned.holders.insert(holder.uid().to_owned(), (holder, due));
        }
    }
    orphaned
}
