//! Owner chains and workloads.

use std::time::Duration;

use k8s_openapi::{
    api::{
        apps::v1::{Deployment, ReplicaSet},
        batch::v1::Job,
        core::v1::{Node, Pod},
    },
    apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::core::{ApiResource, DynamicObject, GroupVersionKind, PartialObjectMeta};
use podindex::{
    Owner, OwnerGraph, Retention, Scope,
    owners::{self, Chain, End, MAX_DEPTH, Record, Workload},
};

use crate::support::*;

/// The chain of a pod below `levels`, each `group/Kind/name` and controlled by the next.
fn chain_under(levels: &[&str]) -> Chain {
    let (mut records, mut above) = (Vec::new(), None);
    for level in levels.iter().rev() {
        let [group, kind, name] = level.split('/').collect::<Vec<_>>()[..] else { panic!() };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let object = DynamicObject::new(name, &resource).within("a").with_uid(level);
        let object = above.into_iter().fold(object, Build::with_reference);
        records.push(Record::of(&object, &resource).unwrap());
        above = Some(reference(&resource.api_version, kind, name, level));
    }
    let pod = above.into_iter().fold(pod("a/db-main-1"), Build::with_reference);
    owners::chain(&pod, |wanted| records.iter().find(|it| it.identity().uid() == wanted.uid()))
}

#[test]
fn the_workload_comes_from_references_and_never_from_names() {
    let cases: [(&[&str], &str); 11] = [
        (&["batch/Job/sync-29000000", "batch/CronJob/sync"], "sync"),
        (&["batch/Job/backup-20240109"], "backup-20240109"),
        (&["batch/Job/run", "x.io/Pipeline/ci"], "ci"),
        (&["volcano.sh/Job/train", "x.io/Flow/f"], "train"),
        (&["apps/StatefulSet/db-main"], "db-main"),
        (&["apps/StatefulSet/db-main", "x.io/Prometheus/k8s"], "db-main"),
        (&["apps/ReplicaSet/web-7d9f8"], "web-7d9f8"),
        (&["apps/ReplicaSet/web-7d9f8", "argoproj.io/Rollout/web"], "web"),
        (&["apps/ReplicaSet/x", "apps/Deployment/web", "x.io/Tenant/blue"], "web"),
        (&["/ReplicationController/web-1", "openshift.io/DeploymentConfig/web"], "web"),
        (&["ray.io/RayCluster/ray"], "ray"),
    ];
    for (levels, workload) in cases {
        let chain = chain_under(levels);
        let full = |it: &Owner| format!("{}/{}/{}", it.group(), it.kind(), it.name());
        assert_eq!(chain.owners().iter().map(full).collect::<Vec<_>>(), levels);
        assert_eq!(chain.end(), End::Root);
        assert!(
            matches!(chain.workload(), Workload::Found(it) if it.name() == workload),
            "{levels:?}"
        );
    }
    assert_eq!(chain_under(&[]).workload(), Workload::None);
}

fn family() -> (Deployment, ReplicaSet, Pod) {
    let deployment = object::<Deployment>("a/web");
    let set = object::<ReplicaSet>("a/web-1").controlled_by(&deployment);
    let pod = pod("a/p").controlled_by(&set);
    (deployment, set, pod)
}

#[test]
fn a_reference_without_the_controller_flag_is_not_followed() {
    let (deployment, set, _) = family();
    let bystander = OwnerReference { controller: None, ..reference("v1", "K", "y", "y") };
    let record = Record::of(&set, &()).unwrap();
    let chain =
        owners::chain(&pod("a/p").with_reference(bystander).controlled_by(&set), |_| Some(&record));
    assert_eq!(chain.owners(), [owner(&set), owner(&deployment)]);
}

#[test]
fn an_owner_counts_only_if_it_fits_the_reference() {
    let (_, set, pod) = family();
    let [mut renamed, mut moved] = [set.clone(), set.clone()];
    renamed.metadata.name = Some("other".into());
    moved.metadata.namespace = Some("b".into());
    let job = Job { metadata: set.metadata.clone(), ..Job::default() };
    let misfits = [renamed, moved, set.clone().with_uid("2")].map(|it| Record::of(&it, &()));
    for record in misfits.into_iter().chain([Record::of(&job, &())]) {
        let chain = owners::chain(&pod, |_| record.as_ref().ok());
        assert_eq!((chain.owners(), chain.end()), (&[owner(&set)][..], End::Unseen));
    }
}

#[test]
fn a_mirror_pods_node_is_cluster_scoped_and_no_workload() {
    let node = object::<Node>("n1");
    let chain = OwnerGraph::default().chain(&pod("kube-system/etcd").controlled_by(&node));
    assert_eq!((chain.owners(), chain.workload()), (&[owner(&node)][..], Workload::None));
}

#[test]
fn a_late_owner_completes_the_answer_and_names_the_pods() {
    let ((deployment, set, pod), graph) = (family(), OwnerGraph::default());
    let (pods, _) = index_of([pod.clone(), self::pod("a/unrelated")]);
    assert_eq!(graph.chain(&pod).workload(), Workload::Pending(&owner(&set)));

    let mut sets = graph.writer::<PartialObjectMeta<ReplicaSet>>(Scope::All, ()).unwrap();
    let metadata = PartialObjectMeta { metadata: set.metadata, ..Default::default() };
    assert_eq!(names(graph.descendants(&sets.apply(&metadata).unwrap(), &pods)), ["a/p"]);
    assert_eq!(graph.chain(&pod).workload(), Workload::Found(&owner(&deployment)));
    assert_eq!(sets.apply(&metadata.with_version(2)), Ok(vec![]));
}

#[test]
fn a_deleted_owner_is_remembered_up_to_the_count() {
    let (deployment, set, pod) = family();
    let graph = OwnerGraph::new(Retention::new(2, Duration::MAX));
    let (pods, _) = index_of([pod]);
    let mut sets = graph.writer(Scope::All, ()).unwrap();
    sets.apply(&set).unwrap();

    assert_eq!(sets.relist().commit(), []);
    sets.delete(&object("a/second")).unwrap();
    assert_eq!(names(graph.descendants([&owner(&deployment)], &pods)), ["a/p"]);

    assert!(sets.delete(&object("a/third")).unwrap().contains(&owner(&set)));
    assert_eq!(names(graph.descendants([&owner(&deployment)], &pods)), NONE);
}

#[test]
fn a_deleted_owner_is_remembered_up_to_the_age() {
    let (_, set, pod) = family();
    let graph = OwnerGraph::new(Retention::new(10, Duration::from_millis(20)));
    let mut sets = graph.writer(Scope::All, ()).unwrap();
    sets.apply(&set).unwrap();

    let mut forgotten = sets.delete(&set).unwrap();
    std::thread::sleep(Duration::from_millis(20));
    forgotten.extend(graph.forget_expired());
    assert_eq!(forgotten, [owner(&set)]);
    assert_eq!(graph.chain(&pod).workload(), Workload::Pending(&owner(&set)));
}

#[test]
fn a_relist_touches_only_its_own_kind_and_namespace() {
    let graph = OwnerGraph::new(Retention::new(0, Duration::ZERO));
    let [mut a, mut b] = ["a", "b"].map(|it| graph.writer(Scope::Namespace(it), ()).unwrap());
    let mut jobs = graph.writer::<Job>(Scope::All, ()).unwrap();
    let [in_a, in_b] = ["a/s", "b/s"].map(object::<ReplicaSet>);
    a.apply(&in_a).unwrap();
    b.apply(&in_b).unwrap();
    assert!(a.apply(&in_b).is_err() && graph.writer::<ReplicaSet>(Scope::All, ()).is_err());

    assert_eq!(jobs.relist().commit(), []);
    assert_eq!(a.relist().commit(), [owner(&in_a)]);
    assert!(!graph.is_ready());
    assert_eq!(b.relist().commit(), [owner(&in_b)]);
    assert!(graph.is_ready());
}

#[test]
fn a_hundred_thousand_owners_in_a_row_overflow_nothing() {
    let level = |n: usize| object::<ReplicaSet>(&format!("a/{n}"));
    let graph = OwnerGraph::default();
    let mut sets = graph.writer(Scope::All, ()).unwrap();
    for n in 0..100_000 {
        sets.apply(&level(n).controlled_by(&level(n + 1))).unwrap();
    }
    let bottom = pod("a/p").controlled_by(&level(0));
    let chain = graph.chain(&bottom);
    assert_eq!((chain.owners().len(), chain.end()), (MAX_DEPTH, End::TooDeep));
    assert_eq!(names(graph.descendants([&owner(&level(100_000))], &index_of([bottom]).0)), ["a/p"]);
}

#[test]
fn a_cluster_scoped_owner_given_in_two_forms_has_its_descendants_once() {
    let node: Node = object("n");
    let (pods, _) = index_of([pod("a/mirror").controlled_by(&node)]);
    let as_referred_to =
        podindex::Owner::from_reference(Some("a"), &reference("v1", "Node", "n", "uid-n"));
    let found = OwnerGraph::default().descendants([&owner(&node), &as_referred_to], &pods);
    assert_eq!(names(found), ["a/mirror"]);
}

#[test]
fn an_owner_is_one_value_at_any_api_version() {
    let at =
        |version, name| Owner::from_reference(Some("a"), &reference(version, "Db", name, name));
    let owners = [at("x.io/v1", "db"), at("x.io/v1beta1", "db"), at("x.io/v1alpha1", "other")];
    assert_eq!(owners[0], owners[1]);
    assert_eq!(std::collections::HashSet::<_>::from_iter(&owners).len(), 2);
    let sorted = std::collections::BTreeSet::from_iter(&owners);
    assert_eq!(Vec::from_iter(sorted.iter().map(|owner| owner.name())), ["db", "other"]);
}

#[test]
fn a_reference_that_moves_to_a_new_version_shows_in_the_chain() {
    let graph = OwnerGraph::default();
    let mut writer = graph.writer::<ReplicaSet>(Scope::All, ()).unwrap();
    let set = |name, version| {
        object::<ReplicaSet>(name).with_reference(reference(version, "Rollout", "r", "u"))
    };
    writer.apply(&set("a/s", "example.com/v1alpha1")).unwrap();
    writer.apply(&set("a/s", "example.com/v1")).unwrap();
    writer.apply(&set("a/new", "example.com/v1")).unwrap();
    let version = |name| {
        let chain = graph.chain(&pod("a/p").controlled_by(&set(name, "example.com/v1")));
        chain.owners()[1].api_version().to_owned()
    };
    assert_eq!(["a/s", "a/new"].map(version), ["example.com/v1"; 2]);
}
