//! Bringing an owner to its number of children.

use std::{any::Any, sync::Arc};

use futures::{StreamExt, stream};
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
        protocol::decode::Watchable,
        requests::{reply::Refusal, writes::now},
    },
};

/// The most that one pass creates or deletes.
const PASS: usize = 500;

/// The most requests under way at once. Each takes a connection of its own.
const LARGEST_BATCH: usize = 64;

impl<K: Watchable> Claimed<'_, K> {
    /// Creates pods from `template` or deletes some, as a ReplicaSet does, until there are `count`.
    /// Those that have finished or are terminating do not count, whatever the rules.
    ///
    /// Creates go in batches of 1, 2, 4 and so on up to 64, so a full quota costs one request. Deletes
    /// follow [`sort_for_deletion`]. One call makes at most 500 of either, and stops early when the
    /// owner's spec changes. Its own writes wake the owner for the rest.
    ///
    /// Each time that a new pod finishes within a minute, creating waits: a second at first, doubling
    /// up to five minutes, or until the owner's spec changes. This returns meanwhile, and the
    /// owner is woken afterwards.
    ///
    /// # Errors
    /// With the first error of [`create`](Self::create) or [`delete`](Self::delete), once its batch is
    /// done. A terminating namespace is no error. A `template` that has a name is an error.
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

    /// The same for any kind and in an order of your own: `sort` moves the children to delete to the front.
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
            return self.grow(PASS.min(count - staying.len()), template).await;
        }
        sort(&mut staying);
        for batch in staying[..PASS.min(staying.len() - count)].chunks(LARGEST_BATCH) {
            if !self.is_still_wanted()? {
                break;
            }
            all(batch.iter().map(|child| self.delete(child)).collect()).await?;
        }
        Ok(())
    }

    async fn grow(
        &self,
        mut missing: usize,
        template: &(impl Resource + Serialize),
    ) -> Result<(), Error> {
        let mut batch = 1;
        while missing > 0 && self.is_still_wanted()? && !self.must_wait() {
            batch = batch.min(missing);
            match all((0..batch).map(|_| self.create(template)).collect()).await {
                Err(error) if error.is_refused(Refusal::NamespaceTerminating) => break,
                outcome => outcome?,
            }
            missing -= batch;
            batch = LARGEST_BATCH.min(2 * batch);
        }
        Ok(())
    }

    pub(super) fn is_still_wanted(&self) -> Result<bool, Error> {
        let now = self.kinds.owners.owner_state(self.rules.owner())?;
        Ok(now.is_some_and(|now| now.has_spec_of(&self.owner_state)))
    }

    fn is_finished_pod(&self, child: &K) -> bool {
        let kind = &self.kinds.children;
        let child: &dyn Any = child;
        let has_ended =
            |pod: &Value| matches!(pod["status"]["phase"].as_str(), Some("Failed" | "Succeeded"));
        (&*kind.api_version, &*kind.cache.kind) == ("v1", "Pod")
            && (child.downcast_ref::<Pod>().is_some_and(is_finished)
                || child.downcast_ref::<SlimPod>().is_some_and(is_finished)
                || child.downcast_ref::<DynamicObject>().is_some_and(|it| has_ended(&it.data))
                || packed_json::<Pod>(child).is_some_and(|it| has_ended(&it))
                || packed_json::<SlimPod>(child).is_some_and(|it| has_ended(&it))
                || packed_json::<DynamicObject>(child).is_some_and(|it| has_ended(&it)))
    }

    /// Whether new pods have been failing at once, so that the next has to wait.
    pub(super) fn must_wait(&self) -> bool {
        let index = &self.kinds.children.cache.index;
        let has_ended = |uid: &str| index.by_uid(uid).is_some_and(|it| self.is_finished_pod(&it));
        let end = self.parent.recent.lock().blocked_until(has_ended, now());
        if let Some(end) = end {
            tracing::warn!(
                "new children of {} fail at once, so creating waits",
                self.rules.owner()
            );
            self.parent.writes.wake_at(end);
        }
        end.is_some()
    }
}

/// All of `child`, if it is a packed `K`.
fn packed_json<K: Resource + 'static>(child: &dyn Any) -> Option<Value> {
    serde_json::to_value(child.downcast_ref::<Packed<K>>()?).ok()
}

/// Each runs to its end, since a dropped write has an unknown outcome.
async fn all<T>(writes: Vec<impl Future<Output = Result<T, Error>>>) -> Result<(), Error> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(LARGEST_BATCH).collect().await;
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    let first = errors.next();
    for error in errors {
        tracing::warn!("{error}");
    }
    first.map_or(Ok(()), Err)
}
