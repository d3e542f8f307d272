//! When a pod had its addresses. Times are Unix seconds, which is as fine as a pod's status is.

use std::cmp::Reverse;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct AddressPeriod {
    pub since: i64,
    pub end: End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Open,
    /// When the kubelet says that the last container exited.
    Reported(i64),
    /// When the watch told us. The real end was earlier, by any length of time.
    Noticed(i64),
}

impl AddressPeriod {
    pub fn is_open(&self) -> bool {
        self.end == End::Open
    }

    /// Ends it, unless it has ended.
    pub fn closed(self, now: i64) -> Self {
        if self.is_open() { Self { end: End::Noticed(now), ..self } } else { self }
    }

    /// Keeps what an earlier version of the same pod knew better.
    pub fn following(self, earlier: Self) -> Self {
        let end = match self.end {
            End::Noticed(_) if !earlier.is_open() => earlier.end,
            end => end,
        };
        Self { since: self.since.max(earlier.since), end }
    }

    pub fn covers(&self, time: i64) -> bool {
        match self.end {
            End::Open => self.since <= time,
            End::Reported(end) | End::Noticed(end) => (self.since..=end).contains(&time),
        }
    }

    /// Of several periods that cover one moment, the greatest is the true one.
    ///
    /// A start may be too early, since a pod can wait long for its address. A reported end is exact, so
    /// the pod with the first of those had the address before the others. Among the rest, an end may
    /// be too late, so the one that started last is the likeliest.
    pub fn likelihood(&self) -> impl Ord + use<> {
        let reported = match self.end {
            End::Reported(end) => Some(Reverse(end)),
            End::Open | End::Noticed(_) => None,
        };
        (reported, self.since)
    }
}
