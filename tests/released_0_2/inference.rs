//! Calls that would break if a bound were tightened, or a type lost a trait.

use std::{fmt::Debug, hash::Hash};

use futures::Stream;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{
    Client, Resource,
    core::{ApiResource, DynamicObject, PartialObjectMeta},
    runtime::watcher,
};
use podindex::{
    Index, OwnerGraph, Retention, SlimPod,
    claim::Rules,
    health::{FeedHealth, FeedState, Health},
    loan::Terms,
    runtime::{
        ChildProblem, Children, Claimed, Error, Executor, Expectations, Failure, Failures,
        FakeCluster, FeedError, GraphWatch, Holdings, Loans, Monitor, PendingAdoptions,
        PendingCreate, PendingDelete, Running, Triggers, Watch, Watchable, Wiring,
    },
};
use serde::{Serialize, de::DeserializeOwned};

fn any_resource<K>(client: Client, dyntype: K::DynamicType) -> Running<Index<K>>
where
    K: Resource<DynamicType: Clone> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let watch = Watch::new_with(client, dyntype).config(watcher::Config::default());
    watch.indexes(Index::builder()).on_change(|change| _ = change.after()).spawn()
}

fn any_owner<O, K>(owners: Watch<O>, children: Watch<K>) -> (Children<O, K>, impl Stream + Send)
where
    O: Watchable<DynamicType: Eq + Hash + Default>,
    K: Watchable,
{
    let mut wiring = Wiring::new("any", owners);
    let children =
        wiring.claims(children, |owner| Ok(Rules::match_everything(owner, &Default::default())?));
    let _: (&Index<O>, Monitor) = (wiring.index(), wiring.monitor());
    (children, wiring.start().1)
}

fn any_loan<K: Watchable + Serialize>(
    wiring: &mut Wiring<ConfigMap>,
    objects: Watch<K>,
) -> Loans<ConfigMap, K> {
    wiring.loans(objects, "example.com/loan", |holder| Ok(Terms::match_everything(holder, &())?))
}

fn dynamic_kinds(client: Client, resource: ApiResource) -> Running<OwnerGraph> {
    let _ = Watch::<DynamicObject>::new_with(client.clone(), resource.clone()).namespaces(["a"]);
    let _ = Watch::<PartialObjectMeta<Pod>>::new(client.clone()).namespaces(Vec::<String>::new());
    let graph = GraphWatch::new(client).kind::<DynamicObject>(&resource).namespaces(["a"]);
    graph.retention(Retention::default()).on_change(|owner| _ = owner.name()).spawn()
}

fn on_another_task(pods: Children<ConfigMap, SlimPod>, loans: Loans<ConfigMap, Pod>) {
    tokio::spawn(async move {
        let owner = ConfigMap::default();
        if let Some(mine) = pods.sync(&owner).await? {
            let child: SlimPod = mine.create(&Pod::default()).await?;
            mine.delete(&child).await?;
            mine.delete(&mine[0]).await?;
        }
        pods.let_go(&owner).await?;
        pods.forget(&owner);
        let _: Option<Holdings> = loans.sync(&owner).await?;
        Ok::<_, Error>(pods.index().len() + loans.index().len())
    });
}

fn every_error(error: Error) {
    match error {
        Error::Selector(_) | Error::Owner(_) | Error::Field(_) | Error::Other(_) => {}
        Error::NoSelector(owner) | Error::UnknownOwner(owner) => {}
        Error::NotWatched { kind, owner, .. } => {}
        Error::WatchDown {
            kind,
            namespace,
            state: FeedState::Failing { since, reason, .. },
            ..
        } => {}
        Error::Undecodable { object, reason, .. } => {}
        Error::Lagging(object) => {}
        Error::NotAChild { object, owner, problem: ChildProblem::Malformed(_), .. } => {}
        Error::Failed(failures) => match &failures[0] {
            Failure::Request { action, object, error, .. } => {
                let _: (&str, &kube::Error) = (action, error);
            }
            Failure::OwnerRead { owner, error, .. } => {}
            Failure::StaleOwner(_) | Failure::Loan(_) | _ => {}
        },
        Error::List { kind, error, .. } => {}
        Error::Kube(error) => drop::<kube::Error>(*error),
        _ => {}
    }
}

fn shared<T: Send + Sync + Debug>() {}
fn cloned<T: Clone + Send + Sync + Debug>() {}
fn sent<T: Send + Debug>() {}
fn error<T: std::error::Error + Send + Sync + 'static>() {}

fn with_the_same_traits() {
    cloned::<(Children<Pod, Pod>, Loans<Pod, Pod>, Holdings, Monitor, Running<Index<Pod>>)>();
    cloned::<(Executor, Expectations, FakeCluster, ChildProblem, Health, FeedHealth, SlimPod)>();
    shared::<(Watch<Pod>, GraphWatch, Triggers<Pod>, Claimed<'_, Pod>)>();
    shared::<(PendingCreate, PendingDelete, PendingAdoptions)>();
    sent::<Wiring<Pod>>();
    let _ = (error::<Error>, error::<Failure>, error::<Failures>, error::<FeedError>);
    let _: (Executor, Expectations, FakeCluster, Holdings, Monitor) = Default::default();
}
