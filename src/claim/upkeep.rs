//! The methods of [`Rules`] that only the controller runtime uses: preparing a new child's
//! metadata, and deciding again on an adoption or release whose patch met a conflict.

use json_patch::{Patch, PatchOperation, jsonptr::Pointer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ObjectMeta, Resource};
use serde_json::json;

use super::{
    Decision, ReleaseReason, Rules, patch,
    tie::{TIE_KEY, Tie},
};
use crate::object::{
    MetaExt,
    patch::{are_unambiguous, guarded, metadata_path, test},
};

/// What a patch was meant to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Adopt,
    Release(ReleaseReason),
}

/// What to do after a patch has failed because its object had changed.
pub(crate) enum Revision {
    /// The object is as the patch would have left it.
    Achieved,
    /// The change affects the decision, so the plan is out of date.
    Overtaken,
    /// The decision stands, and this patch carries it out on the newer version.
    Resend(Patch),
}

impl<K: Resource> Rules<K> {
    /// The name given to [`role`](Self::role), or an empty string.
    pub(crate) fn role_name(&self) -> &str {
        &self.0.role
    }

    pub(crate) fn finalizers(&self) -> &[String] {
        &self.0.finalizers
    }

    pub(crate) fn has_finished(&self, object: &K) -> bool {
        self.0.finished.is_some_and(|finished| finished(object))
    }

    /// Gives a child that is about to be created its controller reference or tie, and finalizers.
    pub(crate) fn take_control(&self, meta: &mut ObjectMeta) {
        let (owners, finalizers) = patch::once_adopted(meta, self);
        meta.owner_references = Some(owners).filter(|owners| !owners.is_empty());
        meta.finalizers = Some(finalizers).filter(|finalizers| !finalizers.is_empty());
        if self.is_tied() {
            let annotation = Tie::between(self.owner(), meta).annotation();
            meta.labels.get_or_insert_default().insert(TIE_KEY.into(), Tie::label(self.owner()));
            meta.annotations.get_or_insert_default().insert(TIE_KEY.into(), annotation);
        }
    }

    /// Returns the patch that adopts an existing object with a desired child's name. `None` if it
    /// is a child already, or unless its references or tie point to this owner alone.
    pub(crate) fn adoption_by_name(&self, meta: &ObjectMeta) -> Option<Patch> {
        let names_owner = match meta.owners() {
            _ if meta.controller().is_some() => self.owner().controls_metadata(meta),
            _ if Tie::of(meta).is_some() => self.is_tied() && self.has_tie(meta),
            owners => matches!(owners, [only] if only.uid == self.owner().uid()),
        };
        (names_owner && !self.holds(meta)).then(|| guarded(meta, patch::adopt(meta, self)))
    }

    /// Returns corrected owner references if `child` refers to its controller at another API
    /// version. The garbage collector ignores a reference whose version is no longer served.
    pub(crate) fn updated_references(&self, child: &ObjectMeta) -> Option<Vec<OwnerReference>> {
        let api_version = self.owner().api_version();
        if child.controller()?.api_version == api_version {
            return None;
        }
        let mut owners = child.owners().to_vec();
        let reference = owners.iter_mut().find(|owner| owner.controller == Some(true))?;
        reference.api_version = api_version.to_owned();
        Some(owners)
    }

    /// Decides again on `current`, the newer version of an object that was `planned` for `goal`.
    pub(crate) fn revise(&self, goal: Goal, planned: &K, current: &K) -> Revision {
        let meta = current.meta();
        let is_same_object = meta.uid() == planned.meta().uid();
        let stands = match (goal, self.decide(current)) {
            (Goal::Release(_), _)
                if !is_same_object || !(self.owner().controls(current) || self.holds(meta)) =>
            {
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

    /// Returns preconditions on only the fields that the decision reads, so that frequent status
    /// updates cannot starve the patch. `None` if a filter may read anything or a value is
    /// untestable.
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
