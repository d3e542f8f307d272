//! The operations that adopt and release, without their preconditions.

use json_patch::PatchOperation;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ObjectMeta, Resource};

use super::Rules;
use crate::{
    data::{meta::MetaExt, owner::Owner},
    rules::guard::set_metadata,
};

pub(super) fn adopt<K: Resource>(meta: &ObjectMeta, rules: &Rules<K>) -> Vec<PatchOperation> {
    let (owners, finalizers) = once_adopted(meta, rules);
    rewrite(meta, &owners, &finalizers)
}

/// The owner references and the finalizers.
pub(super) fn once_adopted<K: Resource>(
    meta: &ObjectMeta,
    rules: &Rules<K>,
) -> (Vec<OwnerReference>, Vec<String>) {
    let owner = rules.owner();
    let mut owners = other_owners(meta, owner);
    owners.push(OwnerReference {
        api_version: owner.api_version().to_owned(),
        kind: owner.kind().to_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    });
    let mut finalizers = finalizers_of(meta).to_vec();
    for finalizer in &rules.0.finalizers {
        if !finalizers.contains(finalizer) {
            finalizers.push(finalizer.clone());
        }
    }
    (owners, finalizers)
}

pub(super) fn release<K: Resource>(meta: &ObjectMeta, rules: &Rules<K>) -> Vec<PatchOperation> {
    let mut wanted = finalizers_of(meta).to_vec();
    wanted.retain(|finalizer| !rules.0.finalizers.contains(finalizer));
    rewrite(meta, &other_owners(meta, rules.owner()), &wanted)
}

fn rewrite(
    meta: &ObjectMeta,
    owners: &[OwnerReference],
    finalizers: &[String],
) -> Vec<PatchOperation> {
    let owners = set_metadata("ownerReferences", &owners);
    let finalizers =
        (finalizers != finalizers_of(meta)).then(|| set_metadata("finalizers", &finalizers));
    [owners].into_iter().chain(finalizers).collect()
}

fn other_owners(meta: &ObjectMeta, owner: &Owner) -> Vec<OwnerReference> {
    meta.owners().iter().filter(|reference| reference.uid != owner.uid()).cloned().collect()
}

fn finalizers_of(meta: &ObjectMeta) -> &[String] {
    meta.finalizers.as_deref().unwrap_or_default()
}
