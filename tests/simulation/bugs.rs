//! Bugs in a user's reconciler that the simulation must find, each beside the code that fixes it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::{FutureExt, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::Patch,
    runtime::{applier, controller::Action},
};
use podindex::{
    claim::Rules,
    runtime::{Children, Error, Watch, Wiring, simulation::Simulation},
};
use serde_json::{Value, json};

use crate::{ensure, support::*};

struct Context {
    pods: Children<ConfigMap, Pod>,
    client: Client,
    has_created: AtomicBool,
}

impl Context {
    async fn annotate(&self, annotations: Value) -> Result<(), Error> {
        let patch = Patch::Merge(json!({"metadata": {"annotations": annotations}}));
        let owners = Api::<ConfigMap>::namespaced(self.client.clone(), "a");
        Ok(owners.patch("owner", &Default::default(), &patch).await.map(drop)?)
    }
}

fn simulation<F>(reconcile: fn(Arc<ConfigMap>, Arc<Context>) -> F) -> Simulation
where
    F: Future<Output = Result<(), Error>> + Send + 'static,
{
    let controller = move |client: Client| async move {
        let mut wiring = Wiring::new("test", Watch::new(client.clone()));
        let pods =
            wiring.claims(Watch::new(client.clone()), |it| Ok(Rules::match_everything(it, &())?));
        let (store, triggers) = wiring.start();
        let reconciler = move |owner, context| {
            reconcile(owner, context).map(|it| it.map(|()| Action::await_change())).boxed()
        };
        let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(3));
        let context = Arc::new(Context { pods, client, has_created: false.into() });
        applier(reconciler, retry, context, store, triggers, Default::default()).count().await
    };
    Simulation::new(controller)
        .scenario(async |cluster, _| Ok(cluster.add(object::<ConfigMap>("a/owner")).map(drop)?))
}

#[track_caller]
fn assert_finds(buggy: Simulation, fixed: Simulation, reason: &str) -> Vec<String> {
    fixed.run(0..50).unwrap();
    let found = buggy.run(0..200).unwrap_err();
    assert!(
        found.to_string().starts_with(&format!("with seed {}, {reason}", found.seed)),
        "{found}"
    );
    assert_eq!(buggy.run([found.seed]).unwrap_err(), found);
    found.transcript
}

#[test]
fn counting_from_the_index_makes_too_many_pods() {
    async fn buggy(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let count = context.pods.index().owned_by(&owner(&*parent)).len();
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        for _ in count..3 {
            mine.create(&Pod::default()).await?;
        }
        Ok(())
    }
    async fn fixed(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        for _ in mine.len()..3 {
            mine.create(&Pod::default()).await?;
        }
        Ok(())
    }
    let [buggy, fixed] = [simulation(buggy), simulation(fixed)].map(|simulation| {
        simulation.always(|cluster| ensure(cluster.list::<Pod>()?.len() <= 3, || "too many".into()))
    });
    let transcript = assert_finds(buggy, fixed, "an invariant broke: too many");
    assert!(transcript.iter().any(|line| line.contains("POST /api/v1/namespaces/a/pods: 201")));
}

#[test]
fn a_step_is_lost_in_a_crash_between_two_writes() {
    /// It never gives up on an error, so that only a crash comes between the writes.
    async fn buggy(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        if !parent.annotations().contains_key("done") {
            while context.annotate(json!({"done": ""})).await.is_err() {}
            while mine.create(&Pod::default()).await.is_err() {}
        }
        Ok(())
    }
    async fn fixed(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        if !parent.annotations().contains_key("done") {
            if mine.is_empty() {
                mine.create(&Pod::default()).await?;
            }
            context.annotate(json!({"done": ""})).await?;
        }
        Ok(())
    }
    let [buggy, fixed] = [simulation(buggy), simulation(fixed)].map(|simulation| {
        simulation
            .eventually(|cluster| ensure(!cluster.list::<Pod>()?.is_empty(), || "no pod".into()))
    });
    let transcript = assert_finds(buggy, fixed, "the controller is quiet, but no pod");
    assert!(transcript.iter().any(|line| line.contains("the controller crashes")));
}

#[test]
fn a_reconciler_that_wakes_itself_never_goes_quiet() {
    async fn buggy(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        context.annotate(json!({"seen": parent.resource_version()})).await
    }
    async fn fixed(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        context.annotate(json!({"seen": parent.uid()})).await
    }
    assert_finds(simulation(buggy), simulation(fixed), "the controller never goes quiet");
}

#[test]
fn the_requests_during_a_scenario_do_not_count_against_settling() {
    let is_done = Arc::new(AtomicBool::new(false));
    let has_sent_all = Arc::clone(&is_done);
    let controller = move |client: Client| {
        let is_done = Arc::clone(&is_done);
        async move {
            if !is_done.load(Relaxed) {
                let maps = Api::<ConfigMap>::namespaced(client, "a");
                futures::future::join_all((0..10_001).map(|_| maps.get("absent"))).await;
                is_done.store(true, Relaxed);
            }
            std::future::pending::<()>().await
        }
    };
    let simulation = Simulation::new(controller).eventually(move |_| {
        ensure(has_sent_all.load(Relaxed), || "the requests were not sent".into())
    });
    simulation.run([0]).unwrap();
}

#[test]
fn what_a_controller_remembers_in_place_of_looking_shows_at_a_restart() {
    async fn buggy(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        if !context.has_created.load(Relaxed) {
            mine.create(&Pod::default()).await?;
            context.has_created.store(true, Relaxed);
        }
        Ok(())
    }
    async fn fixed(parent: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(&parent).await? else { return Ok(()) };
        mine.scale_to(1, &Pod::default()).await
    }
    assert_finds(simulation(buggy), simulation(fixed), "a restart added pods a/owner-");
}

#[test]
fn a_panic_or_a_request_that_is_not_implemented_fails_the_run() {
    async fn panics(_: Arc<ConfigMap>, _: Arc<Context>) -> Result<(), Error> {
        panic!("in the reconciler")
    }
    async fn reads_logs(_: Arc<ConfigMap>, context: Arc<Context>) -> Result<(), Error> {
        Ok(Api::<Pod>::namespaced(context.client.clone(), "a")
            .logs("p", &Default::default())
            .await
            .map(drop)?)
    }
    assert_eq!(
        simulation(panics).run([0]).unwrap_err().reason,
        "there was a panic: in the reconciler"
    );
    let reason = simulation(reads_logs).run([0]).unwrap_err().reason;
    assert_eq!(reason, "the fake cluster does not implement GET /api/v1/namespaces/a/pods/p/log");
}

#[test]
fn an_apply_that_takes_a_field_of_another_manager_is_a_loss() {
    async fn reconcile(parent: &ConfigMap, context: &Context, takes: bool) -> Result<(), Error> {
        let Some(mine) = context.pods.sync(parent).await? else { return Ok(()) };
        let Some(pod) = mine.apply(&pod("a/p")).await? else { return Ok(()) };
        let pods = Api::<Pod>::namespaced(context.client.clone(), "a");
        if !pod.labels().contains_key("theirs") {
            let label = Patch::Merge(json!({"metadata": {"labels": {"theirs": ""}}}));
            pods.patch("p", &kube::api::PatchParams::apply("other"), &label).await?;
        } else if takes {
            let mut entries = pods.get("p").await?.metadata.managed_fields.unwrap_or_default();
            entries.retain(|entry| entry.manager.as_deref() != Some("other"));
            let test = json!({"op": "test", "path": "/metadata/name", "value": "p"});
            let set = json!({"op": "add", "path": "/metadata/managedFields", "value": entries});
            let patch = Patch::<()>::Json(parse(json!([test, test, set])));
            pods.patch("p", &Default::default(), &patch).await?;
        }
        Ok(())
    }
    assert_finds(
        simulation(|parent, context| async move { reconcile(&parent, &context, true).await }),
        simulation(|parent, context| async move { reconcile(&parent, &context, false).await }),
        "the controller has taken metadata.labels of",
    );
}
