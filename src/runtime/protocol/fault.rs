//! The ways in which a list or a watch goes wrong, and the waits after those.

use std::time::Duration;

use fastrand::Rng;
use kube_core::Status;

use super::redaction::redact_status;
use crate::runtime::retry::Backoff;

/// The most that one object or event may take on the wire, in bytes. etcd stores a tenth of it.
pub(crate) const MAX_FRAME: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the server answered {}: {}", .0.code, .0.message)]
    Refused(Box<Status>),
    /// An `ERROR` event.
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

    /// For a watch of Secrets.
    pub(super) fn redacted(self) -> Self {
        match self {
            Self::Refused(status) => Self::Refused(redact_status(*status).boxed()),
            Self::Reported(status) => Self::Reported(redact_status(*status).boxed()),
            Self::Malformed(_) => Self::malformed("it is not as the API has it"),
            fault => fault,
        }
    }

    /// Whether the server cannot go on from the version or the continue token that it was given.
    pub fn is_expiry(&self) -> bool {
        let Some(status) = self.status() else { return false };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        status.code == 410 || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Refused(status) if status.code == 404)
    }

    /// Whether the very same request may well succeed later.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Refused(status) => matches!(status.code, 401 | 408 | 429 | 500..),
            Self::Reported(status) => status.code == 429,
            Self::Connection(_) | Self::Silent(_) | Self::EndedAtOnce => true,
            Self::Rewound | Self::NeedsJson => true,
            Self::Truncated | Self::Malformed(_) | Self::TooLarge => false,
            Self::EndlessList | Self::NoNode(_) => false,
        }
    }

    /// Whether no API server may have been there to answer. A load balancer says so with a 5xx.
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

/// Five million objects at the usual page size, and more than a token's five minutes allow.
const MAX_PAGES: u32 = 10_000;

/// A server fills every page but the last, though one that filters may fall short now and then.
const MAX_THIN_PAGES: u32 = 100;

/// Tells a long list from one whose continue tokens never end.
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

    /// Call it at the end of each page but the last. `size` is what was asked for.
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

/// A mistaken `Retry-After` must not stop a watch for hours.
pub(crate) const LONGEST_ASKED: Duration = Duration::from_secs(300);

/// The failures in a row. Each wait is up to twice as long again at random, so that clients spread out.
pub(crate) struct Outage {
    failures: u32,
    random: Rng,
}

impl Outage {
    pub fn new(random: Rng) -> Self {
        Self { failures: 0, random }
    }

    /// The next wait, which is no shorter than the server has `asked`.
    pub fn wait(&mut self, asked: Duration) -> Duration {
        let wait = BACKOFF.wait(self.failures);
        self.failures = self.failures.saturating_add(1);
        wait.max(asked.min(LONGEST_ASKED)) + wait.mul_f64(self.random.f64())
    }

    pub fn end(&mut self) {
        self.failures = 0;
    }
}
