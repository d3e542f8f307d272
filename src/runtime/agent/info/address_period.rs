//! When a pod had its addresses.
//!
//! An address belongs to a pod's sandbox, which is made again when its node restarts. A status has no
//! field for when that was, so it is pieced together from the conditions and the containers' runs.

use crate::{
    object::time::AnyTime,
    pod::shapes::{State, Status},
};

const SANDBOX: &str = "PodReadyToStartContainers";

/// The kubelet notes a new sandbox only after it has started the first containers in it.
const SANDBOX_NOTED_WITHIN: Second = 10;

/// Unix time, which is as fine as a pod's status is.
pub(crate) type Second = u32;

pub(crate) fn second(unix: i64) -> Second {
    unix.clamp(0, Second::MAX.into()) as Second
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressPeriod {
    /// The same as `first_sign`, or the pod's start if its kubelet says nothing of sandboxes.
    since: Second,
    /// The first and the last moment at which it is known to have had them.
    first_sign: Second,
    last_sign: Second,
    end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Open,
    /// It is open, but no container has run in its sandbox, and the status may still have the last one's address.
    /// This holds the latest sign from before.
    Untried(Second),
    Reported(Second),
    /// When the watch told us. The real end was earlier, by any length of time.
    Noticed(Second),
}

impl AddressPeriod {
    /// From one status alone. It is open unless that says otherwise.
    pub fn of(status: &Status, is_finished: bool) -> Self {
        let start_time = time(status.start_time).unwrap_or(0);
        let sandbox = status.conditions.iter().find(|it| it.r#type == SANDBOX);
        let made =
            sandbox.filter(|it| it.status == "True").and_then(|it| time(it.last_transition_time));
        // The condition can stay true through a reboot that the kubelet did not report.
        let made = made.filter(|&made| runs(status).filter_map(lost_at).all(|lost| lost <= made));
        let may_count = |run: &&State| made.is_none() || lost_at(run).is_none();
        let starts = || runs(status).filter(may_count).filter_map(start);
        let mut last_sign = starts().chain(made).max().unwrap_or(start_time);

        let running =
            status.containers().filter_map(|it| time(it.state.running.as_ref()?.started_at));
        let has_one_sandbox = status
            .containers()
            .all(|it| it.restart_count == 0 && it.last_state.terminated.is_none());
        let is_since_made = |start: &Second| {
            made.is_none_or(|made| *start >= made.saturating_sub(SANDBOX_NOTED_WITHIN))
        };
        let is_tried = starts().any(|start| is_since_made(&start));
        let is_in_sandbox = |start: &Second| {
            (has_one_sandbox && is_tried) || (made.is_some() && is_since_made(start))
        };
        let first_sign =
            starts().filter(is_in_sandbox).chain(running).chain(made).min().unwrap_or(last_sign);

        let first_sign = start_of_unbroken_runs(status, first_sign);

        let exit = last_exit(status).filter(|&exit| is_finished && exit >= last_sign);
        let end = exit.or(last_decline(status, is_finished).filter(|&end| end >= last_sign));
        last_sign = exit.unwrap_or(last_sign);
        // The creation time is no stand-in: a static pod starts before its mirror is created.
        let since = if sandbox.is_some() { first_sign } else { start_time.min(first_sign) };
        let open = match made {
            Some(made) if !is_tried => End::Untried(last_end(status).unwrap_or(made)),
            _ => End::Open,
        };
        Self { since, first_sign, last_sign, end: end.map_or(open, End::Reported) }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.end, End::Open | End::Untried(_))
    }

    /// Whether it is of the same sandbox as `earlier`, whose addresses were then never that sandbox's.
    pub fn corrects(&self, earlier: &Self) -> bool {
        matches!(earlier.end, End::Untried(_)) && self.first_sign == earlier.first_sign
    }

    /// Of two pods that claim an address, the one for which this is later has it.
    pub fn last_proof(&self) -> Second {
        if let End::Untried(before) = self.end { before } else { self.last_sign }
    }

    /// For addresses that were seen to change, and so are the new sandbox's.
    pub fn proven(self) -> Self {
        if self.is_open() { Self { end: End::Open, ..self } } else { self }
    }

    /// Ends it, unless it has ended.
    pub fn closed(self, now: Second) -> Self {
        if self.is_open() {
            Self { end: End::Noticed(now), last_sign: self.last_proof(), ..self }
        } else {
            self
        }
    }

    /// Whether its sandbox was made after all that is known of `earlier`, which is of the same pod.
    pub fn is_in_new_sandbox(&self, earlier: &Self) -> bool {
        self.is_open() && self.since > earlier.last_sign
    }

    /// Keeps what an earlier status knew better of the same sandbox.
    pub fn continuing(self, earlier: Self) -> Self {
        let end = match self.end {
            End::Noticed(_) if !earlier.is_open() => earlier.end,
            End::Untried(_) if earlier.end == End::Open => End::Open,
            end => end,
        };
        Self { end, last_sign: self.last_sign.max(earlier.last_proof()), ..earlier }
    }

    /// The periods of the old sandbox and of the new one, in which every container starts again.
    pub fn replacing(self, earlier: Self, now: Second) -> (Self, Self) {
        let since = [self.first_sign, self.last_sign]
            .into_iter()
            .find(|&it| it > earlier.last_sign)
            .unwrap_or(now);
        let new = Self { since, first_sign: since, last_sign: self.last_sign.max(since), ..self };
        (earlier.closed(since), new)
    }

    pub fn covers(&self, time: Second) -> bool {
        match self.end {
            End::Open | End::Untried(_) => self.since <= time,
            End::Reported(end) | End::Noticed(end) => (self.since..=end).contains(&time),
        }
    }

    /// Of several periods that cover `time`, the one with the latest sign up to then is the true one. The
    /// others had ended, though their statuses do not say so.
    /// Where two have signs on both sides of it, the later one lies within a gap of the other.
    pub fn likelihood_at(&self, time: Second) -> impl Ord + use<> {
        (self.first_sign <= time).then_some((self.last_proof().min(time), self.first_sign))
    }
}

fn time(time: Option<AnyTime>) -> Option<Second> {
    time.map(|time| second(time.0.as_second())).filter(|&second| second > 0)
}

fn runs(status: &Status) -> impl Iterator<Item = &State> {
    status.containers().flat_map(|it| [&it.state, &it.last_state])
}

fn last_end(status: &Status) -> Option<Second> {
    runs(status).filter_map(|run| time(run.terminated.as_ref()?.finished_at)).max()
}

/// containerd gives this reason for a container that it finds dead when its node is back.
fn lost_at(run: &State) -> Option<Second> {
    time(run.terminated.as_ref().filter(|end| end.reason == "Unknown")?.finished_at)
}

/// No run outlasts its sandbox, so one that went on after `sign` began in the same.
fn start_of_unbroken_runs(status: &Status, mut sign: Second) -> Second {
    let ended =
        runs(status).filter_map(|run| time(run.terminated.as_ref()?.finished_at).zip(start(run)));
    let mut ended = Vec::from_iter(ended);
    ended.sort_unstable();
    for (end, start) in ended.into_iter().rev() {
        if end > sign {
            sign = sign.min(start);
        }
    }
    sign
}

fn start(state: &State) -> Option<Second> {
    let running = state.running.as_ref().map(|run| run.started_at);
    time(running.or(state.terminated.as_ref().map(|run| run.started_at))?)
}

/// When the last container exited. A pod that fails with its node still says that they are running.
fn last_exit(status: &Status) -> Option<Second> {
    let mut last = None;
    for container in status.containers() {
        if container.state.running.is_some() {
            return None;
        }
        if let Some(exit) = &container.state.terminated {
            last = last.max(Some(time(exit.finished_at)?));
        }
    }
    last
}

/// When the sandbox was found gone. For a finished pod, any later sign of its end counts too.
fn last_decline(status: &Status, is_finished: bool) -> Option<Second> {
    let declines = status.conditions.iter().filter(|it| match (&*it.r#type, &*it.status) {
        (SANDBOX, "False") => true,
        ("Ready" | "ContainersReady", "False") | ("DisruptionTarget", "True") => is_finished,
        _ => false,
    });
    declines.filter_map(|it| time(it.last_transition_time)).max()
}
