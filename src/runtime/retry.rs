//! Trying again: how long to wait after failures, and how often to resend after conflicts.

use std::time::Duration;

/// Waits that double from `first` up to `longest`.
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

impl Backoff {
    /// The wait that follows this many `earlier` ones in a row.
    pub fn wait(&self, earlier: u32) -> Duration {
        self.first.saturating_mul(2u32.saturating_pow(earlier)).min(self.longest)
    }
}

/// What has come of one attempt at a write.
pub(crate) enum Attempt<T, S, E> {
    Done(T),
    /// The object has changed. This has the state for another attempt, and the error if none is left.
    Outdated(S, E),
}

/// Makes an `attempt`, and up to `resends` more for as long as the object turns out to have changed.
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
