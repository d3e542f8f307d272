//! JSON lists and events, however they are laid out or cut into chunks.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use kube::{ResourceExt, core::DynamicObject};
use podindex::{Scope, SlimPod, pod::PodView, runtime::Watch};

use super::*;
use crate::support::{names, parse};

#[tokio::test(start_paused = true)]
async fn a_list_is_read_however_it_is_laid_out_and_wherever_it_is_cut() {
    let pod = json!({
        "metadata": named("p", 1)["metadata"],
        "spec": {"hostNetwork": true, "unknown": [-1.5e30, "é\u{1}]},"]},
    });
    let list = json!({"count": -1.25, "items": [pod, named("q", 1)], "metadata": {"resourceVersion": "1"}});
    let text = serde_json::to_vec_pretty(&list).unwrap();
    for cut in 0..text.len() {
        let chunks = [text[..cut].to_vec(), text[cut..].to_vec()];
        let (client, _) = serve(move |_| body(chunks.clone(), Then::End), |_| quiet());
        let pods = Watch::<SlimPod>::new(client).spawn();
        pass(5).await;
        assert_eq!((pods.len(), feed(&pods).errors), (2, 0), "cut at {cut}");
        assert!(pods.get(Some("a"), "p").unwrap().uses_host_network());
    }
}

#[tokio::test(start_paused = true)]
async fn events_are_read_across_chunks_blank_lines_and_a_missing_last_break() {
    let text =
        format!("{}\r\n\n{}", line("ADDED", named("p", 2)), line("ADDED", named("q", 3)).trim());
    let (client, _) = serve(
        |_| list(1, Value::Null),
        move |asked| {
            if asked.number == 0 { body(text.as_bytes().chunks(7), Then::End) } else { quiet() }
        },
    );
    let pods = Watch::<Pod>::new(client).spawn();
    pass(5).await;
    assert_eq!((pods.len(), feed(&pods).errors), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn one_bad_object_stops_no_other() {
    let spoilt = |name, path: [&str; 2]| {
        let mut pod = named(name, 2);
        pod[path[0]][path[1]] = json!(["?"]);
        pod
    };
    let listed = json!([
        spoilt("x", ["spec", "priority"]),
        spoilt("y", ["metadata", "labels"]),
        {},
        named("p", 1)
    ]);
    let events =
        [line("ADDED", spoilt("z", ["status", "startTime"])), line("ADDED", named("q", 3))];
    let (client, _) = serve(move |_| list(1, &listed), move |_| body(events.clone(), Then::Hang));
    let pods = Watch::<SlimPod>::new(client).spawn();
    pass(5).await;
    assert_eq!(names(pods.list(Scope::All)), ["a/p", "a/q"]);
    assert!(pods.health().is_healthy() && feed(&pods).undecodable == 3);
}

#[test]
fn a_slim_pod_takes_any_time_that_the_server_can_serve() {
    let start =
        |time| parse::<SlimPod>(json!({"status": {"startTime": time}})).start_time().unwrap();
    for far in ["9999-12-31T23:59:59Z", "10000-01-01T00:59:59Z", "292277026596-12-04T15:30:07Z"] {
        assert_eq!(start(far), Timestamp::MAX);
    }
    assert_eq!(start("-0001-12-31T23:00:00Z").as_second(), -62_167_222_800);
    assert_eq!(start("-20000-02-29T00:00:00Z"), Timestamp::MIN);
    for nonsense in ["", "é", "2026-13-01T00:00:00Z", "10000-01"] {
        let pod = json!({"status": {"startTime": nonsense}});
        assert!(serde_json::from_value::<SlimPod>(pod).is_err(), "{nonsense}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_relist_decodes_only_what_has_changed() {
    let mut replaced = named("replaced", 1);
    replaced["metadata"]["uid"] = json!("another");
    let lists = [
        json!([named("same", 1), named("changed", 1), named("replaced", 1)]),
        json!([named("same", 1), named("changed", 2), replaced]),
    ];
    let (client, _) = serve(
        move |asked| list(2, &lists[asked.number]),
        |asked| if asked.number == 0 { expired() } else { quiet() },
    );
    let decoded = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&decoded);
    let pods = Watch::<Pod>::new(client).trim(move |_| _ = counter.fetch_add(1, Relaxed)).spawn();
    pass(5).await;
    assert_eq!((pods.health().relists, pods.len(), decoded.load(Relaxed)), (2, 3, 5));
    assert_eq!(pods.get(Some("a"), "replaced").unwrap().uid().unwrap(), "another");
}

#[tokio::test(start_paused = true)]
async fn trimming_applies_to_lists_and_events_and_cannot_lose_an_identity() {
    let whole = |name, version| {
        let mut pod = named(name, version);
        pod["metadata"]["managedFields"] = json!([{"manager": "m"}]);
        pod["spec"] = json!({"nodeName": "n"});
        pod
    };
    let (client, _) = serve(
        move |_| list(1, [whole("p", 1)]),
        move |_| body([line("ADDED", whole("q", 2))], Then::Hang),
    );
    let bare = Watch::<Pod>::new(client.clone()).trim(|pod| *pod = Pod::default()).spawn();
    let resource = kube::core::ApiResource::erase::<Pod>(&());
    let unmanaged = Watch::<DynamicObject>::new_with(client, resource).spawn();
    pass(1).await;
    for (name, version) in [("p", 1), ("q", 2)] {
        assert_eq!(
            bare.get(Some("a"), name).unwrap().metadata,
            parse::<Pod>(named(name, version)).metadata
        );
        let pod = unmanaged.get(Some("a"), name).unwrap();
        assert!(pod.managed_fields().is_empty() && pod.data["spec"]["nodeName"] == "n");
    }
}
