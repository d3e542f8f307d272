//! A cluster in memory, for unit tests of reconcilers.

mod cluster;
mod collector;
mod deletion;
mod discovery;
mod eviction;
mod kinds;
mod ownership;
pub(crate) mod routes;
mod scale;
mod schema;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod target;
mod update;
mod validation;
mod watch;
#[cfg(feature = "simulation")]
pub(crate) mod workloads;

pub use self::cluster::FakeCluster;
