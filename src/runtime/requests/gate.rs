//! Whether a wiring may write, and until when.

use std::pin::pin;

use futures::future::{Either, select};
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

/// It starts open for good, in term 0. Once closed, it opens only up to a deadline. Each opening
/// begins a new term, so that a reconcile from an earlier one cannot go on under it.
#[derive(Default)]
pub(crate) struct Gate(watch::Sender<State>);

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

#[derive(Debug, thiserror::Error)]
#[error("this replica does not lead")]
pub(crate) struct NotLeading;

impl Gate {
    /// The latest, whether or not it has ended.
    pub fn term(&self) -> u64 {
        self.0.borrow().term
    }

    /// `None` if it is closed.
    pub fn open_term(&self) -> Option<u64> {
        self.0.borrow().open_term()
    }

    pub fn close(&self) {
        self.0.send_modify(|state| state.open = Open::No);
    }

    /// Returns the term, if this begins a new one.
    pub fn open_until(&self, deadline: Instant) -> Option<u64> {
        let mut new_term = None;
        self.0.send_modify(|state| {
            let was_closed = state.open_term().is_none();
            *state =
                State { term: state.term + u64::from(was_closed), open: Open::Until(deadline) };
            new_term = state.open_term().filter(|_| was_closed);
        });
        new_term
    }

    /// Drops `request` when `term` ends, and with it any retry that the client has yet to send.
    pub async fn while_open<T>(
        &self,
        term: u64,
        request: impl Future<Output = kube_client::Result<T>>,
    ) -> kube_client::Result<T> {
        // The end is polled first, so that a process which wakes from a pause sends nothing more.
        match select(pin!(self.end_of(term)), pin!(request)).await {
            Either::Left(_) => Err(NotLeading.into()),
            Either::Right((reply, _)) => reply,
        }
    }

    async fn end_of(&self, term: u64) {
        let mut states = self.0.subscribe();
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

impl From<NotLeading> for kube_client::Error {
    fn from(error: NotLeading) -> Self {
        Self::Service(error.into())
    }
}
