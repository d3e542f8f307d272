//! Which pods claim each address, and which of them answers for it.

use std::{
    collections::{BTreeMap, btree_map::Range},
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use ahash::AHashMap;
use arc_swap::ArcSwap;

use crate::runtime::agent::info::{PodInfo, PodRecord, Second};

/// The answer for each address is chosen on writes, since it is read for every packet.
#[derive(Default)]
pub(super) struct Addresses {
    // The families are apart, since an `IpAddr` would double the size of most entries.
    v4: AHashMap<u32, Holder>,
    v6: AHashMap<Ipv6Addr, Holder>,
    /// The other claimants, which most addresses do not have.
    outranked: BTreeMap<(IpAddr, Rank), PodInfo>,
}

pub(super) struct Holder {
    pub pod: PodInfo,
    /// The same pod. It is never swapped, but its guards keep the pod alive without counting a reference.
    pub lender: ArcSwap<PodRecord>,
}

/// The claimant with the greatest rank answers for an address.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_primary: bool,
    /// Nothing dates an address on a further network, so there a running pod comes first.
    is_attached: bool,
    evidence: Second,
    is_open: bool,
    is_live: bool,
    is_staying: bool,
    /// Two versions of one pod can be alike in all else.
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
            is_staying: !pod.0.is_terminating,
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

    /// A pod's evidence shows that all earlier claimants had lost the address, whatever their statuses say.
    pub fn holder_at(&self, address: IpAddr, time: Second) -> Option<&PodInfo> {
        let all = self.others(address).map(|(_, pod)| pod).chain([&self.holder(address)?.pod]);
        let evidence = |pod: &PodInfo| {
            let (is_primary, period) = (pod.ips().contains(&address), pod.0.period);
            let evidence = period.evidence_by(time)?;
            // An address on a further network may have been attached after the last container started.
            Some((is_primary, if is_primary { evidence } else { evidence.max(period.since) }))
        };
        let latest = all.clone().map(evidence).max()?;
        let mut holders = all.filter(|pod| evidence(pod) == latest && pod.0.period.covers(time));
        holders.next_back().filter(|holder| holders.all(|other| other.uid() == holder.uid()))
    }

    /// The claimant that ranks next below `pod`, if `address` is a primary one of both.
    pub fn next_below(&self, pod: &PodInfo, address: IpAddr) -> Option<&PodInfo> {
        let mut below =
            self.outranked.range((address, Rank::default())..(address, Rank::of(pod, address)));
        below.next_back().filter(|((_, rank), _)| rank.is_primary).map(|(_, pod)| pod)
    }

    pub fn add(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            let mut claimants = [Some(pod.clone()), self.take_holder(address)];
            claimants.sort_by_key(|pod| pod.as_ref().map(|pod| Rank::of(pod, address)));
            let [loser, winner] = claimants;
            self.outranked.extend(loser.map(|pod| ((address, Rank::of(&pod, address)), pod)));
            self.set_holder(address, winner);
        }
    }

    pub fn remove(&mut self, pod: &PodInfo) {
        for &address in pod.own_ips() {
            if self.outranked.remove(&(address, Rank::of(pod, address))).is_none() {
                self.take_holder(address);
                let next = self.others(address).next_back().map(|(key, _)| *key);
                let next = next.and_then(|key| self.outranked.remove(&key));
                self.set_holder(address, next);
            }
        }
    }

    /// The outranked claimants of `address`, lowest first.
    fn others(&self, address: IpAddr) -> Range<'_, (IpAddr, Rank), PodInfo> {
        let above_all = Rank { is_primary: true, is_attached: true, ..Rank::default() };
        self.outranked.range((address, Rank::default())..(address, above_all))
    }

    fn set_holder(&mut self, address: IpAddr, pod: Option<PodInfo>) {
        let Some(pod) = pod else { return };
        let holder = Holder { lender: ArcSwap::new(Arc::clone(&pod.0)), pod };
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
