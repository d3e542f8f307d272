//! The structures that the indexes are built from. They know nothing of locks or of Kubernetes.

pub(crate) mod catalog;
mod fingerprint;
mod retention;
mod sequence;
mod sharded;

pub use self::retention::Retention;
pub(crate) use self::{
    catalog::{Catalog, Id, List},
    fingerprint::{Fingerprint, Fingerprints, IdTable},
    sequence::Sequence,
    sharded::ShardedRwLock,
};
