//! The parts of a controller, for those who keep kube's own watchers. [`Wiring`](super::Wiring) does
//! all of this for you. Each is also found directly under `runtime`.
//!
//! | In each controller | Use |
//! |---|---|
//! | in place of a reflector | [`feed_index`], [`feed_graph`] |
//! | to turn changes into objects to reconcile | [`wake_owners`], [`wake_holders`] |
//! | to keep a lagging watch from causing duplicates | [`Expectations`] |
//! | to carry out plans | [`claim`], [`let_go`], [`loan`], or an [`Executor`] |

pub(super) mod executor;
mod expectations;
mod feed;
mod wake;

pub use self::{
    executor::{Executor, claim, let_go, loan},
    expectations::{Expectations, PendingAdoptions, PendingCreate, PendingDelete},
    feed::{FeedError, feed_graph, feed_index},
    wake::{wake_holders, wake_owners},
};
