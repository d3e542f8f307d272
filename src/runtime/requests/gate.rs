//! Whether a wiring may write, and until when.

use std::pin::pin;

use event_listener::Event;
use futures::future::{Either, select};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

/// It starts open for good, in term 0. Once closed, it opens only up to a deadline. Each opening
/// begins a new term, so that a reconcile from an earlier one cannot go on under it.
#[derive(Default)]
pub(crate) struct Gate {
    state: Mutex<State>,
    changed: Event,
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

#[derive(Debug, thiserror::Error)]
#[error("this replica does not lead")]
pub(crate) struct NotLeading;

impl Gate {
    /// The latest, whether or not it has ended.
    pub fn term(&self) -> u64 {
        self.state.lock().term
    }

    /// `None` if it is closed.
    pub fn open_term(&self) -> Option<u64> {
        self.state.lock().open_term()
    }

    pub fn close(&self) {
        self.state.lock().open = Open::No;
        self.changed.notify(usize::MAX);
    }

    /// Returns the term, if this begins a new one.
    pub fn open_until(&self, deadline: Instant) -> Option<u64> {
        let mut state = self.state.lock();
        let was_closed = state.open_term().is_none();
        state.term += u64::from(was_closed);
        state.open = Open::Until(deadline);
        self.changed.notify(usize::MAX);
        state.open_term().filter(|_| was_closed)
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
        loop {
            let changed = self.changed.listen();
            let state = *self.state.lock();
            match state.open {
                _ if state.open_term() != Some(term) => return,
                Open::Until(deadline) => _ = timeout_at(deadline, changed).await,
                _ => changed.await,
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
