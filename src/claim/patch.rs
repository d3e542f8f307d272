//! Builds the JSON Patches that adopt an orphan or release a child, and rebuilds them after a
//! conflict.

use json_patch::{AddOperation, Patch, PatchOperation, jsonptr::Pointer};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ObjectMeta, Resource};
use serde_json::json;

use super::{
    Decision, ReleaseReason, Rules,
    tie::{TIE_KEY, Tie},
};
use crate::object::{
    MetaExt, Owner,
    patch::{are_unambiguous, guarded, metadata_path, set_metadata, test, test_absent},
};

/// Adds the rules' finalizers, and a controller reference or (`Rules::tied`) label and annotation.
pub(super) fn adopt<K: Resource>(meta: &ObjectMeta, rules: &Rules<K>) -> Vec<PatchOperation> {
    let (owners, finalizers) = once_adopted(meta, rules);
    let mut operations = rewrite(meta, &owners, &finalizers);
    if rules.is_tied() {
        let annotation = Tie::between(rules.owner(), meta).annotation();
        let entries = [
            ("labels", &meta.labels, Tie::label(rules.owner())),
            ("annotations", &meta.annotations, annotation),
        ];
        for (field, map, value) in entries {
            if map.is_none() {
                operations
                    .extend([test_absent(metadata_path(field)), set_metadata(field, &json!({}))]);
            }
            let path = metadata_path(field).with_trailing_token(TIE_KEY);
            operations.push(PatchOperation::Add(AddOperation { path, value: json!(value) }));
        }
    }
    operations
}

/// Returns the owner references and the finalizers that an object has after its adoption.
fn once_adopted<K: Resource>(
    meta: &ObjectMeta,
    rules: &Rules<K>,
) -> (Vec<OwnerReference>, Vec<String>) {
    let owner = rules.owner();
    let mut owners = other_owners(meta, owner);
    if !rules.is_tied() {
        owners.push(OwnerReference {
            api_version: owner.api_version().to_owned(),
            kind: owner.kind().to_owned(),
            name: owner.name().to_owned(),
            uid: owner.uid().to_owned(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        });
    }
    let mut finalizers = meta.finalizers().to_vec();
    for finalizer in &rules.0.finalizers {
        if !finalizers.contains(finalizer) {
            finalizers.push(finalizer.clone());
        }
    }
    (owners, finalizers)
}

/// Removes the owner's reference and the rules' finalizers.
pub(super) fn release<K: Resource>(meta: &ObjectMeta, rules: &Rules<K>) -> Vec<PatchOperation> {
    let mut wanted = meta.finalizers().to_vec();
    wanted.retain(|finalizer| !rules.0.finalizers.contains(finalizer));
    rewrite(meta, &other_owners(meta, rules.owner()), &wanted)
}

/// Replaces the owner references and finalizers, after testing that they are as `meta` shows.
fn rewrite(
    meta: &ObjectMeta,
    owners: &[OwnerReference],
    finalizers: &[String],
) -> Vec<PatchOperation> {
    let mut operations = vec![set_metadata("ownerReferences", &owners)];
    let mut replaced = vec![("ownerReferences", json!(meta.owners()))];
    if finalizers != meta.finalizers() {
        operations.push(set_metadata("finalizers", &finalizers));
        replaced.push(("finalizers", json!(meta.finalizers())));
    }
    // Test each list, since a cache may have trimmed it without changing the resource version.
    let seen = replaced.into_iter().map(|(field, list)| {
        let path = metadata_path(field);
        if list == json!([]) { test_absent(path) } else { test(path, list) }
    });
    seen.chain(operations).collect()
}

fn other_owners(meta: &ObjectMeta, owner: &Owner) -> Vec<OwnerReference> {
    meta.owners().iter().filter(|reference| reference.uid != owner.uid()).cloned().collect()
}

/// What a patch was meant to do.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Goal {
    Adopt,
    Release(ReleaseReason),
}

/// What to do after a patch has failed because its object had changed.
pub(crate) enum Replan {
    /// The object is as the patch would have left it.
    Achieved,
    /// The change affects the decision, so the plan is out of date.
    Obsolete,
    /// The decision stands, and this patch carries it out on the newer version.
    Resend(Patch),
}

impl<K: Resource> Rules<K> {
    /// Gives a child that is about to be created its controller reference or tie, and finalizers.
    pub(crate) fn take_control(&self, meta: &mut ObjectMeta) {
        let (owners, finalizers) = once_adopted(meta, self);
        meta.owner_references = Some(owners).filter(|owners| !owners.is_empty());
        meta.finalizers = Some(finalizers).filter(|finalizers| !finalizers.is_empty());
        if self.is_tied() {
            let annotation = Tie::between(self.owner(), meta).annotation();
            meta.labels.get_or_insert_default().insert(TIE_KEY.into(), Tie::label(self.owner()));
            meta.annotations.get_or_insert_default().insert(TIE_KEY.into(), annotation);
        }
    }

    /// Returns the patch that adopts an existing object with a desired child's name. `None` if it
    /// is a child already, or if its controller, tie or sole owner does not name this owner.
    pub(crate) fn adoption_by_name(&self, meta: &ObjectMeta) -> Option<Patch> {
        let names_owner = match meta.owners() {
            _ if meta.controller().is_some() => self.owner().controls_metadata(meta),
            _ if Tie::of(meta).is_some() => self.is_tied() && self.has_tie(meta),
            owners => matches!(owners, [only] if only.uid == self.owner().uid()),
        };
        (names_owner && !self.is_child(meta)).then(|| guarded(meta, adopt(meta, self)))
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

    /// Returns corrected owner references if a tied `object` that plans leave out has gained a
    /// plain reference to its owner, which would let the garbage collector delete it.
    pub(crate) fn references_without_owner(&self, object: &K) -> Option<Vec<OwnerReference>> {
        let meta = object.meta();
        let is_referenced = meta.owners().iter().any(|owner| owner.uid == self.owner().uid());
        if !is_referenced || meta.controller().is_some() || !self.has_tie(meta) {
            return None;
        }
        (self.decide(object) == Decision::Ignore).then(|| other_owners(meta, self.owner()))
    }

    /// Decides again on `current`, the newer version of an object that was `planned` for `goal`.
    pub(crate) fn replan(&self, goal: Goal, planned: &K, current: &K) -> Replan {
        let meta = current.meta();
        let is_same_object = meta.uid() == planned.meta().uid();
        let decision = self.decide(current);
        let operations = match goal {
            Goal::Adopt => match decision {
                Decision::Keep if is_same_object => return Replan::Achieved,
                Decision::Adopt if is_same_object => adopt(meta, self),
                _ => return Replan::Obsolete,
            },
            Goal::Release(reason) => {
                let is_child = self.owner().controls(current) || self.is_child(meta);
                if !is_same_object || !is_child {
                    return Replan::Achieved;
                }
                if reason != ReleaseReason::LetGo && !matches!(decision, Decision::Release(_)) {
                    return Replan::Obsolete;
                }
                release(meta, self)
            }
        };
        Replan::Resend(match self.tests_of_inputs(current) {
            Some(tests) => Patch(tests.into_iter().chain(operations).collect()),
            None => guarded(meta, operations),
        })
    }

    /// Returns `test`s of only the fields that the decision reads, so that status updates cannot
    /// starve the patch. `None` if a filter's inputs are unknown or a value cannot be tested.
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
