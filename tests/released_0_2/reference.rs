//! The examples in the API reference of 0.2.0.

#[test]
fn containers_selector_index() -> Result<(), Box<dyn std::error::Error>> {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::{Scope, SelectorIndex};
    use serde_json::{from_value, json};

    let mut services = SelectorIndex::new();
    services.insert("web", Scope::Namespace("shop"), "app=web".parse()?);
    services.insert("db", Scope::Namespace("shop"), "app=db".parse()?);

    let pod: Pod =
        from_value(json!({"metadata": {"namespace": "shop", "labels": {"app": "web"}}}))?;
    assert_eq!(services.matching(&pod), [&"web"]);
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn values_owner() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{IdentityError, Index, Owner};
    fn count(pods: &Index<Pod>, set: &ReplicaSet) -> Result<usize, IdentityError> {
        Ok(pods.owned_by(&Owner::of(set, &())?).len())
    }
}

#[test]
fn values_pod() {
    use podindex::pod::PodView;

    fn describe(pod: &impl PodView) -> String {
        let restarts: u64 = pod.containers().map(|container| container.restarts()).sum();
        format!("{:?} on {:?}, {restarts} restarts", pod.phase(), pod.node_name())
    }
    assert_eq!(describe(&k8s_openapi::api::core::v1::Pod::default()), "None on None, 0 restarts");
}

fn values_pod_slim() {
    use kube::{Api, ResourceExt};
    use podindex::{SlimPod, pod::PodView};

    async fn list(client: kube::Client) -> kube::Result<()> {
        for pod in Api::<SlimPod>::all(client).list(&Default::default()).await? {
            println!("{} runs on {:?}", pod.name_any(), pod.node_name());
        }
        Ok(())
    }
}

#[test]
fn values_selector() -> Result<(), podindex::selector::Error> {
    use podindex::Selector;

    let selector: Selector = "tier notin (cache), app = web".parse()?;
    assert_eq!(selector.to_string(), "app=web,tier!=cache");
    assert!("app=web,".parse::<Selector>().is_err());
    Ok::<(), podindex::selector::Error>(())
}

#[test]
fn annotations_edit() -> Result<(), podindex::annotations::Error> {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::annotations::Edit;
    let (edit, mut pod) = (Edit::add_items("example.com/teams", ["shop"])?, Pod::default());
    assert!(edit.apply(&mut pod)?);
    assert!(edit.patch(&pod)?.is_empty());
    Ok::<(), podindex::annotations::Error>(())
}

#[test]
fn annotations() -> Result<(), podindex::annotations::Error> {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::annotations::Edit;

    let mut pod = Pod::default();
    let edit = Edit::add_items("example.com/sidecars", ["proxy"])?;

    assert_eq!(edit.patch(&pod)?.len(), 1); // for an admission webhook, or
    assert!(edit.apply(&mut pod)?); // in place
    assert!(!edit.apply(&mut pod)?); // and the second time changes nothing
    Ok::<(), podindex::annotations::Error>(())
}

#[test]
fn claim() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{Index, claim::Rules};
    fn sync(
        pods: &Index<Pod>,
        cached: &ReplicaSet,
        fresh: &ReplicaSet,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let plan = pods.claim(&Rules::replica_set(cached)?);
        for release in &plan.release {
            // Send `release.patch` to `release.object`.
        }
        for adoption in plan.adopt.confirm(fresh)? {
            // Send `adoption.patch` to `adoption.object`.
        }
        Ok(())
    }
}

#[test]
fn claim_rules() {
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use podindex::{Index, Selector, claim::Rules};
    fn plan(owner: &ConfigMap, pods: &Index<Pod>) -> Result<(), Box<dyn std::error::Error>> {
        let rules = Rules::new(owner, &(), "app=web".parse::<Selector>()?)?.ignore_inactive();
        let plan = pods.claim(&rules);
        println!("{} stay and {} go", plan.keep.len(), plan.release.len());
        Ok(())
    }
}

#[test]
fn drain_judge() -> Result<(), podindex::drain::InvalidBudget> {
    use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
    use podindex::{
        Related,
        drain::{Judge, Options},
    };
    let (options, related) = (Options::default(), Related::new());
    let judge = Judge::new(&options, &related, Timestamp::now())?;
    assert_eq!(judge.pod(&Pod::default()).name(), "NotReplicated");
    Ok::<(), podindex::drain::InvalidBudget>(())
}

#[test]
fn drain() -> Result<(), podindex::drain::InvalidBudget> {
    use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
    use podindex::{
        Index, Related, Scope,
        drain::{Judge, Options},
    };

    let (pods, related, now) = (Index::<Pod>::new(), Related::new(), Timestamp::UNIX_EPOCH);
    let (options, pods) = (Options::default(), pods.list(Scope::All));
    for (node, verdict) in Judge::new(&options, &related, now)?.nodes(&pods) {
        for blocker in &verdict.blockers {
            for obstacle in &blocker.obstacles {
                println!("{node}: {:?}: {obstacle}; {}", blocker.workload, obstacle.remedy());
            }
        }
    }
    Ok::<(), podindex::drain::InvalidBudget>(())
}

#[test]
fn loan() {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Window};
    use podindex::{Index, Selector, loan::Terms};
    fn sync(
        deployments: &Index<Deployment>,
        window: &Window,
        selector: Selector,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let terms = Terms::new(window, &(), selector)?.set(["spec", "replicas"], 0)?;
        let plan = terms.plan(&deployments.list(terms.holder().scope()));
        for step in plan.borrow.iter().chain(&plan.give_back) {
            // Send `step.patch` to `step.object`.
        }
        Ok(())
    }
}

#[test]
fn loan_terms() {
    use k8s_openapi::api::core::v1::ConfigMap as Window;
    use podindex::{Selector, loan::Terms};
    fn terms(window: &Window) -> Result<Terms, Box<dyn std::error::Error>> {
        // Scales down to one replica, and leaves alone what is switched off.
        let terms = Terms::new(window, &(), "tier=batch".parse::<Selector>()?)?.set_if(
            ["spec", "replicas"],
            1,
            |replicas| replicas.as_i64() > Some(1),
        )?;
        Ok(terms)
    }
}

#[test]
fn owners() {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::owners::{Record, Workload, chain};
    use std::collections::HashMap;

    let pod = Pod::default();
    let by_uid: HashMap<String, Record> = HashMap::new();
    let chain = chain(&pod, |reference| by_uid.get(reference.uid()));
    assert_eq!(chain.workload(), Workload::None);
}

#[test]
fn pod() -> Result<(), serde_json::Error> {
    use podindex::{SlimPod, pod::PodRules, restarts::Containers};

    let json = r#"{"status": {"containerStatuses": [{"restartCount": 2}, {"restartCount": 3}]}}"#;
    let pod: SlimPod = serde_json::from_str(json)?;
    assert_eq!(pod.restarts(Containers::App), 5);
    Ok::<(), serde_json::Error>(())
}

#[test]
fn related() {
    use k8s_openapi::api::{core::v1::Node, policy::v1::PodDisruptionBudget};
    use podindex::{Index, Related, Scope, related::Kind};

    let (nodes, budgets) = (Vec::<Node>::new(), Index::<PodDisruptionBudget>::new());
    let related = Related::new().with(&nodes).with(budgets.list(Scope::All)); // a list or an index
    assert!(related.has(Kind::Node) && !related.has(Kind::Namespace));
}

#[test]
fn restarts() -> Result<(), Box<dyn std::error::Error>> {
    use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
    use podindex::{
        Index, Related, Scope,
        restarts::{Outcome, Planner, Policy},
    };

    let (pods, now) = (Index::<Pod>::new(), Timestamp::UNIX_EPOCH);
    let nodes = Vec::<k8s_openapi::api::core::v1::Node>::new();
    let policy: Policy = serde_saphyr::from_str(
        "
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
    maxNoOfPodsToEvictPerNode: 1
    profiles:
    - name: default
      plugins: {deschedule: {enabled: [RemovePodsHavingTooManyRestarts]}}
      pluginConfig:
      - {name: RemovePodsHavingTooManyRestarts, args: {podRestartThreshold: 100}}
",
    )?;

    let related = Related::new().with(&nodes); // and whatever else `policy.needs()`
    let mut plan = Planner::with_policy(&policy).plan_with(&related, &pods.list(Scope::All), now);
    while let Some(eviction) = plan.next_eviction() {
        // Ask the API server to evict `eviction.pod()`, then:
        eviction.report(Outcome::Evicted);
    }
    for spared in &plan.report().spared {
        println!("{:?}: {}", spared.pod.metadata.name, spared.reason);
    }
    Ok::<(), Box<dyn std::error::Error>>(())
}

#[test]
fn restarts_planner() {
    use k8s_openapi::jiff::Timestamp;
    use podindex::{
        Index, Related, Scope, SlimPod,
        restarts::{Planner, Policy},
    };
    fn preview(policy: &Policy, related: &Related, pods: &Index<SlimPod>) {
        let planner = Planner::with_policy(policy).on_nodes(["worker-1"]);
        let report = planner.plan_with(related, &pods.list(Scope::All), Timestamp::now()).preview();
        println!("would evict {:?}", report.evicted);
    }
}

#[test]
fn restarts_policy() -> Result<(), podindex::restarts::PolicyError> {
    use podindex::restarts::{EvictorArgs, Limits, Policy, RestartArgs};

    let mut limits = Limits::default();
    limits.per_node = Some(1);
    let policy = Policy::new(&RestartArgs::new(100), &EvictorArgs::default(), limits)?;
    Ok::<(), podindex::restarts::PolicyError>(())
}

#[test]
fn controller_claims() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::runtime::{Children, Error};
    async fn scale(
        pods: &Children<ReplicaSet, Pod>,
        set: &ReplicaSet,
        pod: &Pod,
        wanted: usize,
    ) -> Result<(), Error> {
        let Some(mine) = pods.sync(set).await? else { return Ok(()) };
        for _ in mine.len()..wanted {
            mine.create(pod).await?;
        }
        for newest in mine.iter().skip(wanted) {
            mine.delete(newest).await?;
        }
        Ok(())
    }
}

#[test]
fn controller_loans() {
    use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Window};
    use kube::runtime::controller::Action;
    use podindex::runtime::{Error, Loans};
    use std::sync::Arc;
    async fn reconcile(
        window: Arc<Window>,
        loans: Arc<Loans<Window, Deployment>>,
    ) -> Result<Action, Error> {
        if let Some(holdings) = loans.sync(&window).await? {
            println!("holding {}, waiting for {}", holdings.held.len(), holdings.taken.len());
        }
        Ok(Action::await_change())
    }
}

fn controller() {
    use futures::StreamExt;
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use kube::runtime::{applier, controller::Action};
    use podindex::{
        claim::Rules,
        runtime::{Children, Error, Watch, Wiring},
    };
    use std::{sync::Arc, time::Duration};

    async fn reconcile(
        set: Arc<ReplicaSet>,
        pods: Arc<Children<ReplicaSet, Pod>>,
    ) -> Result<Action, Error> {
        let Some(mine) = pods.sync(&set).await? else { return Ok(Action::await_change()) };
        println!("{} pods", mine.len());
        Ok(Action::await_change())
    }

    async fn run(client: kube::Client) {
        let mut wiring = Wiring::new("my-controller", Watch::new(client.clone()));
        let pods = wiring.claims(Watch::new(client), |set| Ok(Rules::of_workload(set)?));

        let (store, triggers) = wiring.start();
        let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(5));
        applier(
            |set, pods| Box::pin(reconcile(set, pods)),
            retry,
            Arc::new(pods),
            store,
            triggers,
            Default::default(),
        )
        .for_each(async |result| println!("{result:?}"))
        .await;
    }
}

#[test]
fn controller_monitor() {
    fn readiness(monitor: &podindex::runtime::Monitor) -> u16 {
        if monitor.is_healthy() { 200 } else { 503 }
    }
}

#[test]
fn error() {
    use kube::runtime::controller::Action;
    use std::{sync::Arc, time::Duration};
    fn error_policy<O, C>(_: Arc<O>, error: &podindex::runtime::Error, _: Arc<C>) -> Action {
        Action::requeue(Duration::from_secs(if error.is_transient() { 2 } else { 60 }))
    }
}

#[test]
fn execute_evictions() {
    use k8s_openapi::jiff::Timestamp;
    use podindex::{
        SlimPod,
        index::Objects,
        restarts::{Planner, Policy},
        runtime::{evict, plan_restarts},
    };
    async fn cycle(
        client: kube::Client,
        policy: &Policy,
        pods: &Objects<SlimPod>,
    ) -> anyhow::Result<()> {
        let mut plan =
            plan_restarts(&client, &Planner::with_policy(policy), pods, Timestamp::now()).await?;
        evict(&kube::Api::all(client), &mut plan).await?;
        Ok(())
    }
}

fn execute() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{
        claim::Plan,
        runtime::{Executor, Failures},
    };
    async fn run(
        sets: kube::Api<ReplicaSet>,
        pods: kube::Api<Pod>,
        plan: Plan<Pod>,
    ) -> Result<(), Failures> {
        let claimed = Executor::new("my-controller").claim(&sets, &pods, plan).await?;
        Ok(())
    }
}

mod fake {
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use podindex::{
        Selector,
        claim::Rules,
        runtime::{FakeCluster, Watch, Wiring},
    };
    use serde_json::{from_value, json};

    #[tokio::main]
    async fn main() -> Result<(), Box<dyn std::error::Error>> {
        let cluster = FakeCluster::new();
        let metadata =
            json!({"metadata": {"namespace": "shop", "name": "web", "labels": {"app": "web"}}});
        let owner = cluster.add(from_value::<ConfigMap>(metadata.clone())?)?;
        cluster.add(from_value::<Pod>(metadata)?)?;

        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
        let pods = wiring.claims(Watch::<Pod>::new(cluster.client()), |owner| {
            Ok(Rules::new(owner, &(), "app=web".parse::<Selector>()?)?)
        });
        cluster.start(wiring);

        // Call your reconciler here.
        assert_eq!(pods.sync(&owner).await?.unwrap().len(), 1);
        Ok(())
    }
    #[test]
    fn runs() {
        main().unwrap();
    }
}

fn read_related() {
    use podindex::{
        drain::Options,
        runtime::{Error, read_related},
    };
    async fn read(client: kube::Client) -> Result<(), Error> {
        let related = read_related(&client, Options::default().needs()).await?;
        Ok(())
    }
}

fn watch_graph() {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::runtime::GraphWatch;
    async fn agent(client: kube::Client, pod: Pod) -> Result<(), podindex::NotReady> {
        let graph = GraphWatch::new(client).spawn();

        graph.wait_until_ready().await?;
        println!("{:?}", graph.chain(&pod).workload());
        Ok(())
    }
}

fn watch() {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::{Scope, runtime::Watch};
    async fn agent(client: kube::Client) -> Result<(), podindex::NotReady> {
        let pods = Watch::<Pod>::new(client).namespaces(["shop", "blog"]).spawn();

        pods.wait_until_ready_in(Scope::Namespace("shop")).await?;
        println!("{:?}", pods.get(Some("shop"), "web-1"));
        Ok(())
    }
}

#[test]
fn graph_reader() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{Index, OwnerGraph, Scope};
    fn on_event(pods: &Index<Pod>, set: &ReplicaSet) -> Result<(), Box<dyn std::error::Error>> {
        let graph = OwnerGraph::default();
        let mut replica_sets = graph.writer::<ReplicaSet>(Scope::All, ())?;

        let changed = replica_sets.apply(set)?;
        for pod in graph.descendants(&changed, pods) {
            println!("{:?}", graph.chain(&*pod).workload());
        }
        Ok(())
    }
}

#[test]
fn health() -> Result<(), podindex::ScopeTaken> {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::{Index, Scope, health::FeedState};

    let pods = Index::<Pod>::new();
    let mut writer = pods.writer(Scope::Namespace("shop"))?;
    assert_eq!(pods.health().feeds[0].state, FeedState::Listing);

    writer.relist().commit();
    assert!(pods.health().is_healthy());

    drop(writer);
    assert!(pods.is_ready() && !pods.health().is_healthy()); // complete, but going stale
    Ok::<(), podindex::ScopeTaken>(())
}

#[test]
fn index_builder() {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::{Index, index::pod_node};

    let mut builder = Index::<Pod>::builder();
    let by_node = builder.add_index(pod_node);
    let by_image = builder.add_index::<str>(|pod, emit| {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        containers.filter_map(|container| container.image.as_deref()).for_each(emit);
    });
    let pods = builder.build();

    assert!(by_node.get("worker-1").is_empty() && by_image.get("nginx:1.29").is_empty());
}

#[test]
fn index_reader() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{Index, Owner, Scope};
    fn read(listed: Vec<Pod>, set: &ReplicaSet) -> Result<(), Box<dyn std::error::Error>> {
        let pods = Index::from_objects(listed)?; // or have `runtime::Watch` keep one up to date

        let owned = pods.owned_by(&Owner::of(set, &())?);
        let web = pods.select(Scope::Namespace("shop"), &"app=web".parse()?);
        Ok(())
    }
}
