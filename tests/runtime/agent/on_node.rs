//! How a node's agent reads its owners by name.

use k8s_openapi::api::apps::v1::Deployment;

use super::*;
use crate::harness::server::Network;

#[tokio::test(start_paused = true)]
async fn on_a_node_siblings_share_a_read_that_is_repeated_until_the_last_is_gone() {
    let server = shop();
    let set = server.cluster.list::<ReplicaSet>().unwrap().remove(0);
    let foreign = server.cluster.add(object::<ReplicaSet>("a/foreign")).unwrap();
    server.cluster.add(web("q", "one").controlled_by(&set)).unwrap();
    server.cluster.add(web("r", "two").controlled_by(&foreign)).unwrap();
    let pods = Resolver::new(server.client()).on_node("one").with_namespace_labels().spawn();
    pods.wait_until_ready().await.unwrap();
    assert_eq!(answer(&pods), "web [?] shop ?");
    pass(19 * 60).await;
    assert_eq!(["replicasets", "namespaces?", "jobs"].map(|it| server.count(it)), [1, 1, 0]);

    server.edit::<ReplicaSet>("web-1", json!({"metadata": {"ownerReferences": null}})).await;
    pass(21 * 60).await;
    assert_eq!(answer(&pods), "web-1 [?] shop ?");

    let adopter = reference("apps/v1", "Deployment", "web", "w");
    server.edit::<ReplicaSet>("web-1", json!({"metadata": {"ownerReferences": [adopter]}})).await;
    server.cluster.add(web("s", "one").controlled_by(&set)).unwrap();
    pass(2).await;
    assert_eq!(Vec::from_iter(pods.pods().iter().map(summary)), ["web [?] shop ?"; 3]);

    for name in ["a/p", "a/q", "a/s"] {
        delete::<Pod>(&server, name).await;
    }
    server.methods();
    pass(3 * 3600).await;
    assert_eq!(["replicasets", "namespaces?"].map(|it| server.count(it)), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn on_a_node_few_reads_are_under_way_and_one_while_they_fail() {
    let server = Server::new();
    for number in 0..100 {
        let set = server.cluster.add(object::<ReplicaSet>(&format!("a/set-{number}"))).unwrap();
        server.cluster.add(web(&format!("p{number}"), "one").controlled_by(&set)).unwrap();
    }
    *server.network.lock() =
        |line| if line.contains("replicasets") { Fate::Hung } else { Fate::Served };
    let pods = Resolver::new(server.client()).on_node("one").spawn();
    pass(5).await;
    assert_eq!(server.count("replicasets"), 8);
    *server.network.lock() =
        |line| if line.contains("replicasets") { Fate::Answered(429) } else { Fate::Served };
    pass(600).await;
    assert!(server.count("replicasets") < 100 + 30, "{}", server.count("replicasets"));
    *server.network.lock() = |_| Fate::Served;
    pass(61).await;
    assert_eq!(pods.pods().iter().filter(|pod| summary(pod).starts_with("set-")).count(), 100);
}

#[tokio::test(start_paused = true)]
async fn on_a_node_an_owner_that_cannot_be_read_holds_up_no_other() {
    let server = shop();
    *server.network.lock() =
        |line| if line.contains("web-1") { Fate::Answered(403) } else { Fate::Served };
    let pods = Resolver::new(server.client()).on_node("one").spawn();
    for number in 0..10 {
        pass(37).await;
        let set = server.cluster.add(object::<ReplicaSet>(&format!("a/set-{number}"))).unwrap();
        server.cluster.add(web(&format!("p{number}"), "one").controlled_by(&set)).unwrap();
        pass(2).await;
        assert_eq!(
            summary(&pods.by_name("a", &format!("p{number}")).unwrap()),
            format!("set-{number} [?] ? ?")
        );
        assert!(!pods.health().is_healthy());
    }
    assert!(server.count("web-1") < 20);
}

#[tokio::test(start_paused = true)]
async fn on_a_node_new_failures_do_not_put_off_a_retry_for_ever() {
    let server = shop();
    *server.network.lock() =
        |line| if line.contains("replicasets") { Fate::Answered(429) } else { Fate::Served };
    let pods = Resolver::new(server.client())
        .on_node("one")
        .retention(Retention::new(0, Duration::ZERO))
        .spawn();
    for number in 0..40 {
        pass(5).await;
        if number == 10 {
            *server.network.lock() =
                |line| if line.contains("set-") { Fate::Answered(403) } else { Fate::Served };
        }
        let set = server.cluster.add(object::<ReplicaSet>(&format!("a/set-{number}"))).unwrap();
        server.cluster.add(web(&format!("p{number}"), "one").controlled_by(&set)).unwrap();
        pass(2).await;
        delete::<Pod>(&server, &format!("a/p{number}")).await;
    }
    assert_eq!(summary(&pods.by_name("a", "p").unwrap()), "web [?] ? ?");
}

#[tokio::test(start_paused = true)]
async fn an_agent_is_unhealthy_until_its_node_exists() {
    let server = shop();
    server.cluster.add(web("stray", "n")).unwrap();
    let pods = Resolver::new(server.client()).on_node("n").spawn();
    pods.wait_until_ready().await.unwrap();
    let health = pods.health();
    assert!(!health.is_healthy() && format!("{health:?}").contains("there is no node"));
    server.cluster.add(object::<Node>("n")).unwrap();
    pass(5).await;
    assert!(pods.health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn without_a_role_for_nodes_only_a_node_with_no_pods_at_all_is_unhealthy() {
    let server = shop();
    let on = |node| Resolver::new(refusing(&server, "nodes", 403).0).on_node(node);
    let agents = [on("one").spawn(), on("n").spawn(), on("n").namespaces(["a"]).spawn()];
    pass(1).await;
    assert_eq!(agents.each_ref().map(|pods| pods.health().is_healthy()), [true, false, true]);
    server.cluster.add(web("first", "n")).unwrap();
    pass(5).await;
    assert!(agents[1].health().is_healthy());
}

#[tokio::test(start_paused = true)]
async fn a_pod_never_gets_the_labels_of_an_earlier_namespace_of_its_name() {
    let server = shop();
    let pods = everything(server.client()).on_node("one").spawn();
    pods.wait_until_ready().await.unwrap();
    let team = |pod| Some(pods.by_name("a", pod)?.namespace_labels()?.get("team")?.to_owned());
    *server.network.lock() =
        |line| if line.contains("namespaces?") { Fate::Answered(503) } else { Fate::Served };
    server.cluster.add(web("neighbour", "one")).unwrap();
    pass(1).await;
    assert_eq!(team("neighbour").unwrap(), "shop");

    for pod in ["a/p", "a/neighbour"] {
        delete::<Pod>(&server, pod).await;
    }
    delete::<Namespace>(&server, "a").await;
    server.cluster.add(object::<Namespace>("a").with_label("team", "bank")).unwrap();
    server.cluster.add(web("tenant", "one")).unwrap();
    pass(1).await;
    assert_eq!(team("tenant"), None);
    *server.network.lock() = |_| Fate::Served;
    pass(60).await;
    assert_eq!(team("tenant").unwrap(), "bank");
}

#[tokio::test(start_paused = true)]
async fn a_listener_of_addresses_hears_that_a_workload_has_a_new_api_version() {
    let (server, heard) = (shop(), Arc::new(Mutex::new(None)));
    let latest = Arc::clone(&heard);
    let listener = move |change: &Change| {
        if let Change::Address { pod, .. } = change {
            *heard.lock() = pod.clone();
        }
    };
    let _pods = Resolver::new(server.client()).on_change(listener).spawn();
    pass(5).await;
    let moved = reference("apps/v2", "Deployment", "web", "w");
    server.edit::<ReplicaSet>("web-1", json!({"metadata": {"ownerReferences": [moved]}})).await;
    pass(5).await;
    assert_eq!(json!(*latest.lock())["workload"]["apiVersion"], "apps/v2");
}

fn empty_node() -> Server {
    let server = Server::new();
    server.cluster.add(object::<Node>("one")).unwrap();
    server
}

fn workload_kind(pods: &PodDirectory, name: &str) -> Option<String> {
    let pod = pods.by_name("a", name)?;
    let Workload::Found(owner) = pod.workload() else { return None };
    Some(owner.kind().to_owned())
}

#[tokio::test(start_paused = true)]
async fn one_failed_read_does_not_make_a_missing_node_healthy() {
    let server = empty_node();
    *server.network.lock() =
        |it| if it.contains("nodes") { Fate::Answered(503) } else { Fate::Served };
    let pods = Resolver::new(server.client()).on_node("typo").namespaces(["a"]).spawn();
    pass(1).await;
    *server.network.lock() = |_| Fate::Served;
    pass(19 * 60).await;
    assert!(!pods.health().is_healthy(), "healthy after {} read", server.count("nodes"));
}

#[tokio::test(start_paused = true)]
async fn a_refused_object_is_read_at_most_once_a_second() {
    let server = empty_node();
    let set = server.cluster.add(object::<ReplicaSet>("a/s")).unwrap();
    *server.network.lock() =
        |it| if it.contains("replicasets") { Fate::Answered(403) } else { Fate::Served };
    let _pods = Resolver::new(server.client()).on_node("one").spawn();
    pass(1).await;
    for number in 0..100 {
        server.cluster.add(web(&format!("p{number}"), "one").controlled_by(&set)).unwrap();
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    assert!(
        (1..=4).contains(&server.count("replicasets")),
        "{} in 2 s",
        server.count("replicasets")
    );
}

#[tokio::test(start_paused = true)]
async fn an_old_outage_does_not_slow_a_retry_hours_later() {
    let server = empty_node();
    let add = |name: &str| {
        let set = server.cluster.add(object::<ReplicaSet>(&format!("a/set-{name}"))).unwrap();
        server.cluster.add(web(name, "one").controlled_by(&set)).unwrap();
    };
    let fail: Network =
        |it| if it.contains("replicasets") { Fate::Answered(503) } else { Fate::Served };
    *server.network.lock() = fail;
    add("old");
    let pods = Resolver::new(server.client()).on_node("one").spawn();
    pass(300).await;
    let api = Api::<Pod>::namespaced(server.cluster.client(), "a");
    api.delete("old", &DeleteParams::default().grace_period(0)).await.unwrap();
    pass(400).await;
    *server.network.lock() = |_| Fate::Served;
    add("fine");
    pass(3 * 3600).await;
    *server.network.lock() = fail;
    add("new");
    tokio::time::sleep(Duration::from_millis(100)).await;
    *server.network.lock() = |_| Fate::Served;
    pass(25).await;
    assert_eq!(workload_kind(&pods, "new"), Some("ReplicaSet".into()));
}

#[tokio::test(start_paused = true)]
async fn a_siblings_wrong_group_does_not_change_a_pods_workload() {
    let server = empty_node();
    let deployment = server.cluster.add(object::<Deployment>("a/web")).unwrap();
    let set = server.cluster.add(object::<ReplicaSet>("a/s").controlled_by(&deployment)).unwrap();
    let wrong = reference("v1", "ReplicaSet", "s", &set.uid().unwrap());
    server.cluster.add(web("first", "one").with_reference(wrong)).unwrap();
    let pods = Resolver::new(server.client()).on_node("one").spawn();
    pass(2).await;
    server.cluster.add(web("right", "one").controlled_by(&set)).unwrap();
    pass(3600).await;
    assert_eq!(workload_kind(&pods, "right"), Some("Deployment".into()));
}
