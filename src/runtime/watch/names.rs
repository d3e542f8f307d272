//! Which names are taken, in a few bytes for each.

use std::sync::LazyLock;

use ahash::{AHashMap, AHashSet, RandomState};
use compact_str::CompactString;
use kube_core::ObjectMeta;

use crate::object::{MetaExt, ObjectName, Scope};

/// By namespace, as digests of 64 bits under a random key.
#[derive(Default)]
pub(super) struct Names(AHashMap<CompactString, AHashSet<u64>>);

impl Names {
    pub fn insert(&mut self, object: &ObjectMeta) {
        let names = self.0.entry(object.namespace().unwrap_or_default().into()).or_default();
        names.insert(digest(object.name().unwrap_or_default()));
    }

    pub fn remove(&mut self, object: &ObjectMeta) {
        let namespace = object.namespace().unwrap_or_default();
        let Some(names) = self.0.get_mut(namespace) else { return };
        names.remove(&digest(object.name().unwrap_or_default()));
        if names.is_empty() {
            self.0.remove(namespace);
        }
    }

    pub fn replace(&mut self, scope: Scope<'_>, listed: Self) {
        match scope.namespace() {
            None => *self = listed,
            Some(namespace) => {
                self.0.remove(namespace);
                self.0.extend(listed.0);
            }
        }
    }

    pub fn contains(&self, object: &ObjectName) -> bool {
        let names = self.0.get(object.namespace().unwrap_or_default());
        names.is_some_and(|names| names.contains(&digest(object.name())))
    }
}

fn digest(name: &str) -> u64 {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    KEY.hash_one(name)
}
