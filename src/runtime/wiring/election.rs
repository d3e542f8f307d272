//! [`Election`]: the settings of a leader election on a Lease.

use std::time::Duration;

use crate::runtime::error::Error;

/// The Lease to compete for, and the timings. Give it to [`Wiring::elect`](super::Wiring::elect).
///
/// ```
/// # use podindex::runtime::Election;
/// let [lease_duration, renew_deadline, retry_period] = [60, 40, 5].map(std::time::Duration::from_secs);
/// let election = Election::new("my-operator").namespace("ops");
/// let election = election.timings(lease_duration, renew_deadline, retry_period)?;
/// # Ok::<(), podindex::runtime::InvalidTimings>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Election {
    pub(super) name: String,
    pub(super) namespace: Option<String>,
    pub(super) identity: Option<String>,
    pub(super) timings: Timings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Timings {
    pub lease_duration: Duration,
    pub renew_deadline: Duration,
    pub retry_period: Duration,
}

/// The [timings](Election::timings) would let two replicas lead at once, or none for long.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid {0:?}: each must be longer than the next, and the lease must last at most a day")]
pub struct InvalidTimings(Timings);

impl Election {
    /// An election for the Lease `name`, with client-go's timings: 15, 10 and 2 seconds.
    pub fn new(name: impl Into<String>) -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let timings = Timings { lease_duration, renew_deadline, retry_period };
        Self { name: name.into(), namespace: None, identity: None, timings }
    }

    /// Sets the Lease's namespace. The default is the client's, which in a pod is the pod's own.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// Sets the Lease's `holderIdentity`. By default, or if `identity` is empty, it is `$HOSTNAME`
    /// (or else the field manager) with a random suffix.
    pub fn identity(self, identity: impl Into<String>) -> Self {
        Self { identity: Some(identity.into()).filter(|identity| !identity.is_empty()), ..self }
    }

    /// The leader renews the Lease each `retry_period`, and stops leading `renew_deadline` after
    /// its last renewal. The others take the Lease once they have seen no renewal for
    /// `lease_duration`. The gap between those two lets the old leader's in-flight writes land.
    ///
    /// # Errors
    /// Unless a day ≥ `lease_duration` > `renew_deadline` > `retry_period` > 0.
    pub fn timings(
        self,
        lease_duration: Duration,
        renew_deadline: Duration,
        retry_period: Duration,
    ) -> Result<Self, InvalidTimings> {
        let timings = Timings { lease_duration, renew_deadline, retry_period };
        let ascending = [Duration::ZERO, retry_period, renew_deadline, lease_duration];
        if !ascending.is_sorted_by(|a, b| a < b) || lease_duration > Duration::from_hours(24) {
            return Err(InvalidTimings(timings));
        }
        Ok(Self { timings, ..self })
    }
}

impl<T: AsRef<str> + ?Sized> From<&T> for Election {
    fn from(name: &T) -> Self {
        Self::new(name.as_ref())
    }
}

impl From<InvalidTimings> for Error {
    fn from(error: InvalidTimings) -> Self {
        Self::other(error)
    }
}
