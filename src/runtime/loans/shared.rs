//! What reconciles and sweeps share, and the closing of a holder, which either may do.

use std::sync::Arc;

use ahash::AHashMap;
use kube_core::Resource;
use parking_lot::Mutex;
use serde::Serialize;

use super::{caches::LoanCaches, writer::LoanWriter};
use crate::{
    loan::Terms,
    object::Owner,
    runtime::{
        error::Error,
        protocol::decode::Watchable,
        requests::{metadata::replace_metadata, writes::Writes},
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
