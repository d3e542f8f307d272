//! The locks around an index's table, and the rules for holding them.
//!
//! A writer first takes the `turn` mutex, which excludes other writers, and then reads the table
//! alongside the readers. It takes the write lock only to apply edits that it has prepared. It
//! queues the changes for subscribers before it releases `turn`, so they are in order, and wakes
//! the subscribers afterwards. Replaced objects are freed after both locks are released.

use std::{mem, sync::Arc, task::Waker};

use crossbeam_utils::{CachePadded, sync::ShardedLockReadGuard};
use educe::Educe;
use kube_core::{ObjectMeta, Resource};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    Changes,
    objects::Objects,
    subscribers::Subscribers,
    table::{Edit, RowId, Table},
};
use crate::{
    collections::{Fingerprint, ShardedRwLock},
    object::MetaExt,
};

/// A commit of up to `max(IN_PLACE_EDITS, rows / ROWS_PER_EDIT)` changes is made under the write
/// lock. A larger one is made on a copy of the table. The ratio bounds the copying per edit.
const IN_PLACE_EDITS: usize = 1024;
const ROWS_PER_EDIT: usize = 128;

/// An index's table, with the locks that its readers and writers take.
#[derive(Educe)]
#[educe(Default)]
pub(super) struct LockedTable<K> {
    table: ShardedRwLock<Table<Arc<K>>>,
    /// The mutex that serializes writers. It guards the subscribers, whom each writer notifies.
    turn: CachePadded<Mutex<Subscribers<K>>>,
}

impl<K> LockedTable<K> {
    /// Runs `query` under the read lock. The query must not call `K::meta` or drop an object, since
    /// that user code could block every writer.
    pub fn read<T>(&self, query: impl FnOnce(&Table<Arc<K>>) -> T) -> T {
        query(&self.table.read())
    }

    /// Runs `query` under the read lock, and returns the objects that it gathered.
    pub fn collect<T>(
        &self,
        query: impl FnOnce(&Table<Arc<K>>, &mut Objects<K>) -> T,
    ) -> Objects<K> {
        let mut found = Objects::default();
        self.read(|table| query(table, &mut found));
        found
    }

    /// Keeps writers out, so that a subscriber can be added or removed between two writes.
    pub fn pause_writers(&self) -> MutexGuard<'_, Subscribers<K>> {
        self.turn.lock()
    }

    pub fn begin(&self) -> Transaction<'_, K> {
        let turn = self.turn.lock();
        Transaction { current: self.table.read(), lock: &self.table, turn }
    }
}

impl<K: Resource> LockedTable<K> {
    /// Returns an object whose name has this fingerprint (hash) and that passes `check`. Hashes can
    /// collide, so `check` compares the real name, after the lock is released.
    pub fn find(&self, name: Fingerprint, check: impl Fn(&ObjectMeta) -> bool) -> Option<Arc<K>> {
        let same_hash: SmallVec<[Arc<K>; 2]> =
            self.read(|table| table.named(name).map(|row| Arc::clone(table.value(row))).collect());
        same_hash.into_iter().find(|object| check(object.meta()))
    }
}

/// One writer's exclusive access. Readers continue, and row ids stay valid, until it commits.
pub(super) struct Transaction<'a, K> {
    current: ShardedLockReadGuard<'a, Table<Arc<K>>>,
    lock: &'a ShardedRwLock<Table<Arc<K>>>,
    turn: MutexGuard<'a, Subscribers<K>>,
}

impl<K: Resource> Transaction<'_, K> {
    pub fn table(&self) -> &Table<Arc<K>> {
        &self.current
    }

    /// Applies `edits` atomically: readers see all of them or none. No two may be for one name.
    pub fn commit<'e>(
        self,
        edits: impl IntoIterator<Item = Edit<'e, Arc<K>>>,
        changes: &Changes<K>,
    ) {
        // `changes` holds another `Arc` of each object that is dropped here, so none is freed.
        let apply =
            |table: &mut Table<_>| edits.into_iter().for_each(|edit| drop(table.apply(edit)));
        if changes.len() > IN_PLACE_EDITS.max(self.current.len() / ROWS_PER_EDIT) {
            let mut copy = self.current.clone();
            apply(&mut copy);
            return self.replace(if copy.is_sparse() { copy.compacted() } else { copy }, changes);
        }

        let Self { current, lock, turn } = self;
        drop(current);
        let mut table = lock.write();
        apply(&mut table);
        let is_sparse = table.is_sparse();
        drop(table);
        if is_sparse {
            let current = lock.read();
            let compacted = current.compacted();
            Self { current, lock, turn }.replace(compacted, changes);
        } else {
            end_turn(turn, changes);
        }
    }

    /// Swaps in a whole new table.
    pub fn replace(self, table: Table<Arc<K>>, changes: &Changes<K>) {
        let Self { current, lock, turn } = self;
        drop(current);
        // The binding keeps the old table alive until both locks are released.
        let _old = mem::replace(&mut *lock.write(), table);
        end_turn(turn, changes);
    }
}

fn end_turn<K: Resource>(turn: MutexGuard<'_, Subscribers<K>>, changes: &Changes<K>) {
    let wakers = turn.publish(changes);
    drop(turn);
    wakers.into_iter().for_each(Waker::wake);
}

/// Finds the row with the namespace and name of `object`. `name` is their fingerprint.
pub(super) fn find_row<K: Resource>(
    table: &Table<Arc<K>>,
    name: Fingerprint,
    object: &K,
) -> Option<RowId> {
    table.named(name).find(|&row| {
        let stored: &K = table.value(row);
        // Comparing pointers first saves a relist from reading the objects that did not change.
        std::ptr::eq(stored, object) || {
            let (stored, meta) = (stored.meta(), object.meta());
            is_named(stored, meta.namespace(), meta.name().unwrap_or_default())
        }
    })
}

#[inline]
pub(super) fn is_named(meta: &ObjectMeta, namespace: Option<&str>, name: &str) -> bool {
    meta.name() == Some(name) && meta.namespace() == namespace
}
