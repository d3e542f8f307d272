//! Which pods claim each address, and which of them answers for it.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, hash_map::Entry},
    mem,
    net::IpAddr,
    sync::Arc,
};

use ahash::AHashMap;

use crate::runtime::agent::info::PodInfo;

#[derive(Default)]
pub(super) struct Addresses {
    /// The answer for each address. It is chosen on writes, since it is read for every packet.
    holders: AHashMap<IpAddr, Ranked>,
    /// The other claimants, which most addresses do not have.
    outranked: AHashMap<IpAddr, BTreeSet<Ranked>>,
}

#[derive(Clone)]
struct Ranked(PodInfo);

impl Addresses {
    #[inline]
    pub fn holder(&self, address: IpAddr) -> Option<&PodInfo> {
        self.holders.get(&address).map(|holder| &holder.0)
    }

    pub fn holder_at(&self, address: IpAddr, second: i64) -> Option<&PodInfo> {
        let claimants =
            self.outranked.get(&address).into_iter().flatten().chain(self.holders.get(&address));
        let covering = claimants.filter(|Ranked(pod)| pod.0.period.covers(second));
        covering.max_by_key(|it| (it.0.0.period.likelihood(), *it)).map(|it| &it.0)
    }

    pub fn add(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            let pod = Ranked(pod.clone());
            let holder = self.holders.entry(address).or_insert_with(|| pod.clone());
            let loser = match pod.cmp(holder) {
                Ordering::Equal => continue,
                Ordering::Greater => mem::replace(holder, pod),
                Ordering::Less => pod,
            };
            self.outranked.entry(address).or_default().insert(loser);
        }
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        let ranked = Ranked(pod.clone());
        for &address in pod.own_ips() {
            let was_holder = self.holders.get(&address) == Some(&ranked);
            if was_holder {
                self.holders.remove(&address);
            }
            if let Entry::Occupied(mut others) = self.outranked.entry(address) {
                if was_holder {
                    self.holders.extend(others.get_mut().pop_last().map(|next| (address, next)));
                } else {
                    others.get_mut().remove(&ranked);
                }
                if others.get().is_empty() {
                    others.remove();
                }
            }
        }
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
