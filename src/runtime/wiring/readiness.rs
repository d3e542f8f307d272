//! Whether a watched kind's cache is synced, so that owners may be reconciled. A cache is ready
//! once it has listed. On a leader, it must also have listed since this replica took the lead.

use std::sync::Arc;

use ahash::AHashMap;
use futures::future::join_all;
use parking_lot::Mutex;

use crate::{
    health::{FeedHealth, FeedState, feeds::Feeds},
    object::{Owner, Scope},
    runtime::{
        error::Error,
        requests::Gate,
        watch::{Cache, Relister},
    },
};

/// The state of one kind's feeds. A feed lists and watches one namespace, or the whole cluster.
pub(crate) struct Readiness {
    kind: String,
    feeds: Arc<Feeds>,
    relisters: Vec<Relister>,
    pub(super) gate: Arc<Gate>,
    pub(super) is_reconciled_kind: bool,
    /// For the owners' kind: the kinds from `Wiring::watches`, which every reconcile waits for.
    pub(super) mapped_kinds: Mutex<Vec<Arc<Readiness>>>,
    /// The latest term of leadership in which each namespace has been listed.
    listed_in: Mutex<AHashMap<Option<String>, u64>>,
}

impl Readiness {
    pub(super) fn new<K>(cache: &Cache<K>, gate: &Arc<Gate>, is_reconciled_kind: bool) -> Self {
        Self {
            kind: cache.kind.clone(),
            feeds: Arc::clone(&cache.index.feeds),
            relisters: cache.relisters.clone(),
            gate: Arc::clone(gate),
            is_reconciled_kind,
            mapped_kinds: Mutex::default(),
            listed_in: Mutex::default(),
        }
    }

    /// Whether all of `scope` is ready. Fails if a watch is down, or none covers `scope`. This
    /// schedules no wake-up: `owner` is only named in the error.
    pub fn is_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<bool, Error> {
        let mut is_ready = self.feeds.is_ready(scope);
        let feeds = self.feeds.covering(scope);
        if feeds.is_empty() {
            return Err(Error::NotWatched { kind: self.kind.clone(), owner: owner.clone() });
        }
        for FeedHealth { namespace, state, .. } in feeds {
            let is_behind = self.is_behind(&namespace);
            is_ready &= !is_behind;
            let is_down = match state {
                FeedState::Failing { .. } => {
                    is_behind || !self.feeds.is_ready(Scope::of(namespace.as_deref()))
                }
                _ => matches!(state, FeedState::Ended | FeedState::Aborted { .. }),
            };
            if is_down {
                return Err(Error::WatchDown { kind: self.kind.clone(), namespace, state });
            }
        }
        Ok(is_ready)
    }

    pub fn is_ready_for(&self, owner: &Owner) -> Result<bool, Error> {
        self.is_ready_in(owner.scope(), owner)
    }

    /// Whether the owners' kind is ready for `owner`, and each mapped kind in all namespaces.
    pub fn is_ready_with_mapped_kinds(&self, owner: &Owner) -> Result<bool, Error> {
        let related = self.mapped_kinds.lock().clone();
        for kind in related {
            if !kind.is_ready_in(Scope::All, owner)? {
                return Ok(false);
            }
        }
        self.is_ready_for(owner)
    }

    pub async fn wait_until_ready_in(&self, scope: Scope<'_>, owner: &Owner) -> Result<(), Error> {
        loop {
            let progressed = self.feeds.listen(scope);
            if self.is_ready_in(scope, owner)? {
                return Ok(());
            }
            progressed.await;
        }
    }

    /// Whether every watch in `scope` is working, and so would report a change.
    pub fn is_watch_healthy(&self, scope: Scope<'_>) -> bool {
        self.feeds.covering(scope).iter().all(|feed| feed.state == FeedState::Live)
    }

    /// Lists again at the start of a `term` of leadership. Each namespace catches up by itself, so
    /// that one that fails holds up no other, and is then passed to `on_listed`.
    pub(super) async fn catch_up(&self, term: u64, on_listed: impl Fn(Option<&str>)) {
        let on_listed = &on_listed;
        let relists = self.relisters.iter().map(|relister| async move {
            relister.relist().await;
            let mut listed_in = self.listed_in.lock();
            let latest = listed_in.entry(relister.namespace.clone()).or_default();
            *latest = term.max(*latest);
            drop(listed_in);
            self.feeds.notify(Scope::of(relister.namespace.as_deref()));
            on_listed(relister.namespace.as_deref());
        });
        join_all(relists).await;
    }

    /// Whether a new leader's relist is still under way, and is not failing.
    pub(super) fn is_catching_up(&self) -> bool {
        self.feeds.covering(Scope::All).iter().any(|feed| {
            matches!(feed.state, FeedState::Listing | FeedState::Live)
                && self.is_behind(&feed.namespace)
        })
    }

    /// Whether this replica leads, and has not listed `namespace` since it took the lead.
    fn is_behind(&self, namespace: &Option<String>) -> bool {
        let listed_in = self.listed_in.lock().get(namespace).copied().unwrap_or(0);
        self.gate.open_term().is_some_and(|term| listed_in < term)
    }
}
