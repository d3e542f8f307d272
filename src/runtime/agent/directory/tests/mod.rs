//! Helpers for the unit tests of the agent's pod directory, and tests of workloads and container
//! IDs.

mod addresses;
mod kubelet;
mod late_start;
mod model;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use k8s_openapi::{api::apps::v1::ReplicaSet, jiff::Timestamp};
use serde_json::{Value, json};

use self::kubelet::Kubelet;
use super::{Now, Settings, Writer};
use crate::{
    collections::Retention,
    object::{Owner, Scope},
    owners::{OwnerGraph, Workload},
    pod::parts::PodParts,
    runtime::agent::info::{Kept, PodInfo, PodRecord, Presence},
    support::{Build, object, parse, reference},
};

/// How many seconds the tests' directory remembers a deleted pod.
const REMEMBERED: i64 = 60;

fn at(second: i64) -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { unix_second: second as u32, instant: *START + Duration::from_secs(second as u64) }
}

fn time(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn settings() -> Settings {
    let retention = Retention::new(10_000, Duration::from_secs(REMEMBERED as u64));
    Settings { retention, ..Settings::default() }
}

/// Delivers a watch event for `pod` to the directory at this `second`.
fn put(writer: &mut Writer, pod: &Value, presence: Presence, second: i64) {
    let pod: PodParts = parse(pod.clone());
    let kept =
        Kept { labels: Arc::new(|key| key != "hidden"), secondary_ips: true, ..Kept::default() };
    writer.put(PodRecord::of(&pod, &kept, presence, second as u32), &pod.metadata, at(second));
}

/// Returns a pod named after `uid`, whose one container has run at `address` since that second.
fn running(uid: &str, address: &str, since: i64) -> Value {
    let status = json!({
        "name": "app",
        "containerID": format!("containerd://{uid}-0"),
        "state": {"running": {"startedAt": time(since)}},
    });
    json!({
        "metadata": {"namespace": "a", "name": uid, "uid": uid},
        "spec": {"containers": [{"name": "app", "image": "app:1"}]},
        "status": {
            "phase": "Running",
            "startTime": time(since),
            "podIP": address,
            "containerStatuses": [status],
        },
    })
}

fn finish(pod: &mut Value, second: i64) {
    pod["status"]["phase"] = json!("Succeeded");
    pod["status"]["containerStatuses"][0]["state"] =
        json!({"terminated": {"exitCode": 0, "finishedAt": time(second)}});
}

fn uid(pod: Option<PodInfo>) -> Option<String> {
    pod.map(|pod| pod.uid().to_owned())
}

fn with_sandbox(mut pod: Value, status: &str, since: i64) -> Value {
    pod["status"]["conditions"] = json!([{"type": "PodReadyToStartContainers", "status": status, "lastTransitionTime": time(since)}]);
    pod
}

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

#[test]
fn a_run_of_a_crash_loop_is_found_for_as_long_as_a_deleted_pod() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = Kubelet::admit("p", true, 100);
    let mut loop_at = |writer: &mut Writer, second| {
        pod.start(second);
        put(writer, &pod.pod, Presence::Live, second);
        pod.crash(second);
        put(writer, &pod.pod, Presence::Live, second);
    };
    let restarts =
        |writer: &Writer, id| writer.directory.by_container_id(id).map(|run| run.restarts());
    loop_at(&mut writer, 100);
    loop_at(&mut writer, 110);
    assert_eq!([restarts(&writer, "p-0"), restarts(&writer, "p-1")], [Some(0), Some(1)]);
    assert_eq!(writer.directory.by_uid("p").unwrap().containers().len(), 1);

    loop_at(&mut writer, 110 + REMEMBERED);
    assert_eq!([restarts(&writer, "p-0"), restarts(&writer, "p-1")], [None, Some(1)]);
    (0..500).for_each(|_| loop_at(&mut writer, 200));
    assert_eq!(writer.directory.by_uid("p").unwrap().container_ids().count(), 34);
}

#[test]
fn a_run_keeps_the_image_that_it_had() {
    let mut writer = Writer::new(OwnerGraph::default(), settings());
    let mut pod = Kubelet::admit("p", true, 100);
    let mut images_after = |pod: &Kubelet| {
        put(&mut writer, &pod.pod, Presence::Live, 100);
        let image = |id| {
            writer.directory.by_container_id(id).map_or("-".into(), |run| run.image().to_owned())
        };
        ["p-0", "p-1"].map(image)
    };
    pod.start(100);
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.pod["spec"]["containers"][0]["image"] = json!("app:2");
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.crash(100);
    assert_eq!(images_after(&pod), ["app:1", "-"]);
    pod.start(100);
    assert_eq!(images_after(&pod), ["app:1", "app:2"]);
    pod.crash(5000);
    put(&mut writer, &pod.pod, Presence::Live, 5000);
    assert_eq!(writer.directory.by_container_id("p-0").unwrap().image(), "app:1");
}
