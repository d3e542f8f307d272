//! The requests of one holder's loans.

use std::sync::Arc;

use json_patch::jsonptr::PointerBuf;
use kube_runtime::watcher::Config;
use serde::Serialize;

use super::{
    caches::LoanCaches,
    copies::{Copies, HOLDER_LABEL},
    object_sync::{Holding, ObjectSync},
    sweep::DueObjects,
};
use crate::{
    loan::{
        MARK_KEY, Terms,
        intent::Intent,
        state::{ServerReading, mentions},
    },
    object::{ObjectName, Owner},
    runtime::{
        error::{Error, FailureLog},
        protocol::decode::{Bare, Decoded, Decoder, Watchable},
        requests::{concurrently::concurrently, endpoint::Endpoint, writes::Writes},
    },
};

pub(super) struct LoanWriter<'a, K> {
    caches: &'a LoanCaches<K>,
    objects: Endpoint,
    copies: Copies,
}

impl<'a, K: Watchable + Serialize> LoanWriter<'a, K> {
    pub fn new(caches: &'a LoanCaches<K>, writes: &Arc<Writes>) -> Self {
        let copies = Copies { endpoint: caches.copies.writing_for(writes), ..caches.store.clone() };
        Self { caches, objects: caches.objects.writing_for(writes), copies }
    }

    /// Syncs each `due` object. Those that have not begun when `goes_on` turns false are skipped.
    pub async fn sync(
        &self,
        intent: &Intent,
        due: DueObjects,
        goes_on: &(dyn Fn() -> bool + Sync),
    ) -> Result<Holdings, Error> {
        let mut syncs = Vec::new();
        for ((name, uid), copies) in due.0 {
            let object = (name.clone(), uid.clone());
            let sync = ObjectSync::new(&self.objects, &self.copies, intent, object, copies);
            syncs.push(async move {
                (name, uid, if goes_on() { sync.run().await } else { Ok(Holding::Free(None)) })
            });
        }
        let mut holdings = Holdings::default();
        let mut log = FailureLog::default();
        for (name, uid, outcome) in concurrently(syncs).await {
            let note =
                |reading| self.caches.readings.note(&self.caches.objects.cache, &uid, reading);
            match log.check(outcome) {
                Some(Holding::Held(reading)) => holdings.hold(name, reading.map(note).as_deref()),
                Some(Holding::Taken(holder)) => holdings.taken.push((name, holder)),
                Some(Holding::Free(Some(reading))) => {
                    note(reading);
                }
                Some(Holding::Free(None)) | None => {}
            }
        }
        log.close()?;
        Ok(holdings)
    }

    /// Gives back every object. The finalizer is removed next, so the copies are listed from the
    /// server. So are the marked objects, unless the cache `has_all` of this holder's.
    pub async fn give_all_back(&self, terms: Terms, has_all: bool) -> Result<(), Error> {
        let (_, mut due) = self.caches.find_due(&terms);
        let holder = terms.holder();
        if !has_all {
            self.add_marked(holder, &mut due).await?;
        }
        self.add_copies(holder, &mut due).await?;
        self.sync(&Intent::Follow(terms), due, &|| true).await.map(drop)
    }

    async fn add_marked(&self, holder: &Owner, due: &mut DueObjects) -> Result<(), Error> {
        let fail = |error| Error::request("list the loans of", &holder.object_name(), error);
        for namespace in self.caches.objects.namespaces_for(holder)? {
            let add = |object: Decoded<Bare>| {
                if mentions(object.meta(), holder) {
                    due.add(object.meta());
                }
            };
            let marked = Config::default().labels(MARK_KEY);
            self.objects.list(namespace, marked, &Decoder::new(), add).await.map_err(fail)?;
        }
        Ok(())
    }

    async fn add_copies(&self, holder: &Owner, due: &mut DueObjects) -> Result<(), Error> {
        let fail = |error| Error::request("list the loans of", &holder.object_name(), error);
        for namespace in self.caches.copies.namespaces_for(holder)? {
            let copies = self.copies.list(namespace, HOLDER_LABEL, holder.uid()).await;
            copies.map_err(fail)?.iter().for_each(|copy| due.add_copy(&self.copies, copy));
        }
        Ok(())
    }
}

/// What a holder has, after [`Loans::sync`](super::Loans::sync).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Holdings {
    /// The objects that the holder has borrowed, sorted by name.
    pub held: Vec<ObjectName>,
    /// The objects that it wants and another holder has, sorted. It is woken when one is free.
    pub taken: Vec<(ObjectName, Owner)>,
    /// The held objects on which someone else has replaced an override, sorted, each with those
    /// fields. Their values stay, also when the loan ends.
    pub changed_by_others: Vec<(ObjectName, Vec<PointerBuf>)>,
}

impl Holdings {
    pub(super) fn hold(&mut self, object: ObjectName, reading: Option<&ServerReading>) {
        let changed = reading.map(|it| it.changed_by_others.clone()).filter(|it| !it.is_empty());
        if let Some(fields) = changed {
            self.changed_by_others.push((object.clone(), fields));
        }
        self.held.push(object);
    }

    pub(super) fn merged_with(mut self, other: Self) -> Self {
        self.held.extend(other.held);
        self.taken.extend(other.taken);
        self.changed_by_others.extend(other.changed_by_others);
        self.held.sort_unstable();
        self.taken.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        self.changed_by_others.sort_unstable();
        self
    }
}
