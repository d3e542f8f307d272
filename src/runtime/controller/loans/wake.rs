//! Which changes concern which holders.

use std::sync::Arc;

use futures::channel::mpsc;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use super::{Holders, caches::holder_token};
use crate::{
    data::{change::Change, meta::MetaExt},
    rules::loan::{
        RECORD_KEY,
        state::{LoanState, mentions},
    },
    runtime::{cache::store::CacheEvent, execute::loans::copies::HOLDER_LABEL},
};

#[derive(Clone)]
pub(super) struct Waker {
    registry: Arc<Holders>,
    sweeps: Arc<Mutex<mpsc::Sender<()>>>,
}

impl Waker {
    pub fn new(registry: Arc<Holders>, sweeps: mpsc::Sender<()>) -> Self {
        Self { registry, sweeps: Arc::new(Mutex::new(sweeps)) }
    }

    pub fn sweep_soon(&self) {
        // The channel is full only when a sweep is due already.
        _ = self.sweeps.lock().try_send(());
    }

    pub fn on_object<K: Resource>(&self, event: &CacheEvent<K>) {
        match event {
            CacheEvent::Ready(namespace) => self.on_ready(namespace.as_deref()),
            CacheEvent::Object(change) => self.on_change(change),
            CacheEvent::Undecodable(change) => self.on_change(change),
        }
    }

    pub fn on_copy(&self, event: &CacheEvent<ControllerRevision>) {
        match event {
            CacheEvent::Ready(namespace) => self.on_ready(namespace.as_deref()),
            CacheEvent::Object(Change::Removed(copy)) => {
                let token =
                    copy.metadata.labels.as_ref().and_then(|labels| labels.get(HOLDER_LABEL));
                token
                    .and_then(|it| self.registry.find(it))
                    .inspect(|(it, _)| self.registry.wake(it));
            }
            _ => {}
        }
    }

    fn on_ready(&self, namespace: Option<&str>) {
        self.registry.wake_reaching(namespace);
        self.sweep_soon();
    }

    fn on_change<T: Resource>(&self, change: &Change<T>) {
        let [before, after] = [change.before(), change.after()].map(|it| it.map(|it| it.meta()));
        if before.zip(after).is_some_and(|(before, after)| is_same_for_loans(before, after)) {
            return;
        }
        for meta in before.into_iter().chain(after) {
            match holder_token(meta).map(|token| self.registry.find(&token)) {
                Some(Some((holder, _))) => self.registry.wake(&holder),
                Some(None) => self.sweep_soon(),
                None if matches!(LoanState::of(meta), LoanState::Free) => {}
                None => self.registry.wake_where(|holder| mentions(meta, holder)),
            }
        }
        for object in change.before().into_iter().chain(change.after()) {
            self.registry.wake_selecting(&**object, |_| true);
        }
    }
}

/// A status update changes none of these. Without a generation, there is no telling one from a
/// change that a condition reads.
fn is_same_for_loans(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    after.generation.is_some()
        && (before.generation, &before.labels, before.annotation(RECORD_KEY))
            == (after.generation, &after.labels, after.annotation(RECORD_KEY))
}
