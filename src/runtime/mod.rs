//! Everything that talks to a cluster, built on kube's client and runtime. The `runtime` feature
//! gives all of it except `simulation`, and each part has a feature of its own: `watch`,
//! `controller`, `loans`, `agent`, `evict` and `fake`.
//!
//! # Start here
//!
//! A controller takes five types, in this order:
//!
//! 1. A [`Watch`] says which objects of one kind to cache.
//! 2. A [`Wiring`] owns the watches, and runs the reconciler for each owner that has changed, or
//!    whose children have.
//! 3. [`Children`], from the wiring, is what the reconciler calls `sync` on.
//! 4. [`Claimed`], from `sync`, holds one owner's children, and creates, changes and deletes them.
//! 5. [`Error`] is the error type of all these calls.
//!
//! An agent takes a [`Resolver`]. Tests of a controller or an agent take a [`FakeCluster`].
//!
//! # When you need more
//!
//! | To | Use |
//! |---|---|
//! | sync several kinds in one call | [`SyncAll`] |
//! | write an owner's status or finalizers | [`Owners`] |
//! | read a Secret that an owner names | [`References`] |
//! | wake owners when objects of another kind change | [`Wiring::watches`] |
//! | stop gracefully | [`Wiring::shutdown_on_signal`] |
//! | run two replicas | [`Wiring::elect`] |
//! | serve a readiness probe | [`Monitor`] |
//! | change objects for a while and put them back | [`Loans`] |
//! | only read, with no reconciler | [`Watch::spawn`], and [`GraphWatch`] for owner chains |
//! | test a controller under faults | `simulation`, behind the feature of that name |
//! | evict pods that restart too often | [`plan_restarts`], then [`evict`] |
//! | read what a [drain verdict](crate::drain) needs | [`read_related`] |
//! | take only the index, under kube's own watcher | [`feed_index`] |

#[cfg(feature = "agent")]
pub mod agent;
#[cfg(feature = "controller")]
mod children;
#[cfg(any(feature = "controller", feature = "evict"))]
mod error;
#[cfg(feature = "evict")]
mod evict;
#[cfg(feature = "fake")]
mod fake;
#[cfg(feature = "loans")]
mod loans;
mod protocol;
#[cfg(any(feature = "controller", feature = "evict"))]
mod requests;
mod retry;
#[cfg(feature = "simulation")]
pub mod simulation;
mod watch;
#[cfg(feature = "controller")]
mod wiring;

#[cfg(feature = "agent")]
#[doc(no_inline)]
pub use self::agent::Resolver;
#[cfg(any(feature = "controller", feature = "evict"))]
pub use self::error::{ChildProblem, Error, Failures, NotRecreated, RequestError};
#[cfg(feature = "evict")]
pub use self::evict::{evict, plan_restarts, read_related};
#[cfg(feature = "fake")]
pub use self::fake::FakeCluster;
#[cfg(feature = "loans")]
pub use self::loans::{Holdings, Loans};
#[cfg(feature = "controller")]
pub use self::{
    children::{ChildIndex, Children, Claimed, SyncAll},
    wiring::{
        Election, InvalidTimings, Leadership, Monitor, Owners, Referenced, References, Triggers,
        Wiring,
    },
};
pub use self::{
    protocol::decode::Watchable,
    watch::{FeedError, GraphWatch, Running, SharedWatch, Watch, feed_index},
};
