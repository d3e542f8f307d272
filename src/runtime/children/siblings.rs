//! Decides between several roles in one kind, such as primary and replica pods, so that each leaves
//! the others' children alone. Each call of `Wiring::claims` makes one role.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
};

use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use super::{parent::Parent, record::Record};
use crate::{
    claim::Rules,
    index::Index,
    object::{MetaExt, Owner},
    runtime::wiring::role::Role,
};

/// By the group and the name of a kind of children.
pub(super) type SiblingsByKind = BTreeMap<(String, String), Arc<Siblings>>;

/// The roles of one wiring in one kind, whatever their Rust types.
#[derive(Default)]
pub(super) struct Siblings(Mutex<Vec<Arc<dyn Sibling>>>);

/// How strong a claim a role has on a child.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum RoleMatch {
    None,
    /// The role's rules are for named children or are invalid, so the child could be its own.
    Possible,
    /// The role's selector and filters match the child.
    Selected,
    /// The child's record names the role.
    Recorded,
}

/// Returns the name of the role in the record of `child`, if there is one.
pub(super) fn recorded_role(child: &ObjectMeta) -> Option<String> {
    Record::of(child).map(|record| record.author.role).filter(|role| !role.is_empty())
}

/// A role, whatever the Rust type of its children.
trait Sibling: Send + Sync {
    fn strength(&self, owner: &Owner, child: &ObjectMeta) -> RoleMatch;

    fn finalizers(&self, owner: &Owner) -> Vec<String>;
}

impl Siblings {
    /// Adds a role, and returns its number.
    pub(super) fn add<K: Resource + Send + Sync + 'static>(
        &self,
        role: &Arc<Role<Rules<K>, Parent>>,
        index: Index<K>,
    ) -> usize {
        let mut roles = self.0.lock();
        roles.push(Arc::new((Arc::downgrade(role), index)));
        roles.len() - 1
    }

    pub(super) fn is_shared(&self) -> bool {
        self.0.lock().len() > 1
    }

    /// Returns `rules` with the finalizers of all roles, to release a child that was in any of
    /// them.
    pub(super) fn with_all_finalizers<K: Resource>(&self, rules: &Rules<K>) -> Rules<K> {
        let roles = self.0.lock().clone();
        let all = roles.iter().flat_map(|role| role.finalizers(rules.owner()));
        all.fold(rules.share(), Rules::finalizer)
    }

    /// Returns the strongest claim on `child` of any role other than `asking`.
    pub(super) fn strength(&self, asking: usize, owner: &Owner, child: &ObjectMeta) -> RoleMatch {
        let mut others = self.0.lock().clone();
        others.remove(asking);
        others.iter().map(|role| role.strength(owner, child)).max().unwrap_or(RoleMatch::None)
    }
}

impl<K: Resource + Send + Sync> Sibling for (Weak<Role<Rules<K>, Parent>>, Index<K>) {
    fn strength(&self, owner: &Owner, child: &ObjectMeta) -> RoleMatch {
        let (role, index) = self;
        let Some(role) = role.upgrade() else { return RoleMatch::None };
        let strength = role.with_rules(owner.uid(), |rules| {
            // Filters need this role's own Rust type, so they read its cache. That cache may lag,
            // so the selector reads the labels that were passed in.
            let cached = child.uid().and_then(|uid| index.by_uid(uid));
            let recorded = recorded_role(child);
            if cached.is_some_and(|child| !rules.passes_filters(&child)) {
                RoleMatch::None
            } else if recorded.as_deref() == Some(rules.role_name()) {
                RoleMatch::Recorded
            } else if rules.is_for_named() {
                if recorded.is_none() { RoleMatch::Possible } else { RoleMatch::None }
            } else if rules.selector().is_some_and(|it| it.passes(child.labels.as_ref())) {
                RoleMatch::Selected
            } else {
                RoleMatch::None
            }
        });
        strength.unwrap_or(RoleMatch::Possible)
    }

    fn finalizers(&self, owner: &Owner) -> Vec<String> {
        let of_role = |role: Arc<Role<Rules<K>, Parent>>| {
            role.with_rules(owner.uid(), |it| it.finalizers().to_vec())
        };
        self.0.upgrade().and_then(of_role).unwrap_or_default()
    }
}
