//! The log of one simulated run, and the counterexample that carries it when the run fails.

use std::fmt;

use serde_json::Value;
use tokio::time::Instant;

use crate::runtime::fake::store::Store;

/// How many of the transcript's last lines a `Counterexample` displays.
const SHOWN: usize = 80;

/// A seed for which a [`Simulation`](super::Simulation) failed. `Display` and `Debug` both print
/// the end of the transcript, so `unwrap` shows it.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counterexample {
    /// The seed of the failed run. Run only this seed to replay it.
    pub seed: u64,
    /// Which check failed, and what it said.
    pub reason: String,
    /// The controller's requests with their outcomes, and the changes to the cluster, in order.
    pub transcript: Vec<String>,
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "with seed {}, {}", self.seed, self.reason)?;
        let skipped = self.transcript.len().saturating_sub(SHOWN);
        if skipped > 0 {
            writeln!(f, "({skipped} earlier lines are in `transcript`)")?;
        }
        self.transcript[skipped..].iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Counterexample {}

pub(super) struct Transcript {
    start: Instant,
    /// The resource version of the last change that is in `lines`.
    pub version: u64,
    pub lines: Vec<String>,
}

impl Transcript {
    pub fn new(store: &Store) -> Self {
        Self { start: Instant::now(), version: store.version, lines: Vec::new() }
    }

    pub fn note(&mut self, line: impl fmt::Display) {
        self.lines.push(format!("{:9.3} {line}", self.start.elapsed().as_secs_f64()));
    }

    pub fn note_changes(&mut self, store: &Store) {
        for change in store.changes_after(self.version).into_iter().flatten() {
            let holder = |lease: &Value| lease["spec"]["holderIdentity"].clone();
            let verb = match (&change.before, &change.after) {
                (Some(before), Some(after)) if change.key.collection.is_leases() => {
                    if holder(before) == holder(after) {
                        continue;
                    }
                    "changed hands"
                }
                (None, _) => "added",
                (_, None) => "removed",
                _ => "changed",
            };
            self.note(format_args!("    {}: {} {verb}", change.version, change.key));
        }
        self.version = store.version;
    }
}
