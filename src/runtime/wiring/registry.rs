//! Owners by UID, by selector and by the names that they refer to.

use std::{collections::BTreeSet, sync::Arc};

use ahash::AHashMap;
use kube_core::ObjectMeta;

use super::role::Affected;
use crate::{
    object::{ObjectName, Owner},
    selector::{Selector, SelectorIndex},
};

/// One owner in a role.
pub(super) struct Member<R, S> {
    pub owner: Owner,
    pub rules: Option<R>,
    pub names: Vec<ObjectName>,
    pub state: Arc<S>,
}

pub(super) struct Registry<R, S> {
    pub by_uid: AHashMap<Arc<str>, Arc<Member<R, S>>>,
    selectors: SelectorIndex<Arc<str>>,
    /// Each object that an owner refers to, with that owner's UID.
    named: BTreeSet<(ObjectName, String)>,
}

impl<R, S> Registry<R, S> {
    pub fn new() -> Self {
        Self { by_uid: AHashMap::new(), selectors: SelectorIndex::new(), named: BTreeSet::new() }
    }

    /// Returns what it replaces.
    pub fn insert(
        &mut self,
        member: Member<R, S>,
        selector: Option<Selector>,
    ) -> Option<Arc<Member<R, S>>> {
        let replaced = self.remove(member.owner.uid());
        let uid = Arc::<str>::from(member.owner.uid());
        if let Some(selector) = selector {
            self.selectors.insert(Arc::clone(&uid), member.owner.scope(), selector);
        }
        self.named.extend(member.names.iter().map(|name| (name.clone(), uid.to_string())));
        self.by_uid.insert(uid, Arc::new(member));
        replaced
    }

    pub fn remove(&mut self, uid: &str) -> Option<Arc<Member<R, S>>> {
        let removed = self.by_uid.remove(uid)?;
        self.selectors.remove(uid);
        for name in &removed.names {
            self.named.remove(&(name.clone(), uid.to_owned()));
        }
        Some(removed)
    }

    pub fn selects(&self, object: &ObjectMeta) -> bool {
        self.selectors.matching_metadata(object).next().is_some()
    }

    pub fn naming(&self, object: &ObjectName) -> impl Iterator<Item = &Arc<Member<R, S>>> {
        let named = self.named.range((object.clone(), String::new())..);
        let named = named.take_while(move |(name, _)| name == object);
        named.filter_map(|(_, uid)| self.by_uid.get(uid.as_str()))
    }

    pub fn find(&self, affected: &Affected<'_>) -> Vec<&Arc<Member<R, S>>> {
        match affected {
            Affected::Holder(uid) => Vec::from_iter(self.by_uid.get(uid.as_str())),
            Affected::Reaching(namespace) => {
                let members = self.by_uid.values();
                members.filter(|it| it.owner.scope().covers(*namespace)).collect()
            }
            Affected::Naming(object) => self.naming(object).collect(),
            Affected::Selecting(meta) => {
                self.selectors.matching_metadata(meta).map(|uid| &self.by_uid[uid]).collect()
            }
        }
    }
}
