//! The bookkeeping of writers, with no lock of its own.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt,
    sync::Arc,
};

use super::{
    snapshot::{FeedHealth, FeedState},
    status::FeedStatus,
};
use crate::object::Scope;

/// Namespaces come and go, so only this many writers are remembered after a clean end.
const ENDED_KEPT: usize = 128;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stage {
    AwaitingList,
    /// It has not listed, and has failed for so long that waiting for it is an error.
    Overdue,
    /// It has not listed, and is not waited for.
    #[cfg_attr(not(feature = "runtime"), expect(dead_code, reason = "only a watch is optional"))]
    Excused,
    Listed,
    DroppedAfterList,
    /// It was dropped before its first list, or was aborted.
    Abandoned,
}

#[derive(Default)]
pub(super) struct Registry {
    /// The writers that exist, and the latest that ended after a list.
    writers: BTreeMap<FeedKey, (Stage, Arc<FeedStatus>)>,
    awaiting_list: usize,
    /// Each with the number of its latest failure.
    overdue: BTreeMap<FeedKey, u64>,
    /// Counts the failures of overdue feeds.
    pub failures: u64,
    /// The namespace writers among those that ended, oldest first.
    ended: VecDeque<FeedKey>,
    /// Whether it has all the writers that it will have.
    pub is_complete: bool,
    /// What a writer has abandoned. Only a writer for all of that makes up for it.
    abandoned: BTreeMap<FeedKey, Arc<FeedStatus>>,
}

impl Registry {
    /// The error is the key of the writer that is in the way.
    pub fn open(&mut self, key: &FeedKey) -> Result<Arc<FeedStatus>, FeedKey> {
        let is_open = |stage: &Stage| !matches!(stage, Stage::DroppedAfterList | Stage::Abandoned);
        if let Some((rival, _)) = self.overlapping(key).find(|(_, (stage, _))| is_open(stage)) {
            return Err(rival.clone());
        }
        if key.namespace.is_none() {
            self.writers.retain(|other, _| other.kind != key.kind);
            self.abandoned.retain(|other, _| other.kind != key.kind);
        }
        self.abandoned.remove(key);
        self.ended.retain(|other| other != key && self.writers.contains_key(other));

        let status = Arc::<FeedStatus>::default();
        self.writers.insert(key.clone(), (Stage::AwaitingList, Arc::clone(&status)));
        self.awaiting_list += 1;
        Ok(status)
    }

    pub fn advance(&mut self, key: &FeedKey, stage: Stage) {
        if let Some((current, _)) = self.writers.get_mut(key) {
            self.awaiting_list -= usize::from(*current == Stage::AwaitingList);
            *current = stage;
        }
        self.overdue.remove(key);
        if stage == Stage::Overdue {
            self.failures += 1;
            self.overdue.insert(key.clone(), self.failures);
        } else if stage == Stage::Abandoned {
            self.abandoned
                .extend(self.writers.remove(key).map(|(_, status)| (key.clone(), status)));
        } else if stage == Stage::DroppedAfterList && key.namespace.is_some() {
            self.ended.push_back(key.clone());
            if self.ended.len() > ENDED_KEPT
                && let Some(oldest) = self.ended.pop_front()
            {
                self.writers.remove(&oldest);
            }
        }
    }

    /// `None` while there is still something to wait for. The error is a feed that has been
    /// abandoned, or is overdue and has failed since there were so many `failures`.
    pub fn readiness(&self, scope: Scope<'_>, failures: u64) -> Option<Result<(), FeedKey>> {
        let has_failed = |key: &FeedKey| self.overdue.get(key) > Some(&failures);
        if scope == Scope::All {
            let failed = self.overdue.keys().filter(|key| has_failed(key));
            // One that was aborted knows the cause, and may have ended the others.
            let aborted =
                self.abandoned.iter().filter(|(_, status)| status.is_aborted()).map(|it| it.0);
            if let Some(key) = aborted.chain(self.abandoned.keys()).chain(failed).next() {
                return Some(Err(key.clone()));
            }
            let is_ready =
                self.awaiting_list == 0 && self.overdue.is_empty() && !self.writers.is_empty();
            return is_ready.then_some(Ok(()));
        }
        let key = self.responsible_for(scope)?;
        match self.writers.get(&key) {
            Some((Stage::Overdue, _)) if has_failed(&key) => Some(Err(key)),
            Some((Stage::AwaitingList | Stage::Overdue, _)) => None,
            Some(_) => Some(Ok(())),
            None => Some(Err(key)),
        }
    }

    pub fn is_ready(&self, scope: Scope<'_>) -> bool {
        self.readiness(scope, 0) == Some(Ok(()))
    }

    pub fn feeds(&self, scope: Scope<'_>) -> Vec<FeedHealth> {
        if scope == Scope::All {
            self.writers.keys().chain(self.abandoned.keys()).map(|key| self.feed(key)).collect()
        } else {
            self.responsible_for(scope).iter().map(|key| self.feed(key)).collect()
        }
    }

    #[cfg(feature = "runtime")]
    pub fn is_absent_in(&self, scope: Scope<'_>) -> bool {
        if scope == Scope::All {
            return self.writers.values().any(|(_, status)| status.is_absent());
        }
        let writer = self.responsible_for(scope).and_then(|key| self.writers.get(&key));
        writer.is_some_and(|(_, status)| status.is_absent())
    }

    pub fn feed(&self, key: &FeedKey) -> FeedHealth {
        let mut feed = FeedHealth {
            kind: key.kind.as_ref().map(|(_, kind)| kind.clone()),
            namespace: key.namespace.clone(),
            state: FeedState::Ended,
            errors: 0,
            undecodable: 0,
            resource_version: None,
        };
        if let Some((stage, status)) = self.writers.get(key) {
            status.describe(&mut feed);
            if *stage == Stage::DroppedAfterList {
                feed.state = FeedState::Ended;
            }
        } else if let Some(status) = self.abandoned.get(key) {
            status.describe(&mut feed);
            if !matches!(feed.state, FeedState::Aborted { .. }) {
                feed.state = FeedState::Ended;
            }
        }
        feed
    }

    /// A namespace's own writer is always newer than one for all namespaces, which would replace it.
    fn responsible_for(&self, scope: Scope<'_>) -> Option<FeedKey> {
        let keys = [scope, Scope::All].map(FeedKey::new);
        keys.into_iter()
            .find(|key| self.writers.contains_key(key) || self.abandoned.contains_key(key))
    }

    fn overlapping<'a>(
        &'a self,
        key: &'a FeedKey,
    ) -> impl Iterator<Item = (&'a FeedKey, &'a (Stage, Arc<FeedStatus>))> {
        let wider = self.writers.get_key_value(&key.in_all_namespaces());
        let within = self.writers.range(key..).take_while(|(other, _)| {
            other.kind == key.kind && key.scope().covers(other.namespace.as_deref())
        });
        wider.into_iter().chain(within)
    }
}

/// The objects that one writer maintains. Within a kind, the key for all namespaces sorts first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FeedKey {
    /// The API group and kind, where one structure holds several.
    pub(super) kind: Option<(String, String)>,
    pub(super) namespace: Option<String>,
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

    pub(super) fn in_all_namespaces(&self) -> Self {
        Self { kind: self.kind.clone(), namespace: None }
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
