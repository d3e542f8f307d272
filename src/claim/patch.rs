//! Builds the JSON Patch operations that adopt an orphan or release a child.

use json_patch::{AddOperation, PatchOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::{ObjectMeta, Resource};
use serde_json::json;

use super::{
    Rules,
    tie::{TIE_KEY, Tie},
};
use crate::object::{
    MetaExt, Owner,
    patch::{metadata_path, set_metadata, test, test_absent},
};

/// Adds the controller reference, or the tie of `Rules::tied`, and the rules' finalizers.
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
pub(super) fn once_adopted<K: Resource>(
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
    let mut finalizers = finalizers_of(meta).to_vec();
    for finalizer in &rules.0.finalizers {
        if !finalizers.contains(finalizer) {
            finalizers.push(finalizer.clone());
        }
    }
    (owners, finalizers)
}

/// Removes the owner's reference and the rules' finalizers.
pub(super) fn release<K: Resource>(meta: &ObjectMeta, rules: &Rules<K>) -> Vec<PatchOperation> {
    let mut wanted = finalizers_of(meta).to_vec();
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
    if finalizers != finalizers_of(meta) {
        operations.push(set_metadata("finalizers", &finalizers));
        replaced.push(("finalizers", json!(finalizers_of(meta))));
    }
    // Test each list, because the resource version does not show that a cache has trimmed it.
    let seen = replaced.into_iter().map(|(field, list)| {
        let path = metadata_path(field);
        if list == json!([]) { test_absent(path) } else { test(path, list) }
    });
    seen.chain(operations).collect()
}

fn other_owners(meta: &ObjectMeta, owner: &Owner) -> Vec<OwnerReference> {
    meta.owners().iter().filter(|reference| reference.uid != owner.uid()).cloned().collect()
}

fn finalizers_of(meta: &ObjectMeta) -> &[String] {
    meta.finalizers.as_deref().unwrap_or_default()
}
