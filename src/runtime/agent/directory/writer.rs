//! The one writer of a directory.
//!
//! It builds each answer with no lock held, takes the readers' lock to file that one pod, and then
//! announces it. As no other writer can queue for that lock, its own reads hold up nobody.

use std::{mem, sync::Arc, time::Instant};

use super::{change::Change, reader::PodDirectory, surroundings::Surroundings, table::Written};
use crate::{
    collections::{Id, Retention},
    owners::OwnerGraph,
    runtime::agent::info::{KeptKeys, OwnedWorkload, PodInfo, Presence, shared::SharedFields},
};

type Listener = Box<dyn FnMut(&Change) + Send>;

#[derive(Default)]
pub(crate) struct Settings {
    pub kept: KeptKeys,
    pub watches_services: bool,
    pub retention: Retention,
    pub listeners: Vec<Listener>,
}

/// Pods' statuses go by the wall clock, and retention by one that never steps back.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub unix_second: i64,
    pub instant: Instant,
}

pub(crate) struct Writer {
    pub directory: PodDirectory,
    graph: OwnerGraph,
    pub(super) surroundings: Surroundings,
    pub(super) settings: Settings,
}

impl Writer {
    pub fn new(graph: OwnerGraph, settings: Settings) -> Self {
        let directory = PodDirectory { table: Arc::default(), feeds: Arc::default() };
        Self { directory, graph, surroundings: Surroundings::default(), settings }
    }

    /// Forgets the deleted pods that are past their retention, and gives back spare memory.
    pub fn tidy(&mut self, now: Now) {
        while let Some(id) = self.next_to_forget(now) {
            let written = self.directory.table.write().remove(id);
            let forgotten = written.displaced.clone().filter(PodInfo::is_deleted);
            self.announce(forgotten.map(Change::Forgotten), written);
        }
        if self.directory.table.read().is_sparse() {
            let compacted = self.directory.table.read().compacted();
            let sparse = mem::replace(&mut *self.directory.table.write(), compacted);
            drop(sparse);
        }
    }

    fn next_to_forget(&self, now: Now) -> Option<Id> {
        let table = self.directory.table.read();
        let (id, since) = table.oldest_departure()?;
        let age = now.instant.saturating_duration_since(since);
        self.settings.retention.is_exceeded_by(table.departed(), age).then_some(id)
    }

    pub(super) fn workload(&self, shared: &SharedFields) -> OwnedWorkload {
        self.graph.chain_from(shared.controller.clone()).workload().into()
    }

    pub(super) fn insert(&mut self, pod: PodInfo, now: Now) {
        let written = self.directory.table.write().insert(pod.clone(), now.instant);
        self.announce(change_of(pod), written);
    }

    /// Stores the server's new version of a pod.
    pub(super) fn update(&mut self, id: Id, pod: PodInfo, now: Now) {
        let mut table = self.directory.table.write();
        let written = table.replace(id, pod.clone());
        table.stamp(id, now.instant);
        drop(table);
        self.announce(change_of(pod), written);
    }

    /// Stores a version of our own making, which is no sign that the server still has the pod.
    pub(super) fn revise(&mut self, id: Id, pod: PodInfo) {
        let written = self.directory.table.write().replace(id, pod.clone());
        self.announce(change_of(pod), written);
    }

    pub(super) fn stamp(&mut self, id: Id, now: Now) {
        self.directory.table.write().stamp(id, now.instant);
    }

    /// For a pod that is gone with no delete event.
    pub(super) fn retire(&mut self, id: Id, now: Now) {
        let pod = self.directory.table.read().get(id).clone();
        let deleted = pod.with(|record| {
            record.presence = Presence::Deleted;
            record.period = record.period.closed(now.unix_second);
        });
        self.update(id, deleted, now);
    }

    fn announce(&mut self, of_pod: Option<Change>, written: Written) {
        self.directory.feeds.count_changes(usize::from(of_pod.is_some()));
        let of_addresses = written.addresses.into_iter();
        let of_addresses = of_addresses.map(|(address, pod)| Change::Address { address, pod });
        for change in of_pod.into_iter().chain(of_addresses) {
            for listener in &mut self.settings.listeners {
                listener(&change);
            }
        }
    }
}

/// A version that is kept only for its addresses is no change to the pod.
fn change_of(pod: PodInfo) -> Option<Change> {
    (pod.0.presence != Presence::Moved).then_some(Change::Pod(pod))
}
