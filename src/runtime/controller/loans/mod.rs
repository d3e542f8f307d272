//! The loans of one kind: a holder's finalizer, and a reconcile's steps up to its last return.

mod caches;
mod sweep;
mod wake;

use std::{
    fmt,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use futures::channel::mpsc;
use kube_core::Resource;
use serde::{Serialize, de::IgnoredAny};

use self::{caches::LoanCaches, sweep::Sweep, wake::Waker};
use super::{Wiring, registry::OwnerRegistry};
use crate::{
    data::{
        change::Change,
        meta::{MetaExt, ObjectName},
        owner::Owner,
    },
    rules::{
        guard::{guarded, set_metadata},
        loan::{Terms, intent::Intent},
    },
    runtime::{
        Error, Failure, Watch, Watchable,
        execute::{
            endpoint::{Endpoint, Run},
            failure::{CONFLICT, NOT_FOUND, has_status},
        },
    },
    sync::index::Index,
};

type TermsOf<O> = Arc<dyn Fn(&O) -> Result<Terms, Error> + Send + Sync>;

/// The state of each holder says whether it is being deleted, which ends a long pass early.
type Holders = OwnerRegistry<Terms, AtomicBool>;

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
pub struct Loans<O: Resource, K> {
    terms_of: TermsOf<O>,
    finalizer: Arc<str>,
    dyntype: O::DynamicType,
    holders: Endpoint,
    registry: Arc<Holders>,
    caches: Arc<LoanCaches<K>>,
}

/// What a holder has, after [`Loans::sync`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Holdings {
    /// The objects that it holds, in order.
    pub held: Vec<ObjectName>,
    /// The objects that it wants and another holder has, in order. It is woken when one is free.
    pub taken: Vec<(ObjectName, Owner)>,
}

impl<O: Watchable<DynamicType: Eq + Hash>, K: Watchable + Serialize> Loans<O, K> {
    pub(super) fn new(
        wiring: &mut Wiring<O>,
        watch: Watch<K>,
        finalizer: &str,
        terms_of: TermsOf<O>,
    ) -> Self {
        let (dyntype, holders) = (wiring.owners.dyntype.clone(), wiring.endpoint.clone());
        let registry = Arc::new(Holders::new(Arc::clone(&wiring.queue)));
        let (sweep_soon, sweeps_due) = mpsc::channel(0);
        let waker = Waker::new(Arc::clone(&registry), sweep_soon);
        wiring.owners.listen({
            let (registry, terms_of) = (Arc::clone(&registry), Arc::clone(&terms_of));
            let (dyntype, waker) = (dyntype.clone(), waker.clone());
            move |change| {
                if change.after().is_none_or(|holder| holder.meta().is_terminating()) {
                    let member = change.before().and_then(|old| registry.find(old.meta().uid()?));
                    member.inspect(|(_, is_closing)| is_closing.store(true, Ordering::Relaxed));
                }
                registry.follow(change, &dyntype, |holder| {
                    let terms = terms_of(holder).ok()?;
                    Some((terms.claimant.selector.clone()?, terms))
                });
                if let Change::Removed(_) = change {
                    waker.sweep_soon();
                }
            }
        });
        let caches = Arc::new(LoanCaches::new(wiring, watch, &waker));
        let sweep = Sweep {
            group: O::group(&dyntype).into_owned(),
            kind: O::kind(&dyntype).into_owned(),
            holders: holders.clone(),
            registry: Arc::clone(&registry),
            caches: Arc::clone(&caches),
        };
        wiring.chores.push(Box::pin(sweep.run(sweeps_due)));
        Self { terms_of, finalizer: finalizer.into(), dyntype, holders, registry, caches }
    }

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
        let mut finalizers = holder.meta().finalizers.clone().unwrap_or_default();
        let has_finalizer = finalizers.iter().any(|it| **it == *self.finalizer);
        if holder.meta().is_terminating() {
            // A selector that has been edited into nonsense must not keep the holder from going.
            let terms =
                (self.terms_of)(holder).or_else(|_| Terms::new(holder, &self.dyntype, None))?;
            if has_finalizer && self.caches.is_ready_for(terms.holder())? {
                let due = self.caches.last_visits(&terms).await?;
                self.caches.run(&Intent::Follow(terms), due, &AtomicBool::new(false)).await?;
                finalizers.retain(|it| **it != *self.finalizer);
                self.set_finalizers(holder, &finalizers).await?;
            }
            return Ok(None);
        }

        let terms = (self.terms_of)(holder)?;
        if terms.claimant.selector.is_none() {
            return Err(Error::NoSelector(terms.holder().clone()));
        }
        if !has_finalizer {
            finalizers.push(self.finalizer.to_string());
            if !self.set_finalizers(holder, &finalizers).await? {
                return Ok(None);
            }
        }
        let is_closing = self.registry.state(terms.holder())?;
        if !self.caches.is_ready_for(terms.holder())? {
            return Ok(None);
        }
        let (mut holdings, due) = self.caches.survey(&terms);
        let visited = self.caches.run(&Intent::Follow(terms), due, &is_closing).await?;
        holdings.held.extend(visited.held);
        holdings.taken.extend(visited.taken);
        holdings.held.sort_unstable();
        holdings.taken.sort_unstable_by(|one, other| one.0.cmp(&other.0));
        Ok((!is_closing.load(Ordering::Relaxed)).then_some(holdings))
    }

    /// All watched objects of the kind.
    pub fn index(&self) -> &Index<K> {
        &self.caches.objects.index
    }

    /// Says no if the holder has changed, in which case its newer version is reconciled next.
    async fn set_finalizers(&self, holder: &O, finalizers: &[String]) -> Result<bool, Failure> {
        let name = ObjectName::of(holder);
        let patch = guarded(holder.meta(), [set_metadata("finalizers", &finalizers)]);
        match self.holders.patch::<IgnoredAny>(&name, &patch, Run::Real).await {
            Err(error) if has_status(&error, &[CONFLICT, NOT_FOUND]) => Ok(false),
            reply => reply
                .map(|_| true)
                .map_err(|it| Failure::request("set the finalizers of", &name, it)),
        }
    }
}

impl<O: Resource<DynamicType: Clone>, K> Clone for Loans<O, K> {
    fn clone(&self) -> Self {
        Self {
            terms_of: Arc::clone(&self.terms_of),
            finalizer: Arc::clone(&self.finalizer),
            dyntype: self.dyntype.clone(),
            holders: self.holders.clone(),
            registry: Arc::clone(&self.registry),
            caches: Arc::clone(&self.caches),
        }
    }
}

impl<O: Resource, K> fmt::Debug for Loans<O, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loans")
            .field("finalizer", &self.finalizer)
            .field("index", &self.caches.objects.index)
            .finish_non_exhaustive()
    }
}
