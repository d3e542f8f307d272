//! OwnerState by with warm caches, and taking over.

use std::{fmt, hash::Hash, sync::Arc};

use futures::future::join_all;
use parking_lot::Mutex;

use super::builder::Wiring;
use crate::runtime::{
    protocol::decode::Watchable, requests::gate::Gate, watch::follower::Relister,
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
    relisters: Arc<Mutex<Vec<Relister>>>,
    wake_all: Arc<dyn Fn() + Send + Sync>,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Wiring<O> {
    /// Makes no write until the result is told to [lead](Leadership::lead).
    pub fn stand_by(&mut self) -> Leadership {
        self.gate.close();
        let owner_store = Arc::clone(&self.owner_store);
        Leadership {
            gate: Arc::clone(&self.gate),
            relisters: Arc::clone(&self.relisters),
            wake_all: Arc::new(move || owner_store.take_over()),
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
        let lists: Vec<_> = self.relisters.lock().iter().map(Relister::relist).collect();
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
