//! Clusters in memory, for the tests of those who use this crate.

mod fake;

pub use self::fake::FakeCluster;
