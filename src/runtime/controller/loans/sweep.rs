//! Giving back the objects of holders that are gone, as one is when its finalizer is removed by hand.

use std::{
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use ahash::AHashMap;
use futures::{StreamExt, channel::mpsc};
use serde::Serialize;

use super::{
    Holders,
    caches::{DueVisits, LoanCaches, LoanKey, holder_token},
};
use crate::{
    data::{meta::ObjectName, owner::Owner, scope::Scope},
    rules::loan::{ErrorKind, intent::Intent, mark::token, record::Record, state::LoanState},
    runtime::{Error, Failure, Watchable, execute::endpoint::Endpoint},
};

const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// Other controllers' loans ask for sweeps too, and a sweep reads every loan.
const PAUSE: Duration = Duration::from_secs(1);

pub(super) struct Sweep<K> {
    /// The holders' API group and kind.
    pub group: String,
    pub kind: String,
    pub holders: Endpoint,
    pub registry: Arc<Holders>,
    pub caches: Arc<LoanCaches<K>>,
}

impl<K: Watchable + Serialize> Sweep<K> {
    pub async fn run(self, mut due: mpsc::Receiver<()>) {
        let mut interval = INTERVAL;
        while let Ok(Some(())) | Err(_) = tokio::time::timeout(interval, due.next()).await {
            interval = INTERVAL;
            for (holder, due) in self.unknown_holders() {
                if let Err(error) = self.give_back_if_gone(&holder, due).await {
                    tracing::warn!("cannot give back what {holder} held: {error}");
                    interval = RETRY_INTERVAL;
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// The holders of our kind that have loans and are not being watched, each with its objects.
    fn unknown_holders(&self) -> Vec<(Owner, DueVisits)> {
        let mut by_token = AHashMap::<String, (Option<Owner>, DueVisits)>::new();
        for copy in &self.caches.copies.index.list(Scope::All) {
            let Some(contents) = self.caches.store.open(copy) else { continue };
            let Ok(holder) = Record::parse(&contents.record).map(|it| it.holder()) else {
                continue;
            };
            let (known, due) = by_token.entry(token(holder.uid())).or_default();
            due.add_copy(copy, contents.object);
            *known = Some(holder);
        }
        let (held, bad) = (
            self.caches.by_loan.get(&LoanKey::AnyHolder),
            self.caches.objects.undecodable.list(Scope::All),
        );
        for meta in held.iter().map(|it| it.meta()).chain(bad.iter().map(|it| &it.metadata)) {
            let token = holder_token(meta).unwrap_or_default();
            if self.registry.find(&token).is_some() {
                continue;
            }
            let ((known, due), state) = (by_token.entry(token).or_default(), LoanState::of(meta));
            *known = known.take().or(state.holder());
            match state {
                LoanState::Unusable(error) if known.is_none() || is_copy(&error) => {
                    let object = ObjectName::of_metadata(meta);
                    tracing::warn!("{} {object}: {error}", self.caches.objects.kind);
                }
                LoanState::Free => {}
                _ => due.add(meta),
            }
        }
        let named = by_token.into_values().filter_map(|(holder, due)| Some((holder?, due)));
        named
            .filter(|(holder, _)| (holder.group(), holder.kind()) == (&self.group, &self.kind))
            .filter(|(holder, _)| self.registry.find(holder.uid()).is_none())
            .collect()
    }

    /// The holder may be newer than our watch, or outside it, as another replica's is.
    async fn give_back_if_gone(&self, holder: &Owner, due: DueVisits) -> Result<(), Error> {
        let name = holder.object_name();
        let current =
            self.holders.current(&name).await.map_err(|it| Failure::request("read", &name, it))?;
        if current.is_none_or(|current| current["metadata"]["uid"] != holder.uid()) {
            let intent = Intent::GiveBack(holder.clone());
            self.caches.run(&intent, due, &AtomicBool::new(false)).await?;
        }
        Ok(())
    }
}

fn is_copy(error: &ErrorKind) -> bool {
    matches!(error, ErrorKind::CopiedRecord(_))
}
