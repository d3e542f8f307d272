//! The state machine behind an owner's expectations: the writes that a cache may not show yet. It
//! has no I/O and no clock.
//!
//! Unlike client-go's `ControllerExpectations`, no expectation expires. A write is forgotten when
//! it is refused, the cache shows it, the server has nothing to wait for, or on `clear`.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use educe::Educe;

use crate::runtime::protocol::is_at_least;

/// How long a watch gets to deliver a write before the server is asked, and asked again.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

/// Replaces `PATIENCE` while the watch is known to be behind the write, when asking tells little.
const PATIENCE_WHEN_BEHIND: Duration = Duration::from_secs(10);

/// After this long, waiting for a write is reported as an error.
const STALL: Duration = Duration::from_secs(60);

/// How long to wait for a reply. The API server itself gives up on a write after 34 seconds.
pub(crate) const REPLY_TIMEOUT: Duration = Duration::from_secs(40);

/// One owner's writes. The subject `S` of a write says where to look for its object.
#[derive(Educe)]
#[educe(Default)]
pub(crate) struct Tracker<S> {
    writes: BTreeMap<Ticket, Write<S>>,
    issued: u64,
    /// The subjects of the writes that await their reply, by ticket number.
    sent: BTreeMap<u64, S>,
    /// The writes of unknown outcome, each with the time until which it could still be stored. A
    /// read that lacks one is enough to count children, but does not rule out a late store.
    in_doubt: Vec<(S, Instant)>,
}

/// Identifies a write, and sorts the writes to one object in the order sent. If a child was created
/// and then deleted, a cache that lacks it may only be behind, so the create must be seen first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket {
    pub uid: Option<String>,
    number: u64,
}

struct Write<S> {
    subject: S,
    effect: Effect,
    outcome: WriteOutcome,
    /// When the write was sent or, once there is a reply, when that came.
    since: Instant,
    /// When the server was last asked about the object.
    asked: Option<Instant>,
}

/// What a write does to its object, and so what the cache is expected to show.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Effect {
    Create,
    Update,
    /// A delete request: the object is expected to be gone or terminating.
    Delete,
    /// The server is known to have removed the object, so a terminating one in the cache is stale.
    Removal,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum WriteOutcome {
    Sent,
    Refused,
    /// The write was refused, but perhaps only because the client's earlier attempt was stored.
    RefusedOrStored,
    Unknown,
    /// The write was stored, and removed the last finalizer, so the object is gone.
    Removed,
    /// The write was stored, with this resource version if the reply has one.
    Stored(Option<String>),
}

/// One version of an object, in a cache or on the server.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ObjectVersion {
    pub uid: String,
    pub version: String,
    pub is_terminating: bool,
}

/// What to do next about a write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Step {
    /// The cache shows the write, which has been forgotten.
    Settled,
    Wait,
    /// Read the object from the server, and pass it to [`Tracker::learn`].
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

    /// Notes a reply, and the UID that it names. A reply to a forgotten write changes nothing.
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
                Write { effect: Effect::Removal, outcome: WriteOutcome::Stored(None), ..write }
            }
            outcome => Write { outcome, ..write },
        };
        self.refile(ticket, uid, Write { since: now, ..write });
    }

    /// Compares a write with the `cached` object, and with the version that the cache `reached`.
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
            WriteOutcome::Unknown | WriteOutcome::RefusedOrStored => return Step::Ask,
            _ => return Step::Wait,
        };
        let has_passed =
            reached.zip(version).and_then(|(reached, written)| is_at_least(reached, written));
        if write.shows(cached.filter(|object| ticket.names(object)), has_passed) {
            self.writes.remove(ticket);
            return Step::Settled;
        }
        let patience = match (has_passed, write.asked) {
            // The cache is past the write and lacks it, so the object is gone again or is hidden.
            (Some(true), None) => Duration::ZERO,
            (Some(false), _) => PATIENCE_WHEN_BEHIND,
            _ => PATIENCE,
        };
        if now >= write.asked.unwrap_or(write.since) + patience { Step::Ask } else { Step::Wait }
    }

    /// Notes what the server has under a write's name, which becomes what the cache has to show.
    pub fn learn(&mut self, ticket: &Ticket, stored: Option<&ObjectVersion>, now: Instant) {
        let Some(mut write) = self.writes.remove(ticket) else { return };
        let stored = stored.filter(|object| ticket.names(object));
        match (write.effect, stored) {
            // The write is not stored, or not yet. Whoever resends it must make that harmless.
            (Effect::Create, None)
            | (Effect::Delete, Some(ObjectVersion { is_terminating: false, .. })) => {
                return;
            }
            (_, None) => {
                write.effect = Effect::Removal;
                write.outcome = WriteOutcome::Stored(None);
            }
            (Effect::Removal, Some(stored)) => {
                write.effect = Effect::Update;
                write.outcome = WriteOutcome::Stored(Some(stored.version.clone()));
            }
            // Keep the write's version. Waiting for later ones would never end on a busy object.
            (_, Some(stored)) if write.is_included_in(&stored.version) => {}
            (_, Some(stored)) => write.outcome = WriteOutcome::Stored(Some(stored.version.clone())),
        }
        write.asked = Some(now);
        self.refile(ticket, stored.map(|object| &*object.uid), write);
    }

    /// Forgets all writes but those that await a reply, whose outcome may still become unknown.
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
    /// Whether `cached` shows this write. `has_passed` is whether the cache is past its version.
    fn shows(&self, cached: Option<&ObjectVersion>, has_passed: Option<bool>) -> bool {
        match (self.effect, cached) {
            (Effect::Create, _) => cached.is_some(),
            (Effect::Delete, _) => cached.is_none_or(|object| object.is_terminating),
            (Effect::Removal, _) => cached.is_none(),
            (Effect::Update, None) => has_passed != Some(false),
            (Effect::Update, Some(cached)) => {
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
