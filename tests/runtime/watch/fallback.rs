//! Where protobuf could give another result than JSON, a watch goes over to JSON.

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersionKind, ObjectMeta, PartialObjectMeta},
};
use podindex::{
    Packed, SlimPod,
    runtime::{Running, Watch, Watchable},
};
use serde::Deserialize;

use super::{protobuf::*, *};
use crate::{encoding::*, harness::log::Log};

/// Declares users' types, each of which reads a pod's `spec` in a way of its own.
macro_rules! pod_types {
    ($($name:ident: $spec:ty,)*) => {$(
        #[derive(Clone, Debug, Deserialize, Resource)]
        #[resource(inherit = Pod)]
        #[allow(dead_code, reason = "some only show which format is asked for")]
        struct $name {
            metadata: ObjectMeta,
            spec: $spec,
        }
    )*};
}

pod_types! {
    PlacedPod: Placed,
    FuturePod: Future,
    UntypedPod: Value,
    VerbatimPod: Box<serde_json::value::RawValue>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Placed {
    node_name: String,
}

#[derive(Clone, Debug, Deserialize)]
struct Future {
    novelty: Option<String>,
}

/// A pod in both formats. If it `is_newer`, its metadata and its spec have a field that no table has.
fn both(name: &str, version: u64, is_newer: bool) -> (Vec<u8>, Value) {
    let mut json = named(name, version);
    json["spec"] = json!({"nodeName": "node", "containers": null});
    let mut spec = encode("v1.PodSpec", &json["spec"]);
    let mut metadata = encode("meta.k8s.io/v1.ObjectMeta", &json["metadata"]);
    if is_newer {
        metadata.extend(field(900, "new"));
        json["spec"]["novelty"] = json!("new");
        spec.extend(field(900, "new"));
    }
    ([field(1, metadata), field(2, spec)].concat(), json)
}

#[derive(Clone, Copy, PartialEq)]
enum Novelty {
    Nowhere,
    InList,
    InEvent,
}

/// Lists `p` and `q`, and then adds `r`, in whichever format it is asked for.
fn server(novelty: Novelty) -> (Client, Requests) {
    let listed = [both("p", 1, false), both("q", 1, novelty == Novelty::InList)];
    let added = both("r", 2, novelty == Novelty::InEvent);
    serve(
        move |asked| match asked.accept.starts_with(PROTOBUF) {
            true => as_list(
                &page_of(types_for(asked), &listed.clone().map(|(bytes, _)| view(asked, bytes))),
                7,
            ),
            false => list(1, listed.clone().map(|(_, json)| json)),
        },
        move |asked| match asked.accept.starts_with(PROTOBUF) {
            true => {
                as_watch(&event_of(types_for(asked), "ADDED", &view(asked, added.0.clone())), 7)
            }
            false => body([line("ADDED", &added.1)], Then::Hang),
        },
    )
}

/// The index, and the requests that filled it: `l` or `w` in JSON, and `L` or `W` in protobuf.
async fn watch<K>(novelty: Novelty, dyntype: K::DynamicType) -> (Running<Index<K>>, String)
where
    K: Watchable,
{
    let (client, requests) = server(novelty);
    let index = Watch::<K>::new_with(client, dyntype).spawn();
    tokio::time::sleep(Duration::from_millis(10)).await;
    let (feed, health) = (feed(&index), index.health());
    assert_eq!((index.len(), feed.errors, feed.undecodable, health.relists), (3, 0, 0, 1));
    let letter = |asked: &Asked| match (asked.is_watch(), asked.accept.starts_with(PROTOBUF)) {
        (false, false) => 'l',
        (false, true) => 'L',
        (true, false) => 'w',
        (true, true) => 'W',
    };
    (index, requests.0.lock().iter().map(letter).collect())
}

#[tokio::test(start_paused = true)]
async fn a_type_that_cannot_want_a_newer_servers_field_keeps_protobuf() {
    for novelty in [Novelty::Nowhere, Novelty::InList, Novelty::InEvent] {
        assert_eq!(watch::<SlimPod>(novelty, ()).await.1, "LW");
        assert_eq!(watch::<PartialObjectMeta<Pod>>(novelty, ()).await.1, "LW");
        let (pods, requests) = watch::<PlacedPod>(novelty, ()).await;
        assert_eq!(
            (&*pods.get(Some("a"), "q").unwrap().spec.node_name, &*requests),
            ("node", "LW")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_type_that_could_want_a_newer_servers_field_gets_it() {
    for (novelty, name, expected) in [(Novelty::InList, "q", "Llw"), (Novelty::InEvent, "r", "LWw")]
    {
        let (pods, requests) = watch::<FuturePod>(novelty, ()).await;
        let spec = &pods.get(Some("a"), name).unwrap().spec;
        assert_eq!((spec.novelty.as_deref(), &*requests), (Some("new"), expected));

        let (pods, requests) = watch::<Packed<Pod>>(novelty, ()).await;
        let pod = json!(*pods.get(Some("a"), name).unwrap());
        assert_eq!((&pod["spec"]["novelty"], &*requests), (&json!("new"), expected));
    }
    assert_eq!(watch::<FuturePod>(Novelty::Nowhere, ()).await.1, "LW");
    assert_eq!(watch::<Packed<Pod>>(Novelty::Nowhere, ()).await.1, "LW");
    assert_eq!(watch::<Pod>(Novelty::Nowhere, ()).await.1, "LW");
}

#[tokio::test(start_paused = true)]
async fn a_type_that_takes_any_json_or_only_its_text_is_given_json() {
    let pods = ApiResource::erase::<Pod>(&());
    assert_eq!(watch::<DynamicObject>(Novelty::Nowhere, pods).await.1, "Llw");
    assert_eq!(watch::<UntypedPod>(Novelty::Nowhere, ()).await.1, "Llw");
    assert_eq!(watch::<VerbatimPod>(Novelty::Nowhere, ()).await.1, "Llw");
}

#[tokio::test(start_paused = true)]
async fn a_kind_that_the_table_lacks_is_read_as_json() {
    let custom = ApiResource::from_gvk(&GroupVersionKind::gvk("example.com", "v1", "Pod"));
    assert_eq!(watch::<Packed<DynamicObject>>(Novelty::Nowhere, custom).await.1, "lw");

    let (client, requests) = serve(
        |asked| match asked.accept.starts_with(PROTOBUF) {
            true => as_list(&page_of(("v1", "Novelty"), &[pod("p", 1)]), 7),
            false => list(1, [named("q", 1)]),
        },
        |_| quiet(),
    );
    let pods = Watch::<Pod>::new(client).spawn();
    pass(1).await;
    assert_eq!((pods.len(), requests.lists().len(), feed(&pods).errors), (1, 2, 0));
    assert!(pods.get(Some("a"), "q").is_some());
}

#[tokio::test(start_paused = true)]
async fn records_out_of_order_or_of_another_wire_type_are_not_guessed_at() {
    let metadata = encode("v1.Pod", &named("p", 1));
    for spec in [[field(19, "scheduler"), field(10, "wrong")].concat(), integer(10, 7)] {
        let page = page(&[[metadata.clone(), field(2, spec)].concat()]);
        let (client, _) = serve(
            move |asked| match asked.accept.starts_with(PROTOBUF) {
                true => as_list(&page, 7),
                false => list(1, [both("p", 1, false).1]),
            },
            |_| quiet(),
        );
        let pods = Watch::<SlimPod>::new(client).spawn();
        pass(1).await;
        assert_eq!(
            podindex::pod::PodView::node_name(&*pods.get(Some("a"), "p").unwrap()),
            Some("node")
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_names_the_field_and_quotes_no_secret() {
    #[derive(Clone, Debug, Deserialize, Resource)]
    #[resource(inherit = Secret)]
    struct Numbers {
        metadata: ObjectMeta,
        #[serde(rename = "stringData")]
        _data: std::collections::BTreeMap<String, u8>,
    }
    let mut secret = named("s", 1);
    secret["stringData"] = json!({"password": "hunter2"});
    let page = page_of(("v1", "Secret"), &[encode("v1.Secret", &secret)]);
    let (client, _) = serve(move |_| as_list(&page, 7), |_| quiet());
    let secrets = Watch::<Packed<Numbers>>::new(client.clone()).spawn();
    let log = Log::capture();
    let numbers = Watch::<Numbers>::new(client).spawn();
    pass(1).await;

    assert_eq!(feed(&numbers).undecodable, 1);
    let unpacked = secrets.get(Some("a"), "s").unwrap().unpack().unwrap_err().to_string();
    for text in [log.take(), unpacked] {
        assert!(text.contains("stringData") && !text.contains("hunter"), "{text}");
    }
}
