//! Telling that an apply would change nothing.
//!
//! A desired object cannot be compared with its child, since the server fills in defaults and
//! normalises values. So it is compared with the last one, and the child with the reply to that.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use ahash::{AHashMap, AHashSet};
use kube_core::ObjectMeta;
use serde_json::{Value, json};

use super::{managers::Managers, owned_values::owned_values};
use crate::object::MetaExt;

/// By the child's UID.
#[derive(Default)]
pub(super) struct LastApplied(AHashMap<String, Applied>);

/// What is kept of the reply to an apply.
#[derive(Clone)]
pub(super) struct Applied {
    pub desired_digest: u64,
    /// Another leader may have applied something else between two terms.
    pub term: u64,
    /// The fields that it set, as JSON text, which takes a tenth of the memory.
    pub fields: Arc<str>,
    pub values_digest: u64,
    /// `None` if only the server can tell whether the child still has those values.
    pub in_cache: Option<InCache>,
}

/// How to recognise those values in the cache.
#[derive(Clone)]
pub(super) struct InCache {
    /// The cache's count of lists. Across a list, a version can come again with other contents.
    pub relists: u64,
    pub version: Option<String>,
    /// `None` unless it counts each change to the applied fields outside the metadata.
    pub generation: Option<i64>,
    pub metadata_digest: u64,
}

impl LastApplied {
    pub fn get(&self, child: &ObjectMeta) -> Option<Applied> {
        self.0.get(child.uid()?).cloned()
    }

    pub fn insert(&mut self, child: &ObjectMeta, applied: Applied) {
        self.0.insert(child.uid().unwrap_or_default().to_owned(), applied);
    }

    pub fn forget(&mut self, child: &ObjectMeta) {
        self.0.remove(child.uid().unwrap_or_default());
    }

    /// Call it before any other write to `child`, which the cache will show only later.
    pub fn distrust_cache(&mut self, child: &ObjectMeta) {
        if let Some(applied) = child.uid().and_then(|uid| self.0.get_mut(uid)) {
            applied.in_cache = None;
        }
    }

    pub fn keep_only<'a>(&mut self, children: impl Iterator<Item = &'a ObjectMeta>) {
        if !self.0.is_empty() {
            let uids: AHashSet<_> = children.filter_map(MetaExt::uid).collect();
            self.0.retain(|uid, _| uids.contains(uid.as_str()));
        }
    }
}

impl Applied {
    pub fn fields(&self) -> Value {
        serde_json::from_str(&self.fields).unwrap_or_default()
    }

    /// Whether the server's own document has the same values.
    pub fn has_values(&self, stored: &Value) -> bool {
        digest(owned_values(&self.fields(), stored)) == self.values_digest
    }

    /// If it does not, a field that a later apply leaves out would stay. Without any `managedFields`,
    /// there is nothing to go by.
    pub fn owns_same_fields(&self, child: &ObjectMeta, manager: &str) -> bool {
        child.managed_fields.is_none()
            || Managers::of(child, manager).applied() == Some(&self.fields())
    }

    /// Whether `cached` is known to have the same values. If not, it still may.
    pub fn recognises(&mut self, cached: &ObjectMeta, relists: u64, manager: &str) -> bool {
        let Some(known) = &self.in_cache else { return false };
        let has_values = || {
            known.generation.is_some()
                && known.generation == cached.generation
                && known.metadata_digest == metadata_digest(&self.fields(), cached)
                && self.owns_same_fields(cached, manager)
        };
        let is_same =
            known.relists == relists && (known.version == cached.resource_version || has_values());
        if is_same {
            self.in_cache = Some(InCache { version: cached.resource_version.clone(), ..*known });
        }
        is_same
    }
}

pub(super) fn metadata_digest(fields: &Value, child: &ObjectMeta) -> u64 {
    digest(owned_values(&fields["f:metadata"], &json!(child)))
}

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
