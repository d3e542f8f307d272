//! Replies encoded by hand. The live tests compare every field with a real server's JSON.

use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    core::{ApiResource, DynamicObject, ObjectMeta, PartialObjectMeta},
};
use podindex::{
    Packed, Scope, SlimPod,
    pod::PodView,
    runtime::{GraphWatch, Watch},
};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::*;
use crate::{encoding::*, support::names};

pub fn pod(name: &str, version: u64) -> Vec<u8> {
    let note = field(12, [field(1, "note"), field(2, b"a\xf0\x9f\x92b")].concat());
    let identity = [field(1, name), field(3, "a"), field(5, name), field(6, version.to_string())];
    [field(1, [identity.concat(), note].concat()), field(2, field(10, "node"))].concat()
}

pub fn page_of((api_version, kind): (&str, &str), items: &[Vec<u8>]) -> Vec<u8> {
    let items = items.iter().flat_map(|item| field(2, item));
    let list = Vec::from_iter(field(1, field(2, "1")).into_iter().chain(items));
    enveloped(api_version, &format!("{kind}List"), &list)
}

pub fn page(items: &[Vec<u8>]) -> Vec<u8> {
    page_of(("v1", "Pod"), items)
}

/// The API version and the kind in which the server answers a request for pods.
pub fn types_for(asked: &Asked) -> (&'static str, &'static str) {
    match asked.accept.contains("as=PartialObjectMetadata") {
        true => ("meta.k8s.io/v1", "PartialObjectMetadata"),
        false => ("v1", "Pod"),
    }
}

/// A pod, or only its metadata if that is asked for.
pub fn view(asked: &Asked, mut pod: Vec<u8>) -> Vec<u8> {
    if types_for(asked).1 != "Pod" {
        pod.truncate(2 + usize::from(pod[1]));
    }
    pod
}

pub fn event(r#type: &str, object: &[u8]) -> Vec<u8> {
    event_of(("v1", "Pod"), r#type, object)
}

pub fn event_of((api_version, kind): (&str, &str), r#type: &str, object: &[u8]) -> Vec<u8> {
    let event =
        [field(1, r#type), field(2, field(1, enveloped(api_version, kind, object)))].concat();
    [&(event.len() as u32).to_be_bytes(), &event[..]].concat()
}

fn gone() -> Vec<u8> {
    [field(3, "too old"), integer(6, 410)].concat()
}

pub fn as_list(bytes: &[u8], chunk: usize) -> Reply {
    with_header(body(bytes.chunks(chunk), Then::End), "content-type", PROTOBUF)
}

pub fn as_watch(bytes: &[u8], chunk: usize) -> Reply {
    let content_type = format!("{PROTOBUF};stream=watch");
    with_header(body(bytes.chunks(chunk), Then::Hang), "content-type", &content_type)
}

#[tokio::test(start_paused = true)]
async fn slim_pods_and_metadata_are_read_in_chunks_of_any_size() {
    for chunk in [1, 2, 3, 7, 1000] {
        let events = [
            ("ADDED", pod("r", 2)),
            ("DELETED", pod("q", 3)),
            ("BOOKMARK", field(1, field(6, "4"))),
        ];
        let (client, requests) = serve(
            move |asked| {
                as_list(
                    &page_of(
                        types_for(asked),
                        &[pod("p", 1), pod("q", 1)].map(|it| view(asked, it)),
                    ),
                    chunk,
                )
            },
            move |asked| {
                let events = events
                    .clone()
                    .map(|(r#type, it)| event_of(types_for(asked), r#type, &view(asked, it)));
                as_watch(&events.concat(), chunk)
            },
        );
        let slim = Watch::<SlimPod>::new(client.clone()).spawn();
        let bare = Watch::<PartialObjectMeta<Pod>>::new(client.clone()).spawn();
        let graph = GraphWatch::new(client).spawn();
        pass(1).await;

        assert_eq!(names(slim.list(Scope::All)), ["a/p", "a/r"]);
        assert_eq!(feed(&slim).resource_version.unwrap(), "4");
        let (slim, bare) = (slim.get(Some("a"), "r").unwrap(), bare.get(Some("a"), "r").unwrap());
        assert_eq!(
            (slim.node_name(), kube::Resource::meta(&*slim)),
            (Some("node"), &bare.metadata)
        );
        assert_eq!(slim.annotations()["note"], "a\u{fffd}\u{fffd}\u{fffd}b");
        assert_eq!(bare.types.as_ref().unwrap().kind, "PartialObjectMetadata");
        assert!(graph.health().is_healthy() && graph.health().objects > 0);
        assert!(requests.0.lock().iter().all(|asked| asked.accept.starts_with(PROTOBUF)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_bad_pod_stops_no_other_and_is_noticed_even_under_a_known_version() {
    let spoilt = |name| [pod(name, 1), field(3, [0xff])].concat();
    let lists = [page(&[pod("p", 1), spoilt("x")]), page(&[spoilt("p"), spoilt("x"), pod("q", 1)])];
    let (client, _) = serve(
        move |asked| as_list(&lists[asked.number], 1000),
        |asked| if asked.number == 0 { as_watch(&event("ERROR", &gone()), 1000) } else { quiet() },
    );
    let pods = Watch::<SlimPod>::new(client).spawn();
    pass(5).await;
    assert_eq!(names(pods.list(Scope::All)), ["a/p", "a/q"]);
    assert_eq!((feed(&pods).undecodable, feed(&pods).errors), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_read_and_a_frame_past_the_limit_is_not_waited_for() {
    let empty = || as_list(&page(&[]), 1000);
    let disordered = [field(2, "1"), integer(4, 1), field(3, "next")].concat();
    let two_events =
        format!(r#"{{"type":"ADDED","object":{}}}{}"#, named("p", 2), line("ADDED", named("q", 3)));
    let cases = [
        (
            with_status(as_list(&enveloped("v1", "Status", &gone()), 9), 403),
            quiet(),
            "answered 403: too old",
        ),
        (empty(), as_watch(&[0x01, 0, 0, 1], 4), "larger than 16 MiB"),
        (
            as_list(b"k8s\0\x12\xff\xff\xff\x7f\x12\x81\x80\x80\x08", 99),
            quiet(),
            "larger than 16 MiB",
        ),
        (as_list(&enveloped("v1", "PodList", &field(1, disordered)), 99), quiet(), "out of order"),
        (empty(), body([two_events], Then::Hang), "trailing characters"),
        (as_list(b"{\"items\":[]}", 99), quiet(), "not Kubernetes' protobuf"),
    ];
    for (mut list, mut watch, expected) in cases {
        let pods =
            Watch::<SlimPod>::new(serve(move |_| list.take(), move |_| watch.take()).0).spawn();
        pass(1).await;
        assert!(reason(&pods).contains(expected), "{} is not {expected}", reason(&pods));
    }
}

#[tokio::test(start_paused = true)]
async fn a_page_that_is_cut_short_is_never_taken_for_a_shorter_list() {
    let whole = page(&[pod("p", 1), pod("q", 1)]);
    let envelopes_tail = 4;
    for length in 0..whole.len() - envelopes_tail {
        let cut = whole[..length].to_vec();
        let pods = Watch::<SlimPod>::new(serve(move |_| as_list(&cut, 16), |_| quiet()).0).spawn();
        pass(1).await;
        assert_eq!((pods.is_ready(), reason(&pods)), (false, "the reply broke off".to_owned()));
    }
}

/// A panic would end the feed.
#[tokio::test(start_paused = true)]
async fn no_damage_to_a_reply_ends_the_feed() {
    let replies = [
        (
            true,
            page(&[pod("p", 1), pod("q", 1)]),
            [event("ADDED", &pod("r", 2)), event("ERROR", &gone())].concat(),
        ),
        (false, list_text(1, [named("p", 1)]).into(), line("ADDED", named("q", 2)).into()),
    ];
    let mut random = fastrand::Rng::with_seed(7);
    for (is_protobuf, list, events) in replies.iter().cycle().take(3000).cloned() {
        let mut damaged = [list, events];
        let bytes = &mut damaged[random.usize(..2)];
        for _ in 0..random.usize(1..4) {
            let place = random.usize(..bytes.len());
            let length = random.usize(..2);
            bytes.splice(place..place + length, vec![random.u8(..); random.usize(..12)]);
        }
        let [list, events] = damaged;
        let (client, _) = serve(
            move |_| if is_protobuf { as_list(&list, 5) } else { body(list.chunks(5), Then::End) },
            move |_| {
                if is_protobuf { as_watch(&events, 5) } else { body(events.chunks(5), Then::End) }
            },
        );
        let pods = Watch::<SlimPod>::new(client).spawn();
        pass(1).await;
        assert_ne!(feed(&pods).state, FeedState::Ended);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_of_very_many_empty_items_is_undecodable_and_the_rest_are_served() {
    for (statuses, undecodable) in [(99_000, 0), (100_001, 1)] {
        let crowded = [pod("x", 1), field(3, field(8, []).repeat(statuses))].concat();
        let page = page(&[crowded, pod("p", 1)]);
        let slim =
            Watch::<SlimPod>::new(serve(move |_| as_list(&page, 1 << 16), |_| quiet()).0).spawn();

        let mut crowded = named("x", 1);
        crowded["status"] = json!({"containerStatuses": vec![json!({}); statuses]});
        let event = line("ADDED", &crowded);
        let listed = serve(move |_| list(1, [&crowded, &named("p", 1)]), |_| quiet()).0;
        let watched =
            serve(|_| list(1, [named("p", 1)]), move |_| body([event.clone()], Then::Hang)).0;
        let [listed, watched] = [listed, watched].map(|client| Watch::<Pod>::new(client).spawn());
        pass(1).await;
        for (len, feed) in [
            (slim.len(), feed(&slim)),
            (listed.len(), feed(&listed)),
            (watched.len(), feed(&watched)),
        ] {
            assert_eq!((len, feed.undecodable), (2 - undecodable, undecodable));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_counts_nested_maps_and_spares_a_long_list_and_braces_in_text() {
    let nested = (0..50).fold(json!({}), |inner, _| json!({"a": inner}));
    let cases = [
        (json!(vec![json!({"port": 80}); 10_500]), 0),
        (json!(vec![(0..50).fold(json!(0), |inner, _| json!([inner])); 3000]), 1),
        (json!("{\"".repeat(200_000)), 0),
        (Value::from_iter((0..3000).map(|key| (key.to_string(), nested.clone()))), 1),
    ];
    for (spec, undecodable) in cases {
        let mut object = named("x", 1);
        object["spec"] = spec;
        let (client, _) = serve(move |_| list(1, [&object]), |_| quiet());
        let objects = Watch::<DynamicObject>::new_with(client, ApiResource::erase::<Pod>(&()));
        let objects = objects.spawn();
        pass(1).await;
        assert_eq!((objects.len(), feed(&objects).undecodable), (1 - undecodable, undecodable));
    }
}

/// serde_json's `Value` takes this key for a token of its own.
#[tokio::test(start_paused = true)]
async fn an_object_with_a_key_that_serde_json_reserves_stops_no_other() {
    let key = "$serde_json::private::RawValue";
    for value in [json!("["), json!("1"), json!(1), json!("\"")] {
        for path in ["spec", "metadata"] {
            let odd = |name| {
                let mut object = named(name, 2);
                object[path]["annotations"] = json!({key: value});
                object
            };
            let listed = [odd("x"), named("p", 1)];
            let events = [line("ADDED", odd("y")), line("ADDED", named("q", 3))];
            let (client, _) =
                serve(move |_| list(1, &listed), move |_| body(events.clone(), Then::Hang));
            let resource = ApiResource::erase::<Pod>(&());
            let plain = Watch::<DynamicObject>::new_with(client.clone(), resource.clone()).spawn();
            let packed =
                || Watch::<Packed<DynamicObject>>::new_with(client.clone(), resource.clone());
            let (packed, managed) = (packed().spawn(), packed().keep_managed_fields().spawn());
            pass(5).await;
            let as_kube_reads_it =
                serde_json::from_str::<DynamicObject>(&odd("x").to_string()).ok();
            for object in [&packed, &managed].into_iter().flat_map(|it| it.get(Some("a"), "x")) {
                let [ours, kubes] = [object.unpack().ok(), as_kube_reads_it.clone()];
                assert_eq!(json!(ours)[path], json!(kubes)[path]);
            }
            for (len, feed) in [(plain.len(), feed(&plain)), (packed.len(), feed(&packed))] {
                assert_eq!(
                    (len + feed.undecodable, feed.errors),
                    (4, 0),
                    "{path} {value} {feed:?}"
                );
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_packed_object_keeps_its_numbers_as_the_server_wrote_them() {
    #[derive(Deserialize, kube::Resource)]
    #[resource(inherit = Pod)]
    struct Verbatim {
        metadata: ObjectMeta,
        spec: Box<RawValue>,
    }
    let spec = "[0.5,1e400,123456789012345678901234567890]";
    let text = list_text(1, [json!({"metadata": named("p", 1)["metadata"], "spec": "SPEC"})]);
    let text = text.replace("\"SPEC\"", spec);
    let (client, _) = serve(move |_| body([text.clone()], Then::End), |_| quiet());
    let objects = Watch::<Packed<Verbatim>>::new(client).spawn();
    pass(1).await;
    assert_eq!(objects.get(Some("a"), "p").unwrap().unpack().unwrap().spec.get(), spec);
}
