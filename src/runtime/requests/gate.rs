//! The gate that lets a controller write only while it is the leader.

use std::{pin::pin, ptr, sync::Arc};

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::runtime::{error::NotLeading, protocol::refusal};

tokio::task_local! {
    /// The gate of the reconcile on this task, and the term in which that reconcile began.
    pub(crate) static RECONCILE_TERM: (Arc<Gate>, u64);
}

/// Without an election, the gate stays open in term 0. Once closed, it opens only until a deadline.
/// Each opening begins a new term, in which no reconcile from an earlier term can write.
#[derive(Default)]
pub(crate) struct Gate {
    state: watch::Sender<State>,
    unknown: Mutex<UnknownOutcomes>,
}

/// Tracks the writes and reconciles whose outcome is unknown, since the server may yet store them.
#[derive(Default)]
struct UnknownOutcomes {
    under_way: usize,
    /// When work last ended with an unknown outcome.
    latest: Option<Instant>,
}

/// Counts a write or a reconcile as under way. If it is dropped unfinished, its outcome is unknown.
struct UnderWay<'a> {
    gate: &'a Gate,
    has_finished: bool,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut unknown = self.gate.unknown.lock();
        unknown.under_way -= 1;
        if !self.has_finished {
            unknown.latest = Some(Instant::now());
        }
    }
}

#[derive(Clone, Copy, Default)]
struct State {
    term: u64,
    open: Open,
}

#[derive(Clone, Copy, Default)]
enum Open {
    #[default]
    Always,
    Until(Instant),
    No,
}

impl Gate {
    /// The latest term, whether or not it has ended.
    pub fn term(&self) -> u64 {
        self.state.borrow().term
    }

    /// The current term, or `None` if the gate is closed.
    pub fn open_term(&self) -> Option<u64> {
        self.state.borrow().open_term()
    }

    /// When the gate will close. `None` if it is closed, or is open for good.
    pub fn deadline(&self) -> Option<Instant> {
        let Open::Until(deadline) = self.state.borrow().open else { return None };
        Some(deadline).filter(|&deadline| Instant::now() < deadline)
    }

    /// The term in which the calling reconcile began, if `Wiring::run` started it.
    pub fn callers_term(&self) -> Option<u64> {
        RECONCILE_TERM.try_with(|(gate, term)| ptr::eq(&**gate, self).then_some(*term)).ok()?
    }

    /// When a write of unknown outcome may last have been sent. It is now, while work is under way.
    pub fn last_unknown_outcome(&self) -> Option<Instant> {
        let unknown = self.unknown.lock();
        if unknown.under_way > 0 { Some(Instant::now()) } else { unknown.latest }
    }

    pub fn close(&self) {
        self.state.send_modify(|state| state.open = Open::No);
    }

    /// Opens the gate, or extends its deadline. Returns the term if this begins a new one.
    pub fn open_until(&self, deadline: Instant) -> Option<u64> {
        let mut new_term = None;
        self.state.send_modify(|state| {
            let was_closed = state.open_term().is_none();
            *state =
                State { term: state.term + u64::from(was_closed), open: Open::Until(deadline) };
            new_term = state.open_term().filter(|_| was_closed);
        });
        new_term
    }

    /// Awaits `request`, but drops it when `term` ends, and with it any retry of the client's.
    pub async fn send<T>(
        &self,
        term: u64,
        request: impl Future<Output = kube_client::Result<T>>,
    ) -> kube_client::Result<T> {
        let reply = self.while_open(term, request).await?;
        if reply.as_ref().is_err_and(|error| refusal(error).is_none()) {
            self.unknown.lock().latest = Some(Instant::now());
        }
        reply
    }

    /// Awaits `work`, but drops it when `term` ends.
    pub async fn while_open<F: Future>(&self, term: u64, work: F) -> Result<F::Output, NotLeading> {
        self.unknown.lock().under_way += 1;
        let mut under_way = UnderWay { gate: self, has_finished: false };
        // The term is polled first, so that a process that wakes from a pause sends nothing more.
        let Either::Right((output, _)) = select(pin!(self.end_of(term)), pin!(work)).await else {
            return Err(NotLeading);
        };
        under_way.has_finished = true;
        Ok(output)
    }

    /// Waits until `term` has ended.
    pub async fn end_of(&self, term: u64) {
        let mut states = self.state.subscribe();
        loop {
            let state = *states.borrow_and_update();
            match state.open {
                _ if state.open_term() != Some(term) => return,
                Open::Until(deadline) => _ = timeout_at(deadline, states.changed()).await,
                _ => _ = states.changed().await,
            }
        }
    }
}

impl State {
    fn open_term(self) -> Option<u64> {
        match self.open {
            Open::Always => Some(self.term),
            Open::Until(deadline) if Instant::now() < deadline => Some(self.term),
            Open::Until(_) | Open::No => None,
        }
    }
}
