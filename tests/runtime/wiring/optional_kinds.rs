//! A kind that the server may not have.

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use podindex::{
    claim::Rules,
    health::FeedState,
    runtime::{Error, SyncAll, Watch, Wiring},
};
use serde_json::json;

use crate::{
    harness::server::{Fate, Server, pass, woken},
    support::*,
    tenant_support::{MONITORS, manifests::PodMonitor},
};

fn monitor() -> PodMonitor {
    parse(json!({"metadata": {"name": "it"}, "spec": {"selector": {}}}))
}

#[tokio::test(start_paused = true)]
async fn an_owner_is_woken_as_an_optional_kind_comes_and_goes_and_no_other_kind_waits() {
    let server = Server::new();
    server.cluster.uninstall(MONITORS).unwrap();
    let parent = server.cluster.add(object::<ConfigMap>("a/parent")).unwrap();
    let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(server.client()));
    let pods = wiring.claims(wiring.watch::<Pod>(), |it| Ok(Rules::named(it, &())?));
    let monitors =
        wiring.claims(wiring.watch::<PodMonitor>().optional(), |it| Ok(Rules::named(it, &())?));
    let (health, (_store, mut triggers)) = (wiring.monitor(), wiring.start());
    for _ in 0..3 {
        pass(61).await;
        assert_eq!(woken(&mut triggers).await, ["parent"]);
        let (_, mine) = (&pods, &monitors).sync(&parent).await.unwrap().unwrap();
        assert_eq!((mine.is_installed(), mine.len(), health.is_healthy()), (false, 0, true));
        assert_eq!(monitors.index().health().feeds[0].state, FeedState::Absent);
        assert!(matches!(mine.apply(&monitor()).await, Err(Error::NotInstalled(_))));
        monitors.let_go(&parent).await.unwrap();
        pass(600).await;
        assert_eq!(woken(&mut triggers).await, [""; 0]);

        server.cluster.add(PodMonitor::crd()).unwrap();
        pass(61).await;
        assert_eq!(woken(&mut triggers).await, ["parent"]);
        let (_, mine) = (&pods, &monitors).sync(&parent).await.unwrap().unwrap();
        mine.apply(&monitor()).await.unwrap();
        pass(1).await;
        assert_eq!(monitors.sync(&parent).await.unwrap().unwrap().len(), 1);
        let definitions = kube::Api::<CustomResourceDefinition>::all(server.cluster.client());
        definitions.delete(MONITORS, &Default::default()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_404_of_an_optional_kind_is_no_fault() {
    for (is_optional, network, state) in [
        (false, (|_| Fate::Answered(404)) as fn(&str) -> Fate, "failing"),
        (true, |_| Fate::Answered(403), "failing"),
        (true, |_| Fate::Answered(503), "failing"),
        (true, |_| Fate::Answered(404), "failing"),
        (
            true,
            |line| if line.contains("podmonitors") { Fate::Answered(404) } else { Fate::Served },
            "absent",
        ),
    ] {
        let server = Server::new();
        *server.network.lock() = network;
        let watch = Watch::<PodMonitor>::new(server.client());
        let monitors = if is_optional { watch.optional() } else { watch }.spawn();
        assert_eq!(monitors.wait_until_ready().await.is_ok(), state == "absent");
        assert_eq!(monitors.health().feeds[0].state.name(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn an_absent_kind_stays_absent_through_an_outage() {
    let server = Server::new();
    server.cluster.uninstall(MONITORS).unwrap();
    let (parent, monitors, _running) =
        server.children(Watch::<PodMonitor>::new(server.client()).optional()).await;
    for (network, is_healthy) in
        [((|_| Fate::Answered(503)) as fn(&str) -> Fate, false), (|_| Fate::Served, true)]
    {
        *server.network.lock() = network;
        pass(61).await;
        assert_eq!(monitors.index().health().is_healthy(), is_healthy);
        assert!(!monitors.sync(&parent).await.unwrap().unwrap().is_installed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_404_for_a_kind_that_the_server_has_is_no_absence() {
    let server = Server::new();
    server.cluster.add(PodMonitor::crd()).unwrap();
    *server.network.lock() =
        |line| if line.contains("podmonitors") { Fate::Answered(404) } else { Fate::Served };
    let (parent, monitors, _running) =
        server.children(Watch::<PodMonitor>::new(server.client()).optional()).await;
    assert!(matches!(monitors.sync(&parent).await, Err(Error::WatchDown { .. })));
    monitors.let_go(&parent).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_wrong_plural_of_a_kind_that_the_server_has_is_no_absence() {
    let server = Server::new();
    *server.network.lock() =
        |line| if line.contains("/deploys") { Fate::Answered(404) } else { Fate::Served };
    for (kind, is_absent) in [("Deployment", false), ("Deploy", true)] {
        let kind = kube::core::GroupVersionKind::gvk("apps", "v1", kind);
        let resource = kube::core::ApiResource::from_gvk_with_plural(&kind, "deploys");
        let watch = Watch::<kube::core::DynamicObject>::new_with(server.client(), resource);
        assert_eq!(watch.optional().spawn().wait_until_ready().await.is_ok(), is_absent);
    }
}
