//! An owner graph the size of a large cluster's.

use k8s_openapi::api::{
    apps::v1::{Deployment, ReplicaSet},
    core::v1::ConfigMap,
};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use podindex::{OwnerGraph, Scope, owners::End};

use crate::common::{
    contest::{Contest, on_random},
    reads::Reads,
    scaled,
    workload::{Shape, uid},
};

pub fn replica_sets() -> usize {
    scaled(300_000)
}

/// The controller of `child`, which is its `series`-th ancestor.
fn parent<K: Resource + Default>(child: &impl Resource, series: u16, number: usize) -> K {
    let mut parent = K::default();
    *parent.meta_mut() = ObjectMeta {
        namespace: child.namespace(),
        name: Some(format!("service-{number}")),
        uid: Some(uid(series, number)),
        ..ObjectMeta::default()
    };
    parent
}

fn load<K: Resource<DynamicType = ()> + 'static>(
    graph: &OwnerGraph,
    owners: impl Iterator<Item = K>,
) {
    let mut writer = graph.writer(Scope::All, ()).unwrap();
    let mut relist = writer.relist();
    owners.for_each(|owner| relist.apply(&owner).unwrap());
    relist.commit();
}

/// Each ReplicaSet has a Deployment of its own, which takes the most memory: nothing is shared.
pub fn graph_of_replica_sets(shape: &Shape) -> OwnerGraph {
    let graph = OwnerGraph::default();
    let set = |app| -> ReplicaSet {
        let mut set = shape.replica_set(app);
        let above = parent::<Deployment>(&set, 3, app).controller_owner_ref(&());
        set.owner_references_mut().extend(above);
        set
    };
    load(&graph, (0..replica_sets()).map(set));
    graph
}

/// Pod, ReplicaSet, Deployment and an operator's object: three lookups.
pub struct Chains {
    graph: OwnerGraph,
    /// Each owned pod's position among the pods, with copies of its namespace and name.
    owned: Vec<(usize, String, String)>,
}

impl Chains {
    pub fn new(shape: &Shape, reads: &Reads) -> Self {
        let graph = graph_of_replica_sets(shape);
        let apps = || 0..=shape.app_of(shape.owned - 1);
        let root = |app| parent::<ConfigMap>(&shape.replica_set(app), 4, app);
        let deployment = |app| {
            let mut deployment = parent::<Deployment>(&shape.replica_set(app), 3, app);
            deployment.owner_references_mut().extend(root(app).controller_owner_ref(&()));
            deployment
        };
        load(&graph, apps().map(root));
        load(&graph, apps().map(deployment));

        let owned =
            reads.pods.iter().enumerate().filter(|(_, pod)| !pod.owner_references().is_empty());
        let owned: Vec<_> =
            owned.map(|(n, pod)| (n, pod.namespace().unwrap(), pod.name_any())).collect();
        for (position, namespace, name) in &owned {
            let chain = graph.chain(&*reads.pods[*position]);
            assert_eq!((chain.owners().len(), chain.end()), (3, End::Root));
            assert!(reads.index.get(Some(namespace), name).is_some());
        }
        Self { graph, owned }
    }

    pub fn contest<'a>(&'a self, reads: &'a Reads) -> Contest<'a> {
        let chain =
            on_random(&self.owned, |(position, ..)| self.graph.chain(&*reads.pods[*position]));
        let get =
            on_random(&self.owned, |(_, namespace, name)| reads.index.get(Some(namespace), name));
        Contest::new("chain", "Three-step chain", chain, ("lookup by name", get))
    }
}
