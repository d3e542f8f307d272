//! Whether a wiring may write, and until when.

use std::{pin::pin, ptr, sync::Arc};

use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use crate::runtime::{error::NotLeading, protocol::reply::refusal};

tokio::task_local! {
    /// The gate of the reconcile on this task, and the term in which that began.
    pub(crate) static RECONCILE_TERM: (Arc<Gate>, u64);
}

/// It starts open for good, in term 0. Once closed, it opens only up to a deadline. Each opening
/// begins a new term, so that a reconcile from an earlier one cannot go on under it.
#[derive(Default)]
pub(crate) struct Gate {
    state: watch::Sender<State>,
    doubts: Mutex<Doubts>,
}

#[derive(Default)]
struct Doubts {
    under_way: usize,
    /// When work last ended with an unknown outcome.
    latest: Option<Instant>,
}

/// A write or a reconcile that has passed the gate.
struct UnderWay<'a> {
    gate: &'a Gate,
    has_finished: bool,
}

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        let mut doubts = self.gate.doubts.lock();
        doubts.under_way -= 1;
        if !self.has_finished {
            doubts.latest = Some(Instant::now());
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
    /// The latest, whether or not it has ended.
    pub fn term(&self) -> u64 {
        self.state.borrow().term
    }

    /// `None` if it is closed.
    pub fn open_term(&self) -> Option<u64> {
        self.state.borrow().open_term()
    }

    /// `None` unless it is open until a deadline.
    pub fn deadline(&self) -> Option<Instant> {
        let Open::Until(deadline) = self.state.borrow().open else { return None };
        Some(deadline).filter(|&deadline| Instant::now() < deadline)
    }

    /// The term in which the caller's reconcile began, if `Wiring::run` has started that.
    pub fn callers_term(&self) -> Option<u64> {
        RECONCILE_TERM.try_with(|(gate, term)| ptr::eq(&**gate, self).then_some(*term)).ok()?
    }

    /// The last moment at which a write may have been sent whose outcome is unknown.
    pub fn last_doubt(&self) -> Option<Instant> {
        let doubts = self.doubts.lock();
        if doubts.under_way > 0 { Some(Instant::now()) } else { doubts.latest }
    }

    pub fn close(&self) {
        self.state.send_modify(|state| state.open = Open::No);
    }

    /// Returns the term, if this begins a new one.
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

    /// Drops `request` when `term` ends, and with it any retry that the client has yet to send.
    pub async fn send<T>(
        &self,
        term: u64,
        request: impl Future<Output = kube_client::Result<T>>,
    ) -> kube_client::Result<T> {
        let reply = self.while_open(term, request).await?;
        if reply.as_ref().is_err_and(|error| refusal(error).is_none()) {
            self.doubts.lock().latest = Some(Instant::now());
        }
        reply
    }

    /// Drops `work` when `term` ends.
    pub async fn while_open<F: Future>(&self, term: u64, work: F) -> Result<F::Output, NotLeading> {
        self.doubts.lock().under_way += 1;
        let mut under_way = UnderWay { gate: self, has_finished: false };
        // The end is polled first, so that a process which wakes from a pause sends nothing more.
        let Either::Right((output, _)) = select(pin!(self.end_of(term)), pin!(work)).await else {
            return Err(NotLeading);
        };
        under_way.has_finished = true;
        Ok(output)
    }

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
