//! A holder's finalizer, and a reconcile's steps up to its last return.

use std::{fmt, hash::Hash, sync::Arc, time::Duration};

use futures::{StreamExt, channel::mpsc};
use kube_core::{PartialObjectMetaExt, Resource};
use parking_lot::Mutex;
use serde::Serialize;

use super::{
    lender::Lender,
    survey::{DueVisits, Holdings, LoanCaches},
    sweep::strays,
};
use crate::{
    data::{
        meta::{MetaExt, ObjectName},
        owner::Owner,
        scope::Scope,
    },
    rules::loan::{Terms, intent::Intent},
    runtime::{
        cache::Watch,
        error::Error,
        reconcile::{
            kind::Kind,
            roster::News,
            standing::{OwnerKind, may_go_on},
            wiring::Wiring,
        },
        track::writes::Writes,
        wake::role::Role,
        watch::decode::Watchable,
        write::{failure::Failure, finalizers::set_finalizers},
    },
    sync::index::Index,
};

const SWEEP_INTERVAL: Duration = Duration::from_secs(60);
const SWEEP_RETRY: Duration = Duration::from_secs(5);

/// Other controllers' loans ask for sweeps too, and a sweep reads every loan.
const SWEEP_PAUSE: Duration = Duration::from_secs(1);

type TermsOf<O> = Box<dyn Fn(&O) -> Result<Terms, Error> + Send + Sync>;

/// A reconciler's way to the objects of kind `K` that holders of kind `O` borrow, from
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
/// and `delete` on `controllerrevisions`, where it keeps a copy of each record. Those go into the
/// object's namespace, or for a cluster-scoped object into the client's default one.
pub struct Loans<O: Resource, K>(Arc<Shared<O, K>>);

struct Shared<O: Resource, K> {
    terms_of: TermsOf<O>,
    finalizer: String,
    dyntype: O::DynamicType,
    holders: Arc<Kind<O>>,
    role: Arc<Role<Terms, Writes>>,
    caches: LoanCaches<K>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes the objects of `objects` borrowable, on the terms that `terms_of` gives for each
    /// holder. Call it once for each kind, each time with another `finalizer`.
    ///
    /// A holder is woken when an object that it selects or holds changes in its spec, its labels or
    /// a field that the terms read, and when a record is damaged, mended or removed. A task of the
    /// wiring's own gives back the objects of a holder that vanishes without its finalizer, or that
    /// is deleted and does not decode.
    pub fn loans<K: Watchable + Serialize>(
        &mut self,
        objects: Watch<K>,
        finalizer: &str,
        terms_of: impl Fn(&O) -> Result<Terms, Error> + Send + Sync + 'static,
    ) -> Loans<O, K> {
        let terms_of = Arc::new(terms_of);
        let valid_terms = Arc::clone(&terms_of);
        let role =
            self.add_role::<K, _, _>(move |holder| valid_terms(holder).ok(), |writes| writes);

        let (sweeps, sweeps_due) = mpsc::channel(0);
        let sweeps = Arc::new(Mutex::new(sweeps));
        // The channel is full only when a sweep is due already.
        let sweep_soon = move || _ = sweeps.lock().try_send(());
        let caches = LoanCaches::new(self, objects.unshared(), &role, sweep_soon.clone());
        self.roster.listen(move |news| {
            if !matches!(news, News::Current(..)) {
                sweep_soon();
            }
        });
        let shared = Arc::new(Shared {
            terms_of: Box::new(move |holder| terms_of(holder)),
            finalizer: finalizer.to_owned(),
            dyntype: self.roster.dyntype.clone(),
            holders: Arc::clone(&self.owners),
            role,
            caches,
        });
        self.chores.push(Box::pin(Arc::clone(&shared).sweep(sweeps_due)));
        Loans(shared)
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable + Serialize> Loans<O, K> {
    /// Borrows and gives back for `holder`, and returns what it then has.
    ///
    /// It puts the finalizer on a live holder before the first loan. For a terminating one, it gives
    /// back all that a fresh list shows, whatever has become of the terms, and then removes the
    /// finalizer. `None` means that the holder is terminating, or will be woken again shortly.
    ///
    /// # Errors
    /// If the terms are invalid or have no selector, a watch is down before its first list, an
    /// object can be neither borrowed nor given back, or a request fails. The other objects are
    /// dealt with all the same, and the finalizer stays.
    pub async fn sync(&self, holder: &O) -> Result<Option<Holdings>, Error> {
        let Shared { terms_of, finalizer, dyntype, holders, role, caches } = &*self.0;
        if holder.meta().is_terminating() {
            // A selector that has been edited into nonsense must not keep the holder from going.
            let terms = terms_of(holder).or_else(|_| Terms::new(holder, dyntype, None))?;
            return self.0.close(holder, terms).await.map(|()| None);
        }
        let terms = terms_of(holder)?;
        let owner = terms.holder().clone();
        if terms.claimant.selector.is_none() {
            return Err(Error::NoSelector(owner));
        }
        let writes = role.state(owner.uid()).ok_or_else(|| Error::UnknownOwner(owner.clone()))?;
        if !may_go_on(&**holders, &writes, &owner, holder.meta()).await? {
            return Ok(None);
        }
        let mut finalizers = holder.meta().finalizers.clone().unwrap_or_default();
        if !finalizers.contains(finalizer) {
            finalizers.push(finalizer.clone());
            writes.expect_newer_owner();
            if !set_finalizers(&holders.writing_for(&writes), holder.meta(), &finalizers).await? {
                return Ok(None);
            }
        }
        if !caches.is_ready_for(&owner)? {
            return Ok(None);
        }
        let (mut holdings, due) = caches.survey(&terms);
        let is_live = || holders.is_live(&owner).unwrap_or(false);
        let lender = Lender::new(caches, &writes);
        let visited = lender.visit(&Intent::Follow(terms), due, &is_live).await?;
        holdings.held.extend(visited.held);
        holdings.taken.extend(visited.taken);
        holdings.held.sort_unstable();
        holdings.taken.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok(is_live().then_some(holdings))
    }

    /// All watched objects of the kind.
    pub fn index(&self) -> &Index<K> {
        &self.0.caches.objects.cache.index
    }
}

impl<O: Watchable, K: Watchable + Serialize> Shared<O, K> {
    /// It waits for no write and reads from the server, so that a lagging watch holds up no deletion.
    async fn close(&self, holder: &impl Resource, terms: Terms) -> Result<(), Error> {
        let mut finalizers = holder.meta().finalizers.clone().unwrap_or_default();
        if self.holders.endpoint.is_leading()
            && finalizers.contains(&self.finalizer)
            && self.caches.is_ready_for(terms.holder())?
        {
            Lender::new(&self.caches, &Writes::new(|| {})).give_all_back(terms).await?;
            finalizers.retain(|it| *it != self.finalizer);
            set_finalizers(&self.holders.endpoint, holder.meta(), &finalizers).await?;
        }
        Ok(())
    }

    /// Serves the holders that no reconciler is called for.
    async fn sweep(self: Arc<Self>, mut due: mpsc::Receiver<()>) {
        let mut interval = SWEEP_INTERVAL;
        while let Ok(Some(())) | Err(_) = tokio::time::timeout(interval, due.next()).await {
            interval = SWEEP_INTERVAL;
            if !self.holders.endpoint.is_leading() {
                continue;
            }
            let mut report = |holder: ObjectName, outcome: Result<(), Error>| {
                if let Err(error) = outcome {
                    tracing::warn!("cannot give back what {holder} held: {error}");
                    interval = SWEEP_RETRY;
                }
            };
            for bad in self.holders.cache.undecodable.list(Scope::All) {
                let holder = bad.metadata.clone().into_response_partial::<O>();
                if let Ok(terms) = Terms::new(&holder, &self.dyntype, None)
                    && terms.claimant.terminating
                {
                    report(ObjectName::of(&holder), self.close(&holder, terms).await);
                }
            }
            let strays = strays(&self.caches, |uid| self.role.state(uid).is_some());
            for (holder, due) in strays.holders {
                report(holder.object_name(), self.give_back_if_gone(holder, due).await);
            }
            let lender = Lender::new(&self.caches, &Writes::new(|| {}));
            if let Err(error) =
                lender.visit(&Intent::ClearReturned, strays.returned, &|| true).await
            {
                tracing::warn!("cannot remove the mark of a finished loan: {error}");
                interval = SWEEP_RETRY;
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
        }
    }

    /// The holder may be newer than our watch, or outside it, as another replica's is.
    async fn give_back_if_gone(&self, holder: Owner, due: DueVisits) -> Result<(), Error> {
        if holder.group() != O::group(&self.dyntype) || holder.kind() != O::kind(&self.dyntype) {
            return Ok(());
        }
        let name = holder.object_name();
        let current = self.holders.endpoint.current(&name).await;
        let current = current.map_err(|error| Failure::request("read", &name, error))?;
        if current.is_none_or(|current| current["metadata"]["uid"] != holder.uid()) {
            let lender = Lender::new(&self.caches, &Writes::new(|| {}));
            lender.visit(&Intent::GiveBack(holder), due, &|| true).await?;
        }
        Ok(())
    }
}

impl<O: Resource<DynamicType: Clone>, K> Clone for Loans<O, K> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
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
