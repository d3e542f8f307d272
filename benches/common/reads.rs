//! Lookups and plans, on one set of pods held in each structure.

use std::{hint::black_box, slice, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Node, Pod},
    jiff::Timestamp,
};
use kube::core::ObjectMeta;
use kube::runtime::reflector::{self, Store};
use podindex::{
    Index, Related, Scope,
    claim::Rules,
    index::Objects,
    pod::{Containers, PodView},
    restarts::{EvictorArgs, Limits, Planner, Policy, RestartArgs},
};

use super::{
    contest::{Contest, Side, on_random, timed},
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

pub fn sorted_uids<'a>(pods: impl IntoIterator<Item = &'a Arc<Pod>>) -> Vec<String> {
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

pub fn is_candidate(pod: &Pod, Client { owner, selector, .. }: &Client) -> bool {
    Some(namespace(pod)) == owner.namespace()
        && controller_uid(pod).map_or_else(|| selector.matches(pod), |uid| uid == owner.uid())
}

pub fn scan(store: &Store<Pod>, client: &Client) -> Vec<Arc<Pod>> {
    store.state_filter(|pod| is_candidate(pod, client))
}

/// The caller's own reading, from slices that are ready-made.
fn floor<'a>(answers: Vec<Vec<Arc<Pod>>>) -> (&'static str, Side<'a>) {
    let mut random = fastrand::Rng::with_seed(7);
    let read = move |count| {
        timed(|| {
            (0..count)
                .for_each(|_| _ = black_box(read_names(&answers[random.usize(..answers.len())])))
        })
        .1
    };
    ("floor", Box::new(read))
}

fn against_floor<'a>(
    name: &'static str,
    measure: &'static str,
    clients: &'a [Client],
    find: impl Fn(&Client) -> Objects<Pod> + 'a,
) -> Contest<'a> {
    let floor = floor(clients.iter().map(|it| find(it).into_iter().collect()).collect());
    Contest::new(name, measure, on_random(clients, move |it| read_names(&find(it))), floor)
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
            assert_eq!(
                sorted_uids(&reads.index.owned_by(owner)),
                sorted_uids(&reads.port.owned_by(owner))
            );
            for port in [&reads.port, &reads.flat] {
                assert_eq!(reads.expected(client), sorted_uids(&port.candidates(owner, selector)));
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
        sorted_uids(self.index.candidates(&client.owner, &client.selector).iter())
    }

    /// A `Store` clones what it is given, so it has pods of its own.
    pub fn store(&self) -> Store<Pod> {
        let (store, mut writer) = reflector::store();
        relist_store(&mut writer, self.pods.iter().map(|pod| Pod::clone(pod)));
        self.samples().for_each(|it| assert_eq!(self.expected(it), sorted_uids(&scan(&store, it))));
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
        let reading = |name, measure, clients: &'a [Client]| {
            let ours = on_random(clients, |it| read_names(&index.owned_by(&it.owner)));
            let port = on_random(clients, |it| read_names(&port.owned_by(&it.owner)));
            Contest::new(name, measure, ours, ("port", port))
        };
        let candidates = |name, baseline| {
            Contest::new(name, "Candidates, spread orphans", self.our_candidates(), baseline)
        };
        let owned = |it: &Client| index.owned_by(&it.owner);
        let rules = |it: &Client| Rules::new(&*it.set, &(), it.selector.clone()).unwrap();
        vec![
            Contest::new(
                "owner-handle",
                "Owner of 30, handle only",
                on_random(clients, |it| index.owned_by(&it.owner)),
                ("port", on_random(clients, |it| port.owned_by(&it.owner))),
            ),
            reading("owner-small", "Owner of 30, reading each name", clients),
            reading("owner-large", "Owner of 5,000, reading each name", slice::from_ref(large)),
            candidates("candidates-flat", ("flat", self.candidates_in(flat))),
            candidates("candidates-port", ("port", self.candidates_in(port))),
            candidates(
                "candidates-store",
                ("Store", on_random(clients, |it| read_names(&scan(store, it)))),
            ),
            Contest::new(
                "claim",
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
            against_floor("owner-small-floor", "Owner of 30, reading each name", clients, owned),
            against_floor(
                "owner-large-floor",
                "Owner of 5,000, reading each name",
                slice::from_ref(large),
                owned,
            ),
            self.candidates_against_floor(),
            self.restart_plan(),
        ]
    }

    fn candidates_against_floor(&self) -> Contest<'_> {
        let found = |it: &Client| {
            Vec::from_iter(self.index.candidates(&it.owner, &it.selector).iter().cloned())
        };
        let floor = floor(self.clients.iter().map(found).collect());
        Contest::new("candidates-floor", "Candidates, spread orphans", self.our_candidates(), floor)
    }

    pub fn crowded(&self) -> Contest<'_> {
        let port = ("port", self.candidates_in(&self.port));
        Contest::new(
            "candidates-crowded",
            "Candidates, crowded orphans",
            self.our_candidates(),
            port,
        )
    }

    fn restart_plan(&self) -> Contest<'_> {
        let (evictor, mut limits) = (EvictorArgs::default(), Limits::default());
        limits.per_node = Some(2);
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
            "restart-plan",
            "Restart plan",
            on_random(index, plan),
            ("bare pass", on_random(index, bare_pass)),
        )
    }
}
