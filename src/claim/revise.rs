//! Judging an object again, after it changed between a plan and its patch.

use json_patch::{Patch, PatchOperation, jsonptr::Pointer};
use kube_core::{ObjectMeta, Resource};
use serde_json::json;

use super::{Decision, ReleaseReason, Rules, patch};
use crate::object::{
    MetaExt,
    patch::{are_unambiguous, guarded, metadata_path, test},
};

/// What a patch is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Adopt,
    Release(ReleaseReason),
}

pub(crate) enum Revision {
    /// The object is as the patch would have left it.
    Achieved,
    /// The change bears on the decision, so the plan is out of date.
    Overtaken,
    /// The decision stands, and this patch carries it out on the newer version.
    Resend(Patch),
}

impl<K: Resource> Rules<K> {
    pub(crate) fn revise(&self, goal: Goal, planned: &K, current: &K) -> Revision {
        let meta = current.meta();
        let is_same_object = meta.uid() == planned.meta().uid();
        let stands = match (goal, self.decide(current)) {
            (Goal::Release(_), _) if !is_same_object || !self.owner().controls(current) => {
                return Revision::Achieved;
            }
            (Goal::Release(ReleaseReason::LetGo), _) | (Goal::Release(_), Decision::Release(_)) => {
                true
            }
            (Goal::Adopt, Decision::Keep) if is_same_object => return Revision::Achieved,
            (Goal::Adopt, Decision::Adopt) => is_same_object,
            _ => false,
        };
        if !stands {
            return Revision::Overtaken;
        }
        let operations = self.operations(goal, meta);
        Revision::Resend(match self.tests_of_inputs(current) {
            Some(tests) => Patch(tests.into_iter().chain(operations).collect()),
            None => guarded(meta, operations),
        })
    }

    fn operations(&self, goal: Goal, meta: &ObjectMeta) -> Vec<PatchOperation> {
        match goal {
            Goal::Adopt => patch::adopt(meta, self),
            Goal::Release(_) => patch::release(meta, self),
        }
    }

    /// Preconditions on just what the decision reads and the patch rewrites, which no rate of
    /// status updates can starve. `None` if a filter may read anything, or a value cannot be tested.
    fn tests_of_inputs(&self, object: &K) -> Option<Vec<PatchOperation>> {
        let meta = object.meta();
        let of_metadata = [
            ("uid", json!(meta.uid)),
            ("labels", json!(meta.labels)),
            ("ownerReferences", json!(meta.owner_references)),
            ("finalizers", json!(meta.finalizers)),
            ("deletionTimestamp", json!(meta.deletion_timestamp)),
        ];
        let mut tests = Vec::from(of_metadata.map(|(key, value)| test(metadata_path(key), value)));
        for filter in self.0.required.iter().chain(&self.0.ignored) {
            for (path, value) in filter.inputs?(object) {
                tests.push(test(Pointer::from_static(path).to_buf(), value));
            }
        }
        are_unambiguous(&tests).then_some(tests)
    }
}
