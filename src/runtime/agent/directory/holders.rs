//! The answer for each address. It is read for every packet, so it is chosen on writes.

use std::{
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
};

use ahash::AHashMap;
use arc_swap::{ArcSwap, Guard};

use crate::runtime::agent::info::{PodInfo, PodRecord};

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
