//! Unit tests of the agent's pod directory, and the helpers that they share.

mod addresses;
mod kubelet;
mod late_start;
mod model;
mod owners;
mod runs;

use std::{
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Now, Settings, Writer};
use crate::{
    collections::Retention,
    owners::OwnerGraph,
    pod::shapes::PodParts,
    runtime::agent::info::{Kept, PodInfo, PodRecord, Presence},
    support::parse,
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

fn put(writer: &mut Writer, pod: &Value, presence: Presence, second: i64) {
    let pod: PodParts = parse(pod.clone());
    let kept =
        Kept { labels: Arc::new(|key| key != "hidden"), secondary_ips: true, ..Kept::default() };
    writer.put(PodRecord::of(&pod, &kept, presence, second as u32), &pod.metadata, at(second));
}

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
