//! What must hold for any bytes that a server answers a list or a watch with.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::{Request, Response, header::CONTENT_TYPE};
use http_body_util::StreamBody;
use kube_client::{Client, client::Body};
use podindex::{Scope, SlimPod, runtime::Watch};

const JSON: &str = "application/json";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

pub fn json_reply(bytes: &[u8]) {
    chunks_do_not_matter(bytes, JSON);
}

pub fn protobuf_reply(bytes: &[u8]) {
    chunks_do_not_matter(bytes, PROTOBUF);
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
        let pods = Watch::<SlimPod>::new(Client::new(server, "a")).spawn();
        tokio::time::sleep(Duration::from_millis(100)).await;
        let feed = pods.health().feeds.remove(0);
        assert_ne!(feed.state.name(), "aborted", "{}", feed.state);
        let mut found = Vec::from_iter(pods.list(Scope::All).iter().map(|pod| format!("{pod:?}")));
        found.sort();
        (found, feed.undecodable, feed.errors > 0)
    })
}
