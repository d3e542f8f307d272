//! The one lock around the table, and the rules for holding it.
//!
//! A writer first takes its turn, which excludes other writers, and reads beside the readers. It does all
//! that touches objects then, and locks readers out only to move pointers. Whatever it displaces is freed
//! after the lock is released.

use std::{mem, sync::Arc};

use crossbeam_utils::{CachePadded, sync::ShardedLockReadGuard};
use kube_core::{ObjectMeta, Resource};
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::{
    objects::Objects,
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
    turn: CachePadded<Mutex<()>>,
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
    turn: MutexGuard<'a, ()>,
}

impl<K> Transaction<'_, K> {
    #[inline]
    pub fn table(&self) -> &Table<Arc<K>> {
        &self.current
    }

    /// Makes one edit and returns the object that it displaced.
    #[inline]
    pub fn commit_one(self, edit: Edit<'_, Arc<K>>) -> Option<Arc<K>> {
        self.in_place(|table| table.apply(edit))
    }

    /// Makes edits to distinct names, so that readers see all of them or none.
    pub fn commit(self, edits: Vec<Edit<'_, Arc<K>>>) {
        let in_place = edits.len() <= IN_PLACE_EDITS.max(self.current.len() / ROWS_PER_EDIT);
        let apply = |table: &mut Table<_>| -> Vec<Arc<K>> {
            edits.into_iter().filter_map(|edit| table.apply(edit)).collect()
        };
        if in_place {
            self.in_place(apply);
        } else {
            let mut copy = self.current.clone();
            let _displaced = apply(&mut copy);
            self.replace(if copy.is_sparse() { copy.compacted() } else { copy });
        }
    }

    pub fn replace(self, table: Table<Arc<K>>) {
        let Self { current, lock, turn } = self;
        drop(current);
        let old = mem::replace(&mut *lock.write(), table);
        drop(turn);
        drop(old);
    }

    #[inline]
    fn in_place<T>(self, change: impl FnOnce(&mut Table<Arc<K>>) -> T) -> T {
        let Self { current, lock, turn } = self;
        drop(current);
        let mut table = lock.write();
        let displaced = change(&mut table);
        if table.is_sparse() {
            drop(table);
            let transaction = Self { current: lock.read(), lock, turn };
            let compacted = transaction.current.compacted();
            transaction.replace(compacted);
        }
        displaced
    }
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
