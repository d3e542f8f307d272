//! Owners by UID, by selector and by the names that they refer to.

use std::{collections::BTreeSet, sync::Arc};

use ahash::AHashMap;

use super::affected::Affected;
use crate::{
    object::{ObjectName, Scope},
    selector::{Selector, SelectorIndex},
};

pub(crate) struct Registry<T> {
    pub by_uid: AHashMap<Arc<str>, T>,
    selectors: SelectorIndex<Arc<str>>,
    /// Each object that an owner refers to, with that owner's UID.
    named: BTreeSet<(ObjectName, String)>,
}

impl<T> Registry<T> {
    pub fn new() -> Self {
        Self { by_uid: AHashMap::new(), selectors: SelectorIndex::new(), named: BTreeSet::new() }
    }

    /// Returns what it replaces.
    pub fn insert(
        &mut self,
        uid: &str,
        scope: Scope<'_>,
        selector: Option<Selector>,
        owner: T,
    ) -> Option<T> {
        let uid = Arc::<str>::from(uid);
        match selector {
            Some(selector) => self.selectors.insert(Arc::clone(&uid), scope, selector),
            None => self.selectors.remove(&uid),
        };
        self.by_uid.insert(uid, owner)
    }

    pub fn rename(&mut self, uid: &str, old: &[ObjectName], new: &[ObjectName]) {
        for name in old {
            self.named.remove(&(name.clone(), uid.to_owned()));
        }
        self.named.extend(new.iter().map(|name| (name.clone(), uid.to_owned())));
    }

    pub fn remove(&mut self, uid: &str) -> Option<T> {
        self.selectors.remove(uid);
        self.by_uid.remove(uid)
    }

    pub fn find(&self, affected: &Affected<'_>) -> Vec<&T> {
        match affected {
            Affected::Holder(holder) => Vec::from_iter(self.by_uid.get(holder.uid())),
            Affected::Mentioned(word) => Vec::from_iter(self.by_uid.get(*word)),
            Affected::Naming(object) => {
                let named = self.named.range((object.clone(), String::new())..);
                let named = named.take_while(|(name, _)| name == object);
                named.filter_map(|(_, uid)| self.by_uid.get(uid.as_str())).collect()
            }
            Affected::Selecting(meta) => {
                self.selectors.matching_metadata(meta).map(|uid| &self.by_uid[uid]).collect()
            }
        }
    }
}
