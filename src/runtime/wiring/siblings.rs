//! Tells which role a child belongs to, so that each role leaves the others' children alone. A
//! *role* is one group of an owner's children of one kind, such as its primary or its replica pods.
//! Each call of `Wiring::claims` makes one.

use std::sync::{Arc, Weak};

use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use super::role::Role;
use crate::{
    claim::Rules,
    index::Index,
    object::{MetaExt, Owner},
};

/// All roles that one controller has for one kind, whatever their Rust types.
#[derive(Default)]
pub(crate) struct Siblings(Mutex<Vec<Arc<dyn Sibling>>>);

/// How strong a claim a role has on a child.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum RoleMatch {
    None,
    /// The child cannot be ruled out: the role keeps children by name, or has no valid rules for
    /// this owner.
    Possible,
    /// The role's selector and filters match the child.
    Selected,
    /// The child's `podindex/applied` annotation names the role.
    Recorded,
}

/// A role, whatever the Rust type of its children.
trait Sibling: Send + Sync {
    fn strength(&self, owner: &Owner, child: &ObjectMeta, recorded: Option<&str>) -> RoleMatch;

    fn finalizers(&self, owner: &Owner) -> Vec<String>;
}

impl Siblings {
    /// Adds a role, and returns its number.
    pub fn add<K: Resource + Send + Sync + 'static, State: Send + Sync + 'static>(
        &self,
        role: &Arc<Role<Rules<K>, State>>,
        index: Index<K>,
    ) -> usize {
        let mut roles = self.0.lock();
        roles.push(Arc::new(TypedRole { role: Arc::downgrade(role), index }));
        roles.len() - 1
    }

    pub fn has_several_roles(&self) -> bool {
        self.0.lock().len() > 1
    }

    /// Returns `rules` with the finalizers of all roles, to release a child of any role.
    pub fn with_all_finalizers<K: Resource>(&self, rules: &Rules<K>) -> Rules<K> {
        let roles = self.0.lock().clone();
        let all = roles.iter().flat_map(|role| role.finalizers(rules.owner()));
        all.fold(rules.share(), Rules::finalizer)
    }

    /// Returns the strongest claim on `child` of any role other than `asking`. `recorded` is the
    /// name of the role in the child's `podindex/applied` annotation.
    pub fn strength(
        &self,
        asking: usize,
        owner: &Owner,
        child: &ObjectMeta,
        recorded: Option<&str>,
    ) -> RoleMatch {
        let mut others = self.0.lock().clone();
        others.remove(asking);
        let matches = others.iter().map(|role| role.strength(owner, child, recorded));
        matches.max().unwrap_or(RoleMatch::None)
    }
}

/// A role, and the cache of its children.
struct TypedRole<K, State> {
    role: Weak<Role<Rules<K>, State>>,
    index: Index<K>,
}

impl<K: Resource + Send + Sync, State: Send + Sync> Sibling for TypedRole<K, State> {
    fn strength(&self, owner: &Owner, child: &ObjectMeta, recorded: Option<&str>) -> RoleMatch {
        let Some(role) = self.role.upgrade() else { return RoleMatch::None };
        let strength = role.with_rules(owner.uid(), |rules| {
            let labels = child.labels.as_ref();
            // Filters need this role's own Rust type, so they read its cache, and are skipped if
            // that lacks the child. The cache may lag, so the selector reads `child`'s labels.
            let cached = child.uid().and_then(|uid| self.index.by_uid(uid));
            if cached.is_some_and(|child| !rules.passes_filters(&child)) {
                RoleMatch::None
            } else if recorded == Some(rules.role_name()) {
                RoleMatch::Recorded
            } else if rules.never_releases() {
                if recorded.is_none() { RoleMatch::Possible } else { RoleMatch::None }
            } else if rules.selector().is_some_and(|selector| selector.passes(labels)) {
                RoleMatch::Selected
            } else {
                RoleMatch::None
            }
        });
        strength.unwrap_or(RoleMatch::Possible)
    }

    fn finalizers(&self, owner: &Owner) -> Vec<String> {
        let Some(role) = self.role.upgrade() else { return Vec::new() };
        role.with_rules(owner.uid(), |rules| rules.finalizers().to_vec()).unwrap_or_default()
    }
}
