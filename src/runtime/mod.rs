//! The thin layer over kube's client and runtime. Needs the `runtime` feature.
//!
//! - [`feed_index`] and [`feed_graph`] take the place of a reflector.
//! - [`wake_owners`] and [`wake_holders`] turn changes into objects to reconcile.
//! - [`Expectations`] keep a lagging watch from causing duplicates.
//! - [`claim`], [`let_go`], [`loan`] and [`evict`] carry out plans.
//!
//! ```no_run
//! # use futures::{StreamExt, TryStreamExt};
//! # use k8s_openapi::api::core::v1::Pod;
//! # use kube::{Api, runtime::{WatchStreamExt, watcher}};
//! # use podindex::{Index, Scope, runtime::feed_index};
//! # async fn start(api: Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
//! let pods = Index::<Pod>::new();
//! let events = watcher(api, watcher::Config::default()).default_backoff();
//! let changes = feed_index(pods.writer(Scope::All)?, events);
//! tokio::spawn(changes.for_each(async |change| println!("{change:?}")));
//! pods.wait_until_ready().await?;
//! # Ok(()) }
//! ```

mod execute;
mod expectations;
mod feed;
mod wake;

pub use self::{
    execute::{Failure, Failures, claim, evict, let_go, loan},
    expectations::{Expectations, PendingCreate, PendingDelete},
    feed::{FeedError, feed_graph, feed_index},
    wake::{wake_holders, wake_owners},
};
