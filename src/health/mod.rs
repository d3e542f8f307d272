//! The readiness and health of a cache and its *feeds* (its watches), for metrics and probes.
//!
//! ```
//! use k8s_openapi::api::core::v1::Pod;
//! use podindex::{Index, Scope, health::FeedState};
//!
//! let pods = Index::<Pod>::new();
//! let mut writer = pods.writer(Scope::Namespace("shop"))?;
//! assert_eq!(pods.health().feeds[0].state, FeedState::Listing);
//!
//! writer.relist().commit();
//! assert!(pods.health().is_healthy());
//!
//! drop(writer);
//! assert!(pods.is_ready() && !pods.health().is_healthy()); // complete, but going stale
//! # Ok::<(), podindex::ScopeTaken>(())
//! ```

pub(crate) mod feeds;
pub(crate) mod registry;

use std::{fmt, time::SystemTime};

use k8s_openapi::jiff::Timestamp;
use serde::{Serialize, Serializer, ser::Error};

/// A snapshot of the state of an [`Index`](crate::Index), an [`OwnerGraph`](crate::OwnerGraph) or
/// an agent's directory. Taking one costs one step for each feed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Health {
    /// Whether every feed has delivered its first list. A directory's optional kinds may have
    /// failed instead.
    pub ready: bool,
    /// The number of live objects.
    pub objects: usize,
    /// The number of deleted objects that are still remembered.
    pub deleted: usize,
    /// The number of changes made so far.
    pub changes: u64,
    /// The number of lists committed so far, including each feed's first.
    pub relists: u64,
    /// One entry for each writer, including the last 128 namespace writers that listed and ended.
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

/// The state of one feed: a writer, and the watch that drives it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FeedHealth {
    /// The feed's kind. `None` for an index, which holds only one kind.
    pub kind: Option<String>,
    /// The feed's namespace, or `None` for all.
    pub namespace: Option<String>,
    /// What the feed is doing.
    pub state: FeedState,
    /// The number of errors that the watch has had so far.
    pub errors: u64,
    /// The number of objects whose current version does not deserialize into the Rust type.
    pub undecodable: usize,
    /// The resource version up to which readers see every change. `None` before the first list, and
    /// for a writer that you call yourself. kube's own watcher does not report a list's version, so
    /// with its streams this is known only from the next event on.
    pub resource_version: Option<String>,
}

/// What a feed is doing. Displays in lower case, with the reason of a failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "name", rename_all = "camelCase", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum FeedState {
    /// The feed is reading its first list, or a later one.
    Listing,
    /// The feed has listed, and is watching.
    Live,
    /// The kind is optional and the server does not serve it. The feed is empty and keeps checking.
    Absent,
    /// The watch is failing and is being retried. Readers see what it delivered before.
    #[non_exhaustive]
    Failing {
        /// When the first error of this outage came.
        #[serde(serialize_with = "as_rfc_3339")]
        since: SystemTime,
        /// The latest error.
        reason: String,
        /// Whether the error may clear by itself, as a server error may and an RBAC error will not.
        is_transient: bool,
    },
    /// The writer was dropped.
    Ended,
    /// The watch has stopped for good, because a closure of yours panicked or a setting leaves it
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
