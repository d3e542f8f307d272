//! Which watches show all that the last leader wrote.

use std::sync::Arc;

use ahash::AHashMap;
use parking_lot::Mutex;

use crate::runtime::{requests::gate::Gate, watch::follower::Relister};

/// Hears of a namespace, or `None` for all, in which a watch has caught up.
pub(super) type OnCaughtUp = Arc<dyn Fn(Option<&str>) + Send + Sync>;

/// A watched kind, as a new leader sees it.
pub(super) trait CatchingUp: Send + Sync {
    fn start(&self, term: u64, on_caught_up: &OnCaughtUp);

    /// Whether a feed is behind, and is not failing.
    fn is_under_way(&self) -> bool;
}

/// The feeds of one kind. Each catches up by itself, so that one that fails holds up no other.
pub(super) struct CatchUp {
    gate: Arc<Gate>,
    relisters: Vec<Relister>,
    /// The latest term in which each namespace has been listed.
    listed_in: Mutex<AHashMap<Option<String>, u64>>,
}

impl CatchUp {
    pub fn new(gate: Arc<Gate>, relisters: Vec<Relister>) -> Arc<Self> {
        Arc::new(Self { gate, relisters, listed_in: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>, term: u64, on_caught_up: &OnCaughtUp) {
        for relister in &self.relisters {
            let listed = relister.relist();
            let namespace = relister.namespace.clone();
            let this = Arc::clone(self);
            let on_caught_up = Arc::clone(on_caught_up);
            tokio::spawn(async move {
                listed.await;
                this.note_listed(namespace.clone(), term);
                on_caught_up(namespace.as_deref());
            });
        }
    }

    /// Whether this replica leads, and the feed of `namespace` has not listed since it began to.
    pub fn is_behind(&self, namespace: &Option<String>) -> bool {
        let listed_in = self.listed_in.lock().get(namespace).copied().unwrap_or(0);
        self.gate.open_term().is_some_and(|term| listed_in < term)
    }

    fn note_listed(&self, namespace: Option<String>, term: u64) {
        let mut listed_in = self.listed_in.lock();
        let latest = listed_in.entry(namespace).or_default();
        *latest = term.max(*latest);
    }
}
