//! Loans on a real server.

mod chaos;
mod lender;
mod moves;
mod removal;
mod server;
mod values;
mod window;

use k8s_openapi::api::apps::v1::{ControllerRevision, Deployment, ReplicaSet};
use kube::{
    Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
};
use podindex::loan::{MARK_KEY, RECORD_KEY};
use serde_json::{Value, json};

use crate::{
    harness::{cluster::*, faults::*},
    maintenance_example::{self, MaintenanceWindow},
};

/// The `maintenance` example, with the RBAC rules that it documents, and a person at kubectl.
struct Fixture {
    cluster: Cluster,
    client: Client,
}

impl Fixture {
    async fn new(test: &str) -> Self {
        let cluster = Cluster::new(test).await;
        cluster.install::<MaintenanceWindow>().await;
        let client =
            cluster.client_for(include_str!("../../../examples/maintenance/main.rs")).await;
        Self { cluster, client }
    }

    fn controller(&self, client: &Client) -> impl Future<Output = ()> + use<> {
        maintenance_example::run(self.cluster.watch(client), self.cluster.watch(client))
    }

    async fn running(&self, test: impl Future<Output = ()>) {
        beside(self.controller(&self.client), test).await;
    }

    /// Applies a Deployment that the window selects, on the server's side.
    async fn apply(
        &self,
        name: &str,
        replicas: i64,
        params: PatchParams,
    ) -> kube::Result<Deployment> {
        let mut manifest = deployment(name, "web", replicas as i32);
        (manifest["apiVersion"], manifest["kind"]) = (json!("apps/v1"), json!("Deployment"));
        let applied = self.cluster.api().patch(name, &params, &Patch::Apply(manifest)).await?;
        self.revision_is_recorded(name).await;
        Ok(applied)
    }

    async fn deploy(&self, name: &str, replicas: i64) {
        self.apply(name, replicas, PatchParams::apply("deployer")).await.unwrap();
    }

    /// Whether kubectl succeeded.
    async fn kubectl(&self, arguments: &str) -> bool {
        let mut command = tokio::process::Command::new("kubectl");
        command.args(["--namespace", &self.cluster.namespace]).args(arguments.split(' '));
        command.output().await.unwrap().status.success()
    }

    async fn new_revision(&self, name: &str, image: &str) {
        assert!(self.kubectl(&format!("set image deployment/{name} app={image}")).await);
        self.revision_is_recorded(name).await;
    }

    /// Waits for the Deployment controller, which copies the annotations to a ReplicaSet.
    async fn revision_is_recorded(&self, name: &str) {
        eventually(async || {
            let deployment = json!(self.get(name).await);
            deployment["status"]["observedGeneration"] == deployment["metadata"]["generation"]
        })
        .await;
    }

    async fn roll_back(&self, name: &str) {
        assert!(self.kubectl(&format!("rollout undo deployment/{name}")).await);
    }

    async fn get(&self, name: &str) -> Deployment {
        self.cluster.api().get(name).await.unwrap()
    }

    async fn replicas(&self) -> Vec<i64> {
        let replicas = |it: &Deployment| json!(it)["spec"]["replicas"].as_i64().unwrap();
        self.cluster.list::<Deployment>().await.iter().map(replicas).collect()
    }

    async fn reaches(&self, replicas: &[i64]) {
        eventually(async || self.replicas().await == replicas).await;
    }

    async fn open(&self) -> MaintenanceWindow {
        let spec = json!({"selector": {"matchLabels": {"app": "web"}}});
        self.cluster.create(json!({"metadata": {"name": "w"}, "spec": spec})).await
    }

    async fn close(&self, params: DeleteParams) {
        self.cluster.api::<MaintenanceWindow>().delete("w", &params).await.unwrap();
    }

    /// Waits until the window is gone, and checks that no trace of a loan is left.
    async fn assert_restored(&self, replicas: &[i64]) {
        eventually(async || self.cluster.list::<MaintenanceWindow>().await.is_empty()).await;
        assert_eq!(self.replicas().await, replicas);
        assert_eq!(self.cluster.list::<ControllerRevision>().await, []);
        for deployment in self.cluster.list::<Deployment>().await {
            assert_eq!(podindex::loan::holder(&deployment), Ok(None));
            assert!(!deployment.labels().contains_key(MARK_KEY));
            assert!(!managers(&deployment).contains(&"maintenance-controller"));
        }
    }

    async fn a_replica_set_has_the_record(&self) {
        let has_it = |set: &ReplicaSet| set.annotations().contains_key(RECORD_KEY);
        eventually(async || self.cluster.list::<ReplicaSet>().await.iter().any(has_it)).await;
    }
}

/// Where a controller is killed.
#[derive(Clone, Copy)]
enum Moment {
    BeforeSending,
    BeforeTheReply,
}

/// A client that gets as far as its write number `fatal`, counted from 0, and a future that ends then.
fn dying(
    client: &Client,
    fatal: usize,
    moment: Moment,
) -> (Client, impl Future<Output = ()> + use<>) {
    let (died, mut death) = tokio::sync::mpsc::unbounded_channel();
    let mut writes = 0;
    let client = through(client.clone(), move |request, client| {
        let is_dry = request.uri().query().is_some_and(|query| query.contains("dryRun"));
        let number = (request.method() != "GET" && !is_dry).then_some(writes);
        writes += usize::from(number.is_some());
        let died = died.clone();
        async move {
            if number.is_none_or(|number| number < fatal) {
                return client.send(request).await;
            }
            if number == Some(fatal) {
                if let Moment::BeforeTheReply = moment {
                    client.send(request).await?;
                }
                died.send(()).unwrap();
            }
            std::future::pending().await
        }
    });
    (client, async move { death.recv().await.unwrap() })
}

fn version_1_record(deployment: &Deployment, window: &MaintenanceWindow, original: i64) -> Value {
    let holder = json!({
        "apiVersion": "example.com/v1", "kind": "MaintenanceWindow",
        "namespace": window.namespace(), "name": window.name_any(), "uid": window.uid(),
    });
    let field = json!({"path": "/spec/replicas", "original": {"value": original}, "override": 0});
    json!({"version": 1, "objectUid": deployment.uid(), "holder": holder, "fields": [field]})
}
