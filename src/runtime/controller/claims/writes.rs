//! One owner's writes that the index may not show yet.
//!
//! Nothing here is given up on after a timeout. If the watch is slow to deliver a write, or its
//! outcome is unknown, the server is asked whether there is anything to wait for.

use std::{sync::Arc, time::Duration};

use ahash::AHashMap;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    data::{
        meta::{MetaExt, ObjectName},
        owner::Owner,
    },
    runtime::{
        Error, Failure, controller::triggers::Queue, execute::endpoint::Endpoint,
        watch::decode::Metadata,
    },
    sync::index::Index,
};

/// How long the watch gets to deliver a write, before the server is asked and between asking.
const PATIENCE: Duration = Duration::from_secs(2);

/// From then on, waiting is reported as an error.
const STALL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Writes(Mutex<State>);

#[derive(Default)]
struct State {
    awaited: AHashMap<ObjectName, Write>,
    /// The names of creates that were not confirmed, by their prefix. Such a create may yet be
    /// stored, whatever a read says now. If the next one takes its name, only one of them can be.
    unconfirmed: AHashMap<ObjectName, Vec<String>>,
    timer: Option<Instant>,
}

#[derive(Clone, PartialEq)]
struct Write {
    effect: Effect,
    /// `None` for a create that has no reply.
    uid: Option<String>,
    sent: Instant,
    ask_at: Instant,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Effect {
    /// Created or adopted.
    Joined,
    Released,
    Deleted,
}

#[derive(PartialEq)]
pub(super) enum Progress {
    CaughtUp,
    Behind,
}

impl Writes {
    /// Notes a write before it is sent, so that it is checked even if its future is dropped.
    pub fn sending(&self, child: ObjectName, uid: Option<&str>, effect: Effect) {
        let (uid, now) = (uid.map(str::to_owned), Instant::now());
        self.0.lock().awaited.insert(child, Write { effect, uid, sent: now, ask_at: now });
    }

    /// Notes the reply to a write that [`sending`](Self::sending) announced, unless the watch was
    /// faster.
    pub fn confirmed(&self, child: &ObjectName, uid: Option<&str>) {
        if let Some(write) = self.0.lock().awaited.get_mut(child) {
            (write.uid, write.ask_at) = (uid.map(str::to_owned), Instant::now() + PATIENCE);
        }
    }

    /// Notes a write that has succeeded.
    pub fn answered(&self, child: &ObjectMeta, effect: Effect) {
        self.sending(ObjectName::of_metadata(child), child.uid(), effect);
        self.confirmed(&ObjectName::of_metadata(child), child.uid());
    }

    /// Notes that under the name of `child`, the index now has `current`.
    pub fn observe(&self, owner: &Owner, child: &ObjectMeta, current: Option<&ObjectMeta>) {
        let (awaited, name) = (&mut self.0.lock().awaited, ObjectName::of_metadata(child));
        if awaited.get(&name).is_some_and(|write| write.shows_in(owner, current)) {
            awaited.remove(&name);
        }
    }

    pub async fn catch_up<K: Resource>(
        &self,
        owner: &Owner,
        index: &Index<K>,
        server: &Endpoint,
    ) -> Result<Progress, Error> {
        while let Some((child, write)) = self.any() {
            let cached = index.get(child.namespace(), child.name());
            if !write.shows_in(owner, cached.as_deref().map(K::meta)) {
                if Instant::now() < write.ask_at {
                    return Ok(Progress::Behind);
                }
                let stored = server.current(&child).await;
                let stored = stored.and_then(|it| it.map(Metadata::of_reply).transpose());
                let stored = stored.map_err(|error| Failure::request("read", &child, error))?;
                // Otherwise the write did not happen, or has been undone since.
                if write.shows_in(owner, stored.as_ref().map(|it| &it.0)) {
                    self.confirmed(&child, write.uid.as_deref());
                    let is_stalled = write.sent.elapsed() > STALL;
                    return if is_stalled {
                        Err(Error::Lagging(child))
                    } else {
                        Ok(Progress::Behind)
                    };
                }
            }
            self.0.lock().awaited.remove(&child);
        }
        self.0.lock().awaited.shrink_to_fit();
        Ok(Progress::CaughtUp)
    }

    /// In case an awaited change never comes, as when a child is gone again before a relist.
    pub fn wake_later(self: &Arc<Self>, owner: &Owner, queue: &Arc<Queue>) {
        let (timer, now) = (&mut self.0.lock().timer, Instant::now());
        if timer.is_none_or(|due| due <= now) {
            let (due, owner, queue) = (now + PATIENCE, owner.object_name(), Arc::clone(queue));
            *timer = Some(due);
            let writes = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep_until(due).await;
                // Otherwise the change has come, and has woken the owner.
                if writes.any().is_some() {
                    queue.push(owner);
                }
            });
        }
    }

    pub fn forget(&self) {
        self.0.lock().awaited.clear();
    }

    pub fn take_unconfirmed_name(&self, prefix: &ObjectName) -> Option<String> {
        self.0.lock().unconfirmed.get_mut(prefix)?.pop()
    }

    pub fn keep_unconfirmed_name(&self, prefix: ObjectName, name: String) {
        self.0.lock().unconfirmed.entry(prefix).or_default().push(name);
    }

    /// Forgets the unconfirmed names of `children`, which the reconciler is about to count.
    pub fn retire_names<K: Resource>(&self, children: &[Arc<K>]) {
        if self.0.lock().unconfirmed.is_empty() {
            return;
        }
        let counted: ahash::AHashSet<_> = children.iter().map(|it| ObjectName::of(&**it)).collect();
        self.0.lock().unconfirmed.retain(|prefix, names| {
            names.retain(|name| !counted.contains(&ObjectName::new(prefix.namespace(), name)));
            !names.is_empty()
        });
    }

    fn any(&self) -> Option<(ObjectName, Write)> {
        self.0.lock().awaited.iter().next().map(|(child, write)| (child.clone(), write.clone()))
    }
}

impl Write {
    /// Whether `current`, which is what the name holds, is as this write leaves it.
    fn shows_in(&self, owner: &Owner, current: Option<&ObjectMeta>) -> bool {
        let current = current.filter(|it| self.uid.is_none() || it.uid() == self.uid.as_deref());
        let is_child = current.is_some_and(|meta| {
            meta.controller().is_some_and(|it| owner.fits(meta.namespace(), it.into()))
        });
        match self.effect {
            Effect::Joined => is_child,
            Effect::Released => !is_child,
            Effect::Deleted => current.is_none_or(MetaExt::is_terminating),
        }
    }
}
