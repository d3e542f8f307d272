//! Runs an `ObjectSync` for each object that one holder has to borrow or give back, and sums up the
//! results as [`Holdings`].

use std::sync::Arc;

use json_patch::jsonptr::PointerBuf;
use kube_runtime::watcher::Config;
use serde::Serialize;

use super::{
    caches::{DueObjects, LoanCaches},
    copies::{Copies, HOLDER_LABEL},
    object_sync::{Holding, ObjectSync},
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
        protocol::{Bare, Decoded, Decoder, Watchable},
        requests::{Endpoint, Expectations, concurrently},
    },
};

/// Sends the requests of one holder's loans, and records its writes in that holder's expectations.
pub(super) struct LoanWriter<'a, K> {
    caches: &'a LoanCaches<K>,
    objects: Endpoint,
    copies: Copies,
}

impl<'a, K: Watchable + Serialize> LoanWriter<'a, K> {
    pub fn new(caches: &'a LoanCaches<K>, expectations: &Arc<Expectations>) -> Self {
        let copies = Copies {
            endpoint: caches.copies.endpoint_recording_in(expectations),
            ..caches.backups.clone()
        };
        Self { caches, objects: caches.objects.endpoint_recording_in(expectations), copies }
    }

    /// Syncs each `due` object, but starts no more once `should_continue` returns false.
    pub async fn sync(
        &self,
        intent: &Intent,
        due: DueObjects,
        should_continue: &(dyn Fn() -> bool + Sync),
    ) -> Result<Holdings, Error> {
        let mut syncs = Vec::new();
        for ((name, uid), copies) in due.copies {
            let object = (name.clone(), uid.clone());
            let sync = ObjectSync::new(&self.objects, &self.copies, intent, object, copies);
            syncs.push(async move {
                (
                    name,
                    uid,
                    if should_continue() { sync.run().await } else { Ok(Holding::Free(None)) },
                )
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

    /// Gives back every object. The finalizer is removed next, so none may be missed: the copies
    /// are listed from the server, as are the borrowed objects unless the cache `has_all` of them.
    pub async fn give_all_back(&self, terms: Terms, has_all: bool) -> Result<(), Error> {
        let (_, mut due) = self.caches.find_due(&terms);
        let holder = terms.holder();
        let fail = |error| Error::request("list the loans of", &holder.object_name(), error);
        if !has_all {
            for namespace in self.caches.objects.namespaces_for(holder)? {
                let add = |object: Decoded<Bare>| {
                    if mentions(object.meta(), holder) {
                        due.add(object.meta());
                    }
                };
                let marked = Config::default().labels(MARK_KEY);
                self.objects
                    .api
                    .list(namespace, marked, &Decoder::new(), add)
                    .await
                    .map_err(fail)?;
            }
        }
        for namespace in self.caches.copies.namespaces_for(holder)? {
            for copy in
                self.copies.list(namespace, HOLDER_LABEL, holder.uid()).await.map_err(fail)?
            {
                due.add_copy(&self.copies, &copy);
            }
        }
        // The terms know that their holder is terminating, so following them returns everything.
        self.sync(&Intent::Follow(terms), due, &|| true).await.map(drop)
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
        if let Some(reading) = reading.filter(|reading| !reading.changed_by_others.is_empty()) {
            self.changed_by_others.push((object.clone(), reading.changed_by_others.clone()));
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
