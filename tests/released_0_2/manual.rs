//! The programs in the README and the guides of 0.2.0.

mod readme {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{Index, Owner};
    use serde_json::{from_value, json};

    fn main() -> Result<(), Box<dyn std::error::Error>> {
        let web: ReplicaSet =
            from_value(json!({"metadata": {"namespace": "shop", "name": "web", "uid": "1"}}))?;
        let pods = Index::from_objects(from_value::<Vec<Pod>>(json!([
            {"metadata": {"namespace": "shop", "name": "web-1", "ownerReferences": [
                {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1", "controller": true}
            ]}},
            {"metadata": {"namespace": "shop", "name": "stray", "labels": {"app": "web"}}},
            {"metadata": {"namespace": "blog", "name": "elsewhere", "labels": {"app": "web"}}},
        ]))?)?;

        // One consistent read, and no scan: what `web` owns, and the orphans it could adopt.
        let found = pods.candidates(&Owner::of(&web, &())?, &"app=web".parse()?);
        let names: Vec<_> = found.iter().flat_map(|pod| &pod.metadata.name).collect();
        assert_eq!(names, ["web-1", "stray"]);
        println!("web owns {} pod and could adopt {}", found.owned.len(), found.orphans.len());
        Ok(())
    }
    #[test]
    fn runs() {
        main().unwrap();
    }
}

mod readme_2 {
    use std::{sync::Arc, time::Duration};

    use futures::StreamExt;
    use k8s_openapi::api::core::v1::Pod;
    use kube::{Client, CustomResource, ResourceExt, runtime::controller::Action};
    use podindex::runtime::{Children, Error, Watch, Wiring};
    use podindex::{Selector, SlimPod, claim::Rules};
    use serde::{Deserialize, Serialize};
    use serde_json::{from_value, json};

    #[derive(Clone, CustomResource, Debug, Deserialize, Serialize, schemars::JsonSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Pool", namespaced)]
    struct PoolSpec {
        replicas: u16,
        image: String,
    }

    fn rules(pool: &Pool) -> Result<Rules<SlimPod>, Error> {
        let selector = Selector::from_labels([("pool", pool.name_any())])?;
        Ok(Rules::new(pool, &(), selector)?.ignore_inactive())
    }

    async fn reconcile(
        pool: Arc<Pool>,
        pods: Arc<Children<Pool, SlimPod>>,
    ) -> Result<Action, Error> {
        let Some(mine) = pods.sync(&pool).await? else { return Ok(Action::await_change()) };
        let template: Pod = from_value(json!({
            "metadata": {"labels": {"pool": pool.name_any()}},
            "spec": {"containers": [{"name": "app", "image": pool.spec.image}]},
        }))
        .map_err(Error::other)?;

        let wanted = usize::from(pool.spec.replicas);
        for _ in mine.len()..wanted {
            mine.create(&template).await?;
        }
        for newest in mine.iter().skip(wanted) {
            mine.delete(newest).await?;
        }
        Ok(Action::await_change())
    }

    #[tokio::main]
    async fn main() -> anyhow::Result<()> {
        let client = Client::try_default().await?;
        let mut wiring = Wiring::new("pool-controller", Watch::new(client.clone()));
        let pods = wiring.claims(Watch::new(client), rules);
        wiring
            .into_controller()
            .shutdown_on_signal()
            .run(reconcile, |_, _, _| Action::requeue(Duration::from_secs(5)), Arc::new(pods))
            .for_each(async |result| println!("{result:?}"))
            .await;
        Ok(())
    }
}

fn agents() {
    use podindex::{
        Index, Retention, SlimPod,
        owners::Workload,
        pod::PodView,
        runtime::{GraphWatch, Watch},
    };

    async fn agent(client: kube::Client) -> anyhow::Result<()> {
        let mut indexes = Index::<SlimPod>::builder();
        let by_ip = indexes.remember_deleted(Retention::default()).add_index::<str>(|pod, emit| {
            pod.ips().filter(|_| !pod.uses_host_network()).for_each(emit);
        });
        let pods = Watch::new(client.clone()).indexes(indexes).spawn();
        let graph = GraphWatch::new(client).spawn();
        pods.wait_until_ready().await?;

        // A late line still finds its pod, and a live pod wins a reused IP.
        if let Some(pod) = by_ip.get_with_deleted("10.0.0.7").into_iter().next() {
            match graph.chain(&**pod).workload() {
                Workload::Found(owner) => println!("{owner}"),
                Workload::Pending(_) => println!("its owner has not arrived yet"),
                Workload::None => println!("a bare pod"),
            }
        }
        Ok(())
    }
}

#[test]
fn agents_2() {
    use k8s_openapi::api::core::v1::Service;
    use podindex::{ObjectName, Scope, Selector, SelectorIndex, selector};

    fn file(
        services: &mut SelectorIndex<ObjectName>,
        service: &Service,
    ) -> Result<(), selector::Error> {
        let name = ObjectName::of(service);
        let labels = service.spec.as_ref().and_then(|spec| spec.selector.as_ref());
        // A Service without a selector has no pods, while an empty `Selector` matches all.
        match (labels.filter(|labels| !labels.is_empty()), service.metadata.namespace.as_deref()) {
            (Some(labels), Some(namespace)) => {
                services.insert(name, Scope::Namespace(namespace), Selector::from_labels(labels)?)
            }
            _ => services.remove(&name),
        };
        Ok(())
    }
}

#[test]
fn controller() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use kube::runtime::controller::Action;
    use podindex::runtime::{Children, Error};

    async fn scale(
        set: &ReplicaSet,
        pods: &Children<ReplicaSet, Pod>,
        template: &Pod,
        wanted: usize,
    ) -> Result<Action, Error> {
        let Some(mine) = pods.sync(set).await? else { return Ok(Action::await_change()) };
        for _ in mine.len()..wanted {
            mine.create(template).await?;
        }
        for newest in mine.iter().skip(wanted) {
            mine.delete(newest).await?;
        }
        Ok(Action::await_change())
    }
}

#[test]
fn controller_2() {
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use podindex::{Selector, claim::Rules, runtime::Error};

    fn rules(owner: &ConfigMap) -> Result<Rules<Pod>, Error> {
        let selector: Selector = "app=web".parse()?;
        Ok(Rules::new(owner, &(), selector)?.ignore_inactive()) // finished pods get replaced
    }
}

fn controller_3() {
    use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
    use podindex::{Owner, runtime::Watch};

    async fn count(client: kube::Client, set: &ReplicaSet) -> anyhow::Result<usize> {
        let pods = Watch::<Pod>::new(client).spawn(); // watches until it is dropped
        pods.wait_until_ready().await?;
        Ok(pods.owned_by(&Owner::of(set, &())?).len())
    }
}

fn evictions() {
    use k8s_openapi::jiff::Timestamp;
    use kube::{Api, Client};
    use podindex::{
        Index, Scope, SlimPod,
        restarts::{Planner, Policy},
        runtime,
    };

    async fn cycle(client: Client, policy: &Policy, pods: &Index<SlimPod>) -> anyhow::Result<()> {
        let (planner, pods) = (Planner::with_policy(policy), pods.list(Scope::All));
        let mut plan = runtime::plan_restarts(&client, &planner, &pods, Timestamp::now()).await?;
        let result = runtime::evict(&Api::all(client), &mut plan).await;
        println!("evicted {:?}, failed {:?}", plan.report().evicted, plan.report().failed);
        Ok(result?)
    }
}

fn evictions_2() {
    use k8s_openapi::jiff::Timestamp;
    use podindex::{
        Index, ObjectName, Scope, SlimPod,
        drain::{Judge, Options},
        runtime::read_related,
    };

    async fn explain(client: kube::Client, pods: &Index<SlimPod>) -> anyhow::Result<()> {
        let (options, pods) = (Options::default(), pods.list(Scope::All));
        let related = read_related(&client, options.needs()).await?;
        for (node, verdict) in Judge::new(&options, &related, Timestamp::now())?.nodes(&pods) {
            for blocker in &verdict.blockers {
                let (pod, first) = (ObjectName::of(&**blocker.pod), &blocker.obstacles[0]);
                println!("{node} keeps {pod}: {first}; {}", first.remedy());
            }
        }
        Ok(())
    }
}

fn loans() {
    use std::sync::Arc;

    use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap as Pause};
    use kube::runtime::{controller::Action, watcher::Config};
    use podindex::{
        Selector,
        loan::Terms,
        runtime::{Error, Loans, Watch, Wiring},
    };

    fn wire(client: kube::Client) -> (Wiring<Pause>, Loans<Pause, Deployment>) {
        let pauses =
            Watch::new(client.clone()).config(Config::default().labels("example.com/pause"));
        let mut wiring = Wiring::new("pause-controller", pauses);
        let loans = wiring.loans(Watch::new(client), "example.com/give-back", |pause| {
            let selector: Selector = "tier=batch".parse()?;
            Ok(Terms::new(pause, &(), selector)?.set(["spec", "replicas"], 0)?)
        });
        (wiring, loans)
    }

    async fn reconcile(
        pause: Arc<Pause>,
        loans: Arc<Loans<Pause, Deployment>>,
    ) -> Result<Action, Error> {
        if let Some(holdings) = loans.sync(&pause).await? {
            println!("holding {}, waiting for {}", holdings.held.len(), holdings.taken.len());
        }
        Ok(Action::await_change())
    }
}

fn memory() {
    use podindex::{Index, SlimPod, index::pod_node, pod::PodView, runtime::Watch};

    async fn not_ready_on(client: kube::Client, node: &str) -> anyhow::Result<usize> {
        let mut indexes = Index::builder();
        let by_node = indexes.add_index(pod_node);
        let pods = Watch::<SlimPod>::new(client).indexes(indexes).spawn();
        pods.wait_until_ready().await?;
        Ok(by_node.get(node).iter().filter(|pod| !pod.is_ready()).count())
    }
}

fn memory_2() {
    use kube::runtime::watcher::Config;
    use podindex::{SlimPod, runtime::Watch};

    fn on_this_node(client: kube::Client) -> Watch<SlimPod> {
        Watch::new(client).config(Config::default().fields("spec.nodeName=worker-1"))
    }
}

#[test]
fn monitoring() {
    use podindex::runtime::Monitor;

    /// `monitor` is from `wiring.monitor()`.
    fn readiness_probe(monitor: &Monitor) -> u16 {
        for (kind, health) in monitor.snapshots() {
            for feed in &health.feeds {
                println!("{kind} in {:?}: {}, {} errors", feed.namespace, feed.state, feed.errors);
            }
        }
        if monitor.is_healthy() { 200 } else { 503 }
    }
}

fn sharding() {
    use k8s_openapi::api::apps::v1::ReplicaSet;
    use podindex::{
        SlimPod,
        claim::Rules,
        runtime::{Children, Watch, Wiring},
    };

    /// `namespaces` is this replica's share, from its configuration.
    fn shard(
        client: kube::Client,
        namespaces: &[String],
    ) -> (Wiring<ReplicaSet>, Children<ReplicaSet, SlimPod>) {
        let mut wiring =
            Wiring::new("my-controller", Watch::new(client.clone()).namespaces(namespaces));
        let pods = wiring
            .claims(Watch::new(client).namespaces(namespaces), |set| Ok(Rules::of_workload(set)?));
        (wiring, pods)
    }
}

mod unit_tests {
    use k8s_openapi::api::core::v1::{ConfigMap, Pod};
    use podindex::{
        Selector,
        claim::Rules,
        runtime::{FakeCluster, Watch, Wiring},
    };
    use serde_json::{from_value, json};

    #[tokio::main] // `#[tokio::test]` in your tests
    async fn main() -> anyhow::Result<()> {
        let cluster = FakeCluster::new();
        let owner: ConfigMap =
            cluster.add(from_value(json!({"metadata": {"namespace": "shop", "name": "web"}}))?)?;
        let mut wiring = Wiring::new("test", Watch::<ConfigMap>::new(cluster.client()));
        let pods = wiring.claims(Watch::<Pod>::new(cluster.client()), |owner| {
            Ok(Rules::new(owner, &(), "app=web".parse::<Selector>()?)?)
        });
        cluster.start(wiring);

        // What your reconciler would do.
        let template: Pod = from_value(json!({"metadata": {"labels": {"app": "web"}}}))?;
        pods.sync(&owner).await?.unwrap().create(&template).await?;

        assert_eq!(pods.sync(&owner).await?.unwrap().len(), 1);
        Ok(())
    }
    #[test]
    fn runs() {
        main().unwrap();
    }
}
