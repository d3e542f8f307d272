//! One owner's writes that a cache may not show yet, as a state machine with no I/O and no clock.
//!
//! No write is given up on after a timeout. It is forgotten when it is refused, when the cache shows
//! it, or when the server says that there is nothing to wait for.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use educe::Educe;

use crate::runtime::protocol::messages::is_at_least;

/// How long a watch gets to deliver a write before the server is asked, and between asking.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// The same while the watch is known to be behind the write, so that asking would tell little.
const PATIENCE_WHEN_BEHIND: Duration = Duration::from_secs(10);

/// From then on, waiting is reported as an error.
const STALL: Duration = Duration::from_secs(60);

/// A little longer than the 34 seconds after which the API server gives up on a write.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(40);

/// `S` says where to look for a write's object.
#[derive(Educe)]
#[educe(Default)]
pub(crate) struct Tracker<S> {
    writes: BTreeMap<Ticket, Write<S>>,
    issued: u64,
    /// The subjects of those that are under way, by number.
    sent: BTreeMap<u64, S>,
    /// The writes whose outcome was unknown, each with the time until which it could be stored. A read
    /// that lacks such a write is enough to count children, but does not rule that out.
    in_doubt: Vec<(S, Instant)>,
}

/// Sorts the writes to one object together, and in the order sent. If a child was created and then
/// deleted, a cache that lacks it may only be behind, so the create has to be seen first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub uid: Option<String>,
    number: u64,
}

struct Write<S> {
    subject: S,
    effect: Effect,
    outcome: WriteOutcome,
    /// When it was sent, and later when it was answered.
    since: Instant,
    asked: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Appears,
    Changes,
    /// It is gone or terminating.
    Goes,
    /// It is gone.
    Vanishes,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WriteOutcome {
    Sent,
    Refused,
    /// Refused, but perhaps only because the client had sent it before, and that was stored.
    Overtaken,
    Unknown,
    /// Stored, and with that the object is gone.
    Removed,
    /// With the version that it produced, unless the reply has none.
    Stored(Option<String>),
}

/// An object, as a cache or the server has it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ObjectVersion {
    pub uid: String,
    pub version: String,
    pub is_going: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// The write has been forgotten.
    Settled,
    Wait,
    /// Read the object from the server, and [`learn`](Tracker::learn) from it.
    Ask,
}

impl<S: Clone> Tracker<S> {
    pub fn len(&self) -> usize {
        self.writes.len()
    }

    /// The writes, in the order in which to check them.
    pub fn iter(&self) -> impl Iterator<Item = (&Ticket, &S)> {
        self.writes.iter().map(|(ticket, write)| (ticket, &write.subject))
    }

    /// The subjects of the writes that the server has stored.
    pub fn stored(&self) -> impl Iterator<Item = &S> {
        let writes = self.writes.values();
        writes
            .filter(|write| matches!(write.outcome, WriteOutcome::Stored(_)))
            .map(|write| &write.subject)
    }

    pub fn is_stalled(&self, ticket: &Ticket, now: Instant) -> bool {
        self.writes.get(ticket).is_some_and(|write| now >= write.since + STALL)
    }

    /// The subjects of the writes that the server may yet store.
    pub fn unsettled(&self, now: Instant) -> impl Iterator<Item = &S> {
        let in_doubt = self.in_doubt.iter().filter(move |(_, until)| now < *until);
        self.sent.values().chain(in_doubt.map(|(subject, _)| subject))
    }

    /// Notes a write before it is sent.
    pub fn send(&mut self, subject: S, uid: Option<&str>, effect: Effect, now: Instant) -> Ticket {
        self.issued += 1;
        let ticket = Ticket { uid: uid.map(str::to_owned), number: self.issued };
        self.sent.insert(self.issued, subject.clone());
        let write = Write { subject, effect, outcome: WriteOutcome::Sent, since: now, asked: None };
        self.writes.insert(ticket.clone(), write);
        ticket
    }

    /// Notes a reply, and the UID that it names. One to a forgotten write changes nothing.
    pub fn answer(
        &mut self,
        ticket: &Ticket,
        outcome: WriteOutcome,
        uid: Option<&str>,
        now: Instant,
    ) {
        self.sent.remove(&ticket.number);
        let Some(write) = self.writes.remove(ticket) else { return };
        self.in_doubt.retain(|(_, until)| now < *until);
        if outcome == WriteOutcome::Unknown {
            self.in_doubt.push((write.subject.clone(), now + REPLY_TIMEOUT));
        }
        let write = match outcome {
            WriteOutcome::Refused => return,
            WriteOutcome::Removed => {
                Write { effect: Effect::Vanishes, outcome: WriteOutcome::Stored(None), ..write }
            }
            outcome => Write { outcome, ..write },
        };
        self.refile(ticket, uid, Write { since: now, ..write });
    }

    /// Holds a write against what a cache has under its name, and the version that it has reached.
    pub fn check(
        &mut self,
        ticket: &Ticket,
        cached: Option<&ObjectVersion>,
        reached: Option<&str>,
        now: Instant,
    ) -> Step {
        let Some(write) = self.writes.get(ticket) else { return Step::Settled };
        let version = match &write.outcome {
            WriteOutcome::Stored(version) => version.as_deref(),
            WriteOutcome::Unknown | WriteOutcome::Overtaken => return Step::Ask,
            _ => return Step::Wait,
        };
        let has_passed = reached.zip(version).and_then(|(reached, it)| is_at_least(reached, it));
        if write.shows(cached.filter(|it| ticket.names(it)), has_passed) {
            self.writes.remove(ticket);
            return Step::Settled;
        }
        let patience = match (has_passed, write.asked) {
            // The watch is past it and lacks it, so it is gone again or the watch hides it.
            (Some(true), None) => Duration::ZERO,
            (Some(false), _) => PATIENCE_WHEN_BEHIND,
            _ => PATIENCE,
        };
        if now >= write.asked.unwrap_or(write.since) + patience { Step::Ask } else { Step::Wait }
    }

    /// Notes what the server has under a write's name. From then on, that is what is waited for.
    pub fn learn(&mut self, ticket: &Ticket, stored: Option<&ObjectVersion>, now: Instant) {
        let Some(mut write) = self.writes.remove(ticket) else { return };
        let stored = stored.filter(|it| ticket.names(it));
        match (write.effect, stored) {
            // It has not been stored, or not yet. Whoever sends it again must make that harmless.
            (Effect::Appears, None)
            | (Effect::Goes, Some(ObjectVersion { is_going: false, .. })) => {
                return;
            }
            (_, None) => {
                write.effect = Effect::Vanishes;
                write.outcome = WriteOutcome::Stored(None);
            }
            (Effect::Vanishes, Some(stored)) => {
                write.effect = Effect::Changes;
                write.outcome = WriteOutcome::Stored(Some(stored.version.clone()));
            }
            // Waiting for a later version would mean never catching up with a busy object.
            (_, Some(stored)) if write.is_included_in(&stored.version) => {}
            (_, Some(stored)) => write.outcome = WriteOutcome::Stored(Some(stored.version.clone())),
        }
        write.asked = Some(now);
        self.refile(ticket, stored.map(|it| &*it.uid), write);
    }

    /// Forgets all but the writes under way, whose replies may yet put them in doubt.
    pub fn clear(&mut self) {
        self.writes.retain(|_, write| write.outcome == WriteOutcome::Sent);
    }

    fn refile(&mut self, ticket: &Ticket, uid: Option<&str>, write: Write<S>) {
        let uid = uid.map(str::to_owned).or_else(|| ticket.uid.clone());
        self.writes.insert(Ticket { uid, number: ticket.number }, write);
    }
}

impl Ticket {
    fn names(&self, object: &ObjectVersion) -> bool {
        self.uid.as_ref().is_none_or(|uid| *uid == object.uid)
    }
}

impl<S> Write<S> {
    /// `has_passed` says whether the whole cache is past this write, if that can be told.
    fn shows(&self, cached: Option<&ObjectVersion>, has_passed: Option<bool>) -> bool {
        match (self.effect, cached) {
            (Effect::Appears, _) => cached.is_some(),
            (Effect::Goes, _) => cached.is_none_or(|it| it.is_going),
            (Effect::Vanishes, _) => cached.is_none(),
            (Effect::Changes, None) => has_passed != Some(false),
            (Effect::Changes, Some(cached)) => {
                self.outcome == WriteOutcome::Stored(Some(cached.version.clone()))
                    || self.is_included_in(&cached.version)
            }
        }
    }

    fn is_included_in(&self, version: &str) -> bool {
        let WriteOutcome::Stored(Some(written)) = &self.outcome else { return false };
        is_at_least(version, written) == Some(true)
    }
}
