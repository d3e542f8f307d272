//! One sample: one side of one measure, on one thread. It prints its cost as JSON.

use std::{
    env, fs, io,
    path::Path,
    time::{Duration, Instant},
};

use axum::http::{
    Request, Response,
    header::{ACCEPT, CONTENT_TYPE},
};
use futures::{FutureExt, StreamExt};
use http_body_util::BodyExt;
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Node, Pod, Secret},
};
use kube::{
    Api, Client, ResourceExt,
    client::Body,
    core::{ObjectMeta, PartialObjectMeta},
    runtime::{WatchStreamExt, reflector, reflector::ObjectRef, watcher},
};
use podindex::{
    Packed, SlimPod,
    runtime::{GraphWatch, Watch, Watchable},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{runtime::Runtime, sync::watch};

use super::{
    floor::discard_list,
    kinds::{CHANGED, Kind, Name},
};
use crate::{
    faults::{Gate, is_watch, through},
    replicas::PodPool,
};

/// The environment variable that makes a process a client.
pub const JOB: &str = "LISTS_CLIENT";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub measure: Measure,
    pub kind: Kind,
    pub side: Side,
    pub objects: usize,
    pub last_changed: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Measure {
    FirstList,
    /// One in which nothing has changed.
    Relist,
    Backlog,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Side {
    Slim,
    SlimStore,
    Floor,
    Whole,
    WholeStore,
    Packed,
    Own,
    Graph,
    MetadataStore,
}

impl Side {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slim => "Watch<SlimPod>",
            Self::SlimStore => "Store<SlimPod>",
            Self::Floor => "receive and discard",
            Self::Whole => "Watch<K>",
            Self::WholeStore => "Store<K>",
            Self::Packed => "Watch<Packed<K>>",
            Self::Own => "Watch<OwnPod>",
            Self::Graph => "GraphWatch",
            Self::MetadataStore => "Store<PartialObjectMeta>",
        }
    }
}

/// What a user might declare, to read two fields of each pod.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Pod)]
struct OwnPod {
    metadata: ObjectMeta,
    spec: OwnSpec,
    status: OwnStatus,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OwnSpec {
    node_name: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct OwnStatus {
    phase: Option<String>,
}

/// Times are in seconds. Bytes are those requested from the allocator, beyond what was held before.
#[derive(Serialize, Deserialize)]
pub struct Cost {
    pub wall: f64,
    pub client_cpu: f64,
    pub server_cpu: f64,
    pub peak_bytes: f64,
    pub steady_bytes: f64,
}

/// Keeps a cache alive, and says whether it shows the change to an object.
type Probe = Box<dyn Fn(&Name) -> bool>;

/// Whether this process was one.
pub fn run_as_client() -> bool {
    let Ok(job) = env::var(JOB) else { return false };
    let job: Job = serde_json::from_str(&job).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _context = runtime.enter();
    let client = runtime.block_on(Client::try_default()).unwrap();
    let cost = match job.measure {
        Measure::FirstList => cost(&runtime, list(&job, client)),
        Measure::Relist => relist(&runtime, &job, client),
        Measure::Backlog => backlog(&runtime, &job, client),
    };
    println!("{}", json!(cost));
    // Freeing the cache would only keep the next sample waiting.
    std::process::exit(0)
}

/// The first watch is held back, and then told that its version has expired.
fn relist(runtime: &Runtime, job: &Job, client: Client) -> Cost {
    if job.side == Side::Floor {
        runtime.block_on(discard_list(&client));
        return cost(runtime, discard_list(&client));
    }
    let (counter, mut watches) = watch::channel(0);
    let expiring = through(client, move |request, client| {
        let is_watch = is_watch(&request);
        counter.send_modify(|watches| *watches += usize::from(is_watch));
        async move {
            if !is_watch {
                return client.send(request).await;
            }
            let expired = json!({"type": "ERROR", "object": {"code": 410}});
            Ok(Response::new(expired.to_string().into_bytes().into()))
        }
    });
    let (gate, held) = Gate::before(expiring, is_watch);
    let _cache = runtime.block_on(list(job, held));
    cost(runtime, async {
        gate.open();
        watches.wait_for(|&watches| watches >= 2).await.unwrap();
    })
}

/// Says that it has listed, and waits for a line that says that the backlog is there.
fn backlog(runtime: &Runtime, job: &Job, client: Client) -> Cost {
    let (gate, held) = Gate::before(client, is_watch);
    let held = accepting_watches_at_once(held);
    let shows = runtime.block_on(list(job, held));
    println!("listed");
    let told = runtime.spawn_blocking(|| io::stdin().read_line(&mut String::new()));
    runtime.block_on(told).unwrap().unwrap();
    cost(runtime, async {
        gate.open();
        while !shows(job.last_changed.as_ref().unwrap()) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
}

/// A watch that is answered late would list again.
fn accepting_watches_at_once(client: Client) -> Client {
    let answer = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            if !is_watch(&request) {
                return Ok(client.send(request).await?.map(axum::body::Body::new));
            }
            let accepted =
                request.headers().get(ACCEPT).map_or("application/json", |it| it.to_str().unwrap());
            let reply =
                Response::builder().header(CONTENT_TYPE, accepted.split(',').next().unwrap());
            let events =
                async move { client.send(request).await.unwrap().into_body().into_data_stream() };
            Ok::<_, kube::Error>(
                reply.body(axum::body::Body::from_stream(events.flatten_stream())).unwrap(),
            )
        }
    };
    Client::new(tower::service_fn(answer), "default")
}

async fn list(job: &Job, client: Client) -> Probe {
    match job.kind {
        Kind::Pods => list_of::<Pod>(job, client).await,
        Kind::Deployments => list_of::<Deployment>(job, client).await,
        Kind::Nodes => list_of::<Node>(job, client).await,
        Kind::Secrets => list_of::<Secret>(job, client).await,
        Kind::Custom => list_of::<PodPool>(job, client).await,
    }
}

async fn list_of<K: Watchable<DynamicType = ()>>(job: &Job, client: Client) -> Probe {
    match job.side {
        Side::Whole => index::<K>(client, job.objects).await,
        Side::Packed => index::<Packed<K>>(client, job.objects).await,
        Side::WholeStore => store::<K>(client, job.objects).await,
        Side::Slim => index::<SlimPod>(client, job.objects).await,
        Side::Own => index::<OwnPod>(client, job.objects).await,
        Side::SlimStore => store::<SlimPod>(client, job.objects).await,
        Side::MetadataStore => store::<PartialObjectMeta<Pod>>(client, job.objects).await,
        Side::Floor => {
            discard_list(&client).await;
            Box::new(|_| false)
        }
        Side::Graph => {
            let graph = GraphWatch::new(client).kind::<Pod>(&()).spawn();
            graph.wait_until_ready().await.unwrap();
            assert_eq!(graph.health().objects, job.objects);
            Box::new(move |_| graph.health().changes > 0)
        }
    }
}

async fn index<K: Watchable<DynamicType = ()>>(client: Client, size: usize) -> Probe {
    let objects = Watch::<K>::new(client).spawn();
    objects.wait_until_ready().await.unwrap();
    assert_eq!(objects.len(), size);
    Box::new(move |Name { namespace, name }| {
        objects.get(namespace.as_deref(), name).unwrap().labels().contains_key(CHANGED)
    })
}

async fn store<K: Watchable<DynamicType = ()>>(client: Client, size: usize) -> Probe {
    let (objects, writer) = reflector::store::<K>();
    let events = watcher(Api::all(client), Default::default()).reflect(writer);
    tokio::spawn(events.for_each(async |_| {}));
    objects.wait_until_ready().await.unwrap();
    assert_eq!(objects.len(), size);
    Box::new(move |Name { namespace, name }| {
        let mut key = ObjectRef::new(name);
        key.namespace.clone_from(namespace);
        objects.get(&key).unwrap().labels().contains_key(CHANGED)
    })
}

fn cost(runtime: &Runtime, work: impl Future) -> Cost {
    let server = api_server();
    let own_cpu = || {
        // The kernel brings a running thread's count up to date when it leaves the processor.
        std::thread::sleep(Duration::from_micros(1));
        cpu_seconds(Path::new("/proc/self"))
    };
    let server_before = cpu_seconds(&server);
    let client_before = own_cpu();
    let start = Instant::now();
    let bytes = allocation_counter::measure(|| std::mem::forget(runtime.block_on(work)));
    Cost {
        wall: start.elapsed().as_secs_f64(),
        client_cpu: own_cpu() - client_before,
        server_cpu: cpu_seconds(&server) - server_before,
        peak_bytes: bytes.bytes_max as f64,
        steady_bytes: bytes.bytes_current as f64,
    }
}

/// The folder under `/proc` of the API server whose files lie beside the kubeconfig.
fn api_server() -> std::path::PathBuf {
    let tokens = Path::new(&env::var("KUBECONFIG").unwrap()).with_file_name("tokens.csv");
    let is_server = |process: &Path| {
        let command = fs::read_to_string(process.join("cmdline")).unwrap_or_default();
        command.contains(tokens.to_str().unwrap())
    };
    let mut processes = fs::read_dir("/proc").unwrap().map(|entry| entry.unwrap().path());
    processes.find(|process| is_server(process)).expect("run under tests/tools/control-plane")
}

fn cpu_seconds(process: &Path) -> f64 {
    let mut nanoseconds = 0.0;
    for thread in fs::read_dir(process.join("task")).unwrap() {
        let counts = fs::read_to_string(thread.unwrap().path().join("schedstat")).unwrap();
        nanoseconds += counts.split(' ').next().unwrap().parse::<f64>().unwrap();
    }
    nanoseconds / 1e9
}
