//! A cluster in memory, for unit tests of reconcilers.

mod cluster;
mod collector;
mod discovery;
mod ownership;
pub(crate) mod routes;
mod schema;
pub(crate) mod store;
mod subresources;
pub(crate) mod target;
mod update;
pub(crate) mod validation;
mod watch;
#[cfg(feature = "simulation")]
pub(crate) mod workloads;

pub use self::cluster::FakeCluster;
