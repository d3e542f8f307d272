//! Which writer maintains what, and whether each has delivered its first list.

use std::{fmt, sync::Arc};

use event_listener::Event;
use parking_lot::Mutex;

use crate::data::scope::Scope;

/// A second writer was requested for objects that already have one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is already a writer for {0}")]
pub struct ScopeTaken(Territory);

/// A writer was dropped before it committed its first list, so the contents are incomplete.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the writer for {0} was dropped before its first list")]
pub struct WriterDropped(Territory);

/// The objects that one writer maintains.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Territory {
    /// The API group and kind, where one structure holds several.
    kind: Option<(String, String)>,
    namespace: Option<String>,
}

impl Territory {
    pub fn new(scope: Scope<'_>) -> Self {
        Self { kind: None, namespace: scope.namespace().map(str::to_owned) }
    }

    pub fn of_kind(self, group: &str, kind: &str) -> Self {
        Self { kind: Some((group.to_owned(), kind.to_owned())), ..self }
    }

    pub fn scope(&self) -> Scope<'_> {
        Scope::of(self.namespace.as_deref())
    }

    fn overlaps(&self, other: &Self) -> bool {
        let covers = |one: &Self, other: &Self| one.scope().covers(other.namespace.as_deref());
        self.kind == other.kind && (covers(self, other) || covers(other, self))
    }
}

impl fmt::Display for Territory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Some((_, kind)) => write!(f, "{kind} in {}", self.scope()),
            None => self.scope().fmt(f),
        }
    }
}

#[derive(Default)]
pub(crate) struct Feeds {
    states: Mutex<Vec<(Territory, State)>>,
    changed: Event,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    AwaitingList,
    Live,
    DroppedAfterList,
    DroppedBeforeList,
}

impl Feeds {
    pub fn open(self: &Arc<Self>, territory: Territory) -> Result<Feed, ScopeTaken> {
        let mut states = self.states.lock();
        let rival = states.iter().find(|(other, state)| {
            matches!(state, State::AwaitingList | State::Live) && other.overlaps(&territory)
        });
        if let Some((taken, _)) = rival {
            return Err(ScopeTaken(taken.clone()));
        }
        states.retain(|(dropped, _)| !dropped.overlaps(&territory));
        states.push((territory.clone(), State::AwaitingList));
        Ok(Feed { feeds: Arc::clone(self), territory, state: State::AwaitingList })
    }

    pub fn is_ready(&self) -> bool {
        self.outcome() == Some(Ok(()))
    }

    pub async fn wait_until_ready(&self) -> Result<(), WriterDropped> {
        loop {
            // Listen first, or a change between the check and the wait would be missed.
            let changed = self.changed.listen();
            match self.outcome() {
                Some(outcome) => return outcome,
                None => changed.await,
            }
        }
    }

    /// `None` while there is still something to wait for.
    fn outcome(&self) -> Option<Result<(), WriterDropped>> {
        let states = self.states.lock();
        let find = |wanted| states.iter().find(|(_, state)| *state == wanted);
        if let Some((territory, _)) = find(State::DroppedBeforeList) {
            return Some(Err(WriterDropped(territory.clone())));
        }
        (!states.is_empty() && find(State::AwaitingList).is_none()).then_some(Ok(()))
    }
}

/// One writer's exclusive hold on its territory.
pub(crate) struct Feed {
    feeds: Arc<Feeds>,
    territory: Territory,
    state: State,
}

impl Feed {
    #[inline]
    pub fn scope(&self) -> Scope<'_> {
        self.territory.scope()
    }

    pub fn mark_listed(&mut self) {
        if self.state == State::AwaitingList {
            self.enter(State::Live);
        }
    }

    fn enter(&mut self, state: State) {
        self.state = state;
        for (territory, shared) in self.feeds.states.lock().iter_mut() {
            if *territory == self.territory {
                *shared = state;
            }
        }
        self.feeds.changed.notify(usize::MAX);
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.enter(match self.state {
            State::Live => State::DroppedAfterList,
            _ => State::DroppedBeforeList,
        });
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.territory, f)
    }
}
