//! Standing by with warm caches, and taking over.

use std::{fmt, hash::Hash, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;

use super::builder::Wiring;
use crate::runtime::{
    protocol::decode::Watchable, requests::gate::Gate, watch::follower::Refresher,
};

/// Says whether a [`Wiring`] may write, from [`Wiring::stand_by`]. Clones are cheap.
///
/// The election is not ours. Pass on what a crate such as `kube-lease-manager` tells you:
///
/// ```
/// # use podindex::runtime::Leadership;
/// async fn follow(mut is_leader: tokio::sync::watch::Receiver<bool>, leadership: Leadership) {
///     while is_leader.changed().await.is_ok() {
///         if *is_leader.borrow() { leadership.lead() } else { leadership.stand_by() }
///     }
///     leadership.stand_by();
/// }
/// ```
///
/// While the wiring stands by, its watches run and your reconciler is called, but each `sync` returns
/// `None` and each write through this crate fails. Writes with an `Api` of your own are not stopped.
#[derive(Clone)]
pub struct Leadership {
    gate: Arc<Gate>,
    refreshers: Arc<Mutex<Vec<Refresher>>>,
    wake_all: Arc<dyn Fn() + Send + Sync>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes no write until the result is told to [lead](Leadership::lead).
    pub fn stand_by(&mut self) -> Leadership {
        self.gate.close();
        let roster = Arc::clone(&self.roster);
        Leadership {
            gate: Arc::clone(&self.gate),
            refreshers: Arc::clone(&self.refreshers),
            wake_all: Arc::new(move || roster.take_over()),
        }
    }
}

impl Leadership {
    /// Lists every watched kind again, so that the caches show all that the last leader wrote. Then
    /// writes are allowed, and every owner is reconciled. This returns at once.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn lead(&self) {
        if self.is_leading() {
            return;
        }
        let term = self.gate.term();
        let lists: Vec<_> = self.refreshers.lock().iter().map(Refresher::relist).collect();
        let Self { gate, wake_all, .. } = self.clone();
        tokio::spawn(async move {
            join_all(lists).await;
            if gate.open(term) {
                wake_all();
            }
        });
    }

    /// No write is sent from now on, even by a reconcile that is under way. One that has been sent
    /// may still be stored, so give up a lease well before it expires.
    pub fn stand_by(&self) {
        self.gate.close();
    }

    /// Whether it has caught up since it was last told to lead, and so writes.
    pub fn is_leading(&self) -> bool {
        self.gate.is_open()
    }
}

impl fmt::Debug for Leadership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Leadership").field("is_leading", &self.is_leading()).finish()
    }
}
