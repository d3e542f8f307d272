use std::{fmt, time::SystemTime};

use k8s_openapi::jiff::Timestamp;
use serde::{Serialize, Serializer, ser::Error};

/// How an [`Index`](crate::Index), an [`OwnerGraph`](crate::OwnerGraph) or an agent's directory is
/// doing. Taking one costs one step for each feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    /// Whether every feed has delivered its first list. A directory's optional kinds may have failed instead.
    pub ready: bool,
    /// The live objects.
    pub objects: usize,
    /// The deleted objects that are still remembered.
    pub deleted: usize,
    /// The changes made so far.
    pub changes: u64,
    /// The lists committed so far, each feed's first included.
    pub relists: u64,
    /// One entry for each writer. Of the namespace writers that were dropped after a list, the
    /// latest 128 are kept.
    pub feeds: Vec<FeedHealth>,
}

impl Health {
    /// Whether the contents are complete and are being kept up to date. A routine relist counts as
    /// healthy, and so does a watch on which nothing happens.
    pub fn is_healthy(&self) -> bool {
        let works = |feed: &FeedHealth| {
            matches!(feed.state, FeedState::Listing | FeedState::Live | FeedState::Absent)
        };
        self.ready && self.feeds.iter().all(works)
    }
}

/// One writer, and the watch behind it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FeedHealth {
    /// The kind that it feeds. An index has only one, so there it is `None`.
    pub kind: Option<String>,
    /// Its namespace, or `None` for all.
    pub namespace: Option<String>,
    /// What it is doing.
    pub state: FeedState,
    /// The errors that its watch has met so far.
    pub errors: u64,
    /// The objects whose current version does not fit the Rust type.
    pub undecodable: usize,
    /// The resource version that its contents have reached: readers see every change up to it.
    /// `None` before the first list, and for a writer that you call yourself. kube's own watcher
    /// does not give that of a list, so on its streams this is known from the next event on.
    pub resource_version: Option<String>,
}

/// What a feed is doing. Displays in lower case, with the reason of a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum FeedState {
    /// It is reading its first list, or a later one.
    Listing,
    /// It has listed, and is watching.
    Live,
    /// Its kind is optional, and the server does not have it. It is empty, and keeps asking.
    Absent,
    /// Its watch is failing and is being retried. Readers see what it delivered before.
    #[non_exhaustive]
    Failing {
        /// When the first error of this outage came.
        #[serde(serialize_with = "as_rfc_3339")]
        since: SystemTime,
        /// The latest error.
        reason: String,
        /// Whether that may pass by itself, as a server error may and a missing role will not.
        is_transient: bool,
    },
    /// Its writer was dropped.
    Ended,
    /// Its watch has stopped for good, because a closure of yours panicked or a setting leaves it
    /// nothing to watch.
    #[non_exhaustive]
    Aborted {
        /// The panic's message, or what is wrong with the setting.
        reason: String,
    },
}

impl FeedState {
    /// `listing`, `live`, `absent`, `failing`, `ended` or `aborted`, for a metric's label.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Listing => "listing",
            Self::Live => "live",
            Self::Absent => "absent",
            Self::Failing { .. } => "failing",
            Self::Ended => "ended",
            Self::Aborted { .. } => "aborted",
        }
    }

    pub(crate) fn is_transient(&self) -> bool {
        matches!(self, Self::Failing { is_transient: true, .. })
    }
}

impl fmt::Display for FeedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failing { reason, .. } | Self::Aborted { reason } => {
                write!(f, "{}: {reason}", self.name())
            }
            _ => f.write_str(self.name()),
        }
    }
}

fn as_rfc_3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&Timestamp::try_from(*time).map_err(Error::custom)?)
}
