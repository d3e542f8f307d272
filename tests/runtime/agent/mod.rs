//! A resolver on a fake cluster. The directory's own rules have a model test beside them.

mod on_node;

use std::{
    net::IpAddr,
    sync::{Arc, mpsc::RecvTimeoutError::Disconnected},
    time::Duration,
};

use axum::http::{Request, Response};
use futures::FutureExt;
use k8s_openapi::api::{
    apps::v1::ReplicaSet,
    core::v1::{Namespace, Node, Pod, Service},
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, DynamicObject},
    client::Body,
    core::ApiResource,
    runtime::watcher,
};
use parking_lot::Mutex;
use podindex::{
    Retention,
    health::FeedState,
    owners::Workload,
    runtime::{
        Resolver,
        agent::{Change, ContainerKind, Peer, PodDirectory, PodInfo},
    },
};
use serde_json::{Value, json};

use crate::{
    harness::server::{Fate, Server, pass},
    support::*,
};

const ADDRESS: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 7));

/// The part of a path that is refused, and with which code.
type Refusal = Arc<Mutex<Option<(&'static str, u16)>>>;

fn refusing(server: &Server, part: &'static str, code: u16) -> (Client, Refusal) {
    let (server, refusal) = (server.clone(), Refusal::new(Some((part, code)).into()));
    let current = Arc::clone(&refusal);
    let service = tower::service_fn(move |request: Request<Body>| {
        let refused = current.lock().filter(|(part, _)| request.uri().path().contains(part));
        let server = server.clone();
        async move {
            match refused {
                Some((_, code)) => Ok(Response::builder().status(code).body("no".into()).unwrap()),
                None => server.answer(request).await,
            }
        }
    });
    (Client::new(service, "a"), refusal)
}

/// A Deployment's pod with a Service, on a node with labels.
fn shop() -> Server {
    let server = Server::new();
    let set = object::<ReplicaSet>("a/web-1").with_reference(reference(
        "apps/v1",
        "Deployment",
        "web",
        "w",
    ));
    // The collector would take a set whose Deployment is missing.
    server
        .cluster
        .add(object::<k8s_openapi::api::apps::v1::Deployment>("a/web").with_uid("w"))
        .unwrap();
    let set = server.cluster.add(set).unwrap();
    server.cluster.add(web("p", "one").controlled_by(&set)).unwrap();
    server.cluster.add(service("front", json!({"selector": {"app": "web"}}))).unwrap();
    server.cluster.add(object::<Namespace>("a").with_label("team", "shop")).unwrap();
    server.cluster.add(object::<Node>("one").with_label("zone", "east")).unwrap();
    server
}

fn web(name: &str, node: &str) -> Pod {
    parse(json!({
        "metadata": {
            "namespace": "a",
            "name": name,
            "labels": {"app": "web", "team": "shop"},
            "annotations": {"scrape": "true", "noise": "1"},
        },
        "spec": {"nodeName": node, "containers": [{"name": "app", "image": "web:1"}]},
        "status": {"phase": "Running", "podIP": ADDRESS},
    }))
}

fn service(name: &str, spec: Value) -> Service {
    parse(json!({"metadata": {"namespace": "a", "name": name}, "spec": spec}))
}

fn everything(client: Client) -> Resolver {
    Resolver::new(client).with_services().with_namespace_labels().with_node_labels()
}

fn placed(resolver: Resolver, is_on_node: bool) -> Resolver {
    if is_on_node { resolver.on_node("one") } else { resolver }
}

/// The workload, the Services, the namespace's team and the node's zone, with `?` for unknown.
fn summary(pod: &PodInfo) -> String {
    let workload = match pod.workload() {
        Workload::Found(owner) => owner.name(),
        Workload::Pending(_) => "?",
        Workload::None => "-",
    };
    let services = pod.services().map_or("?".into(), |names| Vec::from_iter(names).join(","));
    let team = pod.namespace_labels().map_or("?", |labels| labels.get("team").unwrap_or("-"));
    let zone = pod.node_labels().map_or("?", |labels| labels.get("zone").unwrap_or("-"));
    format!("{workload} [{services}] {team} {zone}")
}

fn answer(pods: &PodDirectory) -> String {
    summary(&pods.by_ip(ADDRESS).unwrap())
}

async fn delete<K: kube::Resource<DynamicType = ()>>(server: &Server, path: &str) {
    let (client, kind) = (server.cluster.client(), ApiResource::erase::<K>(&()));
    let (api, name) = match path.split_once('/') {
        Some((namespace, name)) => {
            (Api::<DynamicObject>::namespaced_with(client, namespace, &kind), name)
        }
        None => (Api::all_with(client, &kind), path),
    };
    api.delete(name, &DeleteParams::default().grace_period(0)).await.unwrap();
    pass(2).await;
}

#[tokio::test(start_paused = true)]
async fn a_ready_resolver_answers_with_all_that_was_asked_for_and_nothing_else() {
    let server = shop();
    let (full, plain) =
        (everything(server.client()).spawn(), Resolver::new(server.client()).spawn());
    full.wait_until_ready().await.unwrap();
    assert_eq!(answer(&full), "web [front] shop east");
    plain.wait_until_ready().await.unwrap();
    assert_eq!(answer(&plain), "web [?] ? ?");
    assert_eq!([full.health().feeds.len(), plain.health().feeds.len()], [7, 4]);

    let bare = PodDirectory::clone(&full);
    assert!(bare.health().is_healthy());
    drop(full);
    pass(1).await;
    assert!(bare.health().feeds.iter().all(|feed| feed.state == FeedState::Ended));
}

#[tokio::test(start_paused = true)]
async fn a_missing_role_costs_only_that_kinds_answers_until_it_is_granted() {
    for (kind, code, expected) in [
        ("replicasets", 403, "? [front] shop east"),
        ("services", 403, "web [?] shop east"),
        ("v1/namespaces", 403, "web [front] ? east"),
        ("nodes", 404, "web [front] shop ?"),
    ] {
        let (client, refusal) = refusing(&shop(), kind, code);
        let pods = everything(client).spawn();
        pass(1).await;
        let health = pods.health();
        assert_eq!((health.ready, health.is_healthy(), &*answer(&pods)), (true, false, expected));

        refusal.lock().take();
        pass(60).await;
        assert_eq!((pods.health().is_healthy(), &*answer(&pods)), (true, "web [front] shop east"));
    }
}

#[tokio::test(start_paused = true)]
async fn readiness_waits_only_for_the_pods() {
    for (kind, code, is_ready) in
        [("pods", 403, false), ("replicasets", 429, true), ("replicasets", 503, true)]
    {
        for is_on_node in [false, true] {
            let (client, refusal) = refusing(&shop(), kind, code);
            let pods = placed(Resolver::new(client), is_on_node).spawn();
            pass(20).await;
            assert_eq!(pods.is_ready(), is_ready);
            assert_eq!(
                pods.by_ip(ADDRESS).map(|it| summary(&it)),
                is_ready.then(|| "? [?] ? ?".into())
            );
            refusal.lock().take();
            pass(60).await;
            assert_eq!((pods.health().is_healthy(), &*answer(&pods)), (true, "web [?] ? ?"));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_missing_role_for_owners_that_no_pod_has_is_no_fault() {
    for is_on_node in [false, true] {
        let server = shop();
        let pods = placed(Resolver::new(refusing(&server, "jobs", 403).0), is_on_node).spawn();
        pass(60).await;
        assert!(pods.health().is_healthy());
        let job = server.cluster.add(object::<k8s_openapi::api::batch::v1::Job>("a/job")).unwrap();
        server.cluster.add(web("of-job", "one").controlled_by(&job)).unwrap();
        pass(60).await;
        assert!(!pods.health().is_healthy());
        delete::<Pod>(&server, "a/of-job").await;
        assert!(pods.health().is_healthy());
    }
}

#[tokio::test(start_paused = true)]
async fn a_pod_whose_owner_went_before_the_agent_came_says_so() {
    for is_on_node in [false, true] {
        let server = shop();
        server.edit::<Pod>("p", json!({"metadata": {"finalizers": ["example.com/drain"]}})).await;
        delete::<ReplicaSet>(&server, "a/web-1").await;
        server.cluster.add(object::<ReplicaSet>("a/web-1").with_uid("namesake")).unwrap();
        let pods = placed(Resolver::new(server.client()), is_on_node).spawn();
        pass(5).await;
        assert_eq!(
            (&*answer(&pods), pods.by_ip(ADDRESS).unwrap().is_workload_gone()),
            ("web-1 [?] ? ?", true)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_address_is_a_pod_a_service_or_a_node() {
    let server = shop();
    server
        .cluster
        .add(service(
            "dual",
            json!({"clusterIP": "10.96.0.1", "clusterIPs": ["10.96.0.1", "fd96::1"]}),
        ))
        .unwrap();
    let addresses = json!([{"type": "InternalIP", "address": "192.168.0.2"}, {"type": "Hostname", "address": "two"}]);
    server
        .cluster
        .add::<Node>(parse(
            json!({"metadata": {"name": "two"}, "status": {"addresses": addresses}}),
        ))
        .unwrap();
    let pods = everything(server.client()).on_node("one").with_node_addresses().spawn();
    pods.wait_until_ready().await.unwrap();
    let all = || {
        ["10.0.0.7", "10.96.0.1", "fd96::1", "::ffff:192.168.0.2"].map(|it| {
            match pods.identify(it.parse().unwrap()) {
                Some(Peer::Pod(pod)) => format!("pod {pod}"),
                Some(Peer::Service(name)) => format!("service {name}"),
                Some(Peer::Node(name)) => format!("node {name}"),
                _ => "-".to_owned(),
            }
        })
    };
    assert_eq!(all(), ["pod a/p", "service a/dual", "service a/dual", "node two"]);
    assert_eq!(answer(&pods), "web [front] shop east");

    delete::<Service>(&server, "a/dual").await;
    delete::<Node>(&server, "two").await;
    delete::<Pod>(&server, "a/p").await;
    assert_eq!(all(), ["pod a/p", "-", "-", "-"]);
    server.cluster.add(service("reuses", json!({"clusterIP": ADDRESS}))).unwrap();
    pass(1).await;
    assert_eq!(all()[0], "service a/reuses");
}

#[tokio::test(start_paused = true)]
async fn a_services_outside_addresses_yield_to_a_node_and_a_pod() {
    let server = shop();
    let mut outside = service("outside", json!({"externalIPs": ["203.0.113.1", ADDRESS]}));
    let ingress = json!([{"ip": "203.0.113.2"}, {"ip": "192.168.0.2"}, {"hostname": "lb.example"}]);
    outside.status = parse(json!({"loadBalancer": {"ingress": ingress}}));
    server.cluster.add(outside).unwrap();
    let status = json!({"addresses": [{"type": "InternalIP", "address": "192.168.0.2"}]});
    server
        .cluster
        .add::<Node>(parse(json!({"metadata": {"name": "two"}, "status": status})))
        .unwrap();
    let pods = everything(server.client()).with_node_addresses().spawn();
    pods.wait_until_ready().await.unwrap();
    let peer = |address: &str| pods.identify(address.parse().unwrap());
    for address in ["203.0.113.1", "203.0.113.2"] {
        assert_eq!(peer(address).unwrap().to_string(), "Service/a/outside");
    }
    assert!(matches!(
        (peer("192.168.0.2"), peer("10.0.0.7")),
        (Some(Peer::Node(_)), Some(Peer::Pod(_)))
    ));
    delete::<Service>(&server, "a/outside").await;
    assert_eq!(peer("203.0.113.1"), None);
}

#[tokio::test(start_paused = true)]
async fn a_pod_serializes_with_all_that_is_known_of_it() {
    let pods = everything(shop().client()).spawn();
    pods.wait_until_ready().await.unwrap();
    assert_eq!(pods.identify(ADDRESS).unwrap().to_string(), "Pod/a/p");
    let pod = pods.by_ip(ADDRESS).unwrap();
    let json = json!(pod);
    for (pointer, value) in [
        ("/name", json!("p")),
        ("/workload/kind", json!("Deployment")),
        ("/controller/name", json!("web-1")),
        ("/nodeName", json!("one")),
        ("/ips", json!(["10.0.0.7"])),
        ("/holdsIps", json!(true)),
        ("/labels/app", json!("web")),
        ("/services", json!(["front"])),
        ("/namespaceLabels", json!({"team": "shop"})),
        ("/nodeLabels", json!({"zone": "east"})),
    ] {
        assert_eq!(json.pointer(pointer), Some(&value), "{pointer}");
    }
    assert_eq!(Vec::from_iter(pod.node_labels().unwrap()), [("zone", "east")]);
}

#[tokio::test(start_paused = true)]
async fn a_secondary_address_that_was_seen_to_move_to_an_older_pod_is_that_pods() {
    let (server, claimed) = (shop(), "10.9.0.1".parse().unwrap());
    let attach = async |name, addresses: &[IpAddr]| {
        let networks = json!([{"interface": "net1", "ips": addresses}]).to_string();
        let annotations = json!({"k8s.v1.cni.cncf.io/network-status": networks});
        server.edit::<Pod>(name, json!({"metadata": {"annotations": annotations}})).await;
    };
    let now = k8s_openapi::jiff::Timestamp::now();
    let mut young = json!(web("young", "one"));
    young["status"] =
        json!({"phase": "Running", "podIP": "10.0.0.8", "startTime": now - Duration::from_secs(5)});
    server.cluster.add::<Pod>(parse(young)).unwrap();
    attach("young", &[claimed]).await;
    let pods = Resolver::new(server.client()).with_secondary_ips().spawn();
    pass(1).await;
    attach("young", &[]).await;
    attach("p", &[claimed]).await;
    pass(1).await;
    assert_eq!(pods.by_ip_at(claimed, now + Duration::from_secs(60)).unwrap().name(), "p");
}

#[tokio::test(start_paused = true)]
async fn a_pods_annotation_claims_an_address_only_if_the_agent_opts_in() {
    let (server, claimed) = (shop(), "10.9.0.1".parse().unwrap());
    let networks = json!([{"interface": "net1", "ips": [claimed]}]).to_string();
    let annotations = json!({"k8s.v1.cni.cncf.io/network-status": networks});
    server.edit::<Pod>("p", json!({"metadata": {"annotations": annotations}})).await;
    let resolver = || Resolver::new(server.client());
    let agents = [resolver().spawn(), resolver().with_secondary_ips().spawn()];
    pass(1).await;
    assert_eq!(agents.map(|pods| pods.identify(claimed).is_some()), [false, true]);
}

#[tokio::test(start_paused = true)]
async fn a_chain_starts_from_an_agents_pod() {
    let server = shop();
    let pods = Resolver::new(server.client()).spawn();
    let graph = podindex::runtime::GraphWatch::new(server.client()).spawn();
    pass(1).await;
    let chain = graph.chain_from(&pods.by_ip(ADDRESS).unwrap());
    assert_eq!(Vec::from_iter(chain.owners().iter().map(|owner| owner.name())), ["web-1", "web"]);
}

#[tokio::test(start_paused = true)]
async fn a_selector_is_for_the_pods_alone_and_adds_to_the_node() {
    let server = shop();
    server.cluster.add(web("elsewhere", "two")).unwrap();
    server.cluster.add(web("other", "one").with_label("app", "db")).unwrap();
    let config = watcher::Config::default().labels("app=web").fields("metadata.namespace=a");
    let pods = everything(server.client()).on_node("one").config(config).spawn();
    pods.wait_until_ready().await.unwrap();
    assert_eq!(Vec::from_iter(pods.pods().iter().map(summary)), ["web [front] shop east"]);
}

/// On one thread, so that a listener on it would stop the test.
#[tokio::test]
async fn a_listener_that_blocks_holds_up_no_task() {
    let server = shop();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let listener = move |_: &Change| {
        assert_eq!(released.recv_timeout(Duration::from_secs(20)), Err(Disconnected))
    };
    let pods = everything(server.client()).on_change(listener).spawn();
    while !pods.is_ready() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    assert_eq!(answer(&pods), "web [front] shop east");
    assert!(pods.wait_until_ready().now_or_never().is_none());
    drop(release);
    pods.wait_until_ready().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_is_reported() {
    for is_on_node in [false, true] {
        let resolver = placed(everything(shop().client()), is_on_node);
        let pods = resolver.on_change(|_| panic!("a bug")).spawn();
        let error = pods.wait_until_ready().await.unwrap_err();
        assert!(error.to_string().contains("a bug") && !pods.health().is_healthy(), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn answers_follow_services_namespaces_and_nodes() {
    let server = shop();
    let pods = everything(server.client()).spawn();
    pass(1).await;
    let selector = json!({"app": "web"});
    for (name, spec) in [
        ("admin", json!({"selector": selector})),
        ("external", json!({"type": "ExternalName", "selector": selector})),
        ("manual", json!({"selector": {}})),
    ] {
        server.cluster.add(service(name, spec)).unwrap();
    }
    pass(1).await;
    assert_eq!(answer(&pods), "web [admin,front] shop east");
    server.edit::<Service>("front", json!({"spec": {"selector": {"app": "db"}}})).await;
    delete::<Node>(&server, "one").await;
    assert_eq!(answer(&pods), "web [admin] shop east");
    delete::<Service>(&server, "a/admin").await;
    delete::<Pod>(&server, "a/p").await;
    assert_eq!(answer(&pods), "web [] shop east");
}

#[tokio::test(start_paused = true)]
async fn a_resolver_keeps_to_its_node_its_namespaces_and_its_keys() {
    let server = shop();
    server.cluster.add(web("elsewhere", "two")).unwrap();
    let mut foreign = web("foreign", "one");
    foreign.metadata.namespace = Some("b".into());
    server.cluster.add(foreign).unwrap();
    let resolver = everything(server.client()).on_node("one").namespaces(["a", "c"]);
    let pods =
        resolver.keep_labels(|key| key == "team").keep_annotations(|key| key == "scrape").spawn();
    pods.wait_until_ready().await.unwrap();

    let pod = pods.by_ip(ADDRESS).unwrap();
    assert_eq!((pods.health().objects, &*summary(&pod)), (1, "web [front] shop -"));
    assert_eq!(
        format!("{:?} {:?}", pod.labels(), pod.annotations()),
        r#"{"team": "shop"} {"scrape": "true"}"#
    );
}

#[tokio::test(start_paused = true)]
async fn a_container_is_found_by_its_id_its_last_id_or_a_debuggers() {
    let server = Server::new();
    let spec = |name| json!([{"name": name, "image": format!("{name}:1")}]);
    let status = |name| json!([{"name": name, "containerID": format!("containerd://{name}-id")}]);
    let mut app = status("app");
    app[0]["lastState"] =
        json!({"terminated": {"exitCode": 1, "containerID": "containerd://old-id"}});
    app[0]["restartCount"] = json!(3);
    app[0]["imageID"] = json!("app@sha256:1f");
    let pod = json!({
        "metadata": {"namespace": "a", "name": "p"},
        "spec": {"initContainers": spec("setup"), "containers": spec("app"), "ephemeralContainers": spec("debug")},
        "status": {"initContainerStatuses": status("setup"), "containerStatuses": app, "ephemeralContainerStatuses": status("debug")},
    });
    server.cluster.add::<Pod>(parse(pod)).unwrap();
    let pods = Resolver::new(server.client()).spawn();
    pods.wait_until_ready().await.unwrap();

    for (id, image, kind) in [
        ("setup-id", "setup:1", ContainerKind::Init),
        ("app-id", "app:1", ContainerKind::App),
        ("old-id", "app:1", ContainerKind::App),
        ("debug-id", "debug:1", ContainerKind::Ephemeral),
    ] {
        let found = pods.by_container_id(id).unwrap();
        assert_eq!((found.pod().name(), found.image(), found.kind()), ("p", image, kind));
        assert_eq!(pods.by_container_id(&format!("containerd://{id}")), Some(found));
    }
    let app = pods.by_container_id("old-id").unwrap();
    assert_eq!(
        (app.id(), app.restarts(), app.image_id()),
        (Some("app-id"), 3, Some("app@sha256:1f"))
    );
    assert_eq!(["", "containerd://", "app"].map(|id| pods.by_container_id(id)), [None, None, None]);
}

#[tokio::test(start_paused = true)]
async fn a_deleted_pod_gets_its_late_workload_and_is_forgotten_on_a_quiet_node() {
    let server = shop();
    let (client, refusal) = refusing(&server, "replicasets", 403);
    let (heard, directory) =
        (Arc::new(Mutex::new(Vec::new())), Arc::new(Mutex::new(None::<PodDirectory>)));
    let (log, readable) = (Arc::clone(&heard), Arc::clone(&directory));
    let resolver = Resolver::new(client).retention(Retention::new(10, Duration::from_secs(100)));
    let pods = resolver
        .on_change(move |change| {
            if let Change::Address { address, pod, .. } = change {
                assert_eq!(readable.lock().as_ref().unwrap().by_ip(*address), *pod);
                log.lock().push(pod.as_ref().map(|pod| (summary(pod), pod.is_deleted())));
            }
        })
        .spawn();
    *directory.lock() = Some(PodDirectory::clone(&pods));
    pass(1).await;
    delete::<Pod>(&server, "a/p").await;
    refusal.lock().take();
    pass(95).await;
    assert_eq!((pods.health().objects, pods.health().deleted), (0, 1));
    pass(5).await;
    let said = |workload, is_deleted| Some((format!("{workload} [?] ? ?"), is_deleted));
    assert_eq!(*heard.lock(), [said("?", false), said("?", true), said("web", true), None]);
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_stops_decoding_keeps_its_last_answer_until_it_is_deleted() {
    let server = shop();
    let pods = Resolver::new(server.client()).spawn();
    pass(1).await;
    server.edit::<Pod>("p", json!({"status": {"startTime": "never"}})).await;
    pass(1).await;
    let undecodable = || pods.health().feeds.iter().map(|feed| feed.undecodable).sum::<usize>();
    assert_eq!((undecodable(), pods.by_ip(ADDRESS).unwrap().is_deleted()), (1, false));
    delete::<Pod>(&server, "a/p").await;
    assert_eq!((undecodable(), pods.by_ip(ADDRESS).unwrap().is_deleted()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn an_adopted_pod_takes_its_new_workload() {
    let server = shop();
    let pods = Resolver::new(server.client()).spawn();
    let set = server.cluster.list::<ReplicaSet>().unwrap().remove(0);
    for (owners, expected) in
        [(json!(null), "-"), (json!(pod("a/p").controlled_by(&set).owner_references()), "web")]
    {
        server.edit::<Pod>("p", json!({"metadata": {"ownerReferences": owners}})).await;
        pass(1).await;
        assert_eq!(answer(&pods), format!("{expected} [?] ? ?"));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lent_answer_outlasts_a_write_and_holds_none_up() {
    let server = shop();
    let pods = Resolver::new(server.client()).retention(Retention::new(0, Duration::ZERO)).spawn();
    pods.wait_until_ready().await.unwrap();
    let directory = PodDirectory::clone(&pods);
    let (borrowed, has_borrowed) = std::sync::mpsc::channel();
    let (deleted, is_deleted) = std::sync::mpsc::channel();
    let reader = std::thread::spawn(move || {
        directory.with_ip(ADDRESS, |pod| {
            borrowed.send(()).unwrap();
            is_deleted.recv().unwrap();
            (pod.to_string(), directory.by_ip(ADDRESS))
        })
    });
    has_borrowed.recv().unwrap();
    delete::<Pod>(&server, "a/p").await;
    deleted.send(()).unwrap();
    assert_eq!(reader.join().unwrap(), Some(("a/p".to_owned(), None)));
}
