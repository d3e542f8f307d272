//! `examples/database`, tested as a user's unit tests would test it.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret, Service};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};

use crate::{
    database_example::{Context, Database, reconcile, wire},
    database_support::*,
    harness::server::Server,
    support::*,
};

struct Operator {
    server: Server,
    context: Arc<Context>,
}

impl Operator {
    fn on(server: Server) -> Self {
        let (wiring, context) = wire(server.client(), &[]);
        server.cluster.start(wiring);
        Self { server, context }
    }

    async fn settled() -> Self {
        let operator = Self::on(Server::new());
        operator.server.cluster.add::<Secret>(parse(secret("a"))).unwrap();
        operator.server.cluster.add::<Database>(parse(database("a"))).unwrap();
        operator.reconcile().await;
        assert_eq!(operator.start_pods().await, ["db-0", "db-1", "db-2"]);
        operator.server.methods();
        operator
    }

    /// A few times, as its own writes would wake it. Returns the status.
    async fn reconcile(&self) -> Value {
        let database = || self.server.cluster.list::<Database>().unwrap().pop();
        for _ in 0..4 {
            let Some(database) = database() else { break };
            _ = reconcile(Arc::new(database), Arc::clone(&self.context)).await;
        }
        json!(database().and_then(|database| database.status))
    }

    /// Makes the pods ready that are not, and returns their names.
    async fn start_pods(&self) -> Vec<String> {
        let pods = self.server.cluster.list::<Pod>().unwrap();
        let down = Vec::from_iter(pods.iter().filter(|pod| !is_up(pod)).map(Pod::name_any));
        let status =
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        for name in &down {
            self.server.edit::<Pod>(name, json!({"status": status})).await;
        }
        self.reconcile().await;
        down
    }
}

#[tokio::test(start_paused = true)]
async fn a_settled_database_sends_nothing_and_after_a_restart_one_write_for_each_applied_child() {
    let operator = Operator::settled().await;
    operator
        .server
        .edit::<PersistentVolumeClaim>("db-0", json!({"status": {"phase": "Bound"}}))
        .await;
    operator.server.edit::<Pod>("db-0", json!({"status": {"message": "hello"}})).await;
    assert_eq!(operator.reconcile().await, json!({"ready": 3, "problem": null}));
    assert_eq!(operator.server.methods(), NONE);

    let restarted = Operator::on(operator.server);
    restarted.reconcile().await;
    assert_eq!(restarted.server.methods().iter().filter(|it| *it != "GET").count(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_new_image_config_or_secret_rolls_one_pod_at_a_time() {
    let operator = Operator::settled().await;
    for change in 0..3 {
        match change {
            0 => operator.server.edit::<Database>("db", json!({"spec": {"image": "db:2"}})).await,
            1 => {
                operator
                    .server
                    .edit::<Database>("db", json!({"spec": {"config": {"b": null}}}))
                    .await
            }
            _ => operator.server.edit::<Secret>("password", json!({"data": {"p": "Mg=="}})).await,
        }
        assert_eq!(operator.reconcile().await["ready"], 0);
        for next in ["db-2", "db-1", "db-0"] {
            assert_eq!(operator.start_pods().await, [next]);
        }
        assert_eq!(operator.reconcile().await["ready"], 3);
    }
    assert_eq!(
        json!(operator.server.cluster.list::<ConfigMap>().unwrap()[0].data),
        json!({"a": "1"})
    );
}

#[tokio::test(start_paused = true)]
async fn a_failed_pod_is_replaced_and_a_surplus_one_deleted() {
    let operator = Operator::settled().await;
    operator.server.edit::<Pod>("db-0", json!({"status": {"phase": "Failed"}})).await;
    operator.server.edit::<Database>("db", json!({"spec": {"replicas": 2}})).await;
    operator.reconcile().await;
    assert_eq!(operator.start_pods().await, ["db-0"]);
    assert_eq!((operator.reconcile().await["ready"].take(), operator.server.pods()), (json!(2), 2));
}

#[tokio::test(start_paused = true)]
async fn a_grown_volume_is_left_as_it_is_and_its_pod_returns() {
    let operator = Operator::settled().await;
    let grown = json!({"spec": {"resources": {"requests": {"storage": "5Gi"}}}});
    operator.server.edit::<PersistentVolumeClaim>("db-0", grown).await;
    let pods = Api::<Pod>::namespaced(operator.server.cluster.client(), "a");
    pods.delete("db-0", &Default::default()).await.unwrap();
    operator.reconcile().await;
    assert_eq!(operator.start_pods().await, ["db-0"]);
    let volumes = json!(operator.server.cluster.list::<PersistentVolumeClaim>().unwrap());
    assert_eq!(volumes[0]["spec"]["resources"]["requests"]["storage"], "5Gi");
}

#[tokio::test(start_paused = true)]
async fn a_secret_whose_data_is_the_same_rolls_nothing() {
    let operator = Operator::settled().await;
    operator
        .server
        .edit::<Secret>("password", json!({"metadata": {"annotations": {"a": "b"}}}))
        .await;
    assert_eq!(operator.reconcile().await["ready"], 3);
    assert_eq!(operator.server.methods(), ["GET"]);
}

#[tokio::test(start_paused = true)]
async fn a_missing_secret_and_a_strangers_object_show_in_the_status() {
    let operator = Operator::on(Server::new());
    let stranger = operator.server.cluster.add(object::<ConfigMap>("a/db")).unwrap();
    operator.server.cluster.add::<Database>(parse(database("a"))).unwrap();
    assert_eq!(operator.reconcile().await["problem"], "the Secret password does not exist");

    operator.server.cluster.add::<Secret>(parse(secret("a"))).unwrap();
    let problem = "AlreadyExists: the name a/db is held by an object that has no controller";
    assert_eq!(operator.reconcile().await["problem"], problem);
    assert_eq!(operator.server.cluster.list::<ConfigMap>().unwrap(), [stranger]);
}

#[tokio::test(start_paused = true)]
async fn the_volumes_outlive_any_deletion_and_go_to_a_successor() {
    for cascade in [DeleteParams::background(), DeleteParams::foreground()] {
        let operator = Operator::settled().await;
        let volumes = || operator.server.cluster.list::<PersistentVolumeClaim>().unwrap();
        let before = volumes();
        let databases = Api::<Database>::namespaced(operator.server.cluster.client(), "a");
        databases.delete("db", &cascade).await.unwrap();
        assert_eq!((operator.reconcile().await, operator.server.pods()), (Value::Null, 0));

        operator.server.cluster.add::<Database>(parse(database("a"))).unwrap();
        assert_eq!(operator.reconcile().await["problem"], Value::Null);
        assert_eq!((volumes(), operator.server.pods()), (before, 3));
    }
}

#[tokio::test(start_paused = true)]
async fn an_object_with_a_copied_label_is_left_alone() {
    let operator = Operator::settled().await;
    let copy = pod("a/db-debug").with_label("example.com/database", "db");
    let copy = operator.server.cluster.add(copy).unwrap();
    let exposed = object::<Service>("a/db-0").with_label("example.com/database", "db");
    let exposed = operator.server.cluster.add(exposed).unwrap();
    operator.reconcile().await;
    assert!(operator.server.cluster.list::<Pod>().unwrap().contains(&copy));
    assert!(operator.server.cluster.list::<Service>().unwrap().contains(&exposed));
}

#[tokio::test(start_paused = true)]
async fn volumes_that_a_database_controlled_or_had_released_become_tied() {
    let server = Server::new();
    server.cluster.add::<Secret>(parse(secret("a"))).unwrap();
    let mut db: Database = parse(database("a"));
    db.finalizers_mut().push("example.com/keep-volumes".into());
    let db = server.cluster.add(db).unwrap();
    let volume =
        |name| object::<PersistentVolumeClaim>(name).with_label("example.com/database", "db");
    server.cluster.add(volume("a/db-0").controlled_by(&db)).unwrap();
    server.cluster.add(volume("a/db-1")).unwrap();
    server.cluster.add(volume("a/db-resized").controlled_by(&db)).unwrap();

    let operator = Operator::on(server);
    assert_eq!(operator.reconcile().await["problem"], Value::Null);
    let databases = Api::<Database>::namespaced(operator.server.cluster.client(), "a");
    databases.delete("db", &DeleteParams::foreground()).await.unwrap();
    operator.reconcile().await;
    assert!(operator.server.cluster.list::<Database>().unwrap().is_empty());
    let volumes = operator.server.cluster.list::<PersistentVolumeClaim>().unwrap();
    assert_eq!(
        Vec::from_iter(volumes.iter().map(|it| it.name_any())),
        ["db-0", "db-1", "db-2", "db-resized"]
    );
    assert!(volumes.iter().all(|it| it.labels().contains_key("podindex/owner")));
}
