//! The ways in which a list or a watch fails, and the backoff after a failure.

use std::time::Duration;

use fastrand::Rng;
use kube_core::Status;

use super::redaction::redact_status;
use crate::runtime::retry::Backoff;

/// The most bytes that one object or event may take on the wire. etcd's limit is a tenth of this.
pub(crate) const MAX_FRAME: usize = 16 << 20;

/// The reason that a list or a watch failed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the server answered {}: {}", .0.code, .0.message)]
    Refused(Box<Status>),
    /// The server sent an `ERROR` event.
    #[error("the server ended the watch with {}: {}", .0.code, .0.message)]
    Reported(Box<Status>),
    #[error("{0}")]
    Connection(String),
    #[error("nothing has arrived for {0:?}")]
    Silent(Duration),
    #[error("the watch ended as soon as it began")]
    EndedAtOnce,
    #[error("the reply broke off")]
    Truncated,
    #[error("the reply is malformed: {0}")]
    Malformed(String),
    #[error("an object or event is larger than {} MiB", MAX_FRAME >> 20)]
    TooLarge,
    #[error("the pages of the list do not end")]
    EndlessList,
    #[error("the server's version has gone back, as when etcd is restored")]
    Rewound,
    #[error("protobuf could give another result than JSON, so this is now read as JSON")]
    NeedsJson,
    #[error("{0}")]
    NoNode(String),
}

impl From<Fault> for kube_client::Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Refused(status) => Self::Api(status),
            fault => Self::Service(fault.into()),
        }
    }
}

impl Fault {
    pub fn malformed(cause: impl ToString) -> Self {
        Self::Malformed(cause.to_string())
    }

    /// Removes any text that could quote a Secret.
    pub(super) fn redacted(self) -> Self {
        match self {
            Self::Refused(status) => Self::Refused(redact_status(*status).boxed()),
            Self::Reported(status) => Self::Reported(redact_status(*status).boxed()),
            Self::Malformed(_) => {
                Self::malformed("the details are withheld, since they could quote a Secret")
            }
            fault => fault,
        }
    }

    /// Whether the request's resource version or continue token has expired or is unknown.
    pub fn is_expiry(&self) -> bool {
        let Some(status) = self.status() else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        status.code == 410 || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }

    /// Whether the same request may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(status) => matches!(status.code, 401 | 408 | 429 | 500..),
            Self::Reported(status) => status.code == 429,
            Self::Connection(_) | Self::Silent(_) | Self::EndedAtOnce => true,
            Self::Rewound | Self::NeedsJson => true,
            Self::Truncated | Self::Malformed(_) | Self::TooLarge => false,
            Self::EndlessList | Self::NoNode(_) => false,
        }
    }

    /// Whether the API server may have been unreachable. A load balancer reports that with a 5xx.
    pub(super) fn is_outage(&self) -> bool {
        match self {
            Self::Refused(status) => status.code >= 500,
            _ => matches!(self, Self::Connection(_) | Self::Silent(_)),
        }
    }

    pub fn retry_after(&self) -> Duration {
        let details = self.status().and_then(|status| status.details.as_ref());
        Duration::from_secs(details.map_or(0, |details| details.retry_after_seconds.into()))
    }

    fn status(&self) -> Option<&Status> {
        match self {
            Self::Refused(status) | Self::Reported(status) => Some(status),
            _ => None,
        }
    }
}

/// Five million objects at 500 a page: more than can be listed before a continue token expires.
const MAX_PAGES: u32 = 10_000;

/// The most pages under a tenth full. Only a server that filters sends any before the last page.
const MAX_THIN_PAGES: u32 = 100;

/// Counts the pages of a list, to detect continue tokens that never end.
#[derive(Default)]
pub(super) struct PageCount {
    pages: u32,
    thin_pages: u32,
    items_in_page: u32,
}

impl PageCount {
    pub fn note_item(&mut self) {
        self.items_in_page = self.items_in_page.saturating_add(1);
    }

    /// Call this after each page but the last. `size` is the page size that was requested.
    pub fn note_page(&mut self, size: Option<u32>) -> Result<(), Fault> {
        let items = std::mem::take(&mut self.items_in_page);
        self.pages += 1;
        if items == 0 || items < size.unwrap_or(0) / 10 {
            self.thin_pages += 1;
        }
        if self.pages > MAX_PAGES || self.thin_pages > MAX_THIN_PAGES {
            return Err(Fault::EndlessList);
        }
        Ok(())
    }
}

const BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(800), longest: Duration::from_secs(30) };

/// The cap on `Retry-After`, so that a mistaken header cannot stop a watch for hours.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);

/// Backoff over consecutive failures. Jitter adds up to 100%, so that clients spread out.
pub(crate) struct FailureBackoff {
    failures: u32,
    random: Rng,
}

impl FailureBackoff {
    pub fn new(random: Rng) -> Self {
        Self { failures: 0, random }
    }

    /// Counts a failure and returns the wait, which is at least what the server has `asked`.
    pub fn wait(&mut self, asked: Duration) -> Duration {
        let wait = BACKOFF.wait(self.failures);
        self.failures = self.failures.saturating_add(1);
        wait.max(asked.min(MAX_RETRY_AFTER)) + wait.mul_f64(self.random.f64())
    }

    pub fn reset(&mut self) {
        self.failures = 0;
    }
}
