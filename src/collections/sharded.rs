//! A read-write lock for read-heavy data, whose readers do not contend on one cache line.

use std::sync::PoisonError;

use crossbeam_utils::sync::{ShardedLock, ShardedLockReadGuard, ShardedLockWriteGuard};

/// crossbeam's `ShardedLock` without poisoning. A reader locks its thread's shard, and a writer
/// locks all. No user code runs under the lock, so a user could not act on a poison error.
#[derive(Default)]
pub(crate) struct ShardedRwLock<T>(ShardedLock<T>);

impl<T> ShardedRwLock<T> {
    pub fn read(&self) -> ShardedLockReadGuard<'_, T> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn write(&self) -> ShardedLockWriteGuard<'_, T> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }
}
