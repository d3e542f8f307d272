//! Owners by UID and by selector.

use std::sync::Arc;

use ahash::AHashMap;

use super::parties::Party;
use crate::data::{scope::Scope, selector::Selector, selector_index::SelectorIndex};

pub(crate) struct Registry<T> {
    pub by_uid: AHashMap<Arc<str>, T>,
    selectors: SelectorIndex<Arc<str>>,
}

impl<T> Registry<T> {
    pub fn new() -> Self {
        Self { by_uid: AHashMap::new(), selectors: SelectorIndex::new() }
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

    pub fn remove(&mut self, uid: &str) -> Option<T> {
        self.selectors.remove(uid);
        self.by_uid.remove(uid)
    }

    pub fn find(&self, party: &Party<'_>) -> Vec<&T> {
        match party {
            Party::Holder(holder) => Vec::from_iter(self.by_uid.get(holder.uid())),
            Party::Mentioned(word) => Vec::from_iter(self.by_uid.get(*word)),
            Party::Selecting(meta) => {
                self.selectors.matching_metadata(meta).map(|uid| &self.by_uid[uid]).collect()
            }
        }
    }
}
