use std::time::Duration;

use tokio::time::Instant;

/// Long enough for an API server to restart, or for a role that is being installed to take effect.
const LIMIT: Duration = Duration::from_secs(30);

/// When a feed has failed for so long that the waits for its first list should end.
#[derive(Default)]
pub(super) struct ReadyTimeout {
    first_failure: Option<Instant>,
    end: Option<Instant>,
}

impl ReadyTimeout {
    pub fn note_failure(&mut self) {
        self.end = Some(*self.first_failure.get_or_insert_with(Instant::now) + LIMIT);
    }

    /// A list that is arriving may take as long as it needs, until it fails in turn.
    pub fn suspend(&mut self) {
        self.end = None;
    }

    pub fn end(&self) -> Option<Instant> {
        self.end
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some_and(|end| end <= Instant::now())
    }
}
