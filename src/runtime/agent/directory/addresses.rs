//! Which pods claim each address, and which of them answers for it.

use std::{
    cmp::Ordering,
    collections::{BTreeSet, hash_map::Entry},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use ahash::AHashMap;
use arc_swap::{ArcSwap, Guard};

use crate::runtime::agent::info::{PodInfo, PodRecord, Second};

#[derive(Default)]
pub(super) struct Addresses {
    pub holders: Holders,
    /// The other claimants, which most addresses do not have.
    outranked: AHashMap<IpAddr, BTreeSet<Ranked>>,
}

/// A claimant of one address.
#[derive(Clone)]
struct Ranked {
    pod: PodInfo,
    is_primary: bool,
}

impl Addresses {
    #[inline]
    pub fn holder(&self, address: IpAddr) -> Option<&PodInfo> {
        self.holders.get(address).map(|holder| &holder.pod)
    }

    pub fn holder_at(&self, address: IpAddr, time: Second) -> Option<&PodInfo> {
        let others = self.outranked.get(&address).into_iter().flatten().map(|it| &it.pod);
        let covering = others.chain(self.holder(address)).filter(|pod| {
            pod.0.period.covers(time) && (pod.0.attached_at <= time || pod.ips().contains(&address))
        });
        // Of equals, this takes the last, which has the highest rank.
        covering.max_by_key(|pod| (pod.ips().contains(&address), pod.0.period.likelihood_at(time)))
    }

    pub fn add(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            let mut winner = Ranked::new(pod.clone(), address);
            let holder = self.holders.remove(address).map(|it| Ranked::new(it, address));
            if let Some(holder) = holder.filter(|it| *it != winner) {
                let loser;
                (loser, winner) = if holder < winner { (holder, winner) } else { (winner, holder) };
                self.outranked.entry(address).or_default().insert(loser);
            }
            self.holders.insert(address, winner.pod);
        }
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            let was_holder = self.holder(address).is_some_and(|it| Arc::ptr_eq(&it.0, &pod.0));
            if was_holder {
                self.holders.remove(address);
            }
            let Entry::Occupied(mut others) = self.outranked.entry(address) else { continue };
            if was_holder && let Some(next) = others.get_mut().pop_last() {
                self.holders.insert(address, next.pod);
            } else {
                others.get_mut().remove(&Ranked::new(pod.clone(), address));
            }
            if others.get().is_empty() {
                others.remove();
            }
        }
    }
}

impl Ranked {
    fn new(pod: PodInfo, address: IpAddr) -> Self {
        Self { is_primary: pod.ips().contains(&address), pod }
    }

    /// The greatest answers for an address. That does not depend on the order in which pods arrived.
    fn precedence(&self) -> impl Ord {
        let Self { pod, is_primary } = self;
        let period = pod.0.period;
        // Two past versions of one pod can be alike in all else.
        let identity = (pod.uid(), Arc::as_ptr(&pod.0));
        (
            period.is_open(),
            *is_primary,
            period.last_proof(),
            pod.is_live(),
            !pod.0.is_terminating,
            identity,
        )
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
        Arc::ptr_eq(&self.pod.0, &other.pod.0)
    }
}

impl Eq for Ranked {}

/// The answer for each address. It is read for every packet, so it is chosen on writes.
/// Apart, since an `IpAddr` would double the size of most entries.
#[derive(Default)]
pub(super) struct Holders {
    v4: AHashMap<u32, Holder>,
    v6: AHashMap<Ipv6Addr, Holder>,
}

pub(super) struct Holder {
    pub pod: PodInfo,
    /// The same pod. It is never swapped, but is there for its guards.
    lender: ArcSwap<PodRecord>,
}

impl Holder {
    /// Keeps the pod alive after the lock is released, by a note of this thread's own in place of a count.
    #[inline]
    pub fn lend(&self) -> Guard<Arc<PodRecord>> {
        self.lender.load()
    }
}

impl Holders {
    #[inline]
    pub fn get(&self, address: IpAddr) -> Option<&Holder> {
        match address {
            IpAddr::V4(address) => self.v4.get(&address.to_bits()),
            IpAddr::V6(address) => self.v6.get(&address),
        }
    }

    pub fn insert(&mut self, address: IpAddr, pod: PodInfo) {
        let holder = Holder { lender: ArcSwap::new(Arc::clone(&pod.0)), pod };
        match address {
            IpAddr::V4(address) => self.v4.insert(address.to_bits(), holder),
            IpAddr::V6(address) => self.v6.insert(address, holder),
        };
    }

    pub fn remove(&mut self, address: IpAddr) -> Option<PodInfo> {
        let holder = match address {
            IpAddr::V4(address) => self.v4.remove(&address.to_bits()),
            IpAddr::V6(address) => self.v6.remove(&address),
        };
        holder.map(|holder| holder.pod)
    }
}
