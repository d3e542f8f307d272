//! The readiness and health of a cache and its watches, for metrics and probes.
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
mod snapshot;

pub use self::snapshot::{FeedHealth, FeedState, Health};
