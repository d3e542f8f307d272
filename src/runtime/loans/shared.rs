//! What reconciles and sweeps share: holding, closing and accepting a holder's loans.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use serde::Serialize;

use super::{caches::LoanCaches, sweep::DueObjects, writer::LoanWriter};
use crate::{
    loan::{Terms, intent::Intent, state::copied_record},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::{Error, decode},
        protocol::decode::Watchable,
        requests::{Failure, patches::replace_metadata, writes::Writes},
        wiring::{kind::WatchedKind, role::Role},
    },
};

type WritesOf = Box<dyn Fn(&Owner) -> Arc<Writes> + Send + Sync>;
type TermsOf<O> = Box<dyn Fn(&O) -> Result<Terms, Error> + Send + Sync>;

pub(super) struct Shared<O: Resource, K> {
    pub terms_of: TermsOf<O>,
    pub finalizer: String,
    /// Whether earlier loans of the wiring have this kind or this finalizer.
    pub is_duplicate: bool,
    pub dyntype: O::DynamicType,
    pub writes_of: WritesOf,
    pub holders: Arc<WatchedKind<O>>,
    pub role: Arc<Role<Terms, Writes>>,
    pub caches: LoanCaches<K>,
    /// The holders that have left the watch, by UID. They may only have lost a label.
    pub departed: Arc<Mutex<AHashMap<String, Owner>>>,
}

impl<O: Watchable, K: Watchable + Serialize> Shared<O, K> {
    pub fn check_unique(&self) -> Result<(), Error> {
        if self.is_duplicate {
            let kind = self.caches.objects.cache.kind.clone();
            return Err(Error::DuplicateLoans { kind, finalizer: self.finalizer.clone() });
        }
        Ok(())
    }

    /// Puts the finalizer on `holder`. Returns `false` if that has changed meanwhile.
    pub async fn hold(&self, holder: &O, writes: &Arc<Writes>) -> Result<bool, Error> {
        let mut finalizers = holder.meta().finalizers.clone().unwrap_or_default();
        if finalizers.contains(&self.finalizer) {
            return Ok(true);
        }
        finalizers.push(self.finalizer.clone());
        writes.expect_newer_owner();
        Ok(replace_metadata(
            &self.holders.writing_for(writes),
            holder.meta(),
            "finalizers",
            finalizers,
        )
        .await?)
    }

    /// It waits for no write and reads from the server, so that a lagging watch holds up no deletion.
    pub async fn close(&self, holder: &impl Resource, terms: Terms) -> Result<(), Error> {
        let mut finalizers = holder.meta().finalizers.clone().unwrap_or_default();
        if self.holders.endpoint.is_leading()
            && finalizers.contains(&self.finalizer)
            && self.caches.is_ready_for(terms.holder())?
        {
            let writes = (self.writes_of)(terms.holder());
            // Another replica may have written for a holder that is outside our watch.
            let has_all = self.role.state(terms.holder().uid()).is_some()
                && self.caches.objects.shows_all_of(terms.holder(), &writes);
            LoanWriter::new(&self.caches, &writes).give_all_back(terms, has_all).await?;
            finalizers.retain(|it| *it != self.finalizer);
            replace_metadata(&self.holders.endpoint, holder.meta(), "finalizers", finalizers)
                .await?;
        }
        Ok(())
    }
}

impl<O: Watchable, K: Watchable + Serialize> Shared<O, K> {
    pub async fn accept(&self, object: &ObjectMeta) -> Result<(), Error> {
        let name = ObjectName::of_metadata(object);
        let current = self.caches.objects.endpoint.metadata(&name, object.uid()).await;
        let Some(current) = current.map_err(|error| Failure::request("read", &name, error))? else {
            return Ok(());
        };
        let Some(record) = copied_record(&current) else { return Ok(()) };

        let mut due = DueObjects::default();
        due.add(&current);
        let Some(holder) = self.successor_of(record.holder(), current.namespace()).await? else {
            let writer = LoanWriter::new(&self.caches, &Writes::new(|| {}));
            return writer.sync(&Intent::GiveBackCopy, due, &|| true).await.map(drop);
        };

        let terms = (self.terms_of)(&holder)?;
        let unknown = || Error::UnknownOwner(terms.holder().clone());
        if !self.holders.source.would_see(holder.meta()) {
            let kind = self.holders.cache.kind.clone();
            return Err(Error::NotWatched { kind, owner: terms.holder().clone() });
        }
        let writes = self.role.state(terms.holder().uid()).ok_or_else(unknown)?;
        if !self.hold(&holder, &writes).await? {
            return Err(unknown());
        }
        let writer = LoanWriter::new(&self.caches, &writes);
        writer.sync(&Intent::Accept(terms), due, &|| true).await.map(drop)
    }

    /// The live holder that has the name of the `recorded` one. A restore gives it a new UID too,
    /// and may have moved both into the object's present `namespace`.
    async fn successor_of(
        &self,
        recorded: Owner,
        namespace: Option<&str>,
    ) -> Result<Option<O>, Error> {
        if recorded.group() != O::group(&self.dyntype) || recorded.kind() != O::kind(&self.dyntype)
        {
            return Err(Error::NotWatched { kind: recorded.kind().to_owned(), owner: recorded });
        }
        let name = ObjectName::new(recorded.namespace().and(namespace), recorded.name());
        let found = self.holders.endpoint.current(&name).await;
        let Some(found) = found.map_err(|error| Failure::request("read", &name, error))? else {
            return Ok(None);
        };
        let holder: O = decode(&found)?;
        Ok(if holder.meta().is_terminating() { None } else { Some(holder) })
    }
}
