//! Lookups and plans, on one set of pods held in each structure.

use std::{slice, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::core::ObjectMeta;
use kube::runtime::reflector::{self, Store};
use podindex::{
    Index, Related, Scope,
    claim::Rules,
    pod::{Containers, PodView},
    restarts::{EvictorArgs, Limits, Planner, Policy, RestartArgs},
};

use super::{
    contest::{Contest, Side, on_random},
    port::{OrphanKey, Port, controller_uid, namespace},
    workload::*,
};

pub struct Reads {
    pub pods: Vec<Arc<Pod>>,
    pub index: Index<Pod>,
    pub port: Port,
    pub flat: Port,
    pub clients: Vec<Client>,
    large: Client,
}

fn sorted<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<String> {
    let mut uids: Vec<_> = pods.into_iter().flat_map(|pod| pod.metadata.uid.clone()).collect();
    uids.sort();
    uids
}

/// Reaches the text of each name, not only its length.
pub fn read_names<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> usize {
    let names = pods.into_iter().flat_map(|pod| &pod.metadata.name);
    names.map(|name| name.len() + usize::from(name.as_bytes()[0])).sum()
}

/// The least that any plan over all pods has to do.
pub fn bare_pass(index: &Index<Pod>) -> u64 {
    index.list(Scope::All).iter().map(|pod| pod.restarts(Containers::App)).sum()
}

pub fn scan(store: &Store<Pod>, Client { owner, selector, .. }: &Client) -> Vec<Arc<Pod>> {
    store.state_filter(|pod| {
        Some(namespace(pod)) == owner.namespace()
            && controller_uid(pod).map_or_else(|| selector.matches(pod), |uid| uid == owner.uid())
    })
}

impl Reads {
    pub fn new(workload: &Workload) -> Self {
        let pods = workload.pods();
        let reads = Self {
            index: load_index(&pods).0,
            port: load_port(&pods, OrphanKey::PerNamespace),
            flat: load_port(&pods, OrphanKey::Flat),
            clients: workload.clients(),
            large: workload.client(0),
            pods,
        };
        for client @ Client { owner, selector, .. } in reads.samples() {
            assert_eq!(sorted(&reads.index.owned_by(owner)), sorted(&reads.port.owned_by(owner)));
            for port in [&reads.port, &reads.flat] {
                assert_eq!(reads.expected(client), sorted(&port.candidates(owner, selector)));
            }
        }
        let (shape, app) = (workload.shape, workload.shape.ordinary_apps().next().unwrap());
        let matches = (shape.owned..shape.len()).filter(|&pod| shape.app_of(pod) == app).count();
        assert_eq!(reads.expected(&reads.clients[0]).len(), PODS_PER_OWNER + matches);
        reads
    }

    fn samples(&self) -> impl Iterator<Item = &Client> {
        self.clients.iter().step_by(self.clients.len().div_ceil(10)).chain([&self.large])
    }

    fn expected(&self, client: &Client) -> Vec<String> {
        sorted(self.index.candidates(&client.owner, &client.selector).iter())
    }

    /// A `Store` clones what it is given, so it has pods of its own.
    pub fn store(&self) -> Store<Pod> {
        let (store, mut writer) = reflector::store();
        relist_store(&mut writer, self.pods.iter().map(|pod| Pod::clone(pod)));
        self.samples().for_each(|it| assert_eq!(self.expected(it), sorted(&scan(&store, it))));
        store
    }

    pub fn our_candidates(&self) -> Side<'_> {
        on_random(&self.clients, |it| {
            read_names(self.index.candidates(&it.owner, &it.selector).iter())
        })
    }

    pub fn candidates_in<'a>(&'a self, port: &'a Port) -> Side<'a> {
        on_random(&self.clients, |it| read_names(&port.candidates(&it.owner, &it.selector)))
    }

    pub fn spread<'a>(&'a self, store: &'a Store<Pod>) -> Vec<Contest<'a>> {
        let Self { index, port, flat, clients, large, .. } = self;
        let reading = |number, measure, clients: &'a [Client]| {
            let ours = on_random(clients, |it| read_names(&index.owned_by(&it.owner)));
            let port = on_random(clients, |it| read_names(&port.owned_by(&it.owner)));
            Contest::new(number, measure, ours, ("port", port))
        };
        let candidates = |number, baseline| {
            Contest::new(number, "Candidates, spread orphans", self.our_candidates(), baseline)
        };
        let rules = |it: &Client| Rules::new(&*it.set, &(), it.selector.clone()).unwrap();
        vec![
            Contest::new(
                1,
                "Owner of 30, handle only",
                on_random(clients, |it| index.owned_by(&it.owner)),
                ("port", on_random(clients, |it| port.owned_by(&it.owner))),
            ),
            reading(2, "Owner of 30, reading each name", clients),
            reading(3, "Owner of 5,000, reading each name", slice::from_ref(large)),
            candidates(4, ("flat", self.candidates_in(flat))),
            candidates(5, ("port", self.candidates_in(port))),
            candidates(6, ("Store", on_random(clients, |it| read_names(&scan(store, it))))),
            Contest::new(
                20,
                "A whole claim",
                on_random(clients, move |it| index.claim(&rules(it))),
                (
                    "port",
                    on_random(clients, move |it| {
                        let orphans = port.orphans(it.owner.namespace().unwrap());
                        rules(it).plan(port.owned_by(&it.owner).iter().chain(&orphans))
                    }),
                ),
            ),
            self.restart_plan(17, "Restart plan", 0),
            self.restart_plan(18, "Restart plan with minReplicas", 2),
        ]
    }

    pub fn crowded(&self) -> Contest<'_> {
        let port = ("port", self.candidates_in(&self.port));
        Contest::new(7, "Candidates, crowded orphans", self.our_candidates(), port)
    }

    fn restart_plan(&self, number: u8, measure: &'static str, min_replicas: u64) -> Contest<'_> {
        let (mut evictor, mut limits) = (EvictorArgs::default(), Limits::default());
        (evictor.min_replicas, limits.per_node) = (min_replicas, Some(2));
        let policy = Policy::new(&RestartArgs::new(RESTART_THRESHOLD), &evictor, limits).unwrap();
        let nodes = self.pods.iter().filter_map(|pod| pod.node_name()).map(|name| Node {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            ..Node::default()
        });
        let related = Related::new().with(nodes);
        let plan = move |index: &Index<Pod>| {
            Planner::with_policy(&policy)
                .plan_with(&related, &index.list(Scope::All), Timestamp::UNIX_EPOCH)
                .unwrap()
                .preview()
        };
        let report = plan(&self.index);
        assert_eq!(report.evicted.len() + report.spared.len(), self.pods.len().div_ceil(50));

        let index = slice::from_ref(&self.index);
        Contest::new(
            number,
            measure,
            on_random(index, plan),
            ("bare pass", on_random(index, bare_pass)),
        )
    }
}
