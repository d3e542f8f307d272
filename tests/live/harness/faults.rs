//! Clients that misbehave as networks and servers do, and ways to see what happened.

use std::{
    io,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
};

use axum::http::{Request, Response};
use kube::{Client, Config, client::Body};
use parking_lot::Mutex;
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
};

use super::cluster::eventually;

/// A client whose requests go to `handle`, which may pass them on to `client`.
pub fn through<F>(
    client: Client,
    mut handle: impl FnMut(Request<Body>, Client) -> F + Send + 'static,
) -> Client
where
    F: Future<Output = kube::Result<Response<Body>>> + Send + 'static,
{
    Client::new(tower::service_fn(move |request| handle(request, client.clone())), "unused")
}

/// A client whose requests first go through `intercept`. One that it returns `None` for hangs.
pub fn intercepted(
    client: Client,
    mut intercept: impl FnMut(Request<Body>) -> Option<Request<Body>> + Send + 'static,
) -> Client {
    through(client, move |request, client| {
        let request = intercept(request);
        async move {
            match request {
                Some(request) => client.send(request).await,
                None => std::future::pending().await,
            }
        }
    })
}

pub fn reply(code: u16) -> kube::Result<Response<Body>> {
    let status = json!({"kind": "Status", "code": code, "message": "injected"});
    Ok(Response::builder().status(code).body(status.to_string().into_bytes().into()).unwrap())
}

pub fn is_watch(request: &Request<Body>) -> bool {
    request.uri().query().is_some_and(|query| query.contains("watch=true"))
}

/// A connection to the API server that can be cut.
pub struct Line {
    open: watch::Sender<bool>,
    has_forgotten: Arc<AtomicBool>,
}

impl Line {
    pub async fn to(server: &Config) -> (Self, Client) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut config = server.clone();
        config.cluster_url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
        let (open, is_open) = watch::channel(true);
        tokio::spawn(relay(listener, server.cluster_url.authority().unwrap().to_string(), is_open));

        let line = Self { open, has_forgotten: Arc::default() };
        let has_forgotten = Arc::clone(&line.has_forgotten);
        let client = through(Client::try_from(config).unwrap(), move |request, client| {
            let (has_forgotten, is_watch) = (Arc::clone(&has_forgotten), is_watch(&request));
            async move {
                let response = client.send(request).await?;
                let gone = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}});
                let gone = Response::new(Body::from(gone.to_string().into_bytes()));
                Ok(if is_watch && has_forgotten.swap(false, Relaxed) { gone } else { response })
            }
        });
        (line, client)
    }

    pub fn cut(&self) {
        self.open.send_replace(false);
    }

    pub fn reconnect(&self) {
        self.open.send_replace(true);
    }

    /// Answers the next watch as a server does that no longer has its history. A control plane this
    /// young has forgotten nothing, and so never would.
    pub fn forget_history(&self) {
        self.has_forgotten.store(true, Relaxed);
    }
}

async fn relay(listener: TcpListener, server: String, open: watch::Receiver<bool>) {
    while let Ok((mut client, _)) = listener.accept().await {
        let (server, mut open) = (server.clone(), open.clone());
        tokio::spawn(async move {
            let mut server = TcpStream::connect(server).await.unwrap();
            tokio::select! {
                biased;
                _ = open.wait_for(|open| !open) => {}
                _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
            }
        });
    }
}

/// Holds some requests back until the test lets them go.
pub struct Gate {
    held: Arc<AtomicUsize>,
    passes: Arc<Semaphore>,
}

impl Gate {
    pub fn before(client: Client, holds: fn(&Request<Body>) -> bool) -> (Self, Client) {
        let gate = Self { held: Arc::default(), passes: Arc::new(Semaphore::new(0)) };
        let (held, passes) = (Arc::clone(&gate.held), Arc::clone(&gate.passes));
        let client = through(client, move |request, client| {
            let (held, passes) = (Arc::clone(&held), Arc::clone(&passes));
            async move {
                if holds(&request) {
                    held.fetch_add(1, Relaxed);
                    passes.acquire().await.into_iter().for_each(|pass| pass.forget());
                }
                client.send(request).await
            }
        });
        (gate, client)
    }

    pub async fn holding(&self, requests: usize) {
        eventually(async || self.held.load(Relaxed) == requests).await;
    }

    pub fn pass_those_held(&self) {
        self.passes.add_permits(self.held.swap(0, Relaxed));
    }

    pub fn open(&self) {
        self.passes.close();
    }
}

/// Counts what is under way at once.
#[derive(Clone, Default)]
pub struct Gauge(Arc<(Arc<()>, AtomicUsize)>);

impl Gauge {
    pub fn enter(&self) -> impl Send + use<> {
        let token = Arc::clone(&self.0.0);
        self.0.1.fetch_max(Arc::strong_count(&token) - 1, Relaxed);
        token
    }

    pub fn peak(&self) -> usize {
        self.0.1.load(Relaxed)
    }
}

/// What all tests have logged since the first asked for it.
#[derive(Debug)]
pub struct Log(Mutex<Vec<u8>>);

impl Log {
    pub fn start() -> Arc<Self> {
        static LOG: LazyLock<Arc<Log>> = LazyLock::new(|| {
            let log = Arc::new(Log(Mutex::default()));
            tracing_subscriber::fmt().with_writer(Arc::clone(&log)).init();
            log
        });
        Arc::clone(&LOG)
    }

    pub fn has_line_with(&self, parts: &[&str]) -> bool {
        let text = String::from_utf8_lossy(&self.0.lock()).into_owned();
        text.lines().any(|line| parts.iter().all(|part| line.contains(part)))
    }
}

impl io::Write for &Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
