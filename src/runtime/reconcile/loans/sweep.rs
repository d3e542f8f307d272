//! Finding the holders that no reconcile will serve: those that are gone, as one is when its
//! finalizer is removed by hand.

use ahash::AHashMap;
use serde::Serialize;

use super::survey::{DueVisits, LoanCaches, LoanKey, holder_token};
use crate::{
    data::{meta::ObjectName, owner::Owner, scope::Scope},
    rules::loan::{ErrorKind, mark::token, record::Record, state::LoanState},
    runtime::watch::decode::Watchable,
};

/// The loans of the holders that are not in the watch.
#[derive(Default)]
pub(super) struct Strays {
    pub holders: Vec<(Owner, DueVisits)>,
    /// Objects that are restored, and have only a mark left of their loan.
    pub returned: DueVisits,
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
    strays.holders.extend(named.filter(|(holder, _)| !is_known(holder.uid())));
    strays.holders.sort_unstable_by_key(|(holder, _)| holder.uid().to_owned());
    strays
}

fn is_copy(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::CopiedRecord(_))
}
