//! Keeps an owner at a number of children that are all alike, as a ReplicaSet does with its pods.

use std::{any::Any, sync::Arc};

use futures::future::join_all;
use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube_core::{DynamicObject, Resource};
use serde::Serialize;
use serde_json::Value;

use super::claimed::Claimed;
use crate::{
    claim::sort_for_deletion,
    object::{MetaExt, ObjectName},
    packed::Packed,
    pod::{PodView, SlimPod, view::is_finished},
    runtime::{
        error::{ChildProblem, Error},
        protocol::{Refusal, Watchable},
        requests::now,
    },
};

/// The most children that one call of `scale_to` creates or deletes.
const MOST_PER_CALL: usize = 500;

/// The most requests of `scale_to` that are under way at once. Each takes its own connection.
const LARGEST_BATCH: usize = 64;

impl<K: Watchable> Claimed<'_, K> {
    /// Creates pods from `template` or deletes some, as a ReplicaSet does, until there are `count`.
    /// Those that have finished or are terminating do not count, whatever the rules.
    ///
    /// Creates go in batches of 1, 2, 4 and so on up to 64, so a full quota costs one request.
    /// Deletes follow [`sort_for_deletion`]. One call makes at most 500 of either, and stops early
    /// when the owner's spec changes. Its own writes wake the owner for the rest.
    ///
    /// If a new pod finishes within a minute, creates back off: for a second, doubling up to five
    /// minutes, or until the owner's spec changes. The call returns `Ok` without waiting, and the
    /// owner is woken when the backoff ends.
    ///
    /// # Errors
    /// With the first error of [`create`](Self::create) or [`delete`](Self::delete), once its batch
    /// is done. A terminating namespace is no error. A `template` that has a name is an error.
    pub async fn scale_to(
        &self,
        count: usize,
        template: &(impl Resource + Serialize),
    ) -> Result<(), Error>
    where
        K: PodView,
    {
        self.scale_to_by(count, template, |pods| sort_for_deletion(pods, Timestamp::now())).await
    }

    /// As [`scale_to`](Self::scale_to), for any kind. `sort` moves those to delete to the front.
    ///
    /// # Errors
    /// As for [`scale_to`](Self::scale_to).
    pub async fn scale_to_by(
        &self,
        count: usize,
        template: &(impl Resource + Serialize),
        sort: impl FnOnce(&mut [Arc<K>]),
    ) -> Result<(), Error> {
        if template.meta().name().is_some() {
            return Err(self.not_a_child(&ObjectName::of(template), ChildProblem::Named));
        }
        let is_active =
            |child: &&Arc<K>| !child.meta().is_terminating() && !self.is_finished_pod(child);
        let mut staying = Vec::from_iter(self.iter().filter(is_active).cloned());
        if staying.len() <= count {
            return self.grow(MOST_PER_CALL.min(count - staying.len()), template).await;
        }
        sort(&mut staying);
        for batch in staying[..MOST_PER_CALL.min(staying.len() - count)].chunks(LARGEST_BATCH) {
            if !self.is_spec_unchanged()? {
                break;
            }
            join_writes(batch.iter().map(|child| self.delete(child)).collect()).await?;
        }
        Ok(())
    }

    /// Creates children in batches that double, like a ReplicaSet's slow start.
    async fn grow(
        &self,
        mut missing: usize,
        template: &(impl Resource + Serialize),
    ) -> Result<(), Error> {
        let mut batch = 1;
        while missing > 0 && self.is_spec_unchanged()? && !self.is_backing_off() {
            batch = batch.min(missing);
            match join_writes((0..batch).map(|_| self.create(template)).collect()).await {
                Err(error) if error.is_refused(Refusal::NamespaceTerminating) => break,
                outcome => outcome?,
            }
            missing -= batch;
            batch = LARGEST_BATCH.min(2 * batch);
        }
        Ok(())
    }

    /// Whether `child` is a pod that has succeeded or failed. Rust cannot ask whether any `K` is a
    /// `PodView`, so this tries each type that can hold a pod.
    fn is_finished_pod(&self, child: &K) -> bool {
        let kind = &self.shared.children;
        (&*kind.api_version, &*kind.cache.kind) == ("v1", "Pod")
            && (is_finished_as::<Pod>(child, is_finished)
                || is_finished_as::<SlimPod>(child, is_finished)
                || is_finished_as::<DynamicObject>(child, |pod| has_final_phase(&pod.data)))
    }

    /// Whether creating is backing off, because new pods have been failing at once.
    pub(super) fn is_backing_off(&self) -> bool {
        let index = &self.shared.children.cache.index;
        let has_ended =
            |uid: &str| index.by_uid(uid).is_some_and(|child| self.is_finished_pod(&child));
        let end = self.state.recent.lock().blocked_until(has_ended, now());
        if let Some(end) = end {
            tracing::warn!(
                "new children of {} fail at once, so creating waits",
                self.rules.owner()
            );
            self.state.expectations.wake_at(end);
        }
        end.is_some()
    }
}

/// Whether `child` is a `P` or a `Packed<P>`, and has finished.
fn is_finished_as<P: Resource + 'static>(child: &dyn Any, is_finished: fn(&P) -> bool) -> bool {
    match child.downcast_ref::<Packed<P>>() {
        Some(packed) => serde_json::to_value(packed).is_ok_and(|pod| has_final_phase(&pod)),
        None => child.downcast_ref().is_some_and(is_finished),
    }
}

fn has_final_phase(pod: &Value) -> bool {
    matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"))
}

/// Runs all `writes` to their end, since a dropped one has an unknown outcome. Returns the first
/// error, and logs the rest.
async fn join_writes<T>(writes: Vec<impl Future<Output = Result<T, Error>>>) -> Result<(), Error> {
    let mut errors = join_all(writes).await.into_iter().filter_map(Result::err);
    let first = errors.next();
    errors.for_each(|error| tracing::warn!("{error}"));
    first.map_or(Ok(()), Err)
}
