//! Servers that cost next to nothing themselves.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    body::{Body, Bytes},
    http::{Request, Response},
};
use futures::{StreamExt, TryStreamExt, channel::mpsc};
use kube::Client;
use parking_lot::Mutex;
use serde_json::{Value, json};

/// Answers each list in one page, and each watch with what is sent to it.
#[derive(Clone, Default)]
pub struct Scripted {
    lists: BTreeMap<&'static str, Bytes>,
    watches: Arc<Mutex<BTreeMap<String, mpsc::UnboundedSender<String>>>>,
}

fn page(items: Vec<Value>) -> Bytes {
    json!({"metadata": {"resourceVersion": "1"}, "items": items}).to_string().into()
}

impl Scripted {
    pub fn listing(mut self, plural: &'static str, items: impl IntoIterator<Item = Value>) -> Self {
        self.lists.insert(plural, page(items.into_iter().collect()));
        self
    }

    pub fn send(&self, plural: &str, event: &str, objects: impl Iterator<Item = Value>) {
        for object in objects {
            let line = format!("{}\n", json!({"type": event, "object": object}));
            self.watches.lock()[plural].unbounded_send(line).unwrap();
        }
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        let answer = move |request: Request<kube::client::Body>| {
            let plural = request.uri().path().rsplit('/').next().unwrap();
            let body = if request.uri().query().unwrap().contains("watch=true") {
                let (sender, lines) = mpsc::unbounded();
                server.watches.lock().insert(plural.to_owned(), sender);
                Body::from_stream(lines.map(Ok::<_, Infallible>))
            } else {
                server.lists.get(plural).cloned().unwrap_or_else(|| page(Vec::new())).into()
            };
            std::future::ready(Ok::<_, Infallible>(Response::new(body)))
        };
        Client::new(tower::service_fn(answer), "a")
    }
}

/// With the number of bytes in its replies.
pub fn counting(client: Client) -> (Client, Arc<AtomicUsize>) {
    let bytes = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&bytes);
    let answer = move |request| {
        let (client, counter) = (client.clone(), Arc::clone(&counter));
        async move {
            let count = move |chunk: &Bytes| _ = counter.fetch_add(chunk.len(), Relaxed);
            let reply = client.send(request).await?;
            Ok::<_, kube::Error>(reply.map(|body| {
                Body::from_stream(Body::new(body).into_data_stream().inspect_ok(count))
            }))
        }
    };
    (Client::new(tower::service_fn(answer), "a"), bytes)
}
