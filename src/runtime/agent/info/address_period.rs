//! [`AddressPeriod`]: works out from a pod's status when the pod had its IP addresses.
//!
//! An address belongs to a pod's sandbox, which is recreated when its node restarts. No status
//! field says when that happened, so it is inferred from container runs and the sandbox's
//! condition.

use std::cmp::Reverse;

use crate::{
    object::time::AnyTime,
    pod::parts::{State, Status},
};

const SANDBOX: &str = "PodReadyToStartContainers";

/// The kubelet may report a new sandbox this many seconds after it started containers in it.
const SANDBOX_REPORTED_WITHIN: Second = 10;

/// Unix time in seconds, which is the precision of a pod's status.
pub(crate) type Second = u32;

/// Stands for a start or an end that no status gives.
const UNKNOWN: Second = Second::MAX;

pub(crate) fn second(unix: i64) -> Second {
    unix.clamp(0, (UNKNOWN - 1).into()) as Second
}

/// The seconds from `since` through `until` in which a pod had its addresses. *Open* until it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressPeriod {
    pub since: Second,
    /// When the pod last provably had the address: its latest container start. A new sandbox is
    /// weaker proof, because the status may show it beside the old sandbox's address.
    pub evidence: Second,
    until: Second,
    /// Whether `until` is from the status. If not, a watch event or a later pod or address set it.
    is_end_reported: bool,
    is_sandbox_reported: bool,
    /// Whether another pod has had the address since, whatever this one's status says.
    is_superseded: bool,
}

/// One run of a container, from its `state` or `lastState`.
struct Run {
    start: Second,
    end: Second,
    /// Whether containerd found the container dead after its node restarted.
    was_lost: bool,
}

impl Run {
    fn of(state: &State) -> Option<Self> {
        let (start, end, reason) = match (&state.running, &state.terminated) {
            (Some(run), _) => (run.started_at, None, ""),
            (None, Some(run)) => (run.started_at, run.finished_at, &*run.reason),
            (None, None) => return None,
        };
        let [start, end] = [start, end].map(|at| time(at).unwrap_or(UNKNOWN));
        Some(Self { start, end, was_lost: reason == "Unknown" })
    }
}

impl AddressPeriod {
    /// Infers the period from one status. It is open unless the status shows that it has ended.
    pub fn of(status: &Status, is_finished: bool) -> Self {
        let states = status.containers().flat_map(|status| [&status.state, &status.last_state]);
        let mut runs = Vec::from_iter(states.filter_map(Run::of));
        runs.sort_unstable_by_key(|run| Reverse(run.end));
        let last_start = runs.iter().map(|run| run.start).filter(|&start| start != UNKNOWN).max();
        let reported = reported_start(status, &runs);
        let evidence = last_start.or(reported).or(time(status.start_time)).unwrap_or(0);
        let until = sandbox_end(status, &runs, is_finished, evidence);
        Self {
            since: sandbox_start(status, &runs, reported, last_start),
            evidence,
            until: until.unwrap_or(UNKNOWN),
            is_end_reported: until.is_some(),
            is_sandbox_reported: reported.is_some(),
            is_superseded: false,
        }
    }

    pub fn is_open(&self) -> bool {
        self.until == UNKNOWN
    }

    /// Ends the period at `now`, unless it has already ended.
    pub fn closed(self, now: Second) -> Self {
        if self.is_open() { Self { until: now, ..self } } else { self }
    }

    /// Returns this period cut off before `later`, which is another pod's. `None` if this one has
    /// already ended, or `later` has no newer evidence.
    pub fn superseded_by(self, later: Self) -> Option<Self> {
        if !self.is_open() || later.evidence <= self.evidence {
            return None;
        }
        let until = later.since.min(later.evidence).saturating_sub(1);
        Some(Self { until, is_superseded: true, ..self })
    }

    /// Whether this period's sandbox was created after `earlier`, a period of the same pod.
    pub fn is_in_new_sandbox(&self, earlier: &Self) -> bool {
        self.is_sandbox_reported
            && self.is_open()
            && self.since > earlier.since.max(earlier.evidence)
    }

    /// Merges in `earlier`, which was inferred from an older status of the same sandbox.
    pub fn continuing(self, earlier: Self) -> Self {
        if earlier.is_superseded {
            let since = self.evidence;
            return if since > earlier.evidence { Self { since, ..self } } else { earlier };
        }
        let since = if earlier.since == UNKNOWN { self.since } else { earlier.since };
        let is_earlier_end_better = !self.is_open() && !self.is_end_reported && !earlier.is_open();
        let end = if is_earlier_end_better { earlier } else { self };
        Self { since, evidence: self.evidence.max(earlier.evidence), ..end }
    }

    /// Adjusts the period of an address that was seen to replace the pod's `earlier` address.
    pub fn replacing(self, earlier: Self, now: Second) -> Self {
        let is_later = |time: &Second| earlier.evidence < *time && *time != UNKNOWN;
        let since = [self.since, self.evidence].into_iter().find(is_later).unwrap_or(now);
        Self { since, evidence: self.evidence.max(since), ..self }
    }

    pub fn covers(&self, time: Second) -> bool {
        (self.since..=self.until).contains(&time)
    }

    /// The latest evidence up to `time`, or `None` if the period began later.
    pub fn evidence_by(&self, time: Second) -> Option<Second> {
        if time < self.since {
            return None;
        }
        Some(if self.evidence <= time { self.evidence } else { self.since })
    }
}

fn time(time: Option<AnyTime>) -> Option<Second> {
    time.map(|time| second(time.0.as_second())).filter(|&second| second > 0)
}

/// Returns when `condition` changed `to` this status, if that is its current one.
fn transition(status: &Status, condition: &str, to: &str) -> Option<Second> {
    time(status.condition(condition, to)?.last_transition_time)
}

/// Returns when the condition says that the current sandbox was created.
fn reported_start(status: &Status, runs: &[Run]) -> Option<Second> {
    let reported = transition(status, SANDBOX, "True")?;
    // The condition can stay true through a reboot that the kubelet did not report.
    let has_rebooted = runs.iter().any(|run| run.was_lost && run.end > reported);
    if has_rebooted { None } else { Some(reported) }
}

/// Returns the earliest sign of the current sandbox. `runs` are sorted by end, the latest first.
fn sandbox_start(
    status: &Status,
    runs: &[Run],
    reported: Option<Second>,
    last_start: Option<Second>,
) -> Second {
    // A pending pod may have waited for its address for any length of time.
    let admitted = if status.phase == "Pending" { None } else { time(status.start_time) };
    let mut since = reported.or(last_start).or(admitted).unwrap_or(UNKNOWN);
    let has_restarted = status
        .containers()
        .any(|status| status.restart_count != 0 || status.last_state.terminated.is_some());
    let is_only_sandbox =
        !has_restarted && last_start >= Some(since.saturating_sub(SANDBOX_REPORTED_WITHIN));
    for run in runs {
        // No run outlasts its sandbox, so a run that went on after `since` began in this one.
        if is_only_sandbox || run.end > since {
            since = since.min(run.start);
        }
    }
    since
}

/// Returns when the sandbox ended, if the status gives a time that is not before `evidence`.
fn sandbox_end(
    status: &Status,
    runs: &[Run],
    is_finished: bool,
    evidence: Second,
) -> Option<Second> {
    let is_plausible = |end: &Second| (evidence..UNKNOWN).contains(end);
    if !is_finished {
        return transition(status, SANDBOX, "False").filter(is_plausible);
    }
    if let Some(last_exit) = runs.first().map(|run| run.end).filter(is_plausible) {
        return Some(last_exit);
    }
    let signs = [
        ("Ready", "False"),
        ("ContainersReady", "False"),
        ("DisruptionTarget", "True"),
        (SANDBOX, "False"),
    ];
    let times = signs.into_iter().filter_map(|(condition, to)| transition(status, condition, to));
    times.max().filter(is_plausible)
}
