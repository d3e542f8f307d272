//! One side, on one thread. It prints its bytes and CPU seconds when it is ready, and then the
//! seconds until the last event can be read.

use std::{
    env, fs,
    time::{Duration, Instant},
};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config, ResourceExt,
    runtime::{WatchStreamExt, reflector, reflector::ObjectRef, watcher},
};
use podindex::{
    Index, Packed, SlimPod,
    index::Builder,
    runtime::{Resolver, Watch, Watchable},
};
use serde::{Deserialize, Serialize};

use crate::common::server::{CHANGED_VERSION, NAMESPACE};

/// The environment variable that makes a process a client.
pub const JOB: &str = "SCORECARD_CLIENT";

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub cache: Cache,
    pub port: u16,
    pub last_changed: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Cache {
    Slim,
    SlimWithLabels,
    Whole,
    Packed,
    Store,
    SlimStore,
    /// It says nothing of versions, so its events are not timed.
    Resolver,
}

/// Gives the resource version of the pod that changes last.
type Probe = Box<dyn Fn() -> Option<String>>;

/// Whether this process was one.
pub fn run_as_client() -> bool {
    env::var(JOB).map(|job| run(serde_json::from_str(&job).unwrap())).is_ok()
}

pub fn connect(port: u16) -> Client {
    Client::try_from(Config::new(format!("http://127.0.0.1:{port}").parse().unwrap())).unwrap()
}

#[tokio::main(flavor = "current_thread")]
async fn run(Job { cache, port, last_changed }: Job) {
    let client = connect(port);
    let (bytes, cpu) = (anonymous_bytes(), cpu_seconds());
    let version = match cache {
        Cache::Slim => index::<SlimPod>(client, Index::builder(), last_changed).await,
        Cache::SlimWithLabels => {
            let mut builder = Index::builder();
            builder.index_labels();
            index::<SlimPod>(client, builder, last_changed).await
        }
        Cache::Whole => index::<Pod>(client, Index::builder(), last_changed).await,
        Cache::Packed => index::<Packed<Pod>>(client, Index::builder(), last_changed).await,
        Cache::Store => store::<Pod>(client, last_changed).await,
        Cache::SlimStore => store::<SlimPod>(client, last_changed).await,
        Cache::Resolver => resolver(client, last_changed).await,
    };
    println!("{}\n{}", anonymous_bytes() - bytes, cpu_seconds() - cpu);
    let start = Instant::now();
    while version().as_deref() != Some(CHANGED_VERSION) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    println!("{}", start.elapsed().as_secs_f64());
}

async fn index<K: Watchable<DynamicType = ()>>(
    client: Client,
    builder: Builder<K>,
    name: String,
) -> Probe {
    let pods = Watch::new(client).indexes(builder).spawn();
    pods.wait_until_ready().await.unwrap();
    Box::new(move || pods.get(Some(NAMESPACE), &name)?.resource_version())
}

async fn resolver(client: Client, name: String) -> Probe {
    let pods = Resolver::new(client).spawn();
    pods.wait_until_ready().await.unwrap();
    Box::new(move || pods.by_name(NAMESPACE, &name).map(|_| CHANGED_VERSION.to_owned()))
}

async fn store<K: Watchable<DynamicType = ()>>(client: Client, name: String) -> Probe {
    let (pods, writer) = reflector::store();
    let events = watcher(Api::<K>::all(client), Default::default()).reflect(writer);
    tokio::spawn(events.for_each(async |event| drop(event.unwrap())));
    pods.wait_until_ready().await.unwrap();
    let key = ObjectRef::new(&name).within(NAMESPACE);
    Box::new(move || pods.get(&key)?.resource_version())
}

fn anonymous_bytes() -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    1024.0 * first_number(status.split_once("RssAnon:").unwrap().1)
}

fn cpu_seconds() -> f64 {
    first_number(&fs::read_to_string("/proc/self/schedstat").unwrap()) / 1e9
}

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
