//! The layer over kube's client and runtime. Needs the `runtime` feature.
//!
//! | To | Use |
//! |---|---|
//! | write a controller | [`Wiring`], and [`Children`] or [`Loans`] in its reconciler |
//! | only read, as an agent does | [`Watch`] and [`GraphWatch`] |
//! | test a reconciler without a cluster | [`FakeCluster`] |
//! | evict pods that restart too often | [`plan_restarts`], then [`evict`] |
//! | read what a [drain verdict](crate::drain) needs | [`read_related`] |
//!
//! Those are built from parts that you can also wire by hand:
//!
//! - [`feed_index`] and [`feed_graph`] take the place of a reflector.
//! - [`wake_owners`] and [`wake_holders`] turn changes into objects to reconcile.
//! - [`Expectations`] keep a lagging watch from causing duplicates.
//! - [`claim`], [`let_go`] and [`loan`] carry out plans, and so does an [`Executor`], under a field
//!   manager that you name.

mod cache;
mod controller;
mod error;
mod execute;
mod expectations;
mod fake;
mod feed;
mod related;
mod wake;
mod watch;

pub use self::{
    cache::{GraphWatch, Running, Watch},
    controller::{Children, Claimed, Holdings, Loans, Monitor, Triggers, Wiring},
    error::{ChildProblem, Error},
    execute::{Executor, Failure, Failures, claim, evict, let_go, loan},
    expectations::{Expectations, PendingAdoptions, PendingCreate, PendingDelete},
    fake::FakeCluster,
    feed::{FeedError, feed_graph, feed_index},
    related::{plan_restarts, read_related},
    wake::{wake_holders, wake_owners},
    watch::decode::Watchable,
};
