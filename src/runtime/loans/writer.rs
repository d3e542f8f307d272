//! The requests of one holder's loans.

use std::sync::Arc;

use kube_core::{Expression, params::ListParams};
use serde::Serialize;

use super::{
    caches::{DueVisits, Holdings, LoanCaches},
    copies::{Copies, HOLDER_LABEL},
    object_sync::{Outcome, Visit},
};
use crate::{
    loan::{MARK_KEY, Terms, intent::Intent, mark::token, state::mentions},
    object::Owner,
    runtime::{
        error::Error,
        protocol::decode::{Metadata, Watchable},
        requests::{
            Failure, concurrently::concurrently, endpoint::Endpoint, failure::FailureLog,
            writes::Writes,
        },
    },
};

pub(super) struct Lender<'a, K> {
    caches: &'a LoanCaches<K>,
    objects: Endpoint,
    copies: Copies,
}

impl<'a, K: Watchable + Serialize> Lender<'a, K> {
    pub fn new(caches: &'a LoanCaches<K>, writes: &Arc<Writes>) -> Self {
        let copies = Copies { endpoint: caches.copies.writing_for(writes), ..caches.store.clone() };
        Self { caches, objects: caches.objects.writing_for(writes), copies }
    }

    /// Visits that have not begun when `goes_on` turns false are skipped.
    pub async fn visit(
        &self,
        intent: &Intent,
        due: DueVisits,
        goes_on: &(dyn Fn() -> bool + Sync),
    ) -> Result<Holdings, Error> {
        let mut visits = Vec::new();
        for ((name, uid), copies) in due.0 {
            let object = (name.clone(), uid.clone());
            let visit = Visit::new(&self.objects, &self.copies, intent, object, copies);
            visits.push(async move {
                (name, uid, if goes_on() { visit.run().await } else { Ok(Outcome::Free(None)) })
            });
        }
        let mut holdings = Holdings::default();
        let mut log = FailureLog::default();
        for (name, uid, outcome) in concurrently(visits).await {
            let note =
                |glance| self.caches.glances.note(&self.caches.objects.cache.index, &uid, glance);
            match log.check(outcome) {
                Some(Outcome::Held(glance)) => holdings.hold(name, glance.map(note).as_deref()),
                Some(Outcome::Taken(holder)) => holdings.taken.push((name, holder)),
                Some(Outcome::Free(Some(glance))) => {
                    note(glance);
                }
                Some(Outcome::Free(None)) | None => {}
            }
        }
        log.close()?;
        Ok(holdings)
    }

    /// It lists from the server: the caches may lack the latest loan, and the finalizer goes after this.
    pub async fn give_all_back(&self, terms: Terms) -> Result<(), Error> {
        let (_, mut due) = self.caches.survey(&terms);
        let holder = terms.holder();
        let fail = |error| Failure::request("list the loans of", &holder.object_name(), error);
        self.add_listed(holder, &mut due).await.map_err(fail)?;
        self.visit(&Intent::Follow(terms), due, &|| true).await.map(drop)
    }

    async fn add_listed(&self, holder: &Owner, due: &mut DueVisits) -> kube_client::Result<()> {
        let labelled = |term: Expression| ListParams::default().labels_from(&term.into());
        for namespace in self.caches.objects.source.namespaces_within(holder.scope()) {
            let marked = labelled(Expression::Exists(MARK_KEY.to_owned()));
            let add = |object| {
                let Metadata(meta) = Metadata::of_reply(object)?;
                if mentions(&meta, holder) {
                    due.add(&meta);
                }
                Ok(())
            };
            self.objects.list(namespace, marked, add).await?;
        }
        for namespace in self.caches.copies.source.namespaces_within(holder.scope()) {
            let ours = labelled(Expression::Equal(HOLDER_LABEL.to_owned(), token(holder.uid())));
            let add = |copy| {
                let copy = serde_json::from_value(copy).map_err(kube_client::Error::SerdeError)?;
                due.add_copy(&self.copies, &copy);
                Ok(())
            };
            self.copies.endpoint.list(namespace, ours, add).await?;
        }
        Ok(())
    }
}
