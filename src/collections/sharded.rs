//! A read-write lock whose readers write to no memory that they share.

use std::sync::PoisonError;

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};

/// Each reader takes the shard of its thread, and a writer takes all. No caller's code runs under it, so
/// poisoning would tell of nothing that a caller could mend.
#[derive(Default)]
pub(crate) struct ShardedRwLock<T>(ShardedLock<T>);

impl<T> ShardedRwLock<T> {
    #[inline]
    pub fn read(&self) -> ShardedLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    #[inline]
    pub fn write(&self) -> ShardedLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
