//! A model test of the agent's pod directory. It makes random changes to a small cluster, and after
//! each one compares every lookup with the true history and with a scan of the whole pods.

use std::{
    collections::{BTreeMap, HashMap},
    net::IpAddr,
};

use fastrand::Rng;
use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use kube_core::{ObjectMeta, Resource};
use parking_lot::Mutex;

use super::*;
use crate::{
    object::{ObjectName, Scope},
    owners::{self, Record, chain},
    runtime::agent::{directory::writer::Change, info::KeyValues},
    selector::Selector,
    support::{Build, object, reference, selector},
};

const ADDRESSES: u8 = 6;

/// The simulated cluster, and the directory that is fed from it.
struct World {
    random: Rng,
    now: i64,
    /// Whether the pod watch is connected. While it is not, the directory gets no pod events.
    is_connected: bool,
    pods: Vec<Value>,
    tenancies: Vec<Tenancy>,
    sets: BTreeMap<String, ReplicaSet>,
    services: BTreeMap<ObjectName, Selector>,
    /// The metadata of namespaces and nodes, by name.
    labels: BTreeMap<String, ObjectMeta>,

    /// The last delivered version of each pod that is still remembered, and when it was deleted.
    known: Vec<(Pod, Option<i64>)>,
    writer: Writer,
    owners: owners::Writer<ReplicaSet>,
    mirror: Arc<Mutex<Mirror>>,
}

/// The true period during which one pod had one address.
struct Tenancy {
    address: IpAddr,
    uid: String,
    from: i64,
    is_over: bool,
    moved_at: Option<i64>,
}

/// A copy of the directory that is built only from `on_change` events.
#[derive(Default)]
struct Mirror {
    by_ip: HashMap<IpAddr, PodInfo>,
    by_uid: HashMap<String, PodInfo>,
}

impl Mirror {
    fn follow(&mut self, change: Change) {
        match change {
            Change::Pod(pod) => {
                assert_ne!(self.by_uid.insert(pod.uid().into(), pod.clone()), Some(pod))
            }
            Change::Forgotten(pod) => assert_eq!(self.by_uid.remove(pod.uid()), Some(pod)),
            Change::Address { address, pod: Some(pod) } => drop(self.by_ip.insert(address, pod)),
            Change::Address { address, pod: None } => {
                assert!(self.by_ip.remove(&address).is_some())
            }
        }
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (graph, mirror) = (OwnerGraph::default(), Arc::<Mutex<Mirror>>::default());
        let listening = Arc::clone(&mirror);
        let mut settings = Settings { watches_services: true, ..settings() };
        settings.on_change = Some(Box::new(move |change| listening.lock().follow(change)));
        let mut writer = Writer::new(graph.clone(), settings);
        writer.services_listed(Scope::All);
        Self {
            random: Rng::with_seed(seed),
            now: 100,
            is_connected: true,
            pods: Vec::new(),
            tenancies: Vec::new(),
            sets: BTreeMap::new(),
            services: BTreeMap::new(),
            labels: BTreeMap::new(),
            known: Vec::new(),
            writer,
            owners: graph.writer(Scope::All, ()).unwrap(),
            mirror,
        }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn step(&mut self) {
        self.now += 2;
        match self.random.u8(..16) {
            0..3 => self.create_pod(),
            3..10 if !self.pods.is_empty() => self.change_pod(),
            10 | 11 => self.change_set(),
            12 => self.change_service(),
            13 => self.change_labels(),
            14 if self.is_connected => self.is_connected = false,
            _ => self.relist(),
        }
        self.writer.tidy(at(self.now));
        let now = self.now;
        self.known.retain(|(_, deleted)| deleted.is_none_or(|at| now < at + REMEMBERED));
        self.tenancies.retain(|held| held.moved_at.is_none_or(|at| now < at + REMEMBERED));
    }

    fn take_address(&mut self, uid: &str) -> Option<String> {
        let address = IpAddr::from([10, 0, 0, self.random.u8(..ADDRESSES)]);
        if self.tenancies.iter().any(|held| held.address == address && !held.is_over) {
            return None;
        }
        let from = self.now;
        self.tenancies.push(Tenancy {
            address,
            uid: uid.into(),
            from,
            is_over: false,
            moved_at: None,
        });
        Some(address.to_string())
    }

    fn tenancy_of(&mut self, uid: &str) -> Option<&mut Tenancy> {
        self.tenancies.iter_mut().find(|held| held.uid == uid && !held.is_over)
    }

    fn end_tenancy(&mut self, uid: &str) {
        if let Some(tenancy) = self.tenancy_of(uid) {
            tenancy.is_over = true;
        }
    }

    fn create_pod(&mut self) {
        let (namespace, name) = (self.pick(&["a", "b"]), self.pick(&["p", "q", "r", "s"]));
        let is_namesake = |other: &Value| {
            other["metadata"]["namespace"] == namespace && other["metadata"]["name"] == name
        };
        if self.pods.iter().any(is_namesake) {
            return;
        }
        let uid = format!("uid-{}", self.now);
        let mut pod = with_sandbox(running(&uid, "10.0.0.0", self.now), "True", self.now);
        pod["metadata"] = json!({"namespace": namespace, "name": name, "uid": uid});
        pod["metadata"]["annotations"] = json!({"own": uid, "shared": "a=b"});
        pod["spec"]["nodeName"] = json!(self.pick(&["one", "two"]));
        if self.random.u8(..6) == 0 {
            pod["spec"]["hostNetwork"] = json!(true);
            pod["metadata"]["annotations"]["kubernetes.io/config.mirror"] =
                json!(format!("hash-{uid}"));
        } else {
            pod["status"]["podIP"] = json!(self.take_address(&uid));
        }
        self.relabel(&mut pod);
        self.hand_over(&mut pod);
        self.send(&pod, Presence::Live);
        self.pods.push(pod);
    }

    fn relabel(&mut self, pod: &mut Value) {
        pod["metadata"]["labels"] =
            json!({"app": self.pick(&["x", "y"]), "hidden": self.pick(&["1", "2"])});
    }

    fn hand_over(&mut self, pod: &mut Value) {
        let (kind, name) =
            (self.pick(&["ReplicaSet", "ReplicaSet", "StatefulSet", ""]), self.pick(&["m", "n"]));
        let uid = format!("uid-{}/{name}", pod["metadata"]["namespace"].as_str().unwrap());
        let controller = (!kind.is_empty()).then(|| [reference("apps/v1", kind, name, &uid)]);
        pod["metadata"]["ownerReferences"] = json!(controller);
    }

    fn change_pod(&mut self) {
        let mut pod = self.pods.swap_remove(self.random.usize(..self.pods.len()));
        let (uid, now) = (pod["metadata"]["uid"].as_str().unwrap().to_owned(), self.now);
        let is_running = pod["status"]["phase"] == "Running";
        match self.random.u8(..7) {
            0 | 1 => {
                self.end_tenancy(&uid);
                return self.send(&pod, Presence::Deleted);
            }
            2 if is_running => {
                self.end_tenancy(&uid);
                finish(&mut pod, now);
            }
            3 if is_running => restart(&mut pod, now),
            4 if self.is_connected && self.tenancy_of(&uid).is_some() => {
                if let Some(address) = self.take_address(&uid) {
                    let left = self.tenancy_of(&uid).unwrap();
                    (left.is_over, left.moved_at) = (true, Some(now));
                    pod["status"]["podIP"] = json!(address);
                    pod = with_sandbox(pod, "True", now);
                    restart(&mut pod, now);
                }
            }
            5 => self.hand_over(&mut pod),
            _ => self.relabel(&mut pod),
        }
        self.send(&pod, Presence::Live);
        self.pods.push(pod);
    }

    fn send(&mut self, pod: &Value, presence: Presence) {
        if self.is_connected {
            put(&mut self.writer, pod, presence, self.now);
            let pod: Pod = parse(pod.clone());
            self.known.retain(|(other, _)| other.metadata.uid != pod.metadata.uid);
            self.known.push((pod, (presence == Presence::Deleted).then_some(self.now)));
        }
    }

    /// Relists the pods. An owner changes during the list, and one list in four is interrupted.
    fn relist(&mut self) {
        let (begun, mut listed) = (self.writer.begin_list(), self.pods.clone());
        self.random.shuffle(&mut listed);
        self.is_connected = true;
        self.change_set();
        listed.iter().for_each(|pod| self.send(pod, Presence::Live));
        let is_whole = self.random.u8(..4) > 0;
        for (pod, deleted) in &mut self.known {
            let has_same = |field| {
                listed.iter().any(|other| {
                    other["metadata"][field] == json!(pod.metadata)[field]
                        && other["metadata"]["namespace"] == json!(pod.metadata.namespace)
                })
            };
            if !has_same("uid") && (is_whole || has_same("name")) {
                deleted.get_or_insert(self.now);
            }
        }
        if is_whole {
            self.writer.end_list(Scope::All, begun, at(self.now));
        }
        self.is_connected = is_whole;
    }

    fn change_set(&mut self) {
        let path = self.pick(&["a/m", "a/n", "b/m", "b/n"]);
        let set = match self.pick(&["web", "api", ""]) {
            "" => object::<ReplicaSet>(path),
            name => object::<ReplicaSet>(path).with_reference(reference(
                "apps/v1",
                "Deployment",
                name,
                name,
            )),
        };
        for owner in self.owners.apply(&set).unwrap() {
            self.writer.owner_changed(&owner);
        }
        self.sets.insert(format!("uid-{path}"), set);
    }

    fn change_service(&mut self) {
        let name = ObjectName::new(Some(self.pick(&["a", "b"])), self.pick(&["front", "back"]));
        let text = self.pick(&["app=x", "app=y,hidden=1", "hidden=2", ""]);
        let selector = (!text.is_empty()).then(|| selector(text));
        self.services.remove(&name);
        self.services.extend(selector.clone().map(|selector| (name.clone(), selector)));
        self.writer.put_service(name, selector);
    }

    fn change_labels(&mut self) {
        let (name, zone) = (self.pick(&["a", "b", "one", "two"]), self.pick(&["east", "west"]));
        let meta = object::<Pod>(name).with_label("zone", zone).with_label("hidden", "").metadata;
        let kept = KeyValues::of(meta.labels.as_ref(), |key| key != "hidden");
        self.labels.insert(name.to_owned(), meta);
        let put = if name.len() == 1 { Writer::put_namespace } else { Writer::put_node };
        put(&mut self.writer, name, Some(kept));
    }

    /// Checks lookups by UID, name and container ID for every remembered pod.
    fn check_keys(&self) {
        let directory = &self.writer.directory;
        for (pod, deleted) in &self.known {
            let found = directory.by_uid(pod.meta().uid.as_deref().unwrap()).unwrap();
            assert_eq!(
                (found.to_string(), found.is_deleted()),
                (ObjectName::of(pod).to_string(), deleted.is_some())
            );
            assert_eq!(self.mirror.lock().by_uid[found.uid()], found);
            assert_eq!(
                directory.by_uid(&format!("hash-{}", found.uid())).is_some(),
                found.uses_host_network()
            );

            let status = &json!(pod.status)["containerStatuses"][0];
            let ids = [&status["containerID"], &status["lastState"]["terminated"]["containerID"]];
            for id in ids.into_iter().filter_map(Value::as_str) {
                assert_eq!(directory.by_container_id(id).unwrap().pod(), &found);
            }
            let namesakes =
                self.known.iter().filter(|(other, _)| ObjectName::of(other) == ObjectName::of(pod));
            let latest = namesakes
                .max_by_key(|(other, _)| other.status.as_ref().unwrap().start_time.clone());
            assert_eq!(
                uid(directory.by_name(found.namespace(), found.name())),
                latest.unwrap().0.metadata.uid
            );
            if deleted.is_none() {
                self.check_answer(pod, &found);
            }
        }
        assert_eq!(self.mirror.lock().by_uid.len(), self.known.len());
        assert_eq!(
            directory.health().objects,
            self.known.iter().filter(|known| known.1.is_none()).count()
        );
    }

    /// Checks a live pod's workload, Services and labels.
    fn check_answer(&self, pod: &Pod, found: &PodInfo) {
        let chain =
            chain(pod, |owner| self.sets.get(owner.uid()).map(|set| Record::of(set, &()).unwrap()));
        assert_eq!(found.workload(), chain.workload());

        let own =
            self.services.iter().filter(|(name, _)| name.namespace() == Some(found.namespace()));
        let selecting =
            own.filter(|(_, selector)| selector.matches(pod)).map(|(name, _)| name.name());
        assert_eq!(Vec::from_iter(found.services().unwrap()), Vec::from_iter(selecting));

        let map = |pairs: &KeyValues| {
            BTreeMap::from_iter(pairs.iter().map(|(k, v)| (k.to_owned(), v.to_owned())))
        };
        let kept = |meta: &ObjectMeta| {
            BTreeMap::from_iter(
                meta.labels.clone().unwrap().into_iter().filter(|label| label.0 != "hidden"),
            )
        };
        assert_eq!(map(found.labels()), kept(&pod.metadata));
        assert_eq!(Some(map(found.annotations())), pod.metadata.annotations);
        assert_eq!(found.namespace_labels().map(map), self.labels.get(found.namespace()).map(kept));
        assert_eq!(
            found.node_labels().map(map),
            self.labels.get(found.node_name().unwrap()).map(kept)
        );
    }

    /// Checks lookups by address. Returns the number of ended tenancies that were checked.
    fn check_addresses(&self) -> usize {
        let (directory, mut past) = (&self.writer.directory, 0);
        for address in (0..ADDRESSES).map(|host| IpAddr::from([10, 0, 0, host])) {
            assert_eq!(self.mirror.lock().by_ip.get(&address), directory.by_ip(address).as_ref());
            if !self.is_connected {
                continue;
            }
            let is_known = |uid: &String| {
                self.known.iter().any(|(pod, _)| pod.metadata.uid.as_ref() == Some(uid))
            };
            let known = Vec::from_iter(
                self.tenancies.iter().filter(|held| held.address == address && is_known(&held.uid)),
            );
            assert_eq!(
                uid(directory.by_ip(address)),
                known.last().map(|held| held.uid.clone()),
                "{address}"
            );
            for tenancy in known {
                let found = uid(directory.by_ip_at(address, time(tenancy.from + 1)));
                assert_eq!(found.as_ref(), Some(&tenancy.uid), "{address} at {}", tenancy.from + 1);
                past += usize::from(tenancy.is_over);
            }
        }
        past
    }
}

fn restart(pod: &mut Value, now: i64) {
    let status = &mut pod["status"]["containerStatuses"][0];
    status["lastState"] = json!({"terminated": {"containerID": status["containerID"]}});
    status["containerID"] = json!(format!("cri-o://restart-{now}"));
    status["state"] = json!({"running": {"startedAt": time(now)}});
}

#[test]
fn every_answer_is_what_really_happened() {
    let mut past_tenancies = 0;
    for seed in 0..40 {
        println!("seed {seed}");
        let mut world = World::new(seed);
        for _ in 0..150 {
            world.step();
            world.check_keys();
            past_tenancies += world.check_addresses();
        }
    }
    assert!(past_tenancies > 1000, "{past_tenancies}");
}
