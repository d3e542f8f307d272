use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Client, api::DeleteParams};
use podindex::{
    Scope,
    loan::{self, ErrorKind, Terms},
    runtime::{self, Failure},
};
use serde_json::{Value, json};

use crate::{
    cluster::*,
    faults::*,
    maintenance_example::{self, MaintenanceWindow},
    support::*,
};

const RUNNING: [i64; 3] = [1, 2, 3];
const STOPPED: [i64; 3] = [0, 0, 3];

struct Fixture {
    cluster: Cluster,
    client: Client,
}

impl Fixture {
    /// Two Deployments that the window matches, and one that it does not.
    async fn new(test: &str) -> Self {
        let cluster = Cluster::new(test).await;
        cluster.install::<MaintenanceWindow>().await;
        for (name, app, replicas) in [("a", "web", 1), ("b", "web", 2), ("c", "db", 3)] {
            cluster.create::<Deployment>(deployment(name, app, replicas)).await;
        }
        let client = cluster.client_for(include_str!("../../examples/maintenance/main.rs")).await;
        Self { cluster, client }
    }

    async fn with_controller(&self, client: Client, test: impl Future<Output = ()>) {
        beside(maintenance_example::run(client, Scope::Namespace(&self.cluster.namespace)), test)
            .await;
    }

    /// A client that gets as far as patching Deployment `a`, and hangs at `b`, or the reverse.
    fn failing_half_way(&self) -> Client {
        let mut first = None;
        intercepted(self.client.clone(), move |request| {
            let path = request.uri().path().to_owned();
            let is_patch = request.method() == "PATCH" && path.contains("/deployments/");
            (!is_patch || *first.get_or_insert(path.clone()) == path).then_some(request)
        })
    }

    async fn open_window(&self) {
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
        self.cluster
            .create::<MaintenanceWindow>(json!({"metadata": {"name": "w"}, "spec": spec}))
            .await;
    }

    async fn close_window(&self, params: DeleteParams) {
        self.cluster.api::<MaintenanceWindow>().delete("w", &params).await.unwrap();
    }

    async fn replicas(&self) -> Vec<i64> {
        let replicas = |it: &Deployment| json!(it)["spec"]["replicas"].as_i64().unwrap();
        self.cluster.list::<Deployment>().await.iter().map(replicas).collect()
    }

    async fn assert_restored(&self) {
        eventually(async || self.cluster.list::<MaintenanceWindow>().await.is_empty()).await;
        assert_eq!(self.replicas().await, RUNNING);
        for deployment in self.cluster.list::<Deployment>().await {
            assert_eq!(loan::holder(&deployment), Ok(None));
            assert_eq!(deployment.metadata.deletion_timestamp, None);
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn deployments_are_restored_under_every_deletion_policy() {
    let fixture = Fixture::new("policies").await;
    let test = async {
        for params in
            [DeleteParams::background(), DeleteParams::foreground(), DeleteParams::orphan()]
        {
            fixture.open_window().await;
            eventually(async || fixture.replicas().await == STOPPED).await;
            fixture.close_window(params).await;
            fixture.assert_restored().await;
        }
    };
    fixture.with_controller(fixture.client.clone(), test).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_controller_that_restarts_half_way_carries_on() {
    let fixture = Fixture::new("restart").await;
    let half_way = || {
        eventually(async || {
            [[0, 2, 3], [1, 0, 3]].map(Vec::from).contains(&fixture.replicas().await)
        })
    };

    fixture.open_window().await;
    fixture.with_controller(fixture.failing_half_way(), half_way()).await;
    let stopped = eventually(async || fixture.replicas().await == STOPPED);
    fixture.with_controller(fixture.client.clone(), stopped).await;

    fixture.close_window(DeleteParams::default()).await;
    fixture.with_controller(fixture.failing_half_way(), half_way()).await;
    fixture.with_controller(fixture.client.clone(), fixture.assert_restored()).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn deployments_of_a_vanished_window_are_found_and_restored() {
    let fixture = Fixture::new("stranded").await;
    fixture.open_window().await;
    let reaches = |replicas: [i64; 3]| {
        let fixture = &fixture;
        fixture.with_controller(
            fixture.client.clone(),
            eventually(async move || fixture.replicas().await == replicas),
        )
    };
    reaches(STOPPED).await;

    let windows = fixture.cluster.api::<MaintenanceWindow>();
    merge(&windows, "w", json!({"metadata": {"finalizers": null}})).await;
    fixture.close_window(DeleteParams::default()).await;
    reaches(RUNNING).await;
    fixture.assert_restored().await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn an_override_that_the_server_would_drop_is_refused_and_its_removal_works() {
    let cluster = Cluster::new("normalised").await;
    let holder: ConfigMap = cluster.create(json!({"metadata": {"name": "holder"}})).await;
    let mut paused = deployment("d", "web", 0);
    paused["spec"]["paused"] = json!(true);
    cluster.create::<Deployment>(paused).await;
    let api = cluster.api::<Deployment>();
    let is_paused = async || json!(api.get("d").await.unwrap())["spec"]["paused"] == true;
    let lend = async |holder: &ConfigMap, value: Value| {
        let terms =
            Terms::new(holder, &(), selector("app")).unwrap().set(["spec", "paused"], value);
        runtime::loan(&api, terms.unwrap().plan(&cluster.snapshot().await.list(Scope::All))).await
    };

    // Each step is retried, because the Deployment's status updates cause conflicts.
    eventually(async || {
        let failures = lend(&holder, json!(false)).await.unwrap_err();
        matches!(&failures[0], Failure::Loan(it) if matches!(it.kind, ErrorKind::NotStoredAsWritten { .. }))
    })
    .await;
    assert!(is_paused().await);
    eventually(async || lend(&holder, Value::Null).await.is_ok()).await;
    assert!(!is_paused().await);
    eventually(async || lend(&holder.clone().terminating(), Value::Null).await.is_ok()).await;
    assert!(is_paused().await);
}
