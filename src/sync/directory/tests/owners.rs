use k8s_openapi::api::apps::v1::ReplicaSet;

use super::*;
use crate::{
    Scope,
    owners::Workload,
    support::{Build, object, reference},
};

/// As one does that is stuck terminating on a dead node.
#[test]
fn a_pod_that_outlives_the_memory_of_its_owner_keeps_its_workload() {
    let graph = OwnerGraph::new(Retention::new(0, Duration::ZERO));
    let mut writer = Writer::new(graph.clone(), settings());
    let mut sets = graph.writer::<ReplicaSet>(Scope::All, ()).unwrap();
    let set = object::<ReplicaSet>("a/set").with_reference(reference(
        "apps/v1",
        "Deployment",
        "web",
        "w",
    ));
    sets.apply(&set).unwrap();
    let mut pod = running("p", "", 100);
    pod["metadata"]["ownerReferences"] =
        json!([reference("apps/v1", "ReplicaSet", "set", "uid-a/set")]);
    put(&mut writer, &pod, Presence::Live, 100);

    let forgotten = sets.delete(&set).unwrap();
    writer.owner_changed(&forgotten[0]);
    put(&mut writer, &pod, Presence::Deleted, 200);
    let found = writer.directory.by_uid("p").unwrap();
    assert!(matches!(found.workload(), Workload::Found(it) if it.name() == "web"), "{found:?}");
}
