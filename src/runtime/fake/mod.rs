//! A cluster in memory, for unit tests of reconcilers.

mod cluster;
mod collector;
mod deletion;
mod eviction;
mod kinds;
mod ownership;
pub(crate) mod routes;
mod schema;
pub(crate) mod status;
pub(crate) mod store;
pub(crate) mod target;
mod update;
mod watch;

pub use self::cluster::FakeCluster;
