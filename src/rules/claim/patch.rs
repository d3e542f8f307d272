use json_patch::Patch;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_core::ObjectMeta;

use crate::{
    data::{meta::MetaExt, owner::Owner},
    rules::guard::{guarded, set_metadata},
};

pub(super) fn adopt(meta: &ObjectMeta, owner: &Owner, finalizers: &[String]) -> Patch {
    let mut owners = other_owners(meta, owner);
    owners.push(OwnerReference {
        api_version: owner.api_version().to_owned(),
        kind: owner.kind().to_owned(),
        name: owner.name().to_owned(),
        uid: owner.uid().to_owned(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    });
    let mut wanted = finalizers_of(meta).to_vec();
    for finalizer in finalizers {
        if !wanted.contains(finalizer) {
            wanted.push(finalizer.clone());
        }
    }
    rewrite(meta, &owners, &wanted)
}

pub(super) fn release(meta: &ObjectMeta, owner: &Owner, finalizers: &[String]) -> Patch {
    let mut wanted = finalizers_of(meta).to_vec();
    wanted.retain(|finalizer| !finalizers.contains(finalizer));
    rewrite(meta, &other_owners(meta, owner), &wanted)
}

fn rewrite(meta: &ObjectMeta, owners: &[OwnerReference], finalizers: &[String]) -> Patch {
    let owners = set_metadata("ownerReferences", &owners);
    let finalizers =
        (finalizers != finalizers_of(meta)).then(|| set_metadata("finalizers", &finalizers));
    guarded(meta, [owners].into_iter().chain(finalizers))
}

fn other_owners(meta: &ObjectMeta, owner: &Owner) -> Vec<OwnerReference> {
    meta.owners().iter().filter(|reference| reference.uid != owner.uid()).cloned().collect()
}

fn finalizers_of(meta: &ObjectMeta) -> &[String] {
    meta.finalizers.as_deref().unwrap_or_default()
}
