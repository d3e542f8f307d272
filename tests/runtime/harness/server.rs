//! A strict fake cluster behind a server that can refuse, lag and rewrite.

use std::{sync::Arc, time::Duration};

use axum::http::{Method, Request, Response};
use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, Resource,
    api::{DeleteParams, DynamicObject, Patch},
    client::Body,
    core::{ApiResource, PartialObjectMeta},
    runtime::{applier, controller::Action},
};
use parking_lot::Mutex;
use podindex::{
    claim::Rules,
    runtime::{Children, Error, FakeCluster, Triggers, Watch, Watchable, Wiring},
};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    replicas_example::{self, PodPool},
    support::*,
};

/// It may edit a write's body, or refuse it with a code and a message, which is also the cause.
pub type Admission = fn(&Method, &mut Value) -> Option<(u16, &'static str)>;

/// What becomes of a request, given its method and URL.
pub type Network = fn(&str) -> Fate;

pub enum Fate {
    Served,
    Answered(u16),
    StoredAndAnswered(u16),
    /// As kube's retry layer does after a 504.
    SentTwice,
    Hung,
}

#[derive(Clone)]
pub struct Server {
    pub network: Arc<Mutex<Network>>,
    pub cluster: FakeCluster,
    pub admission: Arc<Mutex<Admission>>,
    pub lag: Arc<Mutex<Duration>>,
    /// How long the reply to any other request is on its way.
    pub latency: Arc<Mutex<Duration>>,
    /// All but watches.
    pub requests: Arc<Mutex<Vec<String>>>,
    pub errors: Arc<Mutex<Vec<String>>>,
}

impl Server {
    pub fn new() -> Self {
        let (lag, latency, requests, errors) = Default::default();
        let admission: Admission = |_, _| None;
        let network: Network = |_| Fate::Served;
        Self {
            network: Arc::new(network.into()),
            cluster: FakeCluster::strict(),
            admission: Arc::new(admission.into()),
            lag,
            latency,
            requests,
            errors,
        }
    }

    /// Each write takes 10 ms.
    pub fn client(&self) -> Client {
        let server = self.clone();
        Client::new(tower::service_fn(move |request| server.clone().answer(request)), "a")
    }

    pub async fn answer(self, request: Request<Body>) -> kube::Result<Response<axum::body::Body>> {
        let (head, body) = request.into_parts();
        let mut body = serde_json::from_slice(&body.collect_bytes().await?).unwrap_or(json!({}));
        let line = format!("{} {}", head.method, head.uri);
        if !line.contains("watch=true") {
            self.requests.lock().push(line.clone());
        }
        if head.method != Method::GET {
            sleep(Duration::from_millis(10)).await;
            let admission = *self.admission.lock();
            if let Some((code, message)) = admission(&head.method, &mut body) {
                let details = json!({"causes": [{"reason": message}]});
                let status =
                    json!({"code": code, "message": message, "details": details}).to_string();
                return Ok(Response::builder().status(code).body(status.into()).unwrap());
            }
        }
        let client = self.cluster.client();
        let send =
            || client.send(Request::from_parts(head.clone(), body.to_string().into_bytes().into()));
        let fate = self.network.lock()(&line);
        if matches!(fate, Fate::StoredAndAnswered(_) | Fate::SentTwice) {
            send().await?;
        }
        let reply = match fate {
            Fate::Served | Fate::SentTwice => send().await?,
            Fate::Answered(code) | Fate::StoredAndAnswered(code) => {
                let status = json!({"code": code, "message": "injected"}).to_string();
                return Ok(Response::builder().status(code).body(status.into()).unwrap());
            }
            Fate::Hung => std::future::pending().await,
        };
        Ok(reply.map(|body| {
            let chunks = axum::body::Body::new(body).into_data_stream().then(move |chunk| {
                let lag =
                    *if line.contains("watch=true") { &self.lag } else { &self.latency }.lock();
                async move {
                    if !lag.is_zero() {
                        sleep(lag).await
                    }
                }
                .map(|()| chunk)
            });
            axum::body::Body::from_stream(chunks)
        }))
    }

    pub fn count(&self, part: &str) -> usize {
        self.requests.lock().iter().filter(|line| line.contains(part)).count()
    }

    /// The requests since the last call, by method.
    pub fn methods(&self) -> Vec<String> {
        let method = |line: String| line.split(' ').next().unwrap().to_owned();
        self.requests.lock().drain(..).map(method).collect()
    }

    pub fn pods(&self) -> usize {
        self.cluster.list::<Pod>().unwrap().len()
    }

    pub fn add_pool(&self, replicas: u16) -> PodPool {
        let template = json!({"metadata": {"labels": {"app": "web"}}});
        let spec = json!({"replicas": replicas, "selector": "app=web", "template": template});
        self.cluster
            .add(parse(json!({"metadata": {"namespace": "a", "name": "web"}, "spec": spec})))
            .unwrap()
    }

    /// The example's controller, but it retries only after a minute.
    pub fn run_pools(&self, rules: fn(&PodPool) -> Result<Rules<Pod>, Error>) {
        let mut wiring = Wiring::new("test", Watch::new(self.client()));
        let pods = Arc::new(wiring.claims(Watch::new(self.client()), rules));
        let (store, triggers) = wiring.start();
        let errors = Arc::clone(&self.errors);
        let retry = move |_, error: &Error, _| {
            errors.lock().push(error.to_string());
            Action::requeue(Duration::from_secs(60))
        };
        let reconciler = |pool, pods| replicas_example::reconcile(pool, pods).boxed();
        tokio::spawn(applier(reconciler, retry, pods, store, triggers, Default::default()).count());
    }

    /// The children of a ConfigMap, with the watches running and no reconciler.
    pub async fn children<K: Watchable>(
        &self,
        watch: Watch<K>,
    ) -> (ConfigMap, Children<ConfigMap, K>, impl Sized + use<K>) {
        let parent = self.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(self.client()));
        let children = wiring.claims(watch, |it| Ok(Rules::match_everything(it, &())?));
        let running = wiring.start();
        pass(1).await;
        (parent, children, running)
    }

    pub async fn edit<K: Resource<DynamicType = ()>>(&self, name: &str, patch: Value) {
        let resource = ApiResource::erase::<K>(&());
        let api = Api::<DynamicObject>::namespaced_with(self.cluster.client(), "a", &resource);
        let is_status = patch.get("status").is_some();
        let (params, patch) = (Default::default(), Patch::Merge(patch));
        if is_status {
            api.patch_status(name, &params, &patch).await
        } else {
            api.patch(name, &params, &patch).await
        }
        .unwrap();
    }

    pub async fn delete_pool(&self, params: DeleteParams) {
        let pools = Api::<PartialObjectMeta<PodPool>>::namespaced(self.cluster.client(), "a");
        pools.delete("web", &params).await.unwrap();
    }
}

pub async fn pass(seconds: u64) {
    sleep(Duration::from_secs(seconds)).await;
}

/// The names of the owners that have been woken since the last call.
pub async fn woken<O: Watchable>(triggers: &mut Triggers<O>) -> Vec<String> {
    triggers.take_until(Box::pin(pass(5))).map(|Ok(owner)| owner.name).collect().await
}
