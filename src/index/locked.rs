//! The one lock around the table, and the rules for holding it.
//!
//! A writer first takes its turn, which excludes other writers, and reads beside the readers. It does all
//! that touches objects then, and locks readers out only to move pointers. It tells the subscribers before its turn
//! ends, so that they hear of changes in order. Whatever it displaces is freed after the locks are released.

use std::{mem, sync::Arc, task::Waker};

use crossbeam_utils::{CachePadded, sync::ShardedLockReadGuard};
use kube_core::{ObjectMeta, Resource};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    Changes,
    objects::Objects,
    subscribers::Subscribers,
    table::{Edit, RowId, Table, name_fingerprint},
};
use crate::{
    collections::{Fingerprint, ShardedRwLock},
    object::MetaExt,
};

/// Up to this many edits, or one for every `ROWS_PER_EDIT` rows, are made while readers wait.
/// More are made on a copy. The ratio bounds the copying that many mid-sized commits can cause.
const IN_PLACE_EDITS: usize = 1024;
const ROWS_PER_EDIT: usize = 128;

pub(super) struct LockedTable<K> {
    table: ShardedRwLock<Table<Arc<K>>>,
    turn: CachePadded<Mutex<Subscribers<K>>>,
}

impl<K> LockedTable<K> {
    pub fn new() -> Self {
        Self { table: ShardedRwLock::default(), turn: CachePadded::default() }
    }

    /// Runs `query` on one state of the table. It must not look inside objects.
    #[inline]
    pub fn read<T>(&self, query: impl FnOnce(&Table<Arc<K>>) -> T) -> T {
        query(&self.table.read())
    }

    #[inline]
    pub fn collect<T>(
        &self,
        query: impl FnOnce(&Table<Arc<K>>, &mut Objects<K>) -> T,
    ) -> Objects<K> {
        let mut found = Objects::default();
        self.read(|table| query(table, &mut found));
        found
    }

    pub fn pause_writers(&self) -> MutexGuard<'_, Subscribers<K>> {
        self.turn.lock()
    }

    #[inline]
    pub fn begin(&self) -> Transaction<'_, K> {
        let turn = self.turn.lock();
        Transaction { current: self.table.read(), lock: &self.table, turn }
    }
}

impl<K: Resource> LockedTable<K> {
    pub fn get(&self, namespace: Option<&str>, name: &str) -> Option<Arc<K>> {
        self.find(name_fingerprint(namespace, name), |meta| is_named(meta, namespace, name))
    }

    /// Among the objects whose name has this fingerprint, one that passes `check` outside the lock.
    #[inline]
    pub fn find(&self, name: Fingerprint, check: impl Fn(&ObjectMeta) -> bool) -> Option<Arc<K>> {
        let alike: SmallVec<[Arc<K>; 2]> =
            self.read(|table| table.named(name).map(|row| Arc::clone(table.value(row))).collect());
        alike.into_iter().find(|object| check(object.meta()))
    }
}

/// A writer's turn. Readers carry on until it commits, and row ids stay valid until then.
pub(super) struct Transaction<'a, K> {
    current: ShardedLockReadGuard<'a, Table<Arc<K>>>,
    lock: &'a ShardedRwLock<Table<Arc<K>>>,
    turn: MutexGuard<'a, Subscribers<K>>,
}

/// Each way to commit takes the `changes` that it makes. Those hold the displaced objects.
impl<K: Resource> Transaction<'_, K> {
    #[inline]
    pub fn table(&self) -> &Table<Arc<K>> {
        &self.current
    }

    /// Makes edits to distinct names, so that readers see all of them or none.
    #[inline]
    pub fn commit<'e>(
        self,
        edits: impl IntoIterator<Item = Edit<'e, Arc<K>>>,
        changes: &Changes<K>,
    ) {
        let apply = |table: &mut Table<_>| edits.into_iter().for_each(|it| drop(table.apply(it)));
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

    pub fn replace(self, table: Table<Arc<K>>, changes: &Changes<K>) {
        let Self { current, lock, turn } = self;
        drop(current);
        let _old = mem::replace(&mut *lock.write(), table);
        end_turn(turn, changes);
    }
}

#[inline]
fn end_turn<K: Resource>(turn: MutexGuard<'_, Subscribers<K>>, changes: &Changes<K>) {
    let wakers = turn.publish(changes);
    drop(turn);
    wakers.into_iter().for_each(Waker::wake);
}

/// The row of `table` that has the name of `object`, whose fingerprint is `name`.
#[inline]
pub(super) fn find_row<K: Resource>(
    table: &Table<Arc<K>>,
    name: Fingerprint,
    object: &K,
) -> Option<RowId> {
    table.named(name).find(|&row| {
        let stored: &K = table.value(row);
        // Comparing addresses first spares a relist from reading the objects that it kept.
        std::ptr::eq(stored, object) || {
            let (stored, meta) = (stored.meta(), object.meta());
            is_named(stored, meta.namespace(), meta.name().unwrap_or_default())
        }
    })
}

#[inline]
fn is_named(meta: &ObjectMeta, namespace: Option<&str>, name: &str) -> bool {
    meta.name() == Some(name) && meta.namespace() == namespace
}
