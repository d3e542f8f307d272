//! Whether a wiring may write, and since when.

use parking_lot::Mutex;

/// It starts open. Each closing begins a new term, so that a pass which began under an earlier
/// leadership cannot go on under a later one.
#[derive(Default)]
pub(crate) struct Gate(Mutex<State>);

#[derive(Default)]
struct State {
    term: u64,
    is_closed: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("this replica does not lead")]
pub(crate) struct NotLeading;

impl Gate {
    pub fn term(&self) -> u64 {
        self.0.lock().term
    }

    pub fn is_open(&self) -> bool {
        !self.0.lock().is_closed
    }

    pub fn admits(&self, term: u64) -> bool {
        let state = self.0.lock();
        !state.is_closed && state.term == term
    }

    pub fn close(&self) {
        let mut state = self.0.lock();
        state.term += 1;
        state.is_closed = true;
    }

    /// Returns `false` if it is open already, or has been closed again since `term`.
    pub fn open(&self, term: u64) -> bool {
        let mut state = self.0.lock();
        if !state.is_closed || state.term != term {
            return false;
        }
        state.is_closed = false;
        true
    }
}
