//! Tests a pod's workload when its ReplicaSet arrives late, is adopted or is deleted.

use k8s_openapi::api::apps::v1::ReplicaSet;

use super::*;
use crate::{
    object::{Owner, Scope},
    owners::Workload,
    support::{Build, object, reference},
};

fn set_of(deployment: &str) -> ReplicaSet {
    let owner = reference("apps/v1", "Deployment", deployment, deployment);
    object::<ReplicaSet>("a/set").with_reference(owner)
}

fn pod_of_the_set() -> Value {
    let mut pod = running("p", "", 100);
    pod["metadata"]["ownerReferences"] =
        json!([reference("apps/v1", "ReplicaSet", "set", "uid-a/set")]);
    pod
}

fn workload(writer: &Writer) -> Option<String> {
    let pod = writer.directory.by_uid("p").unwrap();
    let Workload::Found(workload) = pod.workload() else { return None };
    Some(workload.name().to_owned())
}

/// This happens to a pod that is stuck terminating on a dead node.
#[test]
fn a_pod_that_outlives_the_memory_of_its_owner_keeps_its_workload() {
    let graph = OwnerGraph::new(Retention::new(0, Duration::ZERO));
    let mut writer = Writer::new(graph.clone(), settings());
    let mut sets = graph.writer::<ReplicaSet>(Scope::All, ()).unwrap();
    sets.apply(&set_of("web")).unwrap();
    put(&mut writer, &pod_of_the_set(), Presence::Live, 100);

    let forgotten = sets.delete(&set_of("web")).unwrap();
    writer.owner_changed(&forgotten[0]);
    put(&mut writer, &pod_of_the_set(), Presence::Deleted, 200);
    assert_eq!(workload(&writer).unwrap(), "web");
}

#[test]
fn a_deleted_pod_learns_of_a_late_owner_but_follows_an_adoption_only_if_it_comes_back() {
    let graph = OwnerGraph::default();
    let mut writer = Writer::new(graph.clone(), settings());
    let mut sets = graph.writer::<ReplicaSet>(Scope::All, ()).unwrap();
    let mut show = |writer: &mut Writer, set: ReplicaSet| {
        sets.apply(&set).unwrap();
        writer.owner_changed(&Owner::of(&set, &()).unwrap());
    };
    put(&mut writer, &pod_of_the_set(), Presence::Deleted, 100);
    assert_eq!(workload(&writer), None);

    show(&mut writer, set_of("web"));
    assert_eq!(workload(&writer).unwrap(), "web");
    show(&mut writer, set_of("shop"));
    assert_eq!(workload(&writer).unwrap(), "web");

    // A pod that left a filtered watch looks deleted, and can match again.
    put(&mut writer, &pod_of_the_set(), Presence::Live, 110);
    assert_eq!(workload(&writer).unwrap(), "shop");
}
