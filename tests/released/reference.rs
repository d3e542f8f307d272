//! The examples in the API reference of 0.1.0.

#[test]
fn selector() -> Result<(), podindex::selector::Error> {
    use podindex::Selector;

    let selector: Selector = "tier notin (cache), app = web".parse()?;
    assert_eq!(selector.to_string(), "app=web,tier!=cache");
    assert!("app=web,".parse::<Selector>().is_err());
    Ok::<(), podindex::selector::Error>(())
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
fn restarts() -> Result<(), Box<dyn std::error::Error>> {
    use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
    use podindex::{
        Index, Scope,
        restarts::{Outcome, Planner, Policy},
    };

    let (pods, now) = (Index::<Pod>::new(), Timestamp::UNIX_EPOCH);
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

    let mut plan = Planner::new(&policy).plan(&pods.list(Scope::All), now);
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
fn restarts_policy() -> Result<(), podindex::restarts::PolicyError> {
    use podindex::restarts::{EvictorArgs, Limits, Policy, RestartArgs};

    let mut limits = Limits::default();
    limits.per_node = Some(1);
    let policy = Policy::new(&RestartArgs::new(100), &EvictorArgs::default(), limits)?;
    Ok::<(), podindex::restarts::PolicyError>(())
}

fn runtime() {
    use futures::{StreamExt, TryStreamExt};
    use k8s_openapi::api::core::v1::Pod;
    use kube::{
        Api,
        runtime::{WatchStreamExt, watcher},
    };
    use podindex::{Index, Scope, runtime::feed_index};
    async fn start(api: Api<Pod>) -> Result<(), Box<dyn std::error::Error>> {
        let pods = Index::<Pod>::new();
        let events = watcher(api, watcher::Config::default()).default_backoff();
        let changes = feed_index(pods.writer(Scope::All)?, events);
        tokio::spawn(changes.for_each(async |change| println!("{change:?}")));
        pods.wait_until_ready().await?;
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
fn index_custom() {
    use k8s_openapi::api::core::v1::Pod;
    use podindex::{Index, index::node_name};

    let mut builder = Index::<Pod>::builder();
    let by_node = builder.add_index(node_name);
    let by_image = builder.add_index::<str>(|pod, emit| {
        let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
        containers.filter_map(|container| container.image.as_deref()).for_each(emit);
    });
    let pods = builder.build();

    assert!(by_node.get("worker-1").is_empty() && by_image.get("nginx:1.29").is_empty());
}
