//! The data structures that the indexes are built from. None of them is specific to Kubernetes.

mod catalog;
mod retention;
mod sequence;
mod sharded;

pub use self::retention::Retention;
pub(crate) use self::{
    catalog::{Catalog, Fingerprint, Fingerprints, Id, IdTable, List},
    sequence::Sequence,
    sharded::ShardedRwLock,
};
