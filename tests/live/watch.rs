use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::http::{Request, Response};
use futures::{StreamExt, future};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, Resource, ResourceExt,
    client::Body,
    runtime::{WatchStreamExt, reflector, watcher},
};
use parking_lot::Mutex;
use podindex::{Index, Scope, runtime};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::cluster::*;

/// Forwards connections to the API server while `open` is true, and cuts them when it is not.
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

/// While `expire` is set, answers each watch as a server does that no longer has its history. A
/// control plane this young has forgotten nothing, and so never would.
fn expiring(client: Client, expire: Arc<AtomicBool>) -> Client {
    let service = tower::service_fn(move |request: Request<Body>| {
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        let (client, is_expired) = (client.clone(), is_watch && expire.load(Ordering::Relaxed));
        async move {
            let response = client.send(request).await?;
            let gone = json!({"type": "ERROR", "object": {"code": 410, "reason": "Expired"}});
            let gone = Response::new(Body::from(gone.to_string().into_bytes()));
            kube::Result::<_>::Ok(if is_expired { gone } else { response })
        }
    });
    Client::new(service, "unused")
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn the_index_survives_churn_a_cut_connection_and_a_relist() {
    let cluster = Cluster::new("watch").await;
    let (store, mut store_writer) = reflector::store();
    let mut references = Vec::new();
    for name in ["deleted", "replaced", "untouched"] {
        let owner: ConfigMap = cluster.create(json!({"metadata": {"name": name}})).await;
        references
            .push(json!({"name": name, "ownerReferences": [owner.controller_owner_ref(&())]}));
        store_writer.apply_watcher_event(&watcher::Event::Apply(owner));
    }

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut config = cluster.config.clone();
    let server = config.cluster_url.authority().unwrap().to_string();
    config.cluster_url = format!("https://{}", listener.local_addr().unwrap()).parse().unwrap();
    let ((open, is_open), expire) = (watch::channel(true), Arc::new(AtomicBool::new(false)));
    let client = expiring(Client::try_from(config).unwrap(), Arc::clone(&expire));

    let (index, woken, errors) = (Index::<Pod>::new(), Mutex::new(BTreeSet::new()), Mutex::new(0));
    let api = Api::namespaced(client, &cluster.namespace);
    let events = watcher(api, watcher::Config::default().page_size(4)).inspect(|event| {
        if matches!(event, Ok(watcher::Event::Init)) {
            expire.store(false, Ordering::Relaxed);
        }
    });
    let changes = runtime::feed_index(index.writer(Scope::All).unwrap(), events.default_backoff());
    let feeding =
        runtime::wake_owners(changes, store, (), |_| None).for_each(async |item| match item {
            Ok(owner) => drop(woken.lock().insert(owner.name)),
            Err(_) => *errors.lock() += 1,
        });

    let pods = cluster.api::<Pod>();
    let equals_a_fresh_list = async || {
        let fresh = cluster.list::<Pod>().await;
        let version = |pod: &Pod| (pod.metadata.clone(), pod.spec.clone());
        let stored =
            |pod: &Pod| index.get(Some(&cluster.namespace), &pod.name_any()).map(|it| version(&it));
        index.len() == fresh.len() && fresh.iter().all(|pod| stored(pod) == Some(version(pod)))
    };
    let test = async {
        index.wait_until_ready().await.unwrap();
        for metadata in &references {
            cluster.create_pod(metadata.clone()).await;
        }
        for n in 0..30 {
            let name = cluster.create_pod(json!({"generateName": "churn-"})).await.name_any();
            merge(&pods, &name, json!({"metadata": {"labels": {"n": n.to_string()}}})).await;
            if n % 3 == 0 {
                pods.delete(&name, &Default::default()).await.unwrap();
            }
        }
        eventually(equals_a_fresh_list).await;

        expire.store(true, Ordering::Relaxed);
        open.send_replace(false);
        eventually(async || *errors.lock() > 0).await;
        woken.lock().clear();
        for name in ["deleted", "replaced"] {
            pods.delete(name, &Default::default()).await.unwrap();
        }
        cluster.create_pod(json!({"name": "replaced"})).await;
        assert!(index.get(Some(&cluster.namespace), "deleted").is_some());

        open.send_replace(true);
        eventually(equals_a_fresh_list).await;
        assert!(!expire.load(Ordering::Relaxed), "the watch resumed without a relist");
        assert_eq!(Vec::from_iter(woken.lock().clone()), ["deleted", "replaced"]);
    };
    beside(future::join(relay(listener, server, is_open), feeding), test).await;
}
