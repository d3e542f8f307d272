//! `Wiring::run`, and the watches that a wiring makes.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    core::v1::{ConfigMap, Node, Pod, Secret},
};
use kube::{
    Api, ResourceExt,
    api::Patch,
    runtime::{controller::Action, predicates, reflector::ObjectRef},
};
use parking_lot::Mutex;
use podindex::{
    claim::Rules,
    loan::Terms,
    runtime::{Error, Loans, Owners, Watch, Wiring},
};
use serde_json::json;
use tokio::time::Instant;

use crate::{
    harness::{
        log::Log,
        server::{Fate, Server, pass},
    },
    support::*,
};

#[tokio::test(start_paused = true)]
async fn retries_grow_for_each_owner_and_start_again_after_a_success_or_with_a_successor() {
    let server = Server::new();
    server.cluster.add(object::<ConfigMap>("a/it")).unwrap();
    let calls = Arc::new(Mutex::new(Vec::new()));
    let reconcile = async |owner: Arc<ConfigMap>, calls: Arc<Mutex<Vec<Instant>>>| {
        calls.lock().push(Instant::now());
        if owner.labels().is_empty() { Err("a plain message") } else { Ok(Action::await_change()) }
    };
    tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(reconcile, Arc::clone(&calls)),
    );
    let check_growth = async || {
        pass(3000).await;
        let calls = std::mem::take(&mut *calls.lock());
        let mut longest = Duration::from_millis(250);
        let mut shares = Vec::new();
        for pair in calls.windows(2) {
            shares.push((pair[1] - pair[0]).div_duration_f64(longest));
            longest = (2 * longest).min(Duration::from_secs(300));
        }
        assert!(
            shares.len() > 15 && shares.iter().all(|it| (0.5..1.01).contains(it)),
            "{shares:?}"
        );
        assert!(shares.iter().any(|it| (it - shares[0]).abs() > 0.05), "{shares:?}");
    };
    check_growth().await;

    server.edit::<ConfigMap>("it", json!({"metadata": {"labels": {"fixed": ""}}})).await;
    pass(600).await;
    calls.lock().clear();
    server.edit::<ConfigMap>("it", json!({"metadata": {"labels": null}})).await;
    check_growth().await;

    Api::<ConfigMap>::namespaced(server.cluster.client(), "a")
        .delete("it", &Default::default())
        .await
        .unwrap();
    server.cluster.add(object::<ConfigMap>("a/it").with_uid("successor")).unwrap();
    check_growth().await;
}

#[tokio::test(start_paused = true)]
async fn at_most_64_reconciles_run_at_once_unless_another_number_is_set() {
    let server = Server::new();
    for number in 0..100 {
        server.cluster.add(object::<ConfigMap>(&format!("a/m{number}"))).unwrap();
    }
    let begun = Arc::new(Mutex::new(0));
    let reconcile = async |_: Arc<ConfigMap>, begun: Arc<Mutex<i32>>| {
        *begun.lock() += 1;
        pass(10).await;
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(reconcile, Arc::clone(&begun)),
    );
    pass(5).await;
    assert_eq!(*begun.lock(), 64);
    pass(10).await;
    assert_eq!(*begun.lock(), 100);
    let wiring = Wiring::new("test", Watch::new(server.client())).concurrency(3);
    tokio::spawn(wiring.run(reconcile, Arc::clone(&begun)));
    pass(5).await;
    assert_eq!(*begun.lock(), 103);
}

#[tokio::test(start_paused = true)]
async fn a_wirings_watch_has_its_namespaces_unless_the_kind_has_none() {
    let client = Server::new().client();
    let namespaces = |health: podindex::health::Health| {
        Vec::from_iter(health.feeds.into_iter().map(|it| it.namespace.unwrap_or_default()))
    };
    let wiring =
        Wiring::new("test", Watch::<ConfigMap>::new(client.clone()).namespaces(["a", "b"]));
    assert_eq!(namespaces(wiring.watch::<Pod>().spawn().health()), ["a", "b"]);
    assert_eq!(namespaces(wiring.watch::<Node>().spawn().health()), [""]);
    let wiring = Wiring::new("test", Watch::<Node>::new(client)).namespaces(["c"]);
    assert_eq!(namespaces(wiring.watch::<Pod>().spawn().health()), ["c"]);
}

/// The owners' handle, and how often the reconciler has acted.
type Counted = Arc<(Owners<StatefulSet>, AtomicUsize)>;

fn add_owner(server: &Server) -> StatefulSet {
    let metadata = json!({"namespace": "a", "name": "web"});
    let spec = json!({"selector": {}, "template": {}});
    server.cluster.add(parse(json!({"metadata": metadata, "spec": spec}))).unwrap()
}

fn counted(server: &Server) -> (Wiring<StatefulSet>, Counted) {
    let wiring = Wiring::new("test", Watch::new(server.client()));
    let context = Arc::new((wiring.owners(), AtomicUsize::new(0)));
    (wiring, context)
}

/// Opens an account outside the cluster, and records that in the status.
async fn open_account(owner: Arc<StatefulSet>, context: Counted) -> Result<Action, Error> {
    if owner.status.is_none() {
        context.1.fetch_add(1, SeqCst);
        set_status(&owner, &context, 1).await?;
    }
    Ok(Action::requeue(Duration::from_secs(2)))
}

async fn set_status(
    owner: &StatefulSet,
    context: &Counted,
    replicas: usize,
) -> Result<StatefulSet, Error> {
    context.0.patch_status(owner, &Patch::Merge(json!({"status": {"replicas": replicas}}))).await
}

#[tokio::test(start_paused = true)]
async fn a_reconciler_without_children_never_gets_an_owner_from_before_its_own_write() {
    let fates: [fn(&str) -> Fate; 2] = [
        |_| Fate::Served,
        |it| if it.starts_with("PATCH") { Fate::StoredAndAnswered(504) } else { Fate::Served },
    ];
    for network in fates {
        let server = Server::new();
        add_owner(&server);
        (*server.lag.lock(), *server.network.lock()) = (Duration::from_secs(7), network);
        let (wiring, context) = counted(&server);
        tokio::spawn(wiring.run(open_account, Arc::clone(&context)));
        pass(60).await;
        assert_eq!(context.1.load(SeqCst), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_standby_calls_no_reconciler() {
    let server = Server::new();
    add_owner(&server);
    let replicas = [(); 2].map(|()| {
        let (mut wiring, context) = counted(&server);
        wiring.elect("lock");
        tokio::spawn(wiring.run(open_account, Arc::clone(&context)));
        context
    });
    pass(60).await;
    assert_eq!(replicas.iter().map(|it| it.1.load(SeqCst)).sum::<usize>(), 1);
}

#[tokio::test(start_paused = true)]
async fn the_end_of_the_lead_cancels_a_reconcile() {
    let server = Server::new();
    add_owner(&server);
    let (mut wiring, context) = counted(&server);
    let leadership = wiring.stand_by();
    let slow = async |_, context: Counted| {
        pass(20).await;
        context.1.fetch_add(1, SeqCst);
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(wiring.run(slow, Arc::clone(&context)));
    for (lead, finished) in [(10, 0), (30, 1)] {
        leadership.lead_until(Instant::now() + Duration::from_secs(lead));
        pass(60).await;
        assert_eq!(context.1.load(SeqCst), finished);
    }
}

/// Without an `await`, nothing can cancel it.
#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn a_reconcile_that_blocks_past_its_term_cannot_write_in_the_next() {
    let server = Server::new();
    add_owner(&server);
    let (mut wiring, context) = counted(&server);
    let (leadership, (report, mut reports)) =
        (wiring.stand_by(), tokio::sync::mpsc::unbounded_channel());
    let lead = || Instant::now() + Duration::from_secs(600);
    leadership.lead_until(lead());
    let blocking = move |owner: Arc<StatefulSet>, context: Counted| {
        let (leadership, report) = (leadership.clone(), report.clone());
        async move {
            if context.1.fetch_add(1, SeqCst) == 0 {
                tokio::task::block_in_place(|| {
                    leadership.stand_by();
                    leadership.lead_until(lead());
                    while context.1.load(SeqCst) < 2 {
                        std::thread::sleep(Duration::from_millis(1));
                    }
                });
                let write = futures::FutureExt::now_or_never(set_status(&owner, &context, 1));
                report.send(write.map(|it| it.unwrap_err().to_string())).unwrap();
            }
            anyhow::Ok(Action::await_change())
        }
    };
    tokio::spawn(wiring.run(blocking, context));
    assert!(reports.recv().await.unwrap().is_some_and(|error| error.contains("does not lead")));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 5)]
async fn reconciles_that_compute_run_side_by_side() {
    let server = Server::new();
    for number in 0..4 {
        server.cluster.add(object::<ConfigMap>(&format!("a/m{number}"))).unwrap();
    }
    let (begun, (report, mut reports)) =
        (AtomicUsize::new(0), tokio::sync::mpsc::unbounded_channel());
    let meet =
        async |_: Arc<ConfigMap>,
               context: Arc<(AtomicUsize, tokio::sync::mpsc::UnboundedSender<usize>)>| {
            context.0.fetch_add(1, SeqCst);
            let give_up = std::time::Instant::now() + Duration::from_secs(20);
            tokio::task::block_in_place(|| {
                while context.0.load(SeqCst) < 4 && std::time::Instant::now() < give_up {
                    std::thread::sleep(Duration::from_millis(1));
                }
            });
            context.1.send(context.0.load(SeqCst)).map(|()| Action::await_change())
        };
    tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(meet, Arc::new((begun, report))),
    );
    assert_eq!(reports.recv().await, Some(4));
}

#[tokio::test(start_paused = true)]
async fn a_panic_is_that_owners_error() {
    let (server, log) = (Server::new(), Log::capture());
    for name in ["a/early", "a/late", "a/sound"] {
        server.cluster.add(object::<ConfigMap>(name)).unwrap();
    }
    let calls = Arc::new(Mutex::new(Vec::new()));
    let reconcile = |owner: Arc<ConfigMap>, calls: Arc<Mutex<Vec<String>>>| {
        calls.lock().push(owner.name_any());
        assert!(owner.name_any() != "early", "before the future");
        async move {
            assert!(owner.name_any() != "late", "in the future");
            anyhow::Ok(Action::requeue(Duration::from_secs(1)))
        }
    };
    let running = tokio::spawn(
        Wiring::new("test", Watch::new(server.client())).run(reconcile, Arc::clone(&calls)),
    );
    pass(10).await;
    for name in ["early", "late", "sound"] {
        assert!(calls.lock().iter().filter(|it| *it == name).count() > 4, "{name}");
    }
    let log = log.take();
    assert!(log.contains("panicked: before the future") && log.contains("panicked: in the future"));
    assert!(!running.is_finished());
}

#[tokio::test(start_paused = true)]
async fn the_span_of_a_reconcile_says_what_woke_it() {
    let (server, log) = (Server::new(), Log::capture());
    let owner = add_owner(&server);
    let (mut wiring, context) = counted(&server);
    let _pods =
        wiring.claims(wiring.watch::<Pod>(), |it| Ok(podindex::claim::Rules::named(it, &())?));
    let reconcile = async |_, _| {
        tracing::info!("reconciled");
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(wiring.run(reconcile, Arc::clone(&context)));
    let check = async |reason: &str| {
        pass(1).await;
        let log = log.take();
        assert!(log.lines().any(|it| it.contains("reconciled") && it.contains(reason)), "{log}");
    };
    check("the owner changed").await;
    server.cluster.add(pod("a/p").controlled_by(&owner)).unwrap();
    check("Pod a/p changed").await;
    context.0.wake(&ObjectRef::from_obj(&owner));
    check("`Owners::wake` was called").await;
}

#[tokio::test(start_paused = true)]
async fn a_predicate_drops_status_changes_but_strands_no_finalizer_and_no_wake() {
    let server = Server::new();
    let owner = add_owner(&server);
    *server.lag.lock() = Duration::from_millis(500);
    let (wiring, context) = counted(&server);
    let restless = async |owner: Arc<StatefulSet>, context: Counted| {
        if owner.metadata.deletion_timestamp.is_some() {
            context.0.remove_finalizer(&owner, "example.com/f").await?;
        } else if context.0.ensure_finalizer(&owner, "example.com/f").await? {
            set_status(&owner, &context, context.1.fetch_add(1, SeqCst) + 1).await?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    tokio::spawn(
        wiring.predicate_filter(predicates::generation).run(restless, Arc::clone(&context)),
    );
    // Less than the tracker's own alarm, which would hide a missed wake.
    let passes_with = async |reconciles| {
        pass(2).await;
        assert_eq!(context.1.load(SeqCst), reconciles);
    };
    passes_with(1).await;
    pass(60).await;
    passes_with(1).await;

    context.0.wake(&ObjectRef::from_obj(&owner));
    tokio::time::sleep(Duration::from_millis(100)).await;
    context.0.wake(&ObjectRef::from_obj(&owner));
    passes_with(3).await;
    server.edit::<StatefulSet>("web", json!({"spec": {"replicas": 1}})).await;
    passes_with(4).await;

    let api = kube::Api::<StatefulSet>::namespaced(server.cluster.client(), "a");
    api.delete("web", &Default::default()).await.unwrap();
    server.edit::<StatefulSet>("web", json!({"status": {"replicas": 99}})).await;
    pass(2).await;
    assert!(server.cluster.list::<StatefulSet>().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_refused_finalizer_does_not_defeat_the_predicate_and_the_backoff() {
    let server = Server::new();
    add_owner(&server);
    let (wiring, context) = counted(&server);
    *server.network.lock() = |it| {
        let is_refused = it.starts_with("PATCH") && !it.contains("/status");
        if is_refused { Fate::Answered(403) } else { Fate::Served }
    };
    let reconcile = async |owner: Arc<StatefulSet>, context: Counted| {
        let tries = context.1.fetch_add(1, SeqCst) + 1;
        let outcome = context.0.ensure_finalizer(&owner, "example.com/f").await;
        set_status(&owner, &context, tries).await?;
        outcome.map(|_| Action::await_change())
    };
    tokio::spawn(wiring.predicate_filter(predicates::generation).run(reconcile, context.clone()));
    pass(30).await;
    let calls = context.1.load(SeqCst);
    assert!((1..20).contains(&calls), "{calls} reconciles in 30 s");
}

#[tokio::test(start_paused = true)]
async fn a_late_watch_does_not_defeat_the_predicate() {
    let server = Server::new();
    add_owner(&server);
    let (wiring, context) = counted(&server);
    *server.lag.lock() = Duration::from_secs(3);
    let reconcile = async |owner: Arc<StatefulSet>, context: Counted| {
        let tries = context.1.fetch_add(1, SeqCst) + 1;
        set_status(&owner, &context, tries).await.map(|_| Action::await_change())
    };
    tokio::spawn(wiring.predicate_filter(predicates::generation).run(reconcile, context.clone()));
    pass(600).await;
    let calls = context.1.load(SeqCst);
    assert!((1..5).contains(&calls), "{calls} reconciles in 600 s");
}

#[tokio::test(start_paused = true)]
async fn a_task_of_a_reconcile_cannot_write_in_a_later_term() {
    let server = Server::new();
    add_owner(&server);
    let (mut wiring, context) = counted(&server);
    let leadership = wiring.stand_by();
    let reconcile = async |owner: Arc<StatefulSet>, context: Counted| {
        if context.1.fetch_add(1, SeqCst) == 0 {
            let work = async move {
                pass(40).await;
                set_status(&owner, &context, 1).await
            };
            tokio::spawn(work).await.unwrap()?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    tokio::spawn(wiring.run(reconcile, context));
    leadership.lead_until(Instant::now() + Duration::from_secs(10));
    pass(20).await;
    server.edit::<StatefulSet>("web", json!({"status": {"replicas": 2}})).await;
    pass(10).await;
    leadership.lead_until(Instant::now() + Duration::from_secs(100));
    pass(30).await;
    let stored = server.cluster.list::<StatefulSet>().unwrap().remove(0);
    assert_eq!(stored.status.unwrap().replicas, 2);
}

#[tokio::test(start_paused = true)]
async fn a_predicate_strands_no_finalizer_of_a_loan() {
    let server = Server::new();
    add_owner(&server);
    let (mut wiring, _) = counted(&server);
    let loans = wiring.loans(wiring.watch::<Deployment>(), "example.com/f", |it| {
        Ok(Terms::match_everything(it, &())?)
    });
    let reconcile = async |it: Arc<StatefulSet>, loans: Arc<Loans<StatefulSet, Deployment>>| {
        loans.sync(&it).await.map(|_| Action::await_change())
    };
    tokio::spawn(wiring.predicate_filter(predicates::generation).run(reconcile, Arc::new(loans)));
    pass(10).await;
    *server.lag.lock() = Duration::from_millis(500);
    let api = Api::<StatefulSet>::namespaced(server.cluster.client(), "a");
    api.delete("web", &Default::default()).await.unwrap();
    tokio::time::sleep(Duration::from_millis(100)).await;
    server.edit::<StatefulSet>("web", json!({"status": {"replicas": 9}})).await;
    pass(3600).await;
    assert_eq!(server.cluster.list::<StatefulSet>().unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_leader_is_not_told_that_it_does_not_lead_when_another_kind_catches_up() {
    let server = Server::new();
    server.cluster.add(object::<ConfigMap>("a/it")).unwrap();
    let mut wiring = Wiring::<ConfigMap>::new("test", Watch::new(server.client()));
    let slow = Server { cluster: server.cluster.clone(), ..Server::new() };
    let _children = wiring
        .claims(Watch::<Secret>::new(slow.client()), |it| Ok(Rules::match_everything(it, &())?));
    let (leadership, owners) = (wiring.stand_by(), wiring.owners());
    let outcomes = Arc::new(Mutex::new(Vec::new()));
    let seen = outcomes.clone();
    let reconcile = move |owner: Arc<ConfigMap>, _| {
        let (owners, seen) = (owners.clone(), seen.clone());
        async move {
            if seen.lock().is_empty() {
                owners.patch(&owner, &Patch::Merge(json!({"data": {"phase": "begun"}}))).await?;
                pass(20).await;
                let done =
                    owners.patch(&owner, &Patch::Merge(json!({"data": {"phase": "done"}}))).await;
                seen.lock().push(done.map(drop).map_err(|it| it.to_string()));
            }
            Ok::<_, Error>(Action::await_change())
        }
    };
    tokio::spawn(wiring.run(reconcile, Arc::new(())));
    pass(5).await;
    *slow.latency.lock() = Duration::from_secs(3);
    leadership.lead_until(Instant::now() + Duration::from_secs(1000));
    pass(60).await;
    assert!(leadership.is_leading());
    assert_eq!(*outcomes.lock(), [Ok(())]);
}

#[tokio::test(start_paused = true)]
async fn a_reconcile_that_wakes_after_its_term_takes_no_further_step() {
    let server = Server::new();
    add_owner(&server);
    let (mut wiring, context) = counted(&server);
    let leadership = wiring.stand_by();
    let reconcile = async |_, context: Counted| {
        context.1.fetch_add(1, SeqCst);
        pass(5).await;
        context.1.fetch_add(100, SeqCst);
        anyhow::Ok(Action::await_change())
    };
    tokio::spawn(wiring.run(reconcile, Arc::clone(&context)));
    leadership.lead_until(Instant::now() + Duration::from_secs(10));
    pass(2).await;
    // As when the process is paused: both timers fire at once, the reconcile's first.
    tokio::time::advance(Duration::from_secs(60)).await;
    pass(1).await;
    assert_eq!(context.1.load(SeqCst), 1);
}
