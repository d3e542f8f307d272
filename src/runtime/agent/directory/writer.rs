//! The one writer of a directory.
//!
//! It builds each answer with no lock held, takes the readers' lock to file that one pod, and then
//! announces it. As no other writer can queue for that lock, its own reads hold up nobody.

use std::{mem, sync::Arc, time::Instant};

use super::{change::Change, reader::PodDirectory, surroundings::Surroundings, table::Written};
use crate::{
    collections::{Id, Retention},
    object::Owner,
    owners::OwnerGraph,
    runtime::agent::info::{OwnedWorkload, PodInfo, Presence, Second, shared::SharedFields},
};

/// What a new pod names.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Wanted {
    Owner(Owner),
    Namespace(String),
}

/// It runs on the writer's turn, so it is never the caller's own code.
type Hook<T> = Option<Box<dyn FnMut(T) + Send>>;

#[derive(Default)]
pub(crate) struct Settings {
    pub watches_services: bool,
    pub retention: Retention,
    pub on_change: Hook<Change>,
    /// It hears with each whether that is unknown so far.
    pub on_wanted: Hook<(Wanted, bool)>,
}

/// Pods' statuses go by the wall clock, and retention by one that never steps back.
#[derive(Clone, Copy)]
pub(crate) struct Now {
    pub unix_second: Second,
    pub instant: Instant,
}

pub(crate) struct Writer {
    pub directory: PodDirectory,
    graph: OwnerGraph,
    pub(super) surroundings: Surroundings,
    pub settings: Settings,
}

impl Writer {
    pub fn new(graph: OwnerGraph, settings: Settings) -> Self {
        let directory = PodDirectory {
            table: Arc::default(),
            peers: Arc::default(),
            feeds: Arc::default(),
            backlog: Arc::default(),
        };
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
        if let Some(on_change) = &mut self.settings.on_change {
            of_pod.into_iter().chain(of_addresses).for_each(on_change);
        }
    }
}

/// A version that is kept only for its addresses is no change to the pod.
fn change_of(pod: PodInfo) -> Option<Change> {
    (pod.0.presence != Presence::Moved).then_some(Change::Pod(pod))
}
