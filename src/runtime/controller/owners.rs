//! From the owners' index to kube's store and the queue.

use std::{hash::Hash, sync::Arc};

use kube_runtime::{
    reflector::{Store, store::Writer},
    watcher::Event,
};
use parking_lot::Mutex;

use super::triggers::Queue;
use crate::{
    data::{change::Change, meta::ObjectName},
    runtime::{Watchable, cache::store::CacheEvent},
};

type Listener<O> = Arc<dyn Fn(&Change<O>) + Send + Sync>;

pub(super) struct Owners<O: Watchable<DynamicType: Eq + Hash>> {
    pub dyntype: O::DynamicType,
    mirror: Mutex<Mirror<O>>,
    listeners: Mutex<Vec<Listener<O>>>,
    queue: Arc<Queue>,
}

/// A store can follow only one watcher's lists, so it is told of single changes instead.
struct Mirror<O: Watchable<DynamicType: Eq + Hash>> {
    writer: Writer<O>,
    is_ready: bool,
}

impl<O: Watchable<DynamicType: Eq + Hash>> Owners<O> {
    pub fn new(dyntype: O::DynamicType, queue: Arc<Queue>) -> Self {
        let mirror = Mutex::new(Mirror { writer: Writer::new(dyntype.clone()), is_ready: false });
        Self { dyntype, mirror, listeners: Mutex::default(), queue }
    }

    pub fn store(&self) -> Store<O> {
        self.mirror.lock().writer.as_reader()
    }

    /// `listener` hears of each change before any reconciler can.
    pub fn listen(&self, listener: impl Fn(&Change<O>) + Send + Sync + 'static) {
        self.listeners.lock().push(Arc::new(listener));
    }

    pub fn follow(&self, event: &CacheEvent<O>) {
        match event {
            CacheEvent::Object(change) => {
                let listeners = self.listeners.lock().clone();
                listeners.iter().for_each(|listener| listener(change));
                self.mirror.lock().apply(change);
                change.after().into_iter().for_each(|it| self.queue.push(ObjectName::of(&**it)));
            }
            CacheEvent::Ready(_) => self.mirror.lock().become_ready(),
            CacheEvent::Undecodable(_) => {}
        }
    }
}

impl<O: Watchable<DynamicType: Eq + Hash>> Mirror<O> {
    fn apply(&mut self, change: &Change<O>) {
        self.writer.apply_watcher_event(&match change {
            Change::Added(new) if !self.is_ready => Event::InitApply(O::clone(new)),
            Change::Added(new) | Change::Updated { new, .. } => Event::Apply(O::clone(new)),
            Change::Removed(old) => Event::Delete(O::clone(old)),
        });
    }

    fn become_ready(&mut self) {
        if !std::mem::replace(&mut self.is_ready, true) {
            self.writer.apply_watcher_event(&Event::InitDone);
        }
    }
}
