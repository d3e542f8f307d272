//! [`Leadership`]: whether a controller leads or stands by with warm caches, and how it takes over.

use std::{fmt, hash::Hash, pin::pin, sync::Arc};

use futures::future::{Either, join_all, select};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{kind::WatchedKind, owner_store::OwnerStore, readiness::Readiness};
use crate::{
    object::Scope,
    runtime::{protocol::Watchable, requests::Gate, watch::is_namespaced},
};

/// Says whether a [`Wiring`](super::Wiring) may write. Clones are cheap.
///
/// [`Wiring::elect`](super::Wiring::elect) holds an election for you. To bring your own, get this
/// from [`Wiring::stand_by`](super::Wiring::stand_by), and tell it of each renewal:
///
/// ```
/// # use std::time::Duration;
/// # use podindex::runtime::Leadership;
/// # async fn renew_for_fifteen_seconds() -> bool { true }
/// async fn follow(leadership: Leadership) {
///     loop {
///         let asked = tokio::time::Instant::now();
///         if renew_for_fifteen_seconds().await {
///             leadership.lead_until(asked + Duration::from_secs(10));
///         }
///         tokio::time::sleep(Duration::from_secs(2)).await;
///     }
/// }
/// ```
///
/// A standby's watches run, but [`Wiring::run`](super::Wiring::run) calls no reconciler. Each
/// `sync` returns `None`, and each write through the wiring fails. Evictions, and other writes with
/// an `Api` of your own, are not stopped.
#[derive(Clone)]
pub struct Leadership {
    pub(super) gate: Arc<Gate>,
    /// Tells the wiring's election that the user has called `stand_by`.
    pub(super) stood_by: Arc<Notify>,
    pub(super) kinds: Arc<Mutex<Vec<Arc<Readiness>>>>,
    field_manager: Arc<str>,
    wake_owners: WakeOwners,
}

/// Wakes the owners that wait for a namespace (`None` for all). The flag says that the owners' own
/// watch has just listed it.
type WakeOwners = Arc<dyn Fn(Option<&str>, bool) + Send + Sync>;

impl Leadership {
    pub(super) fn new<O: Watchable<DynamicType: Eq + Hash>>(
        gate: Arc<Gate>,
        field_manager: &Arc<str>,
        owners: &Arc<WatchedKind<O>>,
        store: &Arc<OwnerStore<O>>,
    ) -> Self {
        let kinds = Arc::new(Mutex::new(vec![Arc::clone(&owners.readiness)]));
        let (owners, store) = (Arc::clone(owners), Arc::clone(store));
        let wake_owners = Arc::new(move |namespace: Option<&str>, is_reconciled_kind| {
            if is_reconciled_kind {
                store.note_first_versions(&owners.cache.index.list(Scope::of(namespace)));
            }
            // Every owner waits for every namespace of a kind from `Wiring::watches`.
            let is_local = is_namespaced::<O>() && owners.readiness.mapped_kinds.lock().is_empty();
            let scope = if is_local { Scope::of(namespace) } else { Scope::All };
            store.take_over(&owners.cache.index.list(scope));
        });
        let field_manager = Arc::clone(field_manager);
        Self { gate, stood_by: Arc::default(), kinds, field_manager, wake_owners }
    }

    /// Allows writes until `deadline`, which a later call replaces. Count it from before the
    /// request that renewed your lease, and end it well before another replica could take the
    /// lease. Do not call it under [`Wiring::elect`](super::Wiring::elect), which it would
    /// overrule.
    ///
    /// If the wiring was not leading, every watch lists again, so that it shows all that the last
    /// leader wrote. Each owner is reconciled once the watches that it needs have done so.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn lead_until(&self, deadline: impl Into<Instant>) {
        let Some(term) = self.gate.open_until(deadline.into()) else { return };
        tracing::info!("{} has taken the lead", self.field_manager);
        tokio::spawn(self.clone().follow_term(term));
        // Wake all owners now too, so that `sync` reports the error if their watch is failing.
        (self.wake_owners)(None, false);
    }

    /// Relists every watch, and then waits for `term` to end.
    async fn follow_term(self, term: u64) {
        let kinds = self.kinds.lock().clone();
        let catching_up = join_all(kinds.iter().map(|kind| {
            kind.catch_up(term, |namespace| (self.wake_owners)(namespace, kind.is_reconciled_kind))
        }));
        if let Either::Left((_, end)) = select(catching_up, pin!(self.gate.end_of(term))).await {
            end.await;
        }
        tracing::info!("{} no longer leads", self.field_manager);
    }

    /// Becomes a standby at once, as at the lead's deadline. Reconciles and writes under way are
    /// dropped, though a write that has reached the server may still be stored.
    ///
    /// Under [`Wiring::elect`](super::Wiring::elect), the wirings that lead with this one stand by
    /// too. They release the Lease, and compete again after its duration. To stop for good, [shut
    /// down](super::Wiring::graceful_shutdown_on).
    pub fn stand_by(&self) {
        self.stood_by.notify_one();
        self.gate.close();
    }

    /// Whether this replica leads, and each watch has caught up or is failing.
    pub fn is_leading(&self) -> bool {
        let kinds = self.kinds.lock().clone();
        self.gate.open_term().is_some() && !kinds.iter().any(|kind| kind.is_catching_up())
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leadership").field("is_leading", &self.is_leading()).finish()
    }
}
