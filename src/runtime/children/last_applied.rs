//! Telling, without a request, that an apply would change nothing.
//!
//! Comparing a desired object with its child cannot tell, since the server fills in defaults and normalises
//! values. So each is compared with what it was at the last apply.

use std::hash::{DefaultHasher, Hash, Hasher};

use ahash::{AHashMap, AHashSet};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube_core::ObjectMeta;
use serde_json::json;

use crate::object::{MetaExt, meta::LAST_APPLIED};

/// By the child's UID.
#[derive(Default)]
pub(super) struct LastApplied(AHashMap<String, Applied>);

/// Digests from when a child was last known to be as desired.
struct Applied {
    desired_digest: u64,
    version: Option<String>,
    ownership: Option<u64>,
    outline: Option<u64>,
}

impl LastApplied {
    pub fn note_applied(&mut self, desired_digest: u64, child: &ObjectMeta, manager: &str) {
        let applied = Applied {
            desired_digest,
            version: child.resource_version.clone(),
            ownership: ownership(child, manager),
            outline: outline(child),
        };
        self.0.insert(child.uid().unwrap_or_default().to_owned(), applied);
    }

    /// A no may only mean that `child` has been trimmed of what would tell.
    pub fn still_holds(&self, desired_digest: u64, child: &ObjectMeta, manager: &str) -> bool {
        let applied = child.uid().and_then(|uid| self.0.get(uid));
        let Some(applied) = applied.filter(|applied| applied.desired_digest == desired_digest)
        else {
            return false;
        };
        if applied.version == child.resource_version {
            return true;
        }
        match ownership(child, manager) {
            Some(ownership) => applied.ownership == Some(ownership),
            None => applied.outline.is_some() && applied.outline == outline(child),
        }
    }

    pub fn keep_only<'a>(&mut self, children: impl Iterator<Item = &'a ObjectMeta>) {
        if !self.0.is_empty() {
            let uids: AHashSet<_> = children.filter_map(MetaExt::uid).collect();
            self.0.retain(|uid, _| uids.contains(uid.as_str()));
        }
    }
}

/// The entry in which `manager` owns what it has written with `operation`.
pub(super) fn entry_of(meta: &ObjectMeta, manager: &str, operation: &str) -> Option<usize> {
    let is_it = |entry: &ManagedFieldsEntry| {
        entry.manager.as_deref() == Some(manager)
            && entry.operation.as_deref() == Some(operation)
            && entry.subresource.is_none()
    };
    meta.managed_fields.as_ref()?.iter().position(is_it)
}

/// Whoever changes or removes an applied field takes it from the applier. So while we own the same
/// fields, they have the same values.
fn ownership(meta: &ObjectMeta, manager: &str) -> Option<u64> {
    let entry = &meta.managed_fields.as_ref()?[entry_of(meta, manager, "Apply")?];
    Some(digest(json!(entry.fields_v1)))
}

/// The generation counts every change but those to the status and the metadata.
fn outline(meta: &ObjectMeta) -> Option<u64> {
    let annotations = meta.annotations.iter().flatten().filter(|(key, _)| *key != LAST_APPLIED);
    let annotations = Vec::from_iter(annotations);
    let owners = json!(meta.owner_references);
    Some(digest((meta.generation?, &meta.labels, annotations, owners, &meta.finalizers)))
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
