use std::{fmt, sync::Arc};

use parking_lot::Mutex;

use crate::{
    health::Health,
    runtime::{protocol::decode::Watchable, watch::cache::Cache},
};

type Probe = Arc<dyn Fn() -> (String, Health) + Send + Sync>;

/// The health of each watch of a [`Wiring`](super::Wiring), for metrics and a readiness probe.
/// Clones are cheap.
///
/// ```
/// fn readiness(monitor: &podindex::runtime::Monitor) -> u16 {
///     if monitor.is_healthy() { 200 } else { 503 }
/// }
/// ```
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<Vec<Probe>>>);

impl Monitor {
    /// Each watch's kind and health, the owners' first. An election shows as `Lease`.
    pub fn snapshots(&self) -> Vec<(String, Health)> {
        let probes = self.0.lock().clone();
        probes.iter().map(|probe| probe()).collect()
    }

    /// Whether every watch [is healthy](Health::is_healthy).
    pub fn is_healthy(&self) -> bool {
        self.snapshots().iter().all(|(_, health)| health.is_healthy())
    }

    pub(super) fn add<K: Watchable>(&self, cache: &Cache<K>) {
        let index = cache.index.clone();
        self.add_probe(cache.kind.clone(), move || index.health());
    }

    pub(super) fn add_probe(
        &self,
        kind: String,
        health: impl Fn() -> Health + Send + Sync + 'static,
    ) {
        self.0.lock().push(Arc::new(move || (kind.clone(), health())));
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.snapshots()).finish()
    }
}
