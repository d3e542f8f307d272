//! Standing by with warm caches, and taking over.

use std::{
    any::TypeId,
    fmt,
    hash::Hash,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube_core::NamespaceResourceScope;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    builder::Wiring,
    kind::{CatchingUp, OnCaughtUp},
};
use crate::{
    object::Scope,
    runtime::{protocol::decode::Watchable, requests::gate::Gate},
};

/// Says whether a [`Wiring`] may write. Clones are cheap.
///
/// [`Wiring::elect`] holds an election for you. To bring your own, get this from
/// [`Wiring::stand_by`], and tell it of each renewal:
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
/// While the wiring stands by, its watches run and your reconciler is called, but each `sync` returns
/// `None` and each write through this crate fails. Writes with an `Api` of your own are not stopped.
#[derive(Clone)]
pub struct Leadership {
    pub(super) gate: Arc<Gate>,
    /// Whether the caller has ever ended the lead, which ends our own election too.
    pub(super) has_resigned: Arc<AtomicBool>,
    kinds: Arc<Mutex<Vec<Arc<dyn CatchingUp>>>>,
    wake_owners: OnCaughtUp,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes no write until the result is told to [lead](Leadership::lead_until).
    pub fn stand_by(&mut self) -> Leadership {
        self.gate.close();
        let owner_store = Arc::clone(&self.owner_store);
        let owners = self.index().clone();
        let is_namespaced = TypeId::of::<O::Scope>() == TypeId::of::<NamespaceResourceScope>();
        let wake_owners = move |namespace: Option<&str>| {
            let scope = if is_namespaced { Scope::of(namespace) } else { Scope::All };
            owner_store.take_over(&owners.list(scope));
        };
        Leadership {
            gate: Arc::clone(&self.gate),
            has_resigned: Arc::default(),
            kinds: Arc::clone(&self.kinds),
            wake_owners: Arc::new(wake_owners),
        }
    }
}

impl Leadership {
    /// Allows writes until `deadline`, unless this is called again before then. Count it from before
    /// the request that renewed your lease, and end it well before another replica could take that.
    ///
    /// If the wiring was not leading, every watch lists again, so that it shows all that the last
    /// leader wrote. Each owner is reconciled once the watches that it needs have done so.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn lead_until(&self, deadline: impl Into<Instant>) {
        let Some(term) = self.gate.open_until(deadline.into()) else { return };
        let kinds = self.kinds.lock().clone();
        for kind in kinds {
            kind.start(term, &self.wake_owners);
        }
        // For those whose watch is failing, so that their `sync` says so.
        (self.wake_owners)(None);
    }

    /// Ends the lead at once, as its deadline would. Nothing more is sent, and the writes under way
    /// are dropped with their retries. One that has reached the server may still be stored.
    ///
    /// Under [`Wiring::elect`], this replica then leaves the election for good, as at a shutdown.
    pub fn stand_by(&self) {
        self.has_resigned.store(true, Ordering::SeqCst);
        self.gate.close();
    }

    /// Whether it leads, and each watch has caught up or is failing.
    pub fn is_leading(&self) -> bool {
        let kinds = self.kinds.lock().clone();
        self.gate.open_term().is_some() && !kinds.iter().any(|kind| kind.is_under_way())
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leadership").field("is_leading", &self.is_leading()).finish()
    }
}
