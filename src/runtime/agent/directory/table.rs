//! [`PodTable`]: an agent's pods, indexed by IP address, UID, name and container ID, with no lock.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc, time::Instant};

use ahash::AHashMap;
use compact_str::CompactString;
use smallvec::SmallVec;

use super::addresses::Addresses;
use crate::{
    collections::{Catalog, Fingerprint, Fingerprints, Id, IdTable},
    object::Scope,
    runtime::agent::info::{KeyValues, PodInfo, Presence},
    selector::Selector,
};

#[derive(Default)]
pub(crate) struct PodTable {
    /// Each pod is listed under every [`Group`] that it is in.
    entries: Catalog<Entry>,
    by_key: IdTable,
    pub(super) addresses: Addresses,
    /// The deleted and `PastAddress` entries, with when each was stamped. Keyed by stamp: oldest
    /// first.
    departures: BTreeMap<Stamp, (Id, Instant)>,
    /// The most recent stamp given to any pod.
    pub latest: Stamp,
    /// Live pods counted by controller kind and namespace, so that `health` need not scan.
    controller_kinds: AHashMap<(CompactString, CompactString), usize>,
}

struct Entry {
    pod: PodInfo,
    /// When the pod was last listed or had a watch event.
    stamp: Stamp,
}

/// A logical clock that advances with each pod that is listed or has a watch event.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Stamp(u64);

/// A key by which a single pod is looked up.
#[derive(Hash)]
enum Key<'a> {
    Uid(&'a str),
    Name { namespace: &'a str, name: &'a str },
    Container(&'a str),
}

/// A set of pods that is updated together when a related object changes.
#[derive(Clone, Copy, Hash, PartialEq)]
pub(crate) enum Group<'a> {
    Controller {
        uid: &'a str,
    },
    Namespace(&'a str),
    Node(&'a str),
    /// The pods with one label. These groups exist only while Services are watched.
    Label {
        namespace: &'a str,
        key: &'a str,
        value: &'a str,
    },
}

/// The result of a write, which the writer announces and frees after it releases the lock.
#[derive(Default)]
#[must_use]
pub(crate) struct Written {
    pub displaced: Option<PodInfo>,
    /// The addresses whose holder has changed, each with its new holder.
    pub addresses: SmallVec<[(IpAddr, Option<PodInfo>); 2]>,
}

/// The lookups behind `PodDirectory`.
impl PodTable {
    #[inline]
    pub fn by_ip(&self, address: IpAddr) -> Option<&PodInfo> {
        self.addresses.holder(address).map(|holder| &holder.pod)
    }

    /// Finds a pod that still claims `address` although `pod` has had it since. Returns its id, and
    /// a copy of it whose address period is closed.
    pub fn superseded_by(&self, pod: &PodInfo, address: IpAddr) -> Option<(Id, PodInfo)> {
        let stale = self.addresses.next_below(pod, address)?;
        let period = stale.0.period.superseded_by(pod.0.period)?;
        let (id, _) =
            self.named(stale.namespace(), stale.name()).find(|(_, named)| *named == stale)?;
        Some((id, stale.with(|record| record.period = period)))
    }

    pub fn by_uid(&self, uid: &str) -> Option<&PodInfo> {
        // A real UID comes first, since anyone can write another pod's into an annotation.
        self.latest_under(Key::Uid(uid), |pod| pod.uid() == uid)
            .or_else(|| self.latest_under(Key::Uid(uid), |pod| pod.uid_on_node() == uid))
    }

    pub fn by_name(&self, namespace: &str, name: &str) -> Option<&PodInfo> {
        self.latest_under(Key::Name { namespace, name }, |pod| is_named(pod, namespace, name))
    }

    pub fn by_container_id(&self, id: &str) -> Option<&PodInfo> {
        self.latest_under(Key::Container(id), |pod| pod.container_ids().any(|own| own == id))
    }

    /// Returns the live pod that has `key`, or else the one that was deleted last.
    fn latest_under(&self, key: Key<'_>, has_key: impl Fn(&PodInfo) -> bool) -> Option<&PodInfo> {
        let same_hash = self.by_key.get(Fingerprint::of(key)).map(|id| &self.entries[id]);
        let found = same_hash
            .filter(|entry| entry.pod.0.presence != Presence::PastAddress && has_key(&entry.pod));
        found.max_by_key(|entry| (entry.pod.is_live(), entry.stamp)).map(|entry| &entry.pod)
    }
}

/// The queries of the writer. Ids stay valid until the table is [`compacted`](Self::compacted).
impl PodTable {
    pub fn get(&self, id: Id) -> &PodInfo {
        &self.entries[id].pod
    }

    /// The live and deleted pods of this name.
    pub fn named(&self, namespace: &str, name: &str) -> impl Iterator<Item = (Id, &PodInfo)> {
        let same_hash = self.by_key.get(Fingerprint::of(Key::Name { namespace, name }));
        let pods = same_hash.map(|id| (id, self.get(id)));
        pods.filter(move |(_, pod)| {
            pod.0.presence != Presence::PastAddress && is_named(pod, namespace, name)
        })
    }

    /// Returns the pods in `group`, live or not, usually with the newest last.
    pub fn members(&self, group: Group<'_>) -> impl DoubleEndedIterator<Item = (Id, &PodInfo)> {
        let same_hash = self.entries.listed(Fingerprint::of(group)).map(|id| (id, self.get(id)));
        same_hash.filter(move |(_, pod)| groups(pod).any(|own| own == group))
    }

    pub fn live_in(&self, scope: Scope<'_>) -> Vec<Id> {
        let is_live = |&id: &Id| self.get(id).is_live();
        match scope {
            Scope::All => self.entries.iter().map(|(id, _)| id).filter(is_live).collect(),
            Scope::Namespace(namespace) => {
                let members = self.members(Group::Namespace(namespace));
                members.map(|(id, _)| id).filter(is_live).collect()
            }
        }
    }

    /// Returns the live pods that a Service's `selector` may match, by scanning its rarest label.
    pub fn live_matching(&self, namespace: &str, selector: &Selector) -> Vec<Id> {
        let pairs = selector.required_values().filter(|(_, values)| values.len() == 1);
        let groups = pairs.map(|(key, values)| Group::Label { namespace, key, value: &values[0] });
        let size = |group: &Group<'_>| {
            self.entries.list(Fingerprint::of(group)).map_or(0, |list| list.len())
        };
        let members = self.members(groups.min_by_key(size).unwrap_or(Group::Namespace(namespace)));
        members
            .filter(|(_, pod)| pod.is_live() && pod.0.shared.may_match(selector))
            .map(|(id, _)| id)
            .collect()
    }

    pub fn has_controller_of_kind(&self, kind: &str, scope: Scope<'_>) -> bool {
        match scope.namespace() {
            Some(namespace) => self.controller_kinds.contains_key(&(kind.into(), namespace.into())),
            None => self.controller_kinds.keys().any(|(known, _)| known == kind),
        }
    }

    pub fn is_stamped_after(&self, id: Id, stamp: Stamp) -> bool {
        self.entries[id].stamp > stamp
    }

    pub fn live(&self) -> usize {
        self.entries.len() - self.departed()
    }

    pub fn departed(&self) -> usize {
        self.departures.len()
    }

    pub fn oldest_departure(&self) -> Option<(Id, Instant)> {
        self.departures.first_key_value().map(|(_, departure)| *departure)
    }

    pub fn is_sparse(&self) -> bool {
        self.entries.is_sparse()
    }

    /// A copy that holds no more memory than its contents need.
    pub fn compacted(&self) -> Self {
        let mut table = Self { latest: self.latest, ..Self::default() };
        for (_, Entry { pod, stamp }) in self.entries.iter() {
            table.addresses.add(pod);
            table.count_controllers(Some(pod), None);
            let id = table.add_entry(Entry { pod: pod.clone(), stamp: *stamp });
            if let Some(&(_, at)) = self.departures.get(stamp) {
                table.departures.insert(*stamp, (id, at));
            }
        }
        table
    }
}

/// The writes, which run under the write lock.
impl PodTable {
    pub fn insert(&mut self, pod: PodInfo, now: Instant) -> Written {
        let id = self.add_entry(Entry { pod: pod.clone(), stamp: Stamp::default() });
        self.stamp(id, now);
        self.count_controllers(Some(&pod), None);
        self.choose_holders(Some(&pod), None)
    }

    /// Replaces a pod. If the new version comes from the server, call [`stamp`](Self::stamp) too.
    pub fn replace(&mut self, id: Id, pod: PodInfo) -> Written {
        let old = std::mem::replace(&mut self.entries[id].pod, pod.clone());
        let old_keys = keys(&old);
        let new_keys = keys(&pod);
        if old_keys != new_keys {
            for key in old_keys {
                self.by_key.remove(key, id);
            }
            for key in new_keys {
                self.by_key.insert(key, id);
            }
        }
        self.entries.refile(id, &mut groups(&pod).map(Fingerprint::of).collect());
        self.count_controllers(Some(&pod), Some(&old));
        self.choose_holders(Some(&pod), Some(old))
    }

    /// Records that the pod has just been listed or had a watch event.
    pub fn stamp(&mut self, id: Id, now: Instant) {
        self.latest.0 += 1;
        let entry = &mut self.entries[id];
        self.departures.remove(&entry.stamp);
        entry.stamp = self.latest;
        if !entry.pod.is_live() {
            self.departures.insert(entry.stamp, (id, now));
        }
    }

    pub fn remove(&mut self, id: Id) -> Written {
        let Entry { pod, stamp } = self.entries.remove(id);
        self.departures.remove(&stamp);
        for key in keys(&pod) {
            self.by_key.remove(key, id);
        }
        self.count_controllers(None, Some(&pod));
        self.choose_holders(None, Some(pod))
    }

    fn add_entry(&mut self, entry: Entry) -> Id {
        let keys = keys(&entry.pod);
        let mut groups = groups(&entry.pod).map(Fingerprint::of).collect();
        let id = self.entries.insert(entry, &mut groups);
        for key in keys {
            self.by_key.insert(key, id);
        }
        id
    }

    fn count_controllers(&mut self, added: Option<&PodInfo>, displaced: Option<&PodInfo>) {
        let key = |pod: &PodInfo| {
            let controller = pod.controller().filter(|_| pod.is_live())?;
            Some((controller.kind().into(), pod.namespace().into()))
        };
        if let Some(key) = added.and_then(key) {
            *self.controller_kinds.entry(key).or_default() += 1;
        }
        if let Some(key) = displaced.and_then(key)
            && let Some(count) = self.controller_kinds.get_mut(&key)
        {
            *count -= 1;
            if *count == 0 {
                self.controller_kinds.remove(&key);
            }
        }
    }

    /// Chooses the holder again for each address of the `added` and `displaced` pods.
    fn choose_holders(&mut self, added: Option<&PodInfo>, displaced: Option<PodInfo>) -> Written {
        let touched = displaced.iter().chain(added).flat_map(PodInfo::own_ips);
        let mut addresses: SmallVec<[_; 2]> =
            touched.map(|&ip| (ip, self.by_ip(ip).cloned())).collect();
        addresses.sort_by_key(|(address, _)| *address);
        addresses.dedup_by_key(|(address, _)| *address);
        if let Some(pod) = &displaced {
            self.addresses.remove(pod);
        }
        if let Some(pod) = added {
            self.addresses.add(pod);
        }
        addresses.retain(|(address, holder)| {
            let former = std::mem::replace(holder, self.by_ip(*address).cloned());
            let version = |pod: &Option<PodInfo>| pod.as_ref().map(|pod| Arc::as_ptr(&pod.0));
            version(&former) != version(holder)
        });
        Written { displaced, addresses }
    }
}

fn is_named(pod: &PodInfo, namespace: &str, name: &str) -> bool {
    pod.name() == name && pod.namespace() == namespace
}

/// Returns the fingerprints of a pod's UIDs, name and container IDs, sorted and deduplicated.
fn keys(pod: &PodInfo) -> Fingerprints {
    let mut keys = Fingerprints::new();
    keys.extend([pod.uid(), pod.uid_on_node()].map(|uid| Fingerprint::of(Key::Uid(uid))));
    keys.push(Fingerprint::of(Key::Name { namespace: pod.namespace(), name: pod.name() }));
    keys.extend(pod.container_ids().map(|id| Fingerprint::of(Key::Container(id))));
    keys.sort_unstable();
    keys.dedup();
    keys
}

fn groups(pod: &PodInfo) -> impl Iterator<Item = Group<'_>> {
    let controller = pod.controller().map(|owner| Group::Controller { uid: owner.uid() });
    let labels = pod.0.shared.all_labels.iter().flat_map(KeyValues::iter);
    [controller, Some(Group::Namespace(pod.namespace())), pod.node_name().map(Group::Node)]
        .into_iter()
        .flatten()
        .chain(labels.map(|(key, value)| Group::Label { namespace: pod.namespace(), key, value }))
}
