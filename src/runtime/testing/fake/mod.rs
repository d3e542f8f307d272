//! A cluster in memory, for unit tests of reconcilers.

pub(super) mod cluster;
mod collector;
mod deletion;
mod eviction;
mod kinds;
mod ownership;
pub(super) mod routes;
mod schema;
pub(super) mod status;
pub(super) mod store;
mod target;
mod update;
mod watch;
