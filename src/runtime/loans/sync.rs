//! [`Loans`]: borrows and gives back all objects of one holder, and manages the holder's finalizer.
//! A loan overrides fields of an object that the holder does not own, and later restores them.

use std::{fmt, hash::Hash, sync::Arc};

use ahash::AHashMap;
use educe::Educe;
use futures::channel::mpsc;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    caches::{DueObjects, LoanCaches},
    sweep::Sweeper,
    writer::{Holdings, LoanWriter},
};
use crate::{
    index::Index,
    loan::{Terms, intent::Intent, state::copied_record},
    object::{MetaExt, ObjectName, Owner},
    runtime::{
        error::{Error, decode},
        protocol::{Watchable, conflict},
        requests::{ALL_WRITES, Expectations, replace_metadata},
        watch::Watch,
        wiring::{OwnerEvent, OwnerKind, Role, WatchedKind, Wiring, may_reconcile},
    },
};

/// Borrows and gives back objects of kind `K` for holders of kind `O`. Get it from
/// [`Wiring::loans`]. Clones are cheap.
///
/// ```
/// # use std::sync::Arc;
/// # use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Window};
/// # use kube::runtime::controller::Action;
/// # use podindex::runtime::{Error, Loans};
/// async fn reconcile(window: Arc<Window>, loans: Arc<Loans<Window, Deployment>>) -> Result<Action, Error> {
///     if let Some(holdings) = loans.sync(&window).await? {
///         println!("holding {}, waiting for {}", holdings.held.len(), holdings.taken.len());
///     }
///     Ok(Action::await_change())
/// }
/// ```
///
/// Needs `list`, `watch` and `patch` on the holders and the objects, and `list`, `watch`, `create`
/// and `delete` on `controllerrevisions`. Those hold a backup copy of each loan record, the
/// annotation that has an object's original values. They go into the object's namespace, or for a
/// cluster-scoped object into the client's default one.
#[derive(Educe)]
#[educe(Clone)]
pub struct Loans<O: Resource, K>(Arc<Shared<O, K>>);

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes the objects of `objects` borrowable, on the terms that `terms_of` gives for each
    /// holder. Call it once for each kind, each time with another `finalizer`. If a call repeats
    /// the kind or the finalizer, its `sync` does nothing and fails with [`Error::DuplicateLoans`].
    ///
    /// A holder is woken when an object that it selects or holds changes in its spec, its labels or
    /// a field that the terms read, and when a record is damaged, fixed or removed. A background
    /// task gives back the objects of a holder that vanishes without its finalizer, or that is
    /// deleted while it is outside the watch or does not decode.
    pub fn loans<K: Watchable + Serialize>(
        &mut self,
        objects: Watch<K>,
        finalizer: &str,
        terms_of: impl Fn(&O) -> Result<Terms, Error> + Send + Sync + 'static,
    ) -> Loans<O, K> {
        let kind = (K::group(&objects.dyntype).into(), K::kind(&objects.dyntype).into());
        let is_duplicate = self
            .loans
            .iter()
            .any(|(used_kind, used_finalizer)| *used_kind == kind || used_finalizer == finalizer);
        if !is_duplicate {
            self.loans.push((kind, finalizer.to_owned()));
        }

        // The role decides which holders a change wakes, and keeps each holder's expectations.
        let role = Role::new(&self.owner_store.queue, &K::kind(&objects.dyntype), |expectations| {
            expectations
        });
        let (sweeps, sweeps_due) = mpsc::channel(0);
        let sweeps = Arc::new(Mutex::new(sweeps));
        // The channel is full only when a sweep is due already.
        let sweep_soon = move || _ = sweeps.lock().try_send(());
        let caches = LoanCaches::new(self, objects.unshared(), &role, sweep_soon.clone());
        let owner_store = Arc::clone(&self.owner_store);
        let terms_of: TermsOf<O> = Arc::new(terms_of);
        let departed = Arc::new(Mutex::new(AHashMap::new()));
        let shared = Arc::new(Shared {
            expectations_of: Box::new(move |holder| owner_store.expectations_even_if_gone(holder)),
            terms_of: Arc::clone(&terms_of),
            finalizer: finalizer.to_owned(),
            is_duplicate,
            dyntype: self.owner_store.dyntype.clone(),
            holders: Arc::clone(&self.owners),
            role: Arc::clone(&role),
            caches,
            departed: Arc::clone(&departed),
        });
        let is_selective = self.owners.source.is_selective();
        self.owner_store.listen(move |event| {
            role.follow::<K, O>(event, |holder| terms_of(holder).ok());
            if let OwnerEvent::Gone(holder) = *event
                && is_selective
            {
                departed.lock().insert(holder.uid().to_owned(), holder.clone());
            }
            if !matches!(event, OwnerEvent::Current(..)) {
                sweep_soon();
            }
        });
        if !is_duplicate {
            self.tasks.push(Box::pin(Sweeper::new(Arc::clone(&shared)).run(sweeps_due)));
        }
        Loans(shared)
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable + Serialize> Loans<O, K> {
    /// Borrows and gives back for `holder`, and returns what it then has.
    ///
    /// A live holder gets the finalizer before its first loan. A terminating holder gives back all
    /// that it has, even if its terms are invalid, and then loses the finalizer. `None` means that
    /// the holder is terminating or gone, or will be woken once this replica leads and is current.
    ///
    /// # Errors
    /// If the terms are invalid, a watch is down before its first list, an object can be neither
    /// borrowed nor given back, or a request fails. Other objects are still handled, and the
    /// finalizer stays.
    pub async fn sync(&self, holder: &O) -> Result<Option<Holdings>, Error> {
        self.0.check_unique()?;
        let Shared { terms_of, dyntype, holders, role, caches, .. } = &*self.0;
        if holder.meta().is_terminating() {
            // Invalid terms, such as a broken selector, must not block the holder's deletion.
            let terms = terms_of(holder).or_else(|_| Terms::of_nothing(holder, dyntype))?;
            self.0.finalize(holder, terms).await?;
            return Ok(None);
        }
        let terms = terms_of(holder)?;
        let owner = terms.holder().clone();
        let expectations =
            role.state(owner.uid()).ok_or_else(|| Error::UnknownOwner(owner.clone()))?;
        if !may_reconcile(&**holders, &expectations, &owner, holder.meta(), ALL_WRITES).await? {
            return Ok(None);
        }
        if !self.0.ensure_finalizer(holder, &expectations).await? || !caches.is_ready_for(&owner)? {
            return Ok(None);
        }
        let (holdings, due) = caches.find_due(&terms);
        let is_live = || holders.is_live(&owner).unwrap_or(false);
        let writer = LoanWriter::new(caches, &expectations);
        let synced = writer.sync(&Intent::Follow(terms), due, &is_live).await?;
        if !is_live() {
            return Ok(None);
        }
        Ok(Some(holdings.merged_with(synced)))
    }

    /// Treats the loan record on `object` as belonging to it, though it was written for another
    /// UID. Call it after [`CopiedRecord`](crate::loan::ErrorKind::CopiedRecord), when you know
    /// that the object was restored from a backup made during a loan.
    ///
    /// If a holder has the name that the record gives, the loan goes on under it, with the record's
    /// originals. If none has, or its terms do not cover the object, those originals are put back.
    /// An object without such a record is left as it is.
    ///
    /// # Errors
    /// If that holder is of another kind or is not being watched, its terms are invalid, the object
    /// can be neither borrowed nor given back, or a request fails.
    pub async fn accept(&self, object: &impl Resource) -> Result<(), Error> {
        self.0.check_unique()?;
        self.0.accept(object.meta()).await
    }

    /// The index of all objects of the kind, or `None` unless its watch [keeps all](Watch).
    pub fn index(&self) -> Option<&Index<K>> {
        self.0.caches.objects.cache.complete_index()
    }
}

impl<O: Resource, K> fmt::Debug for Loans<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loans")
            .field("finalizer", &self.0.finalizer)
            .field("index", &self.0.caches.objects.cache.index)
            .finish_non_exhaustive()
    }
}

type ExpectationsOf = Box<dyn Fn(&Owner) -> Arc<Expectations> + Send + Sync>;
type TermsOf<O> = Arc<dyn Fn(&O) -> Result<Terms, Error> + Send + Sync>;

/// The state that the clones of a `Loans` and its sweeper share.
pub(super) struct Shared<O: Resource, K> {
    pub terms_of: TermsOf<O>,
    pub finalizer: String,
    /// Whether earlier loans of the wiring have this kind or this finalizer.
    pub is_duplicate: bool,
    pub dyntype: O::DynamicType,
    pub expectations_of: ExpectationsOf,
    pub holders: Arc<WatchedKind<O>>,
    pub role: Arc<Role<Terms, Expectations>>,
    pub caches: LoanCaches<K>,
    /// Holders that may still exist outside the watch's selectors, by UID, for the sweeper.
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

    /// Puts the finalizer on `holder`. Returns `false` if the holder has changed or is gone.
    pub async fn ensure_finalizer(
        &self,
        holder: &O,
        expectations: &Arc<Expectations>,
    ) -> Result<bool, Error> {
        let mut finalizers = holder.meta().finalizers().to_vec();
        if finalizers.contains(&self.finalizer) {
            return Ok(true);
        }
        finalizers.push(self.finalizer.clone());
        expectations.expect_newer_owner();
        replace_metadata(
            &self.holders.endpoint_recording_in(expectations),
            holder.meta(),
            "finalizers",
            finalizers,
        )
        .await
    }

    /// Gives back all that a terminating holder has, and removes its finalizer. It reads from the
    /// server instead of waiting for expectations, so that a lagging watch holds up no deletion.
    pub async fn finalize(&self, holder: &impl Resource, terms: Terms) -> Result<(), Error> {
        let mut finalizers = holder.meta().finalizers().to_vec();
        if self.holders.endpoint.is_leading()
            && finalizers.contains(&self.finalizer)
            && self.caches.is_ready_for(terms.holder())?
        {
            let expectations = (self.expectations_of)(terms.holder());
            // Another replica may have written for a holder that is outside our watch.
            let has_all = self.role.state(terms.holder().uid()).is_some()
                && self.caches.objects.shows_all_of(terms.holder(), &expectations);
            LoanWriter::new(&self.caches, &expectations).give_all_back(terms, has_all).await?;
            finalizers.retain(|name| *name != self.finalizer);
            if !replace_metadata(&self.holders.endpoint, holder.meta(), "finalizers", finalizers)
                .await?
            {
                expectations.wake_on_owner_change();
            }
        }
        Ok(())
    }

    async fn accept(&self, object: &ObjectMeta) -> Result<(), Error> {
        let name = ObjectName::of_metadata(object);
        let current = self.caches.objects.endpoint.api.metadata_by_uid(&name, object.uid()).await;
        let Some(current) = current.map_err(|error| Error::request("read", &name, error))? else {
            return Ok(());
        };
        let Some(record) = copied_record(&current) else { return Ok(()) };

        let mut due = DueObjects::default();
        due.add(&current);
        let Some(holder) = self.successor_of(record.holder(), current.namespace()).await? else {
            let writer = LoanWriter::new(&self.caches, &Expectations::new(|| {}));
            return writer.sync(&Intent::GiveBackCopy, due, &|| true).await.map(drop);
        };

        let terms = (self.terms_of)(&holder)?;
        let unknown = || Error::UnknownOwner(terms.holder().clone());
        if !self.holders.source.would_see(holder.meta()) {
            let kind = self.holders.cache.kind.clone();
            return Err(Error::NotWatched { kind, owner: terms.holder().clone() });
        }
        let expectations = self.role.state(terms.holder().uid()).ok_or_else(unknown)?;
        if !self.ensure_finalizer(&holder, &expectations).await? {
            let changed = conflict("it has changed since it was read");
            return Err(Error::request("add the finalizer to", &ObjectName::of(&holder), changed));
        }
        let writer = LoanWriter::new(&self.caches, &expectations);
        writer.sync(&Intent::Accept(terms), due, &|| true).await.map(drop)
    }

    /// Returns the live holder that has the name of the `recorded` one. A restore from a backup
    /// gives it a new UID, and may have moved it along with the object into `namespace`.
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
        let found = self.holders.endpoint.api.latest_json(&name).await;
        let Some(found) = found.map_err(|error| Error::request("read", &name, error))? else {
            return Ok(None);
        };
        let holder: O = decode(&found)?;
        Ok(if holder.meta().is_terminating() { None } else { Some(holder) })
    }
}
