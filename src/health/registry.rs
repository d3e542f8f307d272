//! The state of each feed (one writer of a cache, with its watch). `Feeds` holds it under a mutex.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    time::Instant,
};

use super::{FeedHealth, FeedState};
use crate::object::Scope;

/// How many cleanly ended namespace feeds are remembered. Namespaces come and go without bound.
const ENDED_KEPT: usize = 128;

/// How far a feed has come with its first list.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ListState {
    Awaited,
    /// The first list has failed for so long that waits fail. Holds its latest failure's number.
    Overdue(u64),
    /// The first list has failed, and the other feeds are ready without it.
    Excused,
    Listed,
    /// The server does not serve this optional kind, which counts as an empty list.
    Absent,
}

/// The state of one feed.
pub(super) struct Record {
    pub health: FeedHealth,
    pub list_state: ListState,
    /// Whether the feed's writer still exists.
    pub is_open: bool,
    /// Whether listeners are still receiving the first list.
    pub is_announcing: bool,
    /// When an outage counts as over. This is for kube's watcher, which reconnects silently.
    pub presumed_live: Option<Instant>,
}

impl Record {
    pub fn state(&self) -> &FeedState {
        let has_recovered = matches!(self.health.state, FeedState::Failing { .. })
            && self.presumed_live.is_some_and(|time| time <= Instant::now());
        if has_recovered { &FeedState::Live } else { &self.health.state }
    }

    /// Whether readiness still waits for this feed's first list.
    pub fn is_awaited(&self) -> bool {
        matches!(self.list_state, ListState::Awaited | ListState::Overdue(_))
    }

    pub fn is_aborted(&self) -> bool {
        matches!(self.health.state, FeedState::Aborted { .. })
    }

    /// Whether the feed has stopped in a way that leaves its contents untrustworthy.
    pub fn is_abandoned(&self) -> bool {
        self.is_aborted() || (!self.is_open && self.is_awaited())
    }
}

#[derive(Default)]
pub(super) struct Registry {
    /// The writers that exist or were abandoned, and the latest that ended after a list.
    pub records: BTreeMap<FeedKey, Record>,
    /// The keys of the namespace feeds that ended after a list, oldest first.
    ended: VecDeque<FeedKey>,
    /// Numbers the failures of overdue feeds, so that a wait can ignore those before it began.
    pub failures: u64,
    /// Whether no more feeds will be opened.
    pub is_complete: bool,
}

impl Registry {
    /// Adds a feed for `key`. Fails with the key of an open feed that overlaps it.
    pub fn open(&mut self, key: &FeedKey) -> Result<(), FeedKey> {
        let is_within = |other: &FeedKey| {
            other.kind == key.kind && key.scope().covers(other.namespace.as_deref())
        };
        let wider = self.records.get_key_value(&FeedKey { namespace: None, ..key.clone() });
        let within = self.records.range(key..).take_while(|(other, _)| is_within(other));
        if let Some((rival, _)) = wider.into_iter().chain(within).find(|(_, feed)| feed.is_open) {
            return Err(rival.clone());
        }
        if key.namespace.is_none() {
            self.records.retain(|other, _| other.kind != key.kind);
        }
        self.ended.retain(|other| !is_within(other));

        let health = FeedHealth {
            kind: key.kind.as_ref().map(|(_, kind)| kind.clone()),
            namespace: key.namespace.clone(),
            state: FeedState::Listing,
            errors: 0,
            undecodable: 0,
            resource_version: None,
        };
        let record = Record {
            health,
            list_state: ListState::Awaited,
            is_open: true,
            is_announcing: false,
            presumed_live: None,
        };
        self.records.insert(key.clone(), record);
        Ok(())
    }

    /// Records that the writer of `key` has been dropped.
    pub fn close(&mut self, key: &FeedKey) {
        let Some(record) = self.records.get_mut(key) else { return };
        record.is_open = false;
        record.is_announcing = false;
        if !record.is_aborted() {
            record.health.state = FeedState::Ended;
        }
        if key.namespace.is_some() && !record.is_abandoned() {
            self.ended.push_back(key.clone());
        }
        if self.ended.len() > ENDED_KEPT
            && let Some(oldest) = self.ended.pop_front()
        {
            self.records.remove(&oldest);
        }
    }

    /// The feeds that maintain any part of `scope`.
    pub fn covering(&self, scope: Scope<'_>) -> Vec<(&FeedKey, &Record)> {
        if scope == Scope::All {
            return self.records.iter().collect();
        }
        // A namespace's own feed is the newer, since opening a cluster-wide feed removes it.
        let record_of = |scope| self.records.get_key_value(&FeedKey::new(scope));
        Vec::from_iter(record_of(scope).or_else(|| record_of(Scope::All)))
    }

    pub fn is_ready(&self, scope: Scope<'_>) -> bool {
        let feeds = self.covering(scope);
        !feeds.is_empty() && feeds.iter().all(|(_, feed)| !feed.is_awaited() && !feed.is_aborted())
    }

    /// Whether `scope` is ready, and listeners have received its first lists.
    pub fn is_announced(&self, scope: Scope<'_>) -> bool {
        self.is_ready(scope) && !self.covering(scope).iter().any(|(_, feed)| feed.is_announcing)
    }

    /// Returns a feed that should make a wait for `scope` fail: one that is abandoned, or that is
    /// overdue and has failed again since the counter was at `failures`.
    pub fn obstacle(&self, scope: Scope<'_>, failures: u64) -> Option<(FeedKey, FeedState)> {
        let mut feeds = self.covering(scope);
        if feeds.is_empty() && self.is_complete {
            let reason = "it is not among the watched namespaces".to_owned();
            return Some((FeedKey::new(scope), FeedState::Aborted { reason }));
        }
        feeds.retain(|(_, record)| {
            record.is_abandoned()
                || matches!(record.list_state, ListState::Overdue(n) if n > failures)
        });
        // Prefer an aborted feed, because it has the cause and may have ended the others.
        let (key, record) = feeds.into_iter().min_by_key(|(_, record)| !record.is_aborted())?;
        Some((key.clone(), record.state().clone()))
    }
}

/// The kind and scope of one feed. Within a kind, the key for all namespaces sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FeedKey {
    /// The API group and kind, for a cache that holds several kinds.
    kind: Option<(String, String)>,
    namespace: Option<String>,
}

impl FeedKey {
    pub fn new(scope: Scope<'_>) -> Self {
        Self { kind: None, namespace: scope.namespace().map(str::to_owned) }
    }

    pub fn of_kind(self, group: &str, kind: &str) -> Self {
        Self { kind: Some((group.to_owned(), kind.to_owned())), ..self }
    }

    pub(super) fn scope(&self) -> Scope<'_> {
        Scope::of(self.namespace.as_deref())
    }
}

impl fmt::Display for FeedKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some((_, kind)) => write!(f, "{kind} in {}", self.scope()),
            None => self.scope().fmt(f),
        }
    }
}
