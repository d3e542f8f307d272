//! The layer over kube's client and runtime. Needs the `runtime` feature.
//!
//! | To | Use |
//! |---|---|
//! | write a controller | [`Wiring`], and [`Children`] or [`Loans`] in its reconciler |
//! | write its status, read a Secret, or run two replicas | [`Owners`], [`References`], [`Leadership`] |
//! | find the pod and workload behind an address or a container ID | [`Resolver`] |
//! | only read | [`Watch`], and [`GraphWatch`] for owner chains |
//! | test a reconciler without a cluster | [`FakeCluster`] |
//! | test a controller under faults | `simulation`, behind the feature of that name |
//! | evict pods that restart too often | [`plan_restarts`], then [`evict`] |
//! | read what a [drain verdict](crate::drain) needs | [`read_related`] |
//! | keep kube's own watchers and `Controller` | the parts in [`by_hand`] |

// An event goes through `watch`, `cache`, `wake`, `reconcile`, `write` and `track`, in that order.
pub mod agent;
pub mod by_hand;
mod cache;
mod error;
mod evict;
mod reconcile;
mod testing;
mod track;
mod wake;
mod watch;
mod write;

#[doc(no_inline)]
pub use self::agent::Resolver;
#[doc(no_inline)]
pub use self::by_hand::{
    Executor, Expectations, FeedError, PendingAdoptions, PendingCreate, PendingDelete, claim,
    feed_graph, feed_index, let_go, loan, wake_holders, wake_owners,
};
#[cfg(feature = "simulation")]
pub use self::testing::simulation;
pub use self::{
    cache::{GraphWatch, Running, SharedWatch, Watch},
    error::{ChildProblem, Error},
    evict::{evict, plan_restarts, read_related},
    reconcile::{
        Children, Claimed, Holdings, Leadership, Loans, Monitor, Owners, References, Wiring,
    },
    testing::FakeCluster,
    wake::triggers::Triggers,
    watch::decode::Watchable,
    write::failure::{Failure, Failures},
};
