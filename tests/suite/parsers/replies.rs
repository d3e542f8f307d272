//! What must hold for any bytes that a server answers a list or a watch with.

use std::{convert::Infallible, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::Pod;
use kube_client::{Client, client::Body};
use podindex::{
    Packed, Scope, SlimPod,
    runtime::{Watch, Watchable},
};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub fn json_reply(bytes: &[u8]) {
    chunks_do_not_matter(bytes, JSON);
}

pub fn protobuf_reply(bytes: &[u8]) {
    chunks_do_not_matter(bytes, PROTOBUF);
}

/// Bytes that are read both as a `Pod` and packed give the same pod. Returns whether these were.
pub fn protobuf_pod(bytes: &[u8]) -> bool {
    let field = |number: u8, bytes: &[u8]| {
        let mut encoded = vec![number << 3 | 2];
        prost::encode_length_delimiter(bytes.len(), &mut encoded).unwrap();
        [&encoded, bytes].concat()
    };
    let types = field(1, &[field(1, b"v1"), field(2, b"PodList")].concat());
    let list = [field(1, &field(2, b"1")), field(2, bytes)].concat();
    let page = [b"k8s\0".to_vec(), types, field(2, &list)].concat();

    let (whole, ..) = objects::<Pod>(&page, usize::MAX, PROTOBUF, false);
    let (packed, ..) = objects::<Packed<Pod>>(&page, usize::MAX, PROTOBUF, false);
    let unpacked = packed.first().map(|packed| packed.unpack());
    let Some((whole, unpacked)) = whole.first().zip(unpacked) else { return false };
    assert_eq!(**whole, unpacked.unwrap());
    true
}

fn chunks_do_not_matter(bytes: &[u8], format: &'static str) {
    for is_watch in [false, true] {
        let whole = read(bytes, usize::MAX, format, is_watch);
        assert_eq!(read(bytes, 1 + bytes.len() % 7, format, is_watch), whole);
    }
}

/// The pods that come of one reply, how many do not decode, and whether it fails.
pub fn read(
    bytes: &[u8],
    chunk: usize,
    format: &'static str,
    is_watch: bool,
) -> (Vec<String>, usize, bool) {
    let (pods, undecodable, fails) = objects::<SlimPod>(bytes, chunk, format, is_watch);
    let mut found = Vec::from_iter(pods.iter().map(|pod| format!("{pod:?}")));
    found.sort();
    (found, undecodable, fails)
}

fn objects<K: Watchable<DynamicType = ()>>(
    bytes: &[u8],
    chunk: usize,
    format: &'static str,
    is_watch: bool,
) -> (Vec<Arc<K>>, usize, bool) {
    let chunks = Vec::from_iter(bytes.chunks(chunk).map(Bytes::copy_from_slice));
    let empty_list = vec![Bytes::from(r#"{"metadata":{"resourceVersion":"1"},"items":[]}"#)];
    let mut replies = vec![(format, chunks)];
    replies.extend(is_watch.then_some((JSON, empty_list)));
    let server = tower::service_fn(move |_: Request<Body>| {
        let reply = replies.pop();
        async move {
            let Some((format, chunks)) = reply else { return std::future::pending().await };
            let frames =
                stream::iter(chunks).map(|it| Ok::<_, Infallible>(http_body::Frame::data(it)));
            Response::builder().header(CONTENT_TYPE, format).body(StreamBody::new(frames))
        }
    });

    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.unwrap().block_on(async {
        let pods = Watch::<K>::new(Client::new(server, "a")).spawn();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let feed = pods.health().feeds.remove(0);
        assert_ne!(feed.state.name(), "aborted", "{}", feed.state);
        (Vec::from_iter(pods.list(Scope::All)), feed.undecodable, feed.errors > 0)
    })
}
