//! Finding the loans whose holders are not in the watch.

use std::collections::BTreeMap;

use ahash::AHashMap;
use serde::Serialize;

use super::caches::{DueVisits, LoanCaches, LoanKey, holder_token};
use crate::{
    loan::{ErrorKind, mark::token, record::Record, state::LoanState},
    object::{ObjectName, Owner, Scope},
    runtime::protocol::decode::Watchable,
};

/// The loans of the holders that are not in the watch.
#[derive(Default)]
pub(super) struct Strays {
    /// By UID.
    pub holders: BTreeMap<String, (Owner, DueVisits)>,
    /// Objects that are restored, and have only a mark left of their loan.
    pub returned: DueVisits,
}

impl Strays {
    /// Adds holders that may have a finalizer, though they have no loan.
    pub fn include<'a>(&mut self, holders: impl Iterator<Item = &'a Owner>) {
        for holder in holders {
            let without_loans = || (holder.clone(), DueVisits::default());
            self.holders.entry(holder.uid().to_owned()).or_insert_with(without_loans);
        }
    }
}

pub(super) fn strays<K: Watchable + Serialize>(
    caches: &LoanCaches<K>,
    is_known: impl Fn(&str) -> bool,
) -> Strays {
    let mut strays = Strays::default();
    let mut by_token = AHashMap::<String, (Option<Owner>, DueVisits)>::new();
    for copy in &caches.copies.cache.index.list(Scope::All) {
        if let Some(Ok(record)) = caches.store.open(copy).map(|it| Record::parse(&it.record)) {
            let (holder, due) = by_token.entry(token(record.holder().uid())).or_default();
            due.add_copy(&caches.store, copy);
            *holder = Some(record.holder());
        }
    }
    let held = caches.by_loan.get(&LoanKey::AnyHolder);
    let bad = caches.objects.cache.undecodable.list(Scope::All);
    for meta in held.iter().map(|it| it.meta()).chain(bad.iter().map(|it| &it.metadata)) {
        let token = holder_token(meta).unwrap_or_default();
        if is_known(&token) {
            continue;
        }
        let (holder, due) = by_token.entry(token).or_default();
        let state = LoanState::of(meta);
        *holder = holder.take().or(state.holder());
        match state {
            LoanState::Unusable(error) if holder.is_none() || is_copy(&error) => {
                let object = ObjectName::of_metadata(meta);
                tracing::warn!("{} {object}: {error}", caches.objects.cache.kind);
            }
            LoanState::Returned(None) if holder.is_none() => strays.returned.add(meta),
            LoanState::Free => {}
            _ => due.add(meta),
        }
    }
    let named = by_token.into_values().filter_map(|(holder, due)| Some((holder?, due)));
    let unknown = named.filter(|(holder, _)| !is_known(holder.uid()));
    strays.holders.extend(unknown.map(|stray| (stray.0.uid().to_owned(), stray)));
    strays
}

fn is_copy(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::CopiedRecord(_))
}
