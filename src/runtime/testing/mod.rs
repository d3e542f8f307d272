//! Clusters in memory, for the tests of those who use this crate.

mod fake;
#[cfg(feature = "simulation")]
pub mod simulation;

pub use self::fake::cluster::FakeCluster;
