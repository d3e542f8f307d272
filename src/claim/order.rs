//! Sorts pods in the order in which a ReplicaSet deletes them when it scales down.

use std::{cmp::Ordering, sync::Arc};

use ahash::AHashMap;
use k8s_openapi::jiff::Timestamp;

use crate::{
    object::MetaExt,
    pod::{Container, PodView},
};

const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// Sorts an owner's active `pods` as a ReplicaSet does when it scales down: delete from the front.
///
/// Of two pods, the first of these tests on which they differ decides which is deleted first:
///
/// 1. One without a node.
/// 2. Pending, then Unknown, then Running.
/// 3. One that is not ready.
/// 4. The lower `controller.kubernetes.io/pod-deletion-cost`.
/// 5. The one whose node has more of `pods`.
/// 6. The one that has been ready for less time.
/// 7. The one whose app containers, and then whose sidecars, have restarted more.
/// 8. The newer one.
///
/// Two times whose ages at `now` have the same binary logarithm count as close, and then the lower
/// UID goes first. That spreads deletions over pods of about the same age.
pub fn sort_for_deletion<P: PodView>(pods: &mut [Arc<P>], now: Timestamp) {
    let mut on_node = AHashMap::<_, usize>::new();
    for pod in &*pods {
        *on_node.entry(pod.node_name()).or_default() += 1;
    }
    let ranked = pods.iter().map(|pod| Ranked::of(pod, on_node[&pod.node_name()])).collect();
    let sorted: Vec<_> =
        merge_sort(ranked, now).into_iter().map(|ranked| Arc::clone(ranked.pod)).collect();
    pods.clone_from_slice(&sorted);
}

/// A pod with its precomputed sort keys.
struct Ranked<'a, P> {
    pod: &'a Arc<P>,
    /// The keys for tests 1 to 5 of [`sort_for_deletion`]. The lower pod is deleted first.
    keys: (bool, u8, bool, i32, isize),
    /// The highest restart count among the app containers, and among the sidecars.
    restarts: (u64, u64),
}

impl<'a, P: PodView> Ranked<'a, P> {
    fn of(pod: &'a Arc<P>, neighbours: usize) -> Self {
        let phase = match pod.phase() {
            Some("Running") => 2,
            Some("Unknown") => 1,
            _ => 0,
        };
        // Kubernetes rejects a leading `+` or `0` in the cost, though `parse` would accept them.
        let cost =
            pod.meta().annotation(DELETION_COST).filter(|text| !text.starts_with(['+', '0']));
        let cost = cost.and_then(|cost| cost.parse().ok()).unwrap_or(0);
        let restarts = |container: Container<'_>| container.restarts();
        let sidecars = pod.init_statuses().filter(|init| pod.is_sidecar(init.name()));
        let app = pod.app_statuses().map(restarts).max().unwrap_or(0);
        let keys =
            (pod.node_name().is_some(), phase, pod.is_ready(), cost, -neighbours.cast_signed());
        Self { pod, keys, restarts: (app, sidecars.map(restarts).max().unwrap_or(0)) }
    }

    fn compare(&self, other: &Self, now: Timestamp) -> Ordering {
        let created = |pod: &P| pod.meta().creation_timestamp.as_ref().map(|time| time.0);
        let newer_first = |ours: Option<Timestamp>, theirs: Option<Timestamp>| match (ours, theirs)
        {
            (Some(ours), Some(theirs)) if ours != theirs => {
                let by_uid = self.pod.meta().uid().cmp(&other.pod.meta().uid());
                log_age(now, ours).cmp(&log_age(now, theirs)).then(by_uid)
            }
            _ => ours.is_some().cmp(&theirs.is_some()),
        };
        (self.keys.cmp(&other.keys))
            .then_with(|| newer_first(self.pod.ready_since(), other.pod.ready_since()))
            .then_with(|| other.restarts.cmp(&self.restarts))
            .then_with(|| newer_first(created(self.pod), created(other.pod)))
    }
}

/// The binary logarithm of the age of `time`, or `None` if it is not in the past.
fn log_age(now: Timestamp, time: Timestamp) -> Option<u32> {
    (now.as_nanosecond() - time.as_nanosecond()).checked_ilog2()
}

/// Used instead of std's sorts, which may panic because comparing close times is not transitive.
fn merge_sort<P: PodView>(mut pods: Vec<Ranked<'_, P>>, now: Timestamp) -> Vec<Ranked<'_, P>> {
    if pods.len() < 2 {
        return pods;
    }
    let mut right = merge_sort(pods.split_off(pods.len() / 2), now).into_iter().peekable();
    let mut sorted = Vec::new();
    for left in merge_sort(pods, now) {
        while let Some(earlier) = right.next_if(|right| right.compare(&left, now).is_lt()) {
            sorted.push(earlier);
        }
        sorted.push(left);
    }
    sorted.extend(right);
    sorted
}
