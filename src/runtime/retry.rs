//! Retries: exponential backoff after failures, and resending a write after a conflict.

use std::time::Duration;

/// Exponential backoff: waits that double from `first` up to `longest`.
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// Returns the next wait, given the number of `earlier` waits in a row.
    pub fn wait(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest)
    }
}

/// The result of one attempt at a write.
pub(crate) enum Attempt<T, S, E> {
    Done(T),
    /// The object has changed. Holds the next attempt's state, and the error if none is left.
    Outdated(S, E),
}

/// Calls `attempt`, and calls it up to `resends` more times while the object keeps changing.
pub(crate) async fn resend<T, S, E, F: Future<Output = Result<Attempt<T, S, E>, E>>>(
    mut resends: usize,
    mut state: S,
    attempt: impl Fn(S) -> F,
) -> Result<T, E> {
    loop {
        match attempt(state).await? {
            Attempt::Done(outcome) => return Ok(outcome),
            Attempt::Outdated(_, error) if resends == 0 => return Err(error),
            Attempt::Outdated(next, _) => (state, resends) = (next, resends - 1),
        }
    }
}
