//! Which pods claim each address, and which of them answers for it.

use std::{cmp::Ordering, collections::BTreeSet, net::IpAddr, sync::Arc};

use ahash::{AHashMap, RandomState};
use papaya::ResizeMode;

use crate::runtime::agent::info::PodInfo;

/// The answer for each address. It is read for every packet, so it is chosen on writes, and its readers
/// take no lock. An answer that has been replaced is freed once no reader can have it.
pub(super) type Holders = papaya::HashMap<IpAddr, PodInfo, RandomState>;

pub(super) struct Addresses {
    pub holders: Arc<Holders>,
    /// The other claimants, which most addresses do not have.
    outranked: AHashMap<IpAddr, BTreeSet<Ranked>>,
}

#[derive(Clone)]
struct Ranked(PodInfo);

impl Default for Addresses {
    fn default() -> Self {
        // Only writers wait for such a resize, and readers have one table to search.
        let holders =
            papaya::HashMap::builder().hasher(RandomState::new()).resize_mode(ResizeMode::Blocking);
        Self { holders: Arc::new(holders.build()), outranked: AHashMap::new() }
    }
}

impl Addresses {
    pub fn holder(&self, address: IpAddr) -> Option<PodInfo> {
        self.holders.pin().get(&address).cloned()
    }

    pub fn holder_at(&self, address: IpAddr, second: i64) -> Option<PodInfo> {
        let holder = self.holder(address).map(Ranked);
        let claimants = self.outranked.get(&address).into_iter().flatten().chain(&holder);
        let covering = claimants.filter(|Ranked(pod)| pod.0.period.covers(second));
        covering.max_by_key(|it| (it.0.0.period.likelihood(), *it)).map(|it| it.0.clone())
    }

    /// Takes one claimant of `address` away and adds another, in one step as readers see it. Returns the
    /// answer afterwards.
    pub fn exchange(
        &mut self,
        address: IpAddr,
        leaving: Option<&PodInfo>,
        coming: Option<&PodInfo>,
    ) -> Option<PodInfo> {
        let leaving = leaving.cloned().map(Ranked);
        let mut others = self.outranked.remove(&address).unwrap_or_default();
        if let Some(leaving) = &leaving {
            others.remove(leaving);
        }
        let former = self.holder(address).map(Ranked);
        let staying = if former == leaving { others.pop_last() } else { former.clone() };
        let mut rivals = [staying, coming.cloned().map(Ranked)];
        rivals.sort();
        let [loser, holder] = rivals;
        others.extend(loser);
        if !others.is_empty() {
            self.outranked.insert(address, others);
        }

        let holders = self.holders.pin();
        match &holder {
            _ if holder == former => None,
            Some(Ranked(pod)) => holders.insert(address, pod.clone()),
            None => holders.remove(&address),
        };
        holder.map(|Ranked(pod)| pod)
    }

    /// It shares the holders, which readers know.
    pub fn compacted(&self) -> Self {
        let outranked = self.outranked.iter().map(|(address, pods)| (*address, pods.clone()));
        Self { holders: Arc::clone(&self.holders), outranked: outranked.collect() }
    }
}

impl Ranked {
    /// The greatest answers for an address. That does not depend on the order in which pods arrived.
    fn precedence(&self) -> impl Ord {
        let Self(pod) = self;
        let period = pod.0.period;
        // Two past versions of one pod can be alike in all else.
        let identity = (pod.uid(), Arc::as_ptr(&pod.0));
        (period.is_open(), period.since, pod.is_live(), !pod.0.is_terminating, identity)
    }
}

impl Ord for Ranked {
    fn cmp(&self, other: &Self) -> Ordering {
        self.precedence().cmp(&other.precedence())
    }
}

impl PartialOrd for Ranked {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Ranked {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0.0, &other.0.0)
    }
}

impl Eq for Ranked {}
