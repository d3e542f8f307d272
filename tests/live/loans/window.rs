//! What people do to Deployments during and after a maintenance window.

use podindex::{loan, runtime};

use super::*;

async fn with_two_revisions(test: &str) -> Fixture {
    let fixture = Fixture::new(test).await;
    fixture.deploy("web", 3).await;
    fixture.new_revision("web", "second").await;
    fixture
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn deployments_are_restored_under_every_deletion_policy() {
    let fixture = Fixture::new("policies").await;
    fixture.deploy("a", 1).await;
    fixture.cluster.create::<Deployment>(deployment("b", "db", 2)).await;
    let test = async {
        for params in
            [DeleteParams::background(), DeleteParams::foreground(), DeleteParams::orphan()]
        {
            fixture.open().await;
            fixture.reaches(&[0, 2]).await;
            fixture.close(params).await;
            fixture.assert_restored(&[1, 2]).await;
        }
    };
    fixture.running(test).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_rollback_that_wipes_or_swaps_the_record_loses_nothing() {
    let fixture = with_two_revisions("wiped").await;
    fixture.open().await;
    fixture.running(fixture.reaches(&[0])).await;
    fixture.a_replica_set_has_the_record().await;
    // While the controller is stopped.
    fixture.roll_back("web").await;
    assert!(!fixture.get("web").await.annotations().contains_key(RECORD_KEY));
    fixture.close(DeleteParams::foreground()).await;
    fixture.running(fixture.assert_restored(&[3])).await;

    // The other revision still has the first loan's record, which says 3.
    assert!(fixture.kubectl("scale deployment/web --replicas=5").await);
    let test = async {
        fixture.open().await;
        fixture.reaches(&[0]).await;
        fixture.roll_back("web").await;
        fixture.close(DeleteParams::default()).await;
        fixture.assert_restored(&[5]).await;
    };
    fixture.running(test).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_rollback_does_not_revive_a_finished_loan() {
    let fixture = Fixture::new("revived").await;
    fixture.deploy("web", 3).await;
    let test = async {
        fixture.open().await;
        fixture.a_replica_set_has_the_record().await;
        fixture.close(DeleteParams::default()).await;
        fixture.assert_restored(&[3]).await;
        fixture.new_revision("web", "second").await;
        assert!(fixture.kubectl("scale deployment/web --replicas=0").await);
        fixture.roll_back("web").await;
        assert!(fixture.get("web").await.annotations().contains_key(RECORD_KEY));

        fixture.open().await;
        eventually(async || fixture.get("web").await.labels().contains_key(MARK_KEY)).await;
        fixture.close(DeleteParams::default()).await;
        fixture.assert_restored(&[0]).await;
    };
    fixture.running(test).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_later_apply_finds_the_fields_owned_as_before() {
    let fixture = Fixture::new("apply").await;
    fixture.deploy("web", 3).await;
    let deployers = async || {
        let entries = fixture.get("web").await.metadata.managed_fields.unwrap().into_iter();
        entries
            .filter(|it| it.subresource.is_none())
            .map(|it| (it.manager, it.fields_v1))
            .collect::<Vec<_>>()
    };
    let before = deployers().await;
    fixture.open().await;
    fixture.running(fixture.reaches(&[0])).await;
    fixture.close(DeleteParams::default()).await;
    fixture.running(fixture.assert_restored(&[3])).await;

    assert_eq!(deployers().await, before);
    assert!(fixture.apply("web", 4, PatchParams::apply("rival")).await.is_err());
    fixture.deploy("web", 4).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_loan_survives_the_whole_metadata_being_replaced() {
    let fixture = Fixture::new("replaced").await;
    fixture.deploy("web", 3).await;
    fixture.open().await;
    fixture.running(fixture.reaches(&[0])).await;
    let wiped = json!({"metadata": {"labels": null, "annotations": null}});
    merge(&fixture.cluster.api::<Deployment>(), "web", wiped).await;
    fixture.close(DeleteParams::default()).await;
    fixture.running(fixture.assert_restored(&[3])).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_backup_from_during_the_window_is_never_guessed_at() {
    let fixture = Fixture::new("backup").await;
    fixture.deploy("web", 3).await;
    fixture.open().await;
    fixture.running(fixture.reaches(&[0])).await;
    let (api, saved) = (fixture.cluster.api::<Deployment>(), fixture.get("web").await);
    api.delete("web", &Default::default()).await.unwrap();
    let metadata =
        json!({"name": "web", "labels": saved.labels(), "annotations": saved.annotations()});
    fixture.cluster.create::<Deployment>(json!({"metadata": metadata, "spec": saved.spec})).await;

    fixture.close(DeleteParams::default()).await;
    fixture
        .running(eventually(async || fixture.cluster.list::<MaintenanceWindow>().await.is_empty()))
        .await;
    assert_eq!(fixture.replicas().await, [0]);
    let error = loan::holder(&fixture.get("web").await).unwrap_err();
    assert_eq!(error.kind, loan::ErrorKind::CopiedRecord(saved.uid().unwrap()));

    let client = &fixture.cluster.client;
    let mut wiring =
        podindex::runtime::Wiring::<MaintenanceWindow>::new("test", fixture.cluster.watch(client));
    let loans = wiring.loans(fixture.cluster.watch::<Deployment>(client), "example.com/f", |it| {
        Ok(loan::Terms::match_everything(it, &())?)
    });
    loans.accept(&fixture.get("web").await).await.unwrap();
    fixture.assert_restored(&[3]).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn deployments_of_a_vanished_window_are_restored_even_without_their_record() {
    let fixture = with_two_revisions("stranded").await;
    fixture.deploy("worker", 2).await;
    fixture.open().await;
    fixture.running(fixture.reaches(&[0, 0])).await;
    fixture.roll_back("web").await;

    let windows = fixture.cluster.api::<MaintenanceWindow>();
    merge(&windows, "w", json!({"metadata": {"finalizers": null}})).await;
    fixture.close(DeleteParams::default()).await;
    let is_clear = |deployment: &Deployment| !deployment.labels().contains_key(MARK_KEY);
    fixture.running(eventually(async || fixture.cluster.list().await.iter().all(is_clear))).await;
    fixture.assert_restored(&[3, 2]).await;
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn a_version_1_loan_is_given_back_or_upgraded_and_then_survives_a_rollback() {
    for is_upgraded in [false, true] {
        let fixture = with_two_revisions("upgrade").await;
        let (window, api) = (fixture.open().await, fixture.cluster.api::<Deployment>());
        let finalizers = json!({"metadata": {"finalizers": ["example.com/give-back"]}});
        merge(&fixture.cluster.api::<MaintenanceWindow>(), "w", finalizers).await;
        let record = version_1_record(&fixture.get("web").await, &window, 3).to_string();
        let metadata = json!({"annotations": {RECORD_KEY: record}});
        merge(&api, "web", json!({"metadata": metadata, "spec": {"replicas": 0}})).await;
        fixture.a_replica_set_has_the_record().await;

        if is_upgraded {
            let is_marked = async || fixture.get("web").await.labels().contains_key(MARK_KEY);
            fixture.running(eventually(is_marked)).await;
            assert_eq!(fixture.replicas().await, [0]);
            fixture.roll_back("web").await;
        }
        fixture.close(DeleteParams::default()).await;
        fixture.running(fixture.assert_restored(&[3])).await;

        if !is_upgraded {
            fixture.new_revision("web", "third").await;
            assert!(fixture.kubectl("scale deployment/web --replicas=0").await);
            fixture.roll_back("web").await;
            let revived = fixture.get("web").await;
            assert!(revived.annotations()[RECORD_KEY].contains(r#""version":1"#));
            assert_eq!(loan::holder(&revived), Ok(None));
        }
    }
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn removing_a_damaged_record_wakes_its_holder() {
    let fixture = Fixture::new("damaged").await;
    fixture.deploy("web", 3).await;
    assert!(fixture.kubectl("annotate deployment/web podindex/loan={").await);
    let mut wiring =
        runtime::Wiring::new("test", fixture.cluster.watch::<MaintenanceWindow>(&fixture.client));
    let loans =
        wiring.loans(fixture.cluster.watch::<Deployment>(&fixture.client), "example.com/x", |it| {
            Ok(loan::Terms::match_everything(it, &())?.set(["spec", "replicas"], 0)?)
        });
    let (window, monitor) = (fixture.open().await, wiring.monitor());
    let (_, mut triggers) = wiring.start();
    eventually(async || monitor.is_healthy()).await;
    let error = loans.sync(&window).await.unwrap_err();
    assert!(error.to_string().contains("/web: damaged loan record"), "{error}");

    let quiet = std::time::Duration::from_secs(2);
    while tokio::time::timeout(quiet, futures::StreamExt::next(&mut triggers)).await.is_ok() {}
    assert!(fixture.kubectl("annotate deployment/web podindex/loan-").await);
    let woken = tokio::time::timeout(60 * quiet, futures::StreamExt::next(&mut triggers)).await;
    assert_eq!(woken.unwrap().unwrap().unwrap().name, "w");
}

#[tokio::test]
#[ignore = "needs a control plane"]
async fn no_workload_adopts_a_copy_and_the_collector_leaves_it() {
    let fixture = Fixture::new("unadopted").await;
    fixture.deploy("web", 3).await;
    let test = async {
        fixture.open().await;
        fixture.reaches(&[0]).await;
        let revisions = async || fixture.cluster.list::<ControllerRevision>().await;
        let copy = revisions().await.remove(0);

        let selector =
            json!({"matchExpressions": [{"key": "tier", "operator": "NotIn", "values": ["db"]}]});
        let template = json!({"metadata": {"labels": {"tier": "web"}}, "spec": pod_spec()});
        let spec = json!({"replicas": 0, "selector": selector, "template": template});
        let set = json!({"metadata": {"name": "greedy"}, "spec": spec});
        fixture.cluster.create::<k8s_openapi::api::apps::v1::StatefulSet>(set).await;
        // It claims revisions before it makes its own.
        eventually(async || revisions().await.len() == 2).await;
        assert!(revisions().await.contains(&copy));
    };
    fixture.running(test).await;
}
