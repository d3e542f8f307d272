//! Which objects to read from the server, and finding the loans whose holders are not in the watch.

use std::collections::{BTreeMap, BTreeSet};

use ahash::AHashMap;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube_core::ObjectMeta;
use serde::Serialize;

use super::{
    caches::{LoanCaches, LoanKey, holder_token},
    copies::{Copies, Subject},
};
use crate::{
    loan::{
        ErrorKind,
        record::LoanRecord,
        state::{LoanState, token},
    },
    object::{MetaExt, ObjectName, Owner, Scope},
    runtime::protocol::decode::Watchable,
};

/// The loans of the holders that are not in the watch.
#[derive(Default)]
pub(super) struct OrphanedLoans {
    /// By UID.
    pub holders: BTreeMap<String, (Owner, DueObjects)>,
    /// Objects that are restored, and have only a mark left of their loan.
    pub returned: DueObjects,
}

impl OrphanedLoans {
    /// Adds holders that may have a finalizer, though they have no loan.
    pub fn include<'a>(&mut self, holders: impl Iterator<Item = &'a Owner>) {
        for holder in holders {
            let without_loans = || (holder.clone(), DueObjects::default());
            self.holders.entry(holder.uid().to_owned()).or_insert_with(without_loans);
        }
    }
}

pub(super) fn find_orphaned<K: Watchable + Serialize>(
    caches: &LoanCaches<K>,
    is_known: impl Fn(&str) -> bool,
) -> OrphanedLoans {
    let mut orphaned = OrphanedLoans::default();
    let mut by_token = AHashMap::<String, (Option<Owner>, DueObjects)>::new();
    for copy in &caches.copies.cache.index.list(Scope::All) {
        if let Some(Ok(record)) = caches.store.open(copy).map(|it| LoanRecord::parse(&it.record)) {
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
            LoanState::Returned(None) if holder.is_none() => orphaned.returned.add(meta),
            LoanState::Free => {}
            _ => due.add(meta),
        }
    }
    let named = by_token.into_values().filter_map(|(holder, due)| Some((holder?, due)));
    let unknown = named.filter(|(holder, _)| !is_known(holder.uid()));
    orphaned.holders.extend(unknown.map(|orphan| (orphan.0.uid().to_owned(), orphan)));
    orphaned
}

fn is_copy(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::CopiedRecord(_))
}

/// The objects to read from the server, by name and UID, each with the copies that are known for it.
#[derive(Default)]
pub(super) struct DueObjects(pub BTreeMap<(ObjectName, String), BTreeSet<ObjectName>>);

impl DueObjects {
    pub fn add(&mut self, object: &ObjectMeta) {
        self.0.entry(Self::key(object)).or_default();
    }

    pub fn add_copy(&mut self, copies: &Copies, copy: &ControllerRevision) {
        if let Some(Subject { namespace, name, uid, .. }) = copies.open(copy).map(|it| it.object) {
            let key = (ObjectName::new(namespace.as_deref(), &name), uid);
            self.0.entry(key).or_default().insert(ObjectName::of(copy));
        }
    }

    pub fn key(object: &ObjectMeta) -> (ObjectName, String) {
        (ObjectName::of_metadata(object), object.uid().unwrap_or_default().to_owned())
    }
}
