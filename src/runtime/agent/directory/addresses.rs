//! Maps IP addresses to pods. Addresses are reused and statuses go stale, so several pods can claim
//! one address. The claimant with the highest [`Rank`] is its *holder*, which lookups return.

use std::{
    collections::{BTreeMap, btree_map::Range},
    mem,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use ahash::AHashMap;
use arc_swap::ArcSwap;

use crate::runtime::agent::info::{PodInfo, PodRecord, Second};

/// The holder of each address is chosen on writes, because an agent reads it for every packet.
#[derive(Default)]
pub(super) struct Addresses {
    // Each IP family has its own map, because an `IpAddr` key would enlarge every IPv4 entry.
    v4: AHashMap<u32, Holder>,
    v6: AHashMap<Ipv6Addr, Holder>,
    /// The claimants other than the holder. Most addresses have none.
    outranked: BTreeMap<(IpAddr, Rank), PodInfo>,
}

pub(super) struct Holder {
    pub pod: PodInfo,
    /// The same pod, for `with_ip`: an `ArcSwap` guard keeps it alive without a refcount change.
    pub swap: ArcSwap<PodRecord>,
}

/// Orders the claimants of an address, by comparing the fields from top to bottom.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// Whether the address is in the pod's status, and not only on a secondary network.
    is_primary: bool,
    /// Whether it is a secondary address of a running pod. No timestamp exists to order those.
    is_attached: bool,
    /// When the pod last provably had the address: its latest container start.
    evidence: Second,
    /// Whether the period in which the pod has the address has not ended.
    is_open: bool,
    is_live: bool,
    is_not_terminating: bool,
    /// The record's memory address. It breaks ties between otherwise equal versions of a pod.
    pointer: usize,
}

impl Rank {
    fn of(pod: &PodInfo, address: IpAddr) -> Self {
        let (is_primary, period) = (pod.ips().contains(&address), pod.0.period);
        Self {
            is_primary,
            is_attached: !is_primary && period.is_open(),
            evidence: period.evidence,
            is_open: period.is_open(),
            is_live: pod.is_live(),
            is_not_terminating: !pod.0.is_terminating,
            pointer: Arc::as_ptr(&pod.0).addr(),
        }
    }
}

impl Addresses {
    #[inline]
    pub fn holder(&self, address: IpAddr) -> Option<&Holder> {
        match address {
            IpAddr::V4(address) => self.v4.get(&address.to_bits()),
            IpAddr::V6(address) => self.v6.get(&address),
        }
    }

    /// Returns the pod that had `address` at `time`. The latest evidence up to then shows that all
    /// earlier claimants had lost the address, whatever their statuses say. A tie gives `None`.
    pub fn holder_at(&self, address: IpAddr, time: Second) -> Option<&PodInfo> {
        let all = self.others(address).map(|(_, pod)| pod).chain([&self.holder(address)?.pod]);
        let evidence = |pod: &PodInfo| {
            let (is_primary, period) = (pod.ips().contains(&address), pod.0.period);
            let evidence = period.evidence_by(time)?;
            // A secondary address may have been attached after the last container started.
            Some((is_primary, if is_primary { evidence } else { evidence.max(period.since) }))
        };
        let latest = all.clone().map(evidence).max()?;
        let mut holders = all.filter(|pod| evidence(pod) == latest && pod.0.period.covers(time));
        let holder = holders.next_back()?;
        holders.all(|other| other.uid() == holder.uid()).then_some(holder)
    }

    /// Returns the claimant ranked just below `pod`, if `address` is primary for that claimant.
    pub fn next_below(&self, pod: &PodInfo, address: IpAddr) -> Option<&PodInfo> {
        let mut below =
            self.outranked.range((address, Rank::default())..(address, Rank::of(pod, address)));
        below.next_back().filter(|((_, rank), _)| rank.is_primary).map(|(_, pod)| pod)
    }

    pub fn add(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            let mut holder = pod.clone();
            if let Some(mut outranked) = self.take_holder(address) {
                if Rank::of(&outranked, address) >= Rank::of(&holder, address) {
                    mem::swap(&mut holder, &mut outranked);
                }
                self.outranked.insert((address, Rank::of(&outranked, address)), outranked);
            }
            self.set_holder(address, holder);
        }
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            if self.outranked.remove(&(address, Rank::of(pod, address))).is_none() {
                self.take_holder(address);
                let next = self.others(address).next_back().map(|(key, _)| *key);
                if let Some(next) = next.and_then(|key| self.outranked.remove(&key)) {
                    self.set_holder(address, next);
                }
            }
        }
    }

    /// Returns the outranked claimants of `address`, lowest first.
    fn others(&self, address: IpAddr) -> Range<'_, (IpAddr, Rank), PodInfo> {
        // No real rank is both primary and attached, so this is above them all.
        let above_all = Rank { is_primary: true, is_attached: true, ..Rank::default() };
        self.outranked.range((address, Rank::default())..(address, above_all))
    }

    fn set_holder(&mut self, address: IpAddr, pod: PodInfo) {
        let holder = Holder { swap: ArcSwap::new(Arc::clone(&pod.0)), pod };
        match address {
            IpAddr::V4(address) => self.v4.insert(address.to_bits(), holder),
            IpAddr::V6(address) => self.v6.insert(address, holder),
        };
    }

    fn take_holder(&mut self, address: IpAddr) -> Option<PodInfo> {
        let holder = match address {
            IpAddr::V4(address) => self.v4.remove(&address.to_bits()),
            IpAddr::V6(address) => self.v6.remove(&address),
        };
        holder.map(|holder| holder.pod)
    }
}
