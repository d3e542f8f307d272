//! A cluster's worth of pods, the same on every run.

use std::sync::Arc;

use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Node, Pod},
};
use kube::{
    Resource,
    api::ObjectMeta,
    runtime::{reflector, watcher::Event},
};
use podindex::{
    Index, Owner, Scope, Selector,
    index::{Writer, pod_node},
};
use serde_json::{Value, from_value, json};

use super::{
    port::{OrphanKey, Port},
    scaled,
};

pub const PODS_PER_OWNER: usize = 30;
pub const ORPHANS_PER_OWNER: usize = 3;
pub const RESTART_THRESHOLD: i32 = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Orphans {
    Spread,
    /// All in the first namespace, with a quarter of the owners.
    Crowded,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Body {
    Full,
    /// Metadata and a node name.
    Bare,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub owned: usize,
    pub orphans: usize,
    pub namespaces: usize,
    pub layout: Orphans,
    pub body: Body,
}

impl Shape {
    /// The largest cluster that Kubernetes supports.
    pub fn standard(layout: Orphans) -> Self {
        let (owned, orphans) = (scaled(100_000), scaled(50_000));
        Self { owned, orphans, namespaces: scaled(500), layout, body: Body::Full }
    }

    pub fn len(&self) -> usize {
        self.owned + self.orphans
    }

    /// The number of pods of the one large owner, which is app 0.
    pub fn large(&self) -> usize {
        scaled(5000).min(self.owned)
    }

    /// The apps whose owner has exactly 30 pods and shares a namespace with its orphans.
    pub fn ordinary_apps(&self) -> impl Iterator<Item = usize> {
        let apps = 1..=(self.owned - self.large()) / PODS_PER_OWNER;
        apps.filter(|&app| self.layout == Orphans::Spread || self.namespace_of(app) == 0)
    }

    fn namespace_of(&self, app: usize) -> usize {
        let is_in_crowd = self.layout == Orphans::Crowded && app.is_multiple_of(4);
        if is_in_crowd { 0 } else { app % self.namespaces }
    }

    pub fn app_of(&self, number: usize) -> usize {
        match number.checked_sub(self.owned) {
            Some(orphan) => orphan / ORPHANS_PER_OWNER,
            None => number.checked_sub(self.large()).map_or(0, |rest| 1 + rest / PODS_PER_OWNER),
        }
    }

    pub fn replica_set(&self, app: usize) -> ReplicaSet {
        let metadata = ObjectMeta {
            namespace: Some(namespace(self.namespace_of(app))),
            name: Some(format!("service-{app}-{}", hash(app))),
            uid: Some(uid(1, app)),
            ..ObjectMeta::default()
        };
        ReplicaSet { metadata, ..ReplicaSet::default() }
    }
}

pub fn namespace(number: usize) -> String {
    format!("team-{number:04}")
}

pub fn uid(series: u16, number: usize) -> String {
    let bits = (number as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    format!("{:08x}-{series:04x}-4000-8000-{:012x}", bits >> 32, bits & 0xffff_ffff_ffff)
}

pub fn hash(app: usize) -> String {
    uid(0, app).replace('-', "")[..10].to_owned()
}

pub fn node(number: usize) -> Node {
    let name = format!("node-{number:05}");
    from_value(json!({
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name}},
        "status": {"allocatable": {"cpu": "16000m", "memory": "65536Mi", "pods": "110"}},
    }))
    .unwrap()
}

/// An owner as a reconciler has it at hand.
pub struct Client {
    /// Boxed, so that picking a random client is not itself a cache miss on either side.
    pub set: Box<ReplicaSet>,
    pub owner: Owner,
    pub selector: Selector,
}

pub struct Workload {
    pub shape: Shape,
    /// The pods' numbers, in the shuffled order in which they arrive.
    pub order: Vec<usize>,
    templates: [Pod; 2],
}

impl Workload {
    pub fn new(shape: Shape) -> Self {
        let mut order = Vec::from_iter(0..shape.len());
        fastrand::Rng::with_seed(1).shuffle(&mut order);
        let template = |containers| match shape.body {
            Body::Full => template(containers),
            Body::Bare => Pod::default(),
        };
        Self { shape, order, templates: [1, 2].map(template) }
    }

    /// Builds the pod afresh, as decoding a watch event does.
    pub fn pod(&self, number: usize, version: u64) -> Pod {
        let (shape, app) = (&self.shape, self.shape.app_of(number));
        let (set, is_owned) = (shape.replica_set(app), number < shape.owned);
        let is_crowded = !is_owned && shape.layout == Orphans::Crowded;
        let labels = [
            ("app", format!("service-{app}")),
            ("pod-template-hash", hash(app)),
            ("tier", ["web", "worker", "cache"][app % 3].to_owned()),
            ("environment", "production".to_owned()),
        ];
        let mut pod = self.templates[number % 2].clone();
        pod.metadata = ObjectMeta {
            namespace: if is_crowded { Some(namespace(0)) } else { set.metadata.namespace.clone() },
            name: Some(format!("service-{app}-{}-{number:05x}", hash(app))),
            uid: Some(uid(2, number)),
            resource_version: Some((version * 10_000_000 + number as u64).to_string()),
            labels: Some(labels.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()),
            owner_references: is_owned.then(|| Vec::from_iter(set.controller_owner_ref(&()))),
            ..ObjectMeta::default()
        };
        let nodes = (shape.len() / 30).max(1);
        pod.spec.get_or_insert_default().node_name =
            Some(format!("node-{:05}", number * 7 % nodes));
        if let Some(statuses) = pod.status.as_mut().and_then(|it| it.container_statuses.as_mut()) {
            // One pod in fifty is over the threshold.
            let crashes = if number.is_multiple_of(50) { RESTART_THRESHOLD } else { 0 };
            statuses[0].restart_count = crashes + (number % 47) as i32;
        }
        pod
    }

    pub fn pods(&self) -> Vec<Arc<Pod>> {
        self.order.iter().map(|&number| Arc::new(self.pod(number, 1))).collect()
    }

    /// The list that a relist sees, in which one pod in a hundred has changed.
    pub fn relisted(&self, round: u64) -> impl Iterator<Item = Pod> {
        self.order
            .iter()
            .map(move |&n| self.pod(n, if n.is_multiple_of(100) { 2 + round } else { 1 }))
    }

    pub fn client(&self, app: usize) -> Client {
        let set = Box::new(self.shape.replica_set(app));
        let selector = format!("app=service-{app},pod-template-hash={}", hash(app));
        Client { owner: Owner::of(&*set, &()).unwrap(), selector: selector.parse().unwrap(), set }
    }

    pub fn clients(&self) -> Vec<Client> {
        self.shape.ordinary_apps().map(|app| self.client(app)).collect()
    }
}

/// An empty index that keeps pods by node too, as the port does.
pub fn empty_index() -> Index<Pod> {
    let mut builder = Index::builder();
    builder.add_index(pod_node);
    builder.build()
}

pub fn relist(writer: &mut Writer<Pod>, pods: impl IntoIterator<Item = impl Into<Arc<Pod>>>) {
    let mut relist = writer.relist();
    pods.into_iter().for_each(|pod| relist.apply(pod).unwrap());
    relist.commit();
}

pub fn load_index(pods: &[Arc<Pod>]) -> (Index<Pod>, Writer<Pod>) {
    let index = empty_index();
    let mut writer = index.writer(Scope::All).unwrap();
    relist(&mut writer, pods.iter().cloned());
    (index, writer)
}

pub fn load_port(pods: &[Arc<Pod>], orphans: OrphanKey) -> Port {
    let port = Port::new(orphans);
    pods.iter().for_each(|pod| drop(port.update(Arc::clone(pod))));
    port
}

pub fn relist_store(writer: &mut reflector::store::Writer<Pod>, pods: impl Iterator<Item = Pod>) {
    let events =
        [Event::Init].into_iter().chain(pods.map(Event::InitApply)).chain([Event::InitDone]);
    events.for_each(|event| writer.apply_watcher_event(&event));
}

fn template(containers: usize) -> Pod {
    let time = "2026-01-01T00:00:00Z";
    let image = "registry.example.com/team/service:1.24.3";
    let mount = json!({"name": "kube-api-access-x7k2p", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"});
    let resources =
        json!({"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}});
    let container = json!({
        "name": "app", "image": image, "imagePullPolicy": "IfNotPresent", "resources": resources,
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "PORT", "value": "8080"}],
        "ports": [{"containerPort": 8080, "protocol": "TCP"}],
        "terminationMessagePath": "/dev/termination-log", "volumeMounts": [mount],
    });
    let status = json!({
        "name": "app", "image": image, "imageID": format!("{image}@sha256:{}", "a".repeat(64)),
        "containerID": format!("containerd://{}", "b".repeat(64)),
        "ready": true, "started": true, "restartCount": 0, "state": {"running": {"startedAt": time}},
    });
    let conditions: Vec<Value> = ["Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastTransitionTime": time}))
        .into();
    let token = json!({"sources": [{"serviceAccountToken": {"path": "token"}}]});
    from_value(json!({
        "spec": {
            "containers": vec![container; containers], "restartPolicy": "Always",
            "serviceAccountName": "default", "schedulerName": "default-scheduler", "priority": 0,
            "volumes": [{"name": "kube-api-access-x7k2p", "projected": token}],
        },
        "status": {
            "phase": "Running", "qosClass": "Burstable", "startTime": time, "podIP": "192.0.2.7",
            "conditions": conditions, "containerStatuses": vec![status; containers],
        },
    }))
    .unwrap()
}
