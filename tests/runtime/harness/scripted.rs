//! An API server that follows a script.

use std::{collections::VecDeque, convert::Infallible, sync::Arc};

use axum::http::{Request, Response};
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::Value;

/// Gives its replies in order, with no socket, and then never answers again.
#[derive(Clone, Default)]
pub struct Server {
    replies: Arc<Mutex<VecDeque<(u16, Value)>>>,
    pub requests: Arc<Mutex<Vec<(String, Value)>>>,
}

impl Server {
    pub fn replying(replies: impl IntoIterator<Item = (u16, Value)>) -> Self {
        Self { replies: Arc::new(Mutex::new(replies.into_iter().collect())), ..Self::default() }
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| server.clone().answer(request)), "unused")
    }

    async fn answer(self, request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let line = format!("{} {}", request.method(), request.uri().path());
        let body = request.into_body().collect_bytes().await.unwrap();
        self.requests.lock().push((line, serde_json::from_slice(&body).unwrap_or_default()));
        let Some((code, body)) = self.replies.lock().pop_front() else {
            return std::future::pending().await;
        };
        Ok(Response::builder().status(code).body(body.to_string().into_bytes().into()).unwrap())
    }

    pub fn lines(&self) -> Vec<String> {
        self.requests.lock().iter().map(|(line, _)| line.clone()).collect()
    }
}
