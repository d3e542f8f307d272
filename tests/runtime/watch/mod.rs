//! The watch loop against a server that misbehaves, on a paused clock.

mod closures;
mod fallback;
mod feed;
mod formats;
mod graph;
mod outages;
mod packed;
mod protobuf;
mod readiness;
mod relists;
mod shared;
mod table;

use std::{convert::Infallible, io, sync::Arc, time::Duration};

use axum::{
    body::Body,
    http::{Request, Response},
};
use futures::{StreamExt, stream};
use kube::Client;
use parking_lot::Mutex;
use podindex::{
    Index,
    health::{FeedHealth, FeedState},
};
use serde::Serialize;
use serde_json::{Value, json};

/// A status, headers, and chunks. A reply that is `None` never comes.
type Reply = Option<Response<Body>>;

#[derive(Clone)]
struct Asked {
    query: String,
    accept: String,
    /// How many of its verb came before it.
    number: usize,
}

impl Asked {
    fn is_watch(&self) -> bool {
        self.query.contains("watch=true")
    }
}

#[derive(Clone, Default)]
struct Requests(Arc<Mutex<Vec<Asked>>>);

impl Requests {
    fn lists(&self) -> Vec<Asked> {
        self.0.lock().iter().filter(|asked| !asked.is_watch()).cloned().collect()
    }

    fn watches(&self) -> Vec<Asked> {
        self.0.lock().iter().filter(|asked| asked.is_watch()).cloned().collect()
    }
}

fn serve(
    mut list: impl FnMut(&Asked) -> Reply + Send + 'static,
    mut watch: impl FnMut(&Asked) -> Reply + Send + 'static,
) -> (Client, Requests) {
    let requests = Requests::default();
    let log = requests.clone();
    let service = tower::service_fn(move |request: Request<kube::client::Body>| {
        let query = request.uri().query().unwrap().to_owned();
        let accept =
            request.headers().get("accept").map_or("", |it| it.to_str().unwrap()).to_owned();
        let mut asked = Asked { query, accept, number: 0 };
        asked.number = if asked.is_watch() { log.watches().len() } else { log.lists().len() };
        let reply = if asked.is_watch() { watch(&asked) } else { list(&asked) };
        log.0.lock().push(asked);
        async move {
            let Some(reply) = reply else { return std::future::pending().await };
            Ok::<_, Infallible>(reply)
        }
    });
    (Client::new(service, "unused"), requests)
}

/// How a body goes on after its bytes.
#[derive(Clone, Copy)]
enum Then {
    End,
    Hang,
    Cut,
}

fn body(chunks: impl IntoIterator<Item = impl Into<Vec<u8>>>, then: Then) -> Reply {
    let chunks: Vec<io::Result<Vec<u8>>> = chunks.into_iter().map(|it| Ok(it.into())).collect();
    let rest = match then {
        Then::End => stream::empty().boxed(),
        Then::Hang => stream::pending().boxed(),
        Then::Cut => stream::iter([Err(io::ErrorKind::ConnectionReset.into())]).boxed(),
    };
    Some(Response::new(Body::from_stream(stream::iter(chunks).chain(rest))))
}

fn with_header(reply: Reply, name: &'static str, value: &str) -> Reply {
    let mut reply = reply?;
    reply.headers_mut().insert(name, value.parse().unwrap());
    Some(reply)
}

fn with_status(reply: Reply, code: u16) -> Reply {
    let mut reply = reply?;
    *reply.status_mut() = code.try_into().unwrap();
    Some(reply)
}

fn refusal(code: u16) -> Reply {
    with_status(body([json!({"code": code, "message": "refused"}).to_string()], Then::End), code)
}

fn list_text(version: u64, items: impl Serialize) -> String {
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items}).to_string()
}

fn list(version: u64, items: impl Serialize) -> Reply {
    body([list_text(version, items)], Then::End)
}

fn line(kind: &str, object: impl Serialize) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}

fn expired() -> Reply {
    body([line("ERROR", json!({"code": 410}))], Then::End)
}

fn quiet() -> Reply {
    body([""], Then::Hang)
}

fn named(name: &str, version: u64) -> Value {
    let version = version.to_string();
    json!({"metadata": {"namespace": "a", "name": name, "uid": name, "resourceVersion": version}})
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

fn feed<K: kube::Resource>(index: &Index<K>) -> FeedHealth {
    index.health().feeds.remove(0)
}

/// Why the feed is failing.
#[track_caller]
fn reason<K: kube::Resource>(index: &Index<K>) -> String {
    match feed(index).state {
        FeedState::Failing { reason, .. } => reason,
        state => panic!("the feed is {state}"),
    }
}
